"""Measures what 10,000 objects cost while they wait for their TTL, and how soon an object goes after its expiry.

The cost is Redis's memory and the worker's CPU, beside the same processes before the objects were planted. No job
should run for them. While they go on waiting, further objects expire, one a second and then many in the same second.
Their delay is taken from a watch on the API server.
"""

import threading
import time

from benchmarks.measure import percentile, report_target, sandbox
from benchmarks.rig import cpu_seconds, fresh_system, redis_megabytes
from deadhead.base.processes import Process, wait_for
from deadhead.base.times import format_time
from deadhead.kube.mark_keys import JANITOR_EXPIRES, JANITOR_TTL
from deadhead.kube.objects import CONFIG_MAP, Obj
from deadhead.ledger import Ledger
from deadhead.sandbox.admin import Admin, in_parallel

SLEEPERS = 10_000
"""The objects that wait. Their TTL is a day or more."""
IDLE = 15
"""Seconds over which the worker's idle CPU is measured."""
ONE_BY_ONE = 20
"""The objects that expire one a second."""
TOGETHER = (100, 500)
"""The numbers of objects that expire in the same second."""


def main() -> None:
    with sandbox() as plane, fresh_system(plane, ttl={}) as (system, _):
        admin = plane.admin
        ledger = system.ledger
        worker = system.worker()
        system.watcher()
        time.sleep(IDLE)  # Let the first sweeps end.
        empty_memory = redis_megabytes(system)
        empty_cpu = _idle_cpu(worker)

        namespace = admin.namespace("sleepers")

        def plant_sleeper(number: int) -> Obj:
            return _plant(admin, namespace, f"preview-{number}", {JANITOR_TTL: f"{86_400 + number}s"})

        in_parallel(plant_sleeper, range(SLEEPERS))
        wait_for(lambda: ledger.objects.counts().total() == SLEEPERS, "the records", 600)
        time.sleep(3)  # Let the jobs that wrote the records end.

        runs_before = _count_job_runs(ledger)
        cpu = _idle_cpu(worker)
        report_target(
            f"MB of Redis for {SLEEPERS:,} waiting objects", redis_megabytes(system) - empty_memory, at_most=20
        )
        report_target(f"jobs that ran in {IDLE} s of sleep", _count_job_runs(ledger) - runs_before, at_most=0)
        print(f"  worker CPU in {IDLE} s: {cpu:.2f} s with them, {empty_cpu:.2f} s without")

        _measure_delay(admin, f"{ONE_BY_ONE} objects, one a second", offsets=list(range(ONE_BY_ONE)))
        for count in TOGETHER:
            _measure_delay(admin, f"{count} objects in the same second", offsets=[0 for _ in range(count)])


def _measure_delay(admin: Admin, label: str, offsets: list[int]) -> None:
    """Report the delay from each object's expiry until a watch sees it deleted.

    One object is planted for each offset, and expires that many seconds after the first.
    """
    namespace = admin.namespace(f"expiring-{len(offsets)}")
    seconds_for_planting = 5 + len(offsets) // 50
    first_expiry = int(time.time()) + seconds_for_planting
    expiries = {f"c{number}": first_expiry + offset for number, offset in enumerate(offsets)}
    version = admin.cluster.version(CONFIG_MAP, namespace)
    delays = []

    def collect_delays() -> None:
        for change, obj in admin.cluster.watch(CONFIG_MAP, namespace, version, deadline=300, metadata_only=True):
            if change == "DELETED":
                delays.append(time.time() - expiries[obj["metadata"]["name"]])
            if len(delays) == len(expiries):
                return

    threading.Thread(target=collect_delays, daemon=True).start()
    in_parallel(lambda name: _plant(admin, namespace, name, {JANITOR_EXPIRES: format_time(expiries[name])}), expiries)
    wait_for(lambda: len(delays) == len(expiries), label, 200)
    report_target(f"{label}: longest delay in s (median {percentile(delays, 50):.2f})", max(delays), at_most=2)


def _plant(admin: Admin, namespace: str, name: str, annotations: dict[str, str]) -> Obj:
    metadata = {"namespace": namespace, "name": name, "annotations": annotations}
    return admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})


def _count_job_runs(ledger: Ledger) -> int:
    """Add up how often each job in the ledger has run."""
    states = ledger.jobs.counts().keys()
    return sum(job.progress.passes for job in ledger.jobs.in_states(*states))


def _idle_cpu(process: Process) -> float:
    """Wait for `IDLE` seconds, and return the seconds of CPU that the process used meanwhile."""
    before = cpu_seconds(process)
    time.sleep(IDLE)
    return cpu_seconds(process) - before


if __name__ == "__main__":
    main()
