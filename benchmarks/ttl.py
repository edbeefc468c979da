"""What 10,000 waiting objects cost, and how soon an object goes after its expiry."""

import threading
import time

from benchmarks.measure import percentile, sandbox, target
from benchmarks.rig import cpu_seconds, redis_megabytes, running
from deadhead.base.processes import Process, wait_for
from deadhead.base.times import format_time
from deadhead.kube.objects import CONFIG_MAP, Obj
from deadhead.ledger import Ledger
from deadhead.safety.marks import JANITOR_EXPIRES, JANITOR_TTL
from deadhead.sandbox.admin import Admin, in_parallel

SLEEPERS = 10_000
IDLE = 15
ONE_BY_ONE = 20
TOGETHER = (100, 500)


def main() -> None:
    with sandbox() as plane, running(plane, ttl={}) as (system, _):
        admin, ledger, worker = plane.admin, system.ledger, system.worker()
        system.watcher()
        time.sleep(IDLE)  # The first sweeps.

        empty_memory, empty_cpu = redis_megabytes(system), _idle_cpu(worker)
        namespace = admin.namespace("sleepers")
        in_parallel(
            lambda n: _plant(admin, namespace, f"preview-{n}", {JANITOR_TTL: f"{86_400 + n}s"}), range(SLEEPERS)
        )
        wait_for(lambda: ledger.objects.counts().total() == SLEEPERS, "the records", 600)
        time.sleep(3)
        tasks, cpu = _tasks(ledger), _idle_cpu(worker)
        target(f"MB of Redis for {SLEEPERS:,} waiting objects", redis_megabytes(system) - empty_memory, at_most=20)
        target(f"jobs that ran in {IDLE} s of sleep", _tasks(ledger) - tasks, at_most=0)
        print(f"  worker CPU in {IDLE} s: {cpu:.2f} s with them, {empty_cpu:.2f} s without")

        _measure_delay(admin, f"{ONE_BY_ONE} objects, one a second", list(range(ONE_BY_ONE)))
        for count in TOGETHER:
            _measure_delay(admin, f"{count} objects in the same second", [0] * count)


def _measure_delay(admin: Admin, what: str, offsets: list[int]) -> None:
    """From each object's expiry until a watch sees it deleted."""
    namespace, start = admin.namespace(f"expiring-{len(offsets)}"), int(time.time()) + 5 + len(offsets) // 50
    expiries = {f"c{n}": start + offset for n, offset in enumerate(offsets)}
    since, delays = admin.cluster.version(CONFIG_MAP, namespace), []

    def observe() -> None:
        for change, obj in admin.cluster.watch(CONFIG_MAP, namespace, since, deadline=300, metadata_only=True):
            if change == "DELETED":
                delays.append(time.time() - expiries[obj["metadata"]["name"]])
            if len(delays) == len(expiries):
                return

    threading.Thread(target=observe, daemon=True).start()
    in_parallel(lambda name: _plant(admin, namespace, name, {JANITOR_EXPIRES: format_time(expiries[name])}), expiries)
    wait_for(lambda: len(delays) == len(expiries), what, 200)
    target(f"{what}: longest delay in s (median {percentile(delays, 50):.2f})", max(delays), at_most=2)


def _plant(admin: Admin, namespace: str, name: str, marks: dict[str, str]) -> Obj:
    metadata = {"namespace": namespace, "name": name, "annotations": marks}
    return admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})


def _tasks(ledger: Ledger) -> int:
    return sum(job.progress.passes for job in ledger.jobs.having(*ledger.jobs.counts()))


def _idle_cpu(process: Process) -> float:
    before = cpu_seconds(process)
    time.sleep(IDLE)
    return cpu_seconds(process) - before


if __name__ == "__main__":
    main()
