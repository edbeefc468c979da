import threading

import pytest

from deadhead.base.processes import wait_for
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.kyma import Broker, Provisioner, plant_kyma_shoot
from deadhead.sandbox.web import CUT
from tests.harness import outcomes


@pytest.fixture
def services(admin):
    with Broker(admin) as broker, Provisioner(admin) as provisioner:
        yield broker, provisioner


def deletions(broker):
    return [call.path.rpartition("/")[2] for call in broker.calls if call.method == "DELETE"]


def test_a_long_operation_holds_no_worker_and_is_never_started_twice(system, admin, namespace, services):
    broker, provisioner = services
    shoots = [plant_kyma_shoot(admin, namespace, name) for name in ("one", "two")]
    broker.add(shoots[0])
    provisioner.add(shoots[1])
    answered = threading.Semaphore(0)

    def lose_the_answer(service, trigger):
        def intercept(request):
            if trigger in f"{request.method} {request.body}":
                service.answer(request)
                service.intercept = lambda _: None
                answered.release()
                wait_for(lambda: doomed_worker.exit_status is not None, "the worker to die", 120)
                return CUT
            return None

        service.may_finish.clear()
        service.intercept = intercept

    def polling(status):
        return status.results and all("running: removing the cluster" in each.reason for each in status.results)

    lose_the_answer(broker, "DELETE")
    lose_the_answer(provisioner, "deprovisionRuntime")
    kyma = {"brokerUrl": broker.url, "provisionerUrl": f"{provisioner.url}/graphql"}
    system.policy(shoots={"namespaces": [namespace], "maxAge": "1ms", "kyma": kyma})
    doomed_worker = system.worker()
    event = system.send("shoot.retire")
    assert answered.acquire(timeout=120) and answered.acquire(timeout=120)
    doomed_worker.kill()
    system.worker("--concurrency=1")
    system.until(event, lambda status: len(status.results) == 2 and polling(status))

    asked = len(deletions(broker)), len(system.audit())
    for shoot in shoots:
        metadata = shoot["metadata"]
        system.until(
            system.send("shoot.retire", namespace=namespace, name=metadata["name"], uid=metadata["uid"]), polling
        )
    assert (len(deletions(broker)), len(system.audit())) == asked, "another job resumes polling"

    plant_shoot(admin, namespace, "quick")
    assert outcomes(system.do("shoot.retire", namespace=namespace, name="quick")) == {"quick": "deleted"}

    system.ledger.store.redis.flushall()
    wait_for(system.ledger.continuity.lost, "the loss to be noticed")
    system.cli("resume")
    event = system.send("shoot.retire")
    system.until(event, lambda status: len(status.results) == 2 and polling(status))
    broker.may_finish.set()
    provisioner.may_finish.set()
    assert outcomes(system.settled(event)) == {"one": "deleted", "two": "deleted"}
    assert (broker.started, provisioner.started) == ({"instance-one": 1}, {"runtime-two": 1})
