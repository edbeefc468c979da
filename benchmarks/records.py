"""10,000 and 100,000 objects that wait: their migration from release 0.2, the size of their records, and pages."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from benchmarks.measure import alternate, peak_megabytes_of, sandbox, target, timed
from benchmarks.rig import running
from deadhead.base.processes import wait_for
from deadhead.ledger import Ledger, keys
from deadhead.ledger.objects import index
from deadhead.ledger.objects.record import ObjectState
from deadhead.ledger.queue.job import WATCHER
from deadhead.operations import objects
from deadhead.operations.jobs import UNFINISHED
from deadhead.operations.objects import Query
from deadhead.sandbox.admin import Admin, in_parallel
from deadhead.schema.events import Event
from tests.harness import System
from tests.release import check_out

SIZES = {10_000: "team-a-*", 100_000: "team-*"}
"""The namespaces that hold so many objects."""
IN_A_NAMESPACE, PAGE = 200, 100
SWEEP = Event(action="object.expire", cluster="default", params={"apiVersion": "v1", "kind": "ConfigMap"})
MIGRATE = (
    "import os; from deadhead.ledger.migrations import open_and_migrate; "
    "open_and_migrate(os.environ['DEADHEAD_REDIS_URL'])"
)


class Migration(NamedTuple):
    seconds: float
    megabytes: float


def main() -> None:
    with sandbox() as plane, ExitStack() as stack:
        release = check_out(plane.folder / "release", "0.2")
        assert release, "this checkout lacks the commit of release 0.2"
        _plant(plane.admin)
        ledgers, migrations = {}, []
        for size, namespaces in SIZES.items():
            rule = {"name": "idle-previews", "kinds": ["cm"], "namespaces": [namespaces], "after": "7d"}
            rule |= {"selector": "preview", "when": "object.metadata.labels.preview == 'idle'"}
            ttl = {"includeResources": ["configmaps"], "includeNamespaces": [namespaces]}
            system, _ = stack.enter_context(running(plane, rules=[rule], ttl=ttl, owners={"from": ["label:team"]}))
            migrations.append(_migrate(system, release, size))
            _measure_records(system, size)
            ledgers[size] = system.ledger
        small, large = migrations
        target("the migration's time, larger over smaller", large.seconds / small.seconds, at_most=12)
        target("the migration's peak memory, larger over smaller", large.megabytes / small.megabytes, at_most=10)
        _measure_pages(ledgers)


def _plant(admin: Admin) -> None:
    """Half of the objects have a TTL. The others match a rule that keeps a clock. Each namespace is one team's."""
    teams = range(max(SIZES) // IN_A_NAMESPACE)
    namespaces = [
        admin.namespace(f"team-{'a' if team < min(SIZES) // IN_A_NAMESPACE else 'b'}-{team}") for team in teams
    ]

    def create(number: int) -> None:
        namespace = namespaces[number // IN_A_NAMESPACE]
        metadata = {"namespace": namespace, "name": f"checkout-settings-{number}", "labels": {"team": namespace}}
        if number % 2:
            metadata["annotations"] = {"janitor/ttl": f"{3 + number % 9}d"}
        else:
            metadata["labels"] = {"team": namespace, "preview": "idle"}
        admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    in_parallel(create, range(max(SIZES)))


def _migrate(system: System, release: dict[str, str], size: int) -> Migration:
    """Have the release's own worker record the objects, and then migrate in a process of its own."""
    redis = system.ledger.store.redis
    redis.set(keys.FORMAT, 1)
    with system.worker(env=release):
        system.ledger.stream.append(SWEEP, WATCHER)
        wait_for(lambda: redis.hlen("deadhead:upcoming") == size, "the release's sweep", 900, interval=1)
        wait_for(lambda: redis.zcard("deadhead:jobs:finished"), "its job to end", 300)
    before, began = _bytes_in(system.ledger, "deadhead:*"), time.perf_counter()
    megabytes = peak_megabytes_of([sys.executable, "-c", MIGRATE], os.environ | system.env)
    migration = Migration(time.perf_counter() - began, megabytes)
    assert system.ledger.objects.counts().total() == size
    print(f"  {size:,} objects of {before / size:.0f} B: migrated in {migration.seconds:.1f} s, {megabytes:.0f} MB")
    return migration


def _measure_records(system: System, size: int) -> None:
    """Measure them as this version's own sweep has written them."""
    ledger = system.ledger
    with system.worker():
        ledger.stream.append(SWEEP, WATCHER)
        wait_for(lambda: not ledger.stream.backlog() and not any(ledger.jobs.having(*UNFINISHED)), "rest", 900, 1)
        time.sleep(3)
        target(f"jobs for {size:,} waiting objects", len(list(ledger.jobs.having(*UNFINISHED))), at_most=0)
    assert ledger.objects.counts().total() == size
    target(f"bytes of Redis for each of {size:,} records", _bytes_in(ledger, "deadhead:*") / size, at_most=600)


def _bytes_in(ledger: Ledger, pattern: str) -> int:
    redis = ledger.store.redis
    return sum(redis.memory_usage(name, samples=0) or 0 for name in redis.scan_iter(pattern, count=10_000))


def _measure_pages(ledgers: dict[int, Ledger]) -> None:
    scheduled = [ObjectState.SCHEDULED]
    queries = {
        "the first page": Query(),
        "a state and a cluster": Query(scheduled, cluster="default"),
        "a state that none has": Query([ObjectState.STUCK], cluster="default"),
        "one owner": Query(owner="team-a-7"),
        "one namespace, kind and rule": Query(scheduled, namespace="team-a-7", kind="cm", rule="idle-previews"),
        "two filters that share nothing": Query(namespace="team-a-7", owner="team-a-8"),
        "a span of time": Query(due_after=time.time() + 5 * 86_400, due_before=time.time() + 6 * 86_400),
    }
    cases: dict[str, Callable[[Ledger], object]] = {
        name: partial(objects.page, query=query, limit=PAGE) for name, query in queries.items()
    }
    late = index.position_at(time.time() + 10 * 86_400) + "-" * 11
    cases["a page near the end"] = partial(objects.page, query=Query(), limit=PAGE, after=late)
    for name, case in cases.items():
        sized = {f"{name}, {size:,}": partial(_milliseconds, case, ledger) for size, ledger in ledgers.items()}
        small, large = alternate(sized, 9, "ms").values()
        target(f"{name}, larger over smaller", large / small, at_most=2)


def _milliseconds(case: Callable[[Ledger], object], ledger: Ledger) -> float:
    return timed(lambda: [case(ledger) for _ in range(10)]) * 100


if __name__ == "__main__":
    main()
