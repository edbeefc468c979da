"""A watcher, a worker and the API under 20 minutes of churn. Memory, threads, open files and Redis must level off."""

import os
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import httpx

from benchmarks.measure import sandbox, target
from benchmarks.rig import NO_LIMITS, redis_megabytes, running
from deadhead.base.errors import Transient
from deadhead.base.local_secrets import api_token
from deadhead.base.processes import Process, free_port, python, wait_for
from deadhead.kube.objects import CONFIG_MAP, POD, SHOOT
from deadhead.sandbox.admin import EVICTED, Admin
from deadhead.sandbox.garden import install_garden, plant_shoot
from tests.api import client_at
from tests.harness import System
from tests.monitoring import answers
from tests.receivers import OWNERS, Hooks

MINUTES = 20
PROJECT, SHOP = "garden-dev", "shop"
POLICY = {
    "pods": {},
    "ttl": {"includeResources": ["configmaps"]},
    "shoots": {"namespaces": [PROJECT], "maxAge": "2s"},
    "rules": [{"name": "merged", "kinds": ["cm"], "selector": "env=merged", "after": "3s", "warnFor": "1s"}],
    "owners": OWNERS,
    # What Redis keeps for a stated time can level off only once that has passed.
    "budget": NO_LIMITS | {"per": "2m"},
    "retention": {"audit": "2m", "backups": "2m"},
}
MAXMEMORY = 10_000_000
"""An ended job is kept for an hour or a day, or until memory is short. Only the latter can show in 20 minutes."""
OF_JOBS = ("queue", "report", "findings", "children", "receipt", "event-scope")
PAGES = ("/metrics", "/v1/jobs", "/v1/report", "/v1/clusters")


def main() -> None:
    with sandbox() as plane, Hooks(plane.folder) as hooks:
        install_garden(plane.admin)
        for namespace in (PROJECT, SHOP):
            plane.admin.namespace(namespace, labels={"team": SHOP})
        route = hooks.route(SHOP) | {"urlFile": str(plane.folder / SHOP / "url")}
        with running(plane, notify={"routes": [route]}, **POLICY) as (system, _):
            system.ledger.store.redis.config_set("maxmemory", MAXMEMORY)
            port = free_port()
            os.environ["XDG_STATE_HOME"] = str(plane.folder / "state")
            api = system.start("api", python("producers", "api", f"--port={port}"))
            processes = [system.worker(), system.watcher(), api]
            api.wait_until(lambda: answers(f"http://127.0.0.1:{port}/healthz"))
            samples, began = defaultdict[str, list[float]](list), time.monotonic()
            with client_at(port, headers={"Authorization": f"Bearer {api_token().value}"}) as http:
                for second in range(MINUTES * 60):
                    _churn(plane.admin, http, second)
                    for what, value in _usage(system, processes) if second % 10 == 0 else ():
                        samples[what].append(value)
                    time.sleep(max(0, began + second + 1 - time.monotonic()))
            with suppress(Transient):
                wait_for(lambda: not _left(plane.admin), "everything to go", 60, 1)
            for name in _left(plane.admin):
                print(f"MISSED {name} is left: {system.cli('explain', name, '-n', SHOP).stdout}")
            print(f"  {len(hooks.notices(SHOP, 'deleted')):,} deletions were announced")
    for what, values in samples.items():
        quarters = [statistics.median(values[at * len(values) // 4 : (at + 1) * len(values) // 4]) for at in range(4)]
        print(f"  {what}, by quarters: {', '.join(f'{each:.4g}' for each in quarters)}")
        target(f"{what}, the last quarter over the third", quarters[3] / quarters[2], at_most=1.05)


def _churn(admin: Admin, http: httpx.Client, second: int) -> None:
    for number in range(2):
        admin.pod(SHOP, f"p{second}-{number}", EVICTED)
    plant_shoot(admin, PROJECT, f"s{second}")
    for name, marks in (("ttl", {"annotations": {"janitor/ttl": "2s"}}), ("rule", {"labels": {"env": "merged"}})):
        metadata = {"namespace": SHOP, "name": f"{name}-{second}", **marks}
        admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    http.post(
        "/v1/events", json={"action": "pods.collect", "namespace": SHOP, "name": f"p{second}-0"}
    ).raise_for_status()
    http.get(PAGES[second % len(PAGES)]).raise_for_status()


def _left(admin: Admin) -> list[str]:
    places = (POD, SHOP), (CONFIG_MAP, SHOP), (SHOOT, PROJECT)
    return [f"{kind.kind}/{name}" for kind, namespace in places for name in admin.names(kind, namespace)]


def _usage(system: System, processes: list[Process]) -> Iterator[tuple[str, float]]:
    for process in processes:
        proc = Path(f"/proc/{process.pid}")
        yield f"{process.name}: MB", int((proc / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
        yield f"{process.name}: threads", len([*proc.glob("task/*")])
        yield f"{process.name}: open files", len([*(proc / "fd").iterdir()])
    yield "Redis: MB", redis_megabytes(system)
    sorts = Counter(
        each.partition(":")[2].partition(":")[0] for each in system.ledger.store.redis.scan_iter(count=5000)
    )
    # The index of names has at most 4,096 keys, and fills them slowly.
    yield "Redis: keys but jobs'", sum(count for sort, count in sorts.items() if sort not in (*OF_JOBS, "audit-names"))
    yield (
        "jobs that have not ended",
        sum(count for state, count in system.ledger.jobs.counts().items() if not state.ended),
    )


if __name__ == "__main__":
    main()
