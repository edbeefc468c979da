"""A deprovisioning through Kyma survives the loss of its worker and of Redis's data, with real worker processes."""

import threading

from deadhead.base.processes import wait_for
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.kyma import plant_kyma_shoot
from deadhead.sandbox.web import CLOSE_CONNECTION
from tests.harness import outcomes


def count_deletions(broker):
    return sum(call.method == "DELETE" for call in broker.calls)


def is_polling(status):
    return status.results and all("running: removing the cluster" in result.reason for result in status.results)


def is_polling_both(status):
    return len(status.results) == 2 and is_polling(status)


def test_a_long_operation_holds_no_worker_and_is_never_started_twice(system, admin, namespace, broker, provisioner):
    brokers_shoot = plant_kyma_shoot(admin, namespace, "one")
    provisioners_shoot = plant_kyma_shoot(admin, namespace, "two")
    broker.add(brokers_shoot)
    provisioner.add(provisioners_shoot)
    operation_started = threading.Semaphore(0)

    def lose_the_answer(service, trigger):
        """Let the request that holds `trigger` start an operation that runs on, and never answer that request."""

        def intercept(request):
            if trigger not in f"{request.method} {request.body}":
                return None
            service.answer(request)
            service.intercept = lambda _: None
            operation_started.release()
            wait_for(lambda: doomed_worker.exit_status is not None, "the worker to die", 120)
            return CLOSE_CONNECTION

        service.may_finish.clear()
        service.intercept = intercept

    lose_the_answer(broker, "DELETE")
    lose_the_answer(provisioner, "deprovisionRuntime")
    kyma = {"brokerUrl": broker.url, "provisionerUrl": f"{provisioner.url}/graphql"}
    system.policy(shoots={"namespaces": [namespace], "maxAge": "1ms", "kyma": kyma})
    doomed_worker = system.worker()

    # The worker dies while it waits for both answers. The next worker finds both operations again.
    event = system.send("shoot.retire")
    for _ in (broker, provisioner):
        assert operation_started.acquire(timeout=120)
    doomed_worker.kill()
    system.worker("--concurrency=1")
    system.until(event, is_polling_both)

    # Another job for the same shoot resumes the polling, and asks for nothing.
    deletions_before = count_deletions(broker)
    audit_records_before = len(system.audit())
    for shoot in (brokers_shoot, provisioners_shoot):
        metadata = shoot["metadata"]
        event = system.send("shoot.retire", namespace=namespace, name=metadata["name"], uid=metadata["uid"])
        system.until(event, is_polling)
    assert count_deletions(broker) == deletions_before
    assert len(system.audit()) == audit_records_before

    # The worker's only slot is free for other work in the meantime.
    plant_shoot(admin, namespace, "quick")
    assert outcomes(system.do("shoot.retire", namespace=namespace, name="quick")) == {"quick": "deleted"}

    # Redis loses the operations' ids, and still no second operation starts.
    system.ledger.store.redis.flushall()
    wait_for(system.ledger.continuity.lost, "the loss to be noticed")
    system.cli("resume")
    event = system.send("shoot.retire")
    system.until(event, is_polling_both)
    broker.may_finish.set()
    provisioner.may_finish.set()
    assert outcomes(system.settled(event)) == {"one": "deleted", "two": "deleted"}
    assert broker.started == {"instance-one": 1}
    assert provisioner.started == {"runtime-two": 1}
