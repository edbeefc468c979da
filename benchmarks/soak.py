"""Looks for leaks: runs a watcher, a worker and the API under 20 minutes of steady churn.

Each second brings two evicted pods, a shoot, two ConfigMaps that expire, an event over HTTP and a page of the API.
Every ten seconds, the benchmark samples the processes' memory, threads and open files, and what Redis holds. Each of
those must level off: its median in the last quarter of the run is compared with that in the third. All objects must
also go.
"""

import os
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import httpx

from benchmarks.measure import report_target, sandbox
from benchmarks.rig import NO_LIMITS, fresh_system, redis_megabytes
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
OBJECTS_PER_SECOND = 5
"""How many objects `_churn` makes."""
PROJECT = "garden-dev"
SHOP = "shop"
POLICY = {
    "pods": {},
    "ttl": {"includeResources": ["configmaps"]},
    "shoots": {"namespaces": [PROJECT], "maxAge": "2s"},
    "rules": [{"name": "merged", "kinds": ["cm"], "selector": "env=merged", "after": "3s", "warnFor": "1s"}],
    "owners": OWNERS,
    # What Redis keeps for a stated time can level off only once that time has passed.
    "budget": NO_LIMITS | {"per": "2m"},
    "retention": {"audit": "2m", "backups": "2m"},
}
MAXMEMORY = 10_000_000
"""Redis's limit in bytes. An ended job is kept for an hour or a day unless memory is short, so without a limit Redis
could not level off in 20 minutes."""
JOB_KEY_FAMILIES = ("queue", "report", "findings", "children", "receipt", "event-scope")
"""The second part of the names of the Redis keys that belong to jobs. The count of keys leaves them out."""
PAGES = ("/metrics", "/v1/jobs", "/v1/report", "/v1/clusters")
"""The pages of the API that are read in turn."""
SAMPLE_PERIOD = 10
"""Seconds from one sample to the next."""


def main() -> None:
    with sandbox() as plane, Hooks(plane.folder) as hooks:
        install_garden(plane.admin)
        for namespace in (PROJECT, SHOP):
            plane.admin.namespace(namespace, labels={"team": SHOP})
        route = hooks.route(SHOP) | {"urlFile": str(plane.folder / SHOP / "url")}
        with fresh_system(plane, notify={"routes": [route]}, **POLICY) as (system, _):
            system.ledger.store.redis.config_set("maxmemory", MAXMEMORY)
            port = free_port()
            # The API writes its local token below this folder, and `api_token` reads it from there.
            os.environ["XDG_STATE_HOME"] = str(plane.folder / "state")
            api = system.start("api", python("producers", "api", f"--port={port}"))
            processes = [system.worker(), system.watcher(), api]
            api.wait_until(lambda: answers(f"http://127.0.0.1:{port}/healthz"))

            samples = _churn_and_sample(plane.admin, system, processes, port)

            with suppress(Transient):  # Whatever is left after the wait is reported below.
                wait_for(lambda: not _objects_left(plane.admin), "everything to go", 60, interval=1)
            for name in _objects_left(plane.admin):
                print(f"MISSED {name} is left: {system.cli('explain', name, '-n', SHOP).stdout}")
            planted = MINUTES * 60 * OBJECTS_PER_SECOND
            with suppress(Transient):  # Notices gather for a second before they are sent.
                wait_for(lambda: len(hooks.notices(SHOP, "deleted")) >= planted, "the last notices")
            unannounced = planted - len(hooks.notices(SHOP, "deleted"))
            report_target(f"deletions that were not announced, of {planted:,}", unannounced, at_most=0)
    for figure, values in samples.items():
        _report_by_quarters(figure, values)


def _churn_and_sample(admin: Admin, system: System, processes: list[Process], api_port: int) -> dict[str, list[float]]:
    """Keep up the churn for the whole run, and return the samples of each figure."""
    samples: dict[str, list[float]] = defaultdict(list)
    began = time.monotonic()
    with client_at(api_port, headers={"Authorization": f"Bearer {api_token().value}"}) as http:
        for second in range(MINUTES * 60):
            _churn(admin, http, second)
            if second % SAMPLE_PERIOD == 0:
                for figure, value in _sample_usage(system, processes):
                    samples[figure].append(value)
            next_second = began + second + 1
            time.sleep(max(0, next_second - time.monotonic()))
    return samples


def _report_by_quarters(figure: str, values: list[float]) -> None:
    medians = []
    for quarter in range(4):
        start = quarter * len(values) // 4
        end = (quarter + 1) * len(values) // 4
        medians.append(statistics.median(values[start:end]))
    listed = ", ".join(f"{median:.4g}" for median in medians)
    print(f"  {figure}, by quarters: {listed}")
    third, last = medians[2:]
    report_target(f"{figure}, the last quarter over the third", last / third, at_most=1.05)


def _churn(admin: Admin, http: httpx.Client, second: int) -> None:
    """Make one second's objects and HTTP requests."""
    for number in range(2):
        admin.pod(SHOP, f"p{second}-{number}", EVICTED)
    plant_shoot(admin, PROJECT, f"s{second}")

    with_ttl = {"namespace": SHOP, "name": f"ttl-{second}", "annotations": {"janitor/ttl": "2s"}}
    under_rule = {"namespace": SHOP, "name": f"rule-{second}", "labels": {"env": "merged"}}
    for metadata in (with_ttl, under_rule):
        admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    event = {"action": "pods.collect", "namespace": SHOP, "name": f"p{second}-0"}
    http.post("/v1/events", json=event).raise_for_status()
    http.get(PAGES[second % len(PAGES)]).raise_for_status()


def _objects_left(admin: Admin) -> list[str]:
    """Return the objects of the churn that are still there, as KIND/NAME."""
    places = ((POD, SHOP), (CONFIG_MAP, SHOP), (SHOOT, PROJECT))
    return [f"{resource.kind}/{name}" for resource, namespace in places for name in admin.names(resource, namespace)]


def _sample_usage(system: System, processes: list[Process]) -> Iterator[tuple[str, float]]:
    """Yield the name and the present value of each figure that must level off."""
    for process in processes:
        proc = Path(f"/proc/{process.pid}")
        resident_pages = int((proc / "statm").read_text().split()[1])
        yield f"{process.name}: MB", resident_pages * os.sysconf("SC_PAGE_SIZE") / 1e6
        yield f"{process.name}: threads", len(list(proc.glob("task/*")))
        yield f"{process.name}: open files", len(list((proc / "fd").iterdir()))
    yield "Redis: MB", redis_megabytes(system)

    # The audit log's index of names is left out too. It has at most 4,096 keys, and fills them slowly. So is the key
    # for each expired object's name, which is kept for a day to notice a comeback.
    left_out = (*JOB_KEY_FAMILIES, "audit-names", "deleted-name")
    all_keys = system.ledger.store.redis.scan_iter(count=5000)
    yield "Redis: keys but jobs'", sum(_family_of(key) not in left_out for key in all_keys)

    job_counts = system.ledger.jobs.counts()
    yield "jobs that have not ended", sum(count for state, count in job_counts.items() if not state.ended)


def _family_of(key: str) -> str:
    """Return the second part of a Redis key's name, or an empty string if the name has no colon."""
    _, _, after_prefix = key.partition(":")
    family, _, _ = after_prefix.partition(":")
    return family


if __name__ == "__main__":
    main()
