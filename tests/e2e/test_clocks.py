"""A worker on a host whose system clock is wrong goes by Redis's time, and reports its clock."""

import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, format_time
from deadhead.kube.mark_keys import KEEP_UNTIL
from deadhead.kube.objects import POD, SHOOT
from deadhead.ledger.queue.job import LEASE, State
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
    lease_seconds_left = []
    faults = [status_reply(503)]

    def note_leases_and_fail_a_deletion(call):
        lease_seconds_left.extend(job.due - time.time() for job in system.ledger.jobs.in_states(State.RUNNING))
        return faults.pop() if call.method == "DELETE" and faults else None

    # A worker with the right time spends the budget, and the skewed worker then takes its place.
    proxy.intercept = note_leases_and_fail_a_deletion
    system.policy(shoots={"namespaces": [namespace], "maxAge": "12h"}, pods={}, budget={"pods": 1}, via=proxy)
    sound_worker = system.worker()
    admin.pod(namespace, "first", EVICTED)
    assert outcomes(system.do("pods.collect", namespace=namespace))["first"] == "deleted"
    sound_worker.stop()
    worker = system.skewed(skew, "workers", "worker", "--without-mingle")
    worker.wait_until(lambda: "worker ready" in worker.output())
    admin.pod(namespace, "second", EVICTED)

    # Nothing goes early: the age, the keep mark and the budget's window all hold.
    assert set(outcomes(system.do("shoot.retire")).values()) == {"kept"}
    assert len(admin.names(SHOOT, namespace)) == 30
    assert outcomes(system.do("pods.collect", namespace=namespace)) == {"dated": "kept", "second": "held"}

    # Nothing goes late: a backoff and a lease last as long as they should.
    faults.append(status_reply(503))
    system.cli("resume", "--budget", "pods")
    wait_for(lambda: admin.names(POD, namespace) == ["dated"], "a deletion that has to be retried")
    assert lease_seconds_left
    assert all(0 < seconds < LEASE + 5 for seconds in lease_seconds_left)

    warning = "ahead of Redis's" if skew > 0 else "behind Redis's"
    doctor = system.cli("doctor")
    assert doctor.status == 1
    assert warning in doctor.stdout
    readiness = get(f"{health_url(worker)}/readyz")
    assert readiness.status_code == 503
    assert warning in readiness.text
    assert samples(get(f"{health_url(worker)}/metrics").text)["clock_skew_seconds"] == pytest.approx(DAY, abs=5)
