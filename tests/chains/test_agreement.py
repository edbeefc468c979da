"""No worker acts on its own view alone: the workers must agree on the policy, and the cluster on the time."""

import threading
import time
from email.utils import formatdate
from unittest.mock import patch

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, format_time
from deadhead.kube.mark_keys import KEEP_UNTIL
from deadhead.kube.objects import POD
from deadhead.ledger.processes import SILENT_AFTER, Heartbeat
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import Reply
from tests.harness import outcomes
from tests.samples import SAMPLES
from workers.engine.dispatcher import Dispatcher


def begin_rollout(system, old, new):
    """Start one worker on the old policy and one on the new. Return the old worker."""
    system.policy(**old)
    old_worker = system.worker()
    system.policy(**new)
    system.worker()
    return old_worker


def end_rollout(system, old_worker):
    """Stop the old worker, and let enough time pass for the new one to reclaim the events that it had read."""
    old_worker.stop()
    system.skip(SILENT_AFTER + 1)


def wait_for_a_round_of_intake_on_both_workers():
    """Return once each worker has had a whole round of intake, in which it could have taken the waiting events."""
    real_take_in = Dispatcher.take_in_events
    have_had_a_round = set()

    def take_in(dispatcher, *arguments, **options):
        real_take_in(dispatcher, *arguments, **options)
        have_had_a_round.add(id(dispatcher))

    with patch.object(Dispatcher, real_take_in.__name__, take_in):
        wait_for(lambda: len(have_had_a_round) >= 2, "both workers to have a round of intake")


@pytest.mark.parametrize("stricter", ["protect", "mode"])
def test_nothing_is_deleted_during_a_rollout_that_the_new_policy_would_keep(system, plane, admin, namespace, stricter):
    changes = {"protect": {"namespaces": [namespace]}, "mode": "dry-run"}
    old_worker = begin_rollout(system, old={"pods": {}}, new={"pods": {}, stricter: changes[stricter]})
    names = [f"p{number}" for number in range(40)]
    for name in names:
        admin.pod(namespace, name, EVICTED)

    events = [system.send("pods.collect", namespace=namespace, name=name) for name in names]
    wait_for_a_round_of_intake_on_both_workers()

    assert all(system.ledger.stream.holds(event) for event in events)
    assert {system.ledger.status(event).state for event in events} == {State.QUEUED}
    assert "policies differ" in system.cli("jobs", "-o", "json").json["holds"][0]

    end_rollout(system, old_worker)

    final_outcomes = {result.outcome for event in events for result in system.settled(event).results}
    assert final_outcomes == {"kept" if stricter == "protect" else "would-delete"}
    assert not plane.writes(namespace)


def test_no_event_is_refused_or_ended_during_a_rollout_on_the_old_policys_word(system, admin, namespace):
    request = SAMPLES["environment.apply"](system, admin, namespace)
    pod = admin.pod(namespace, "web", EVICTED)
    orphans = request.plant()
    # The old policy would end the request as a dry run, and refuse the event for the new cluster.
    old_policy = {"mode": "dry-run", "pods": {}, "environments": {}}
    new_policy = {"clusters": {"default": {}, "new": {}}, "pods": {"clusters": ["new"]}, "environments": {}}
    old_worker = begin_rollout(system, old_policy, new_policy)

    events = [request.send(), system.send("pods.collect", cluster="new", namespace=namespace)]
    wait_for_a_round_of_intake_on_both_workers()

    assert all(system.ledger.stream.holds(event) for event in events)
    assert admin.get(pod)
    assert not system.ledger.stream.dead_letters()

    end_rollout(system, old_worker)

    assert [system.settled(event).state for event in events] == [State.FINISHED, State.FINISHED]
    assert request.worked(orphans)
    assert not admin.get(pod)


def test_a_batch_under_way_stops_when_a_worker_with_another_policy_joins(system, admin, namespace, proxy):
    for number in range(30):
        admin.pod(namespace, f"p{number}", EVICTED)
    only_once = threading.Lock()

    def join_at_the_first_deletion(call):
        if call.method == "DELETE" and only_once.acquire(blocking=False):
            system.ledger.processes.report_in(Heartbeat(name="new", slots=1, policy="another", mode="dry-run"))

    proxy.intercept = join_at_the_first_deletion
    system.serve(pods={}, via=proxy)
    event = system.send("pods.collect", namespace=namespace)
    status = system.until(event, lambda status: status.results and status.state is State.WAITING)

    assert {result.outcome for result in status.results} == {"deleted"}
    # The deletions that had their permits already may still have gone through.
    assert len(admin.names(POD, namespace)) >= 20

    system.ledger.processes.sign_off("new")
    assert list(outcomes(system.settled(event)).values()) == ["deleted"] * 30


def test_explain_gives_the_workers_answer_and_says_that_the_file_differs(system, admin, namespace):
    admin.pod(namespace, "web", EVICTED)
    worker = system.serve(pods={})
    system.policy(pods={}, protect={"namespaces": [namespace]})

    with_a_worker = system.cli("explain", "pod/web", "-n", namespace)
    worker.stop()
    without_a_worker = system.cli("explain", "pod/web", "-n", namespace, "-o", "json")

    assert "would-delete" in with_a_worker.stdout
    assert "differs from the running workers' policy" in with_a_worker.stderr
    assert without_a_worker.outcomes == {"web": "kept"}
    assert not without_a_worker.json["notes"]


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
    created = time.time()
    objects = [
        plant_shoot(admin, namespace, "young"),
        admin.pod(namespace, "dated", EVICTED, annotations={KEEP_UNTIL: format_time(created + HOUR)}),
    ]

    def with_a_date_one_day_back(call):
        # `system.skip` also moves each reading of the cluster's time. So after a skip of one day, the cluster's time is
        # still that of the objects' creation, and Redis's is a day ahead of it.
        reply = proxy.forward(call)
        return Reply(reply.status, reply.body, {"Date": formatdate(created - DAY, usegmt=True)})

    proxy.intercept = with_a_date_one_day_back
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
