"""A rollout ends when the new workers are ready, so none may be ready while an old one can still write."""

import math

import pytest

from deadhead.fleet.snapshot import follow_policy
from deadhead.ledger.processes import Heartbeat
from workers.chains import CHAINS
from workers.engine import health
from workers.engine.chain import Chains
from workers.engine.dispatcher import Dispatcher
from workers.engine.execute import Runtime


@pytest.mark.parametrize("beside_another_policy", [True, False])
def test_a_worker_is_ready_once_it_is_seen_and_older_permits_have_lapsed(system, monkeypatch, beside_another_policy):
    system.policy(pods={})
    runtime = Runtime(follow_policy(), system.ledger, Chains(CHAINS))
    worker = Heartbeat(name="new", slots=1, policy="", mode="")
    dispatcher = Dispatcher(runtime, worker, pytest.fail)
    checks = health.WorkerHealth(runtime, worker, dispatcher, "queue")
    checks._server.server_close()
    assert checks.readiness() == ["starting"]
    if beside_another_policy:
        system.ledger.processes.report_in(Heartbeat(name="old", slots=1, policy="other", mode="enforce"))

    dispatcher.beat()

    monkeypatch.setattr(health, "GOOD_FOR", math.inf)
    assert bool(checks.readiness()) == beside_another_policy
    monkeypatch.setattr(health, "GOOD_FOR", 0)
    assert checks.readiness() == []
