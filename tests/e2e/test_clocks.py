"""Processes on a host whose clock is wrong."""

import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, format_time
from deadhead.kube.objects import POD, SHOOT
from deadhead.ledger.queue.job import LEASE, State
from deadhead.safety.marks import KEEP_UNTIL
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from tests.harness import outcomes
from tests.monitoring import get, health_url, samples
from tests.proxy import status_reply


@pytest.mark.parametrize("skew", [DAY, -DAY])
def test_nothing_goes_early_or_late_and_the_clock_is_reported(system, admin, namespace, proxy, skew):
    for number in range(30):
        plant_shoot(admin, namespace, f"s{number}")
    admin.pod(namespace, "dated", EVICTED, annotations={KEEP_UNTIL: format_time(time.time() + HOUR)})
    leases, faults = [], [status_reply(503)]

    def look(call):
        leases.extend(job.due - time.time() for job in system.ledger.jobs.having(State.RUNNING))
        return faults.pop() if call.method == "DELETE" and faults else None

    proxy.intercept = look
    system.policy(shoots={"namespaces": [namespace], "maxAge": "12h"}, pods={}, budget={"pods": 1}, via=proxy)
    sound = system.worker()
    admin.pod(namespace, "first", EVICTED)
    assert outcomes(system.do("pods.collect", namespace=namespace))["first"] == "deleted"
    sound.stop()
    worker = system.skewed(skew, "workers", "worker", "--without-mingle")
    worker.wait_until(lambda: "worker ready" in worker.output())
    admin.pod(namespace, "second", EVICTED)

    assert set(outcomes(system.do("shoot.retire")).values()) == {"kept"} and len(admin.names(SHOOT, namespace)) == 30
    assert outcomes(system.do("pods.collect", namespace=namespace)) == {"dated": "kept", "second": "held"}
    faults.append(status_reply(503))
    system.cli("resume", "--budget", "pods")
    wait_for(lambda: admin.names(POD, namespace) == ["dated"], "a deletion that has to be retried")
    assert leases and all(0 < each < LEASE + 5 for each in leases)

    doctor, ready, words = (
        system.cli("doctor"),
        get(f"{health_url(worker)}/readyz"),
        "ahead of" if skew > 0 else "behind",
    )
    assert doctor.status == 1 and f"{words} Redis's" in doctor.stdout
    assert ready.status_code == 503 and f"{words} Redis's" in ready.text
    assert samples(get(f"{health_url(worker)}/metrics").text)["clock_skew_seconds"] == pytest.approx(DAY, abs=5)
