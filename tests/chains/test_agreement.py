"""One policy is in force, and a cluster's own clock has a say."""

import threading
import time
from email.utils import formatdate

import pytest

from deadhead.base.times import DAY, HOUR, format_time
from deadhead.kube.objects import POD
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.queue.job import State
from deadhead.safety.marks import KEEP_UNTIL
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import Reply
from tests.harness import outcomes
from tests.samples import SAMPLES


def roll_out(system, old, new):
    """Returns the old worker, while both are alive."""
    system.policy(**old)
    worker = system.worker()
    system.policy(**new)
    system.worker()
    return worker


@pytest.mark.parametrize("stricter", ["protect", "mode"])
def test_nothing_is_deleted_during_a_rollout_that_the_new_policy_would_keep(system, plane, admin, namespace, stricter):
    change = {"protect": {"namespaces": [namespace]}, "mode": "dry-run"}
    old = roll_out(system, {"pods": {}}, {"pods": {}, stricter: change[stricter]})
    names = [admin.pod(namespace, f"p{number}", EVICTED)["metadata"]["name"] for number in range(40)]
    events = [system.send("pods.collect", namespace=namespace, name=name) for name in names]
    time.sleep(1)

    assert {system.ledger.status(each).state for each in events} == {State.QUEUED}
    assert "policies differ" in system.cli("jobs", "-o", "json").json["holds"][0]
    old.stop()
    system.skip(11)
    ended = {each.outcome for event in events for each in system.settled(event).results}
    assert ended == {"kept" if stricter == "protect" else "would-delete"} and not plane.writes(namespace)


def test_no_event_is_refused_or_ended_during_a_rollout_on_the_old_policys_word(system, admin, namespace):
    request, pod = SAMPLES["environment.apply"](system, admin, namespace), admin.pod(namespace, "web", EVICTED)
    orphans = request.plant()
    wider = {"clusters": {"default": {}, "new": {}}, "pods": {"clusters": ["new"]}, "environments": {}}
    old = roll_out(system, {"mode": "dry-run", "pods": {}, "environments": {}}, wider)
    events = [request.send(), system.send("pods.collect", cluster="new", namespace=namespace)]
    time.sleep(1)
    assert admin.get(pod) and not system.ledger.stream.dead_letters()

    old.stop()
    system.skip(11)

    assert [system.settled(each).state for each in events] == [State.FINISHED] * 2
    assert request.worked(orphans) and not admin.get(pod)


def test_a_batch_under_way_stops_when_a_worker_with_another_policy_joins(system, admin, namespace, proxy):
    for number in range(30):
        admin.pod(namespace, f"p{number}", EVICTED)
    joined = threading.Lock()

    def join(call):
        if call.method == "DELETE" and joined.acquire(blocking=False):
            system.ledger.processes.report_in(Heartbeat(name="new", slots=1, policy="another", mode="dry-run"))

    proxy.intercept = join
    system.serve(pods={}, via=proxy)
    event = system.send("pods.collect", namespace=namespace)
    status = system.until(event, lambda status: status.results and status.state is State.WAITING)

    assert {each.outcome for each in status.results} == {"deleted"} and len(admin.names(POD, namespace)) >= 20
    system.ledger.processes.sign_off("new")
    assert list(outcomes(system.settled(event)).values()) == ["deleted"] * 30


def test_explain_gives_the_workers_answer_and_says_that_the_file_differs(system, admin, namespace):
    admin.pod(namespace, "web", EVICTED)
    worker = system.serve(pods={})
    system.policy(pods={}, protect={"namespaces": [namespace]})

    theirs = system.cli("explain", "pod/web", "-n", namespace)
    worker.stop()
    ours = system.cli("explain", "pod/web", "-n", namespace, "-o", "json")

    assert "would-delete" in theirs.stdout and "differs from the running workers' policy" in theirs.stderr
    assert ours.outcomes == {"web": "kept"} and not ours.json["notes"]


def test_a_new_policy_wakes_only_the_jobs_that_it_bears_on(system, admin, namespace):
    plant_shoot(admin, namespace, "young")
    shoots = {"namespaces": [namespace], "maxAge": "1d"}
    system.serve(shoots=shoots)
    job = system.do("shoot.retire", namespace=namespace, name="young").job

    def passes_under(**sections):
        system.serve(**sections)
        system.rest()
        return system.ledger.jobs.get(job).progress.passes

    assert passes_under(shoots=shoots, pods={}, budget={"pods": 1}) == 1
    assert passes_under(shoots=shoots | {"maxAge": "2d"}) == 2


def test_an_age_and_a_keep_until_must_have_passed_by_the_clusters_clock_too(system, admin, namespace, proxy):
    """Redis's clock is a day ahead of the cluster's."""
    created = time.time()
    objects = [
        plant_shoot(admin, namespace, "young"),
        admin.pod(namespace, "dated", EVICTED, annotations={KEEP_UNTIL: format_time(created + HOUR)}),
    ]

    def dated(call):
        reply = proxy.forward(call)  # The test's clock is added to every reading.
        return Reply(reply.status, reply.body, {"Date": formatdate(created - DAY, usegmt=True)})

    proxy.intercept = dated
    system.serve(shoots={"namespaces": [namespace], "maxAge": "12h"}, pods={}, via=proxy)
    system.skip(DAY)

    for action in ("shoot.retire", "pods.collect"):
        assert list(outcomes(system.do(action, namespace=namespace)).values()) == ["kept"]
    assert system.cli("plan", "-o", "json").outcomes.items() >= {"young": "kept", "dated": "kept"}.items()
    waits = sorted(record.look - time.time() for record in system.ledger.objects.listed({}))
    assert waits == pytest.approx([HOUR, 12 * HOUR], abs=60)
    system.skip(12 * HOUR + 60)
    system.rest()
    assert not any(map(admin.get, objects))
