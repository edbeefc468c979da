"""A real cluster's work beside 40 simulated ones that hang or drip, and a shoot's event behind a storm."""

import itertools
import threading
import time
from collections.abc import Iterator

from benchmarks.fleet import kubeconfig
from benchmarks.latency import observe
from benchmarks.measure import percentile, sandbox, target
from benchmarks.rig import running
from deadhead.base.processes import wait_for
from deadhead.kube.objects import POD, SHOOT
from deadhead.ledger.keys import EVENTS
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.garden import install_garden, plant_shoot
from deadhead.sandbox.web import CUT, Reply, Request, WebServer
from deadhead.schema.events import Event
from tests.certificates import Certificate

FAILING, SAMPLES, ROUNDS, STORM = 40, 200, 2, 50_000


def main() -> None:
    with sandbox() as plane:
        install_garden(plane.admin)
        delays: dict[int, list[float]] = {0: [], FAILING: []}
        for _, count in itertools.product(range(ROUNDS), delays):
            delays[count] += _evictions_beside(plane, count)
        behind = [_behind_a_storm(plane, f"shoot-{number}") for number in range(3)]
    for count, samples in delays.items():
        p50, p99 = (1000 * percentile(samples, rank) for rank in (50, 99))
        print(f"  beside {count}: p50 {p50:.0f} ms, p99 {p99:.0f} ms")
    ratio = percentile(delays[FAILING], 99) / percentile(delays[0], 99)
    target(f"evicted to gone beside {FAILING} failing clusters, p99 over that with none", ratio, at_most=2)
    target(f"seconds to a shoot's first write behind {STORM:,} pod events, worst of three", max(behind), at_most=2)


def _evictions_beside(plane: ControlPlane, count: int) -> list[float]:
    """Each failing cluster has work waiting, so it would take a slot if it could."""
    admin, over, authority = plane.admin, threading.Event(), Certificate(plane.folder, "ca")

    def drip() -> Iterator[bytes]:
        while not over.wait(2):
            yield b" "

    def answer(request: Request) -> Reply:
        return Reply(chunks=drip()) if int(request.path.split("/")[1]) % 2 else over.wait() and CUT

    tls = Certificate(plane.folder, "server", authority, ["127.0.0.1"]).for_a_server()
    with WebServer(answer, tls=tls) as server:
        files = {f"failing-{number}": plane.folder / f"failing-{number}" for number in range(count)}
        for number, file in enumerate(files.values()):
            file.write_bytes(kubeconfig(f"{server.url}/{number}", authority))
        clusters = {name: {"kubeconfig": str(file)} for name, file in (files | {"real": plane.kubeconfig}).items()}
        with running(plane, clusters=clusters, pods={"clusters": ["*"]}) as (system, _):
            system.worker()
            system.watcher()
            began, ledger = time.monotonic(), system.ledger
            for name, number in itertools.product(files, range(5)):
                system.send("pods.collect", cluster=name, namespace="apps", name=f"pod-{number}")
            wait_for(lambda: len(ledger.clusters.failing()) == count, "all to be known", 120)
            known = time.monotonic() - began
            wait_for(lambda: len(ledger.scheduler.running()) <= 2, "their slots to be freed", 120)
            if count:
                print(
                    f"  all were known after {known:.0f} s, and their slots free after {time.monotonic() - began:.0f} s"
                )
            deletions, delays = observe(admin, POD, "DELETED"), []
            for number in range(SAMPLES + 5):
                pod = admin.pod(admin.namespace("apps"), f"p{number}")
                time.sleep(0.05)
                evicted = time.time()
                admin.set_status(pod, EVICTED)
                delays.append(deletions.get(timeout=60)[0] - evicted)
        over.set()
    return delays[5:]


def _behind_a_storm(plane: ControlPlane, name: str) -> float:
    admin, shoots = plane.admin, {"namespaces": ["garden-dev"], "maxAge": "1ms"}
    plant_shoot(admin, admin.namespace("garden-dev"), name)
    with running(plane, pods={}, shoots=shoots) as (system, _):
        system.worker()
        writes, pipe = observe(admin, SHOOT, "MODIFIED"), system.ledger.store.redis.pipeline(transaction=False)
        for number in range(STORM):
            pipe.xadd(EVENTS, {"json": Event(action="pods.collect", namespace="apps", name=f"p{number}").to_json()})
        pipe.execute()
        began, backlog = time.time(), system.ledger.stream.backlog()
        system.send("shoot.retire", namespace="garden-dev", name=name)
        delay = writes.get(timeout=120)[0] - began
    print(f"  behind {backlog:,} unread events: {delay:.2f} s")
    return delay


if __name__ == "__main__":
    main()
