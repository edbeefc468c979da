"""Specifies how a worker process starts, and how it stops on SIGTERM."""

import signal
import time

import pytest

from deadhead.base.processes import python, wait_for
from deadhead.kube.objects import POD
from deadhead.sandbox.admin import EVICTED, in_parallel
from deadhead.sandbox.garden import plant_shoot
from tests.e2e.request_gate import RequestGate
from tests.harness import outcomes
from tests.monitoring import answers, health_url


@pytest.mark.parametrize("flags", [["--pool=prefork"], ["-P", "prefork"], ["--pool", "processes"]])
def test_the_prefork_pool_is_refused_with_what_to_do_instead(system, flags):
    system.policy(pods={})

    worker = system.start("worker", python("celery", "-A", "workers", "worker", *flags))

    wait_for(lambda: worker.exit_status is not None, "the worker to end")
    assert worker.exit_status != 0
    assert "start more workers" in worker.output()
    assert "Traceback" not in worker.output()


def test_sigterm_finishes_the_step_and_the_next_worker_does_the_rest(system, plane, admin, namespace, proxy):
    plant_shoot(admin, namespace, "dev-1")
    system.policy(via=proxy, shoots={"namespaces": [namespace], "maxAge": "1ms"})
    worker = system.worker()

    # While its step is under way, the worker is not ready, but stays alive.
    with RequestGate(proxy, lambda request: request.method == "PATCH") as gate:
        event = system.send("shoot.retire", namespace=namespace, name="dev-1")
        wait_for(lambda: gate.held, "the confirmation to be under way")
        worker.send(signal.SIGTERM)
        url = health_url(worker)
        wait_for(lambda: answers(f"{url}/readyz", 503), "the worker to be stopping")
        time.sleep(2)  # This is the fault: the step goes on for longer than an idle worker takes to exit.
        assert worker.exit_status is None
        assert answers(f"{url}/healthz")

    # It finishes that step, begins no other, and signs off.
    wait_for(lambda: worker.exit_status is not None, "the worker to exit")
    assert worker.exit_status == 0
    assert not system.ledger.processes.workers()
    assert [(record.verb, record.result) for record in system.audit()] == [("confirm", "accepted")]
    job = system.ledger.jobs.get(system.ledger.status(event).job)
    assert job.progress.step == "shoot.delete"
    assert not job.lease.started
    assert job.progress.crashes == 0

    # The next worker goes on from there, and repeats no write.
    system.worker()
    assert outcomes(system.settled(event)) == {"dev-1": "deleted"}
    assert plane.writes(namespace) == [("patch", "shoots", "dev-1", 200), ("delete", "shoots", "dev-1", 200)]


def test_sigterm_stops_a_rate_capped_batch_after_the_writes_under_way(system, plane, admin, namespace):
    in_parallel(lambda number: admin.pod(namespace, f"p{number}", EVICTED), range(60))
    system.policy(clusters={"default": {"requestsPerSecond": 2}}, pods={})  # The whole batch would take 30 s.
    worker = system.worker("--concurrency=2")
    event = system.send("pods.collect", namespace=namespace)
    wait_for(lambda: plane.writes(namespace), "the first deletion")

    worker.send(signal.SIGTERM)

    wait_for(lambda: worker.exit_status is not None, "the worker to stop")
    assert len(admin.names(POD, namespace)) > 45
    assert not system.ledger.status(event).settled

    # The next worker finishes the batch, and no result is lost.
    system.policy(pods={})
    system.worker()
    assert list(outcomes(system.settled(event)).values()) == ["deleted"] * 60
