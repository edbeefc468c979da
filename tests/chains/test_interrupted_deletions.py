"""Specifies that a deletion is reported even if its worker is lost and the next one has another policy."""

import threading

import pytest

from deadhead.base.errors import LeaseLost
from deadhead.ledger.queue.job import LEASE
from deadhead.ledger.queue.jobs import Jobs
from deadhead.schema.actions import ACTIONS
from tests.harness import outcomes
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
