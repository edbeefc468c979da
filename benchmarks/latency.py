"""From an eviction until the pod is gone, beside kopf; and from a shoot's age limit until the first write."""

import queue
import threading
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.measure import percentile, sandbox, target
from benchmarks.rig import running
from deadhead.base.errors import Transient
from deadhead.base.processes import python
from deadhead.base.times import parse_time
from deadhead.kube.objects import POD, SHOOT, Obj, Resource
from deadhead.sandbox.admin import EVICTED, Admin
from deadhead.sandbox.garden import install_garden, plant_shoot

SAMPLES, WARM_UP = 200, 5
MAX_AGE = 3
SHOOTS_PER_SECOND = (3, 10)


def main() -> None:
    shoots = {"namespaces": ["garden-dev"], "maxAge": f"{MAX_AGE}s"}
    with sandbox() as plane, running(plane, pods={}, shoots=shoots, protect={"namespaces": ["kopf"]}) as (system, _):
        admin = plane.admin
        install_garden(admin)
        for namespace in ("deadhead", "kopf", "garden-dev"):
            admin.namespace(namespace)
        handler = Path(__file__).with_name("kopf_handler.py")
        kopf = system.start("kopf", python("kopf", "run", "--standalone", "--quiet", "--namespace=kopf", handler))
        system.worker()
        system.watcher()
        delays = _evictions(admin)
        kopf.kill()
        first_writes = {f"{rate} shoots a second": _first_writes(admin, rate) for rate in SHOOTS_PER_SECOND}
    for name, samples in (delays | first_writes).items():
        print(f"  {name}: p50 {percentile(samples, 50) * 1000:.1f} ms, p99 {percentile(samples, 99) * 1000:.1f} ms")
    target(
        "evicted to gone, p50 over kopf's",
        percentile(delays["deadhead"], 50) / percentile(delays["kopf"], 50),
        at_most=1.7,
    )
    target("evicted to gone, p99 in ms", percentile(delays["deadhead"], 99) * 1000, at_most=250)
    for load, samples in first_writes.items():
        target(f"stale to first write at {load}, p99 in s", percentile(samples, 99), at_most=1)


def _evictions(admin: Admin) -> dict[str, list[float]]:
    deletions = observe(admin, POD, "DELETED")
    delays: dict[str, list[float]] = {"deadhead": [], "kopf": []}
    for number in range(WARM_UP + SAMPLES):
        for namespace, samples in delays.items():
            pod = admin.pod(namespace, f"p{number}")
            time.sleep(0.05)
            began = time.time()
            admin.set_status(pod, EVICTED)
            samples.append(deletions.get(timeout=60)[0] - began)
    return {name: samples[WARM_UP:] for name, samples in delays.items()}


def _first_writes(admin: Admin, rate: int) -> list[float]:
    """A creation time has whole seconds, so each second's shoots turn stale together."""
    changes, delays = observe(admin, SHOOT, "MODIFIED"), {}
    for number in range(SAMPLES):
        plant_shoot(admin, "garden-dev", f"s{rate}-{number}")
        time.sleep(1 / rate)
    while len(delays) < SAMPLES:
        seen, shoot = changes.get(timeout=60)
        stale_at = parse_time(shoot["metadata"]["creationTimestamp"]) + MAX_AGE
        delays.setdefault(shoot["metadata"]["name"], seen - stale_at)
    return list(delays.values())


def observe(admin: Admin, resource: Resource, wanted: str) -> queue.Queue[tuple[float, Obj]]:
    seen: queue.Queue[tuple[float, Obj]] = queue.Queue()
    changes = admin.cluster.watch(resource, None, admin.cluster.version(resource), deadline=900, metadata_only=True)

    def pump() -> None:
        with suppress(Transient):  # The sandbox ends before the watch does.
            for change, obj in changes:
                if change == wanted:
                    seen.put((time.time(), obj))

    threading.Thread(target=pump, daemon=True).start()
    return seen


if __name__ == "__main__":
    main()
