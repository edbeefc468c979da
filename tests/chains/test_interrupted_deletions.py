"""Specifies that a deletion is reported even if its worker is lost, or its job is cancelled in the middle of a step."""

import threading
from contextlib import ExitStack

import pytest

from deadhead.base.errors import LeaseLost
from deadhead.base.processes import wait_for
from deadhead.kube.objects import POD
from deadhead.ledger.queue.job import LEASE, State
from deadhead.ledger.queue.jobs import Jobs
from deadhead.sandbox.admin import EVICTED
from deadhead.schema.actions import ACTIONS
from tests.harness import outcomes
from tests.receivers import Hooks
from tests.redis_outages import refusing
from tests.samples import SAMPLES


@pytest.mark.parametrize(
    "action", ["pods.collect", "object.expire", "shoot.retire", "environment.prune", "snow.delete"]
)
def test_a_deletion_is_reported_after_a_crash_and_a_change_of_policy(system, admin, namespace, monkeypatch, action):
    sample = SAMPLES[action](system, admin, namespace)
    obj = sample.plant()[0]
    name = obj["metadata"]["name"]
    end_step = Jobs.end_step
    has_crashed = threading.Event()

    def crash_once_after_the_deletion(jobs, job, *arguments):
        if not has_crashed.is_set() and not admin.get(obj):
            has_crashed.set()
            raise LeaseLost(job.id)
        return end_step(jobs, job, *arguments)

    monkeypatch.setattr(Jobs, "end_step", crash_once_after_the_deletion)
    system.serve(**sample.sections())
    if action == "object.expire":
        # The watcher names objects that expire together in this way.
        address = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": name}
        event = system.send(action, params={"objects": [address]})
    elif ACTIONS[action].request:
        event = sample.send()
    else:
        event = system.send(action, namespace=namespace, name=name)
    assert has_crashed.wait(30)

    system.serve(**sample.sections(), retention={"audit": "1w"})
    system.skip(LEASE + 1)

    assert outcomes(system.settled(event))[name] == "deleted"


def test_a_result_that_redis_has_refused_reaches_the_audit_log_later(system, admin, namespace, proxy, redis_server):
    admin.pod(namespace, "dead", EVICTED)
    with ExitStack() as outage:

        def refuse_writes_from_the_deletion_on(request):
            if request.method == "DELETE":
                outage.enter_context(refusing(redis_server, "NOREPLICAS"))

        proxy.intercept = refuse_writes_from_the_deletion_on
        worker = system.serve(pods={}, via=proxy)
        system.send("pods.collect", namespace=namespace, name="dead")
        wait_for(lambda: "will reach the audit log late" in worker.output(), "Redis to refuse the result")

    wait_for(lambda: [record.result for record in system.audit()] == ["accepted"], "the result")


@pytest.mark.parametrize("pod_count", [1, 30])
def test_what_a_cancelled_step_has_deleted_is_still_counted_and_announced(
    system, admin, namespace, proxy, tmp_path, pod_count
):
    """A lone pod's step learns of the cancelling as it ends, and a batch's when it asks for its next permit."""
    names = {f"p{number}" for number in range(pod_count)}
    for name in names:
        admin.pod(namespace, name, EVICTED)

    def cancel_the_job(request):
        if request.method == "DELETE":
            for job in system.ledger.jobs.in_states(State.RUNNING):
                if job.event.action == "pods.collect" and not job.is_incidental:
                    system.ledger.controls.cancel(job.id, "test")

    proxy.intercept = cancel_the_job
    with Hooks(tmp_path) as hooks:
        system.policy(pods={}, via=proxy, notify={"routes": [hooks.route("team")]})
        system.worker()
        system.send("pods.collect", namespace=namespace)

        notices = hooks.awaited("team", "deleted")

    deleted = names - set(admin.names(POD, namespace))
    assert len(deleted) < 10
    assert {notice["name"] for notice in notices} == deleted
    assert system.ledger.totals.outcomes()["pods.collect", "deleted"] == len(deleted)
