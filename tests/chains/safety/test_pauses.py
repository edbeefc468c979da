"""A pause stops the next write, and after the resume each object is judged again."""

import threading

from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import POD
from deadhead.ledger.queue.job import State
from deadhead.ledger.queue.jobs import Jobs
from deadhead.operations import holds
from deadhead.sandbox.admin import EVICTED, in_parallel
from tests.harness import outcomes


def test_a_pause_stops_a_batch_half_way_and_each_pod_is_checked_again(system, admin, namespace, proxy):
    in_parallel(lambda number: admin.pod(namespace, f"p{number:02}", EVICTED), range(40))
    lock = threading.Lock()
    deletions = []

    def pause_at_the_tenth_deletion(request):
        if request.method != "DELETE":
            return
        with lock:
            deletions.append(request)
            if len(deletions) == 10:
                system.ledger.pauses.add("default", "test", "paused for a test")

    proxy.intercept = pause_at_the_tenth_deletion
    system.serve(pods={}, via=proxy)

    event = system.send("pods.collect", namespace=namespace)

    status = system.settled(event)
    held = [result.name for result in status.results if result.outcome == "held"]
    assert status.state is State.HELD
    assert held == admin.names(POD, namespace)
    assert len(held) >= 27  # Ten have gone, and the batch's other threads may have had three more on their way.
    rescued = held[0]
    [explained] = system.cli("explain", f"pod/{rescued}", "-n", namespace, "-o", "json").json["results"]
    assert explained["outcome"] == "held"
    assert "paused for a test" in explained["reason"]

    # One of the held pods gets a keep mark during the pause.
    admin.annotate(admin.cluster.get(POD, namespace, rescued), {KEEP: "true"})
    system.cli("resume", "--cluster", "default")

    final = outcomes(system.until(event, lambda status: status.state is State.FINISHED))
    assert admin.names(POD, namespace) == [rescued]
    assert final.pop(rescued) == "kept"
    assert list(final.values()) == ["deleted"] * 39


def test_a_resume_between_a_denial_and_its_record_is_not_missed(system, admin, namespace, monkeypatch):
    """The resume wakes the held jobs, but this job is not yet stored as held."""
    pod = admin.pod(namespace, "dead", EVICTED)
    real_end_step = Jobs.end_step

    def resume_and_then_end_step(jobs, ran, findings, transition):
        if any(result.outcome == "held" for result in findings.results.values()):
            holds.resume(system.ledger, "a test", holds.ResumeOptions())
        return real_end_step(jobs, ran, findings, transition)

    monkeypatch.setattr(Jobs, "end_step", resume_and_then_end_step)
    system.ledger.pauses.add(None, "test", "paused for a test")
    system.serve(pods={})

    event = system.send("pods.collect", namespace=namespace, name="dead")

    system.until(event, lambda status: status.state.ended)
    assert not admin.get(pod)
