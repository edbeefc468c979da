"""Measures the object records of 100,000 waiting ConfigMaps, beside those of 10,000.

Each size has a Redis of its own, and a policy that covers that many of the same objects. Three things are measured:

1. The migration. A worker of release 0.2 records the objects, and a process of this version migrates what it stored.
2. The records after this version's own sweep: their bytes in Redis, and that no job is left for an object that waits.
3. The time to read eight kinds of page of `deadhead objects`, which should not grow with the number of records.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from benchmarks.measure import milliseconds_per_call, peak_megabytes_of, report_target, run_in_turns, sandbox
from benchmarks.rig import fresh_system
from deadhead.base.processes import wait_for
from deadhead.base.times import DAY
from deadhead.ledger import Ledger, keys
from deadhead.ledger.objects import index
from deadhead.ledger.objects.record import ObjectState
from deadhead.ledger.queue.job import WATCHER
from deadhead.operations import objects
from deadhead.operations.jobs import UNFINISHED_STATES
from deadhead.operations.objects import Query
from deadhead.sandbox.admin import Admin, in_parallel
from deadhead.schema.events import Event
from tests.harness import System
from tests.release import check_out

SIZES = {10_000: "team-a-*", 100_000: "team-*"}
"""Each number of objects, with the pattern of the namespaces that hold that many."""
IN_A_NAMESPACE = 200
PAGE_SIZE = 100
SWEEP = Event(action="object.expire", cluster="default", params={"apiVersion": "v1", "kind": "ConfigMap"})
MIGRATE = (
    "import os; from deadhead.ledger.migrations import open_and_migrate; "
    "open_and_migrate(os.environ['DEADHEAD_REDIS_URL'])"
)


class Migration(NamedTuple):
    """The time and the peak memory of one migration. `_migrate` makes it, and `main` compares the two sizes."""

    seconds: float
    megabytes: float


def main() -> None:
    with sandbox() as plane, ExitStack() as stack:
        release = check_out(plane.folder / "release", "0.2")
        assert release, "this checkout lacks the commit of release 0.2"
        _plant(plane.admin)
        ledgers = {}
        migrations = []
        for size, namespaces in SIZES.items():
            rule = {
                "name": "idle-previews",
                "kinds": ["cm"],
                "namespaces": [namespaces],
                "after": "7d",
                "selector": "preview",
                "when": "object.metadata.labels.preview == 'idle'",
            }
            ttl = {"includeResources": ["configmaps"], "includeNamespaces": [namespaces]}
            system, _ = stack.enter_context(fresh_system(plane, rules=[rule], ttl=ttl, owners={"from": ["label:team"]}))
            migrations.append(_migrate(system, release, size))
            _measure_records(system, size)
            ledgers[size] = system.ledger
        small, large = migrations
        report_target("the migration's time, larger over smaller", large.seconds / small.seconds, at_most=12)
        report_target("the migration's peak memory, larger over smaller", large.megabytes / small.megabytes, at_most=10)
        _measure_pages(ledgers)


def _plant(admin: Admin) -> None:
    """Plant the ConfigMaps, in one namespace for each team. Half have a TTL, and half match a rule that has a clock."""
    teams_in_smaller_size = min(SIZES) // IN_A_NAMESPACE
    namespaces = []
    for team in range(max(SIZES) // IN_A_NAMESPACE):
        letter = "a" if team < teams_in_smaller_size else "b"
        namespaces.append(admin.namespace(f"team-{letter}-{team}"))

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
    redis.set(keys.FORMAT, 1)  # The release refuses a ledger in a newer format. The keys below are the release's too.
    with system.worker(env=release):
        system.ledger.stream.append(SWEEP, WATCHER)
        wait_for(lambda: redis.hlen("deadhead:upcoming") == size, "the release's sweep", 900, interval=1)
        wait_for(lambda: redis.zcard("deadhead:jobs:finished"), "its job to end", 300)
    bytes_before = _stored_bytes(system.ledger)

    began = time.perf_counter()
    megabytes = peak_megabytes_of([sys.executable, "-c", MIGRATE], os.environ | system.env)
    migration = Migration(time.perf_counter() - began, megabytes)
    assert system.ledger.objects.counts().total() == size
    bytes_each = bytes_before / size
    print(f"  {size:,} objects of {bytes_each:.0f} B: migrated in {migration.seconds:.1f} s, {megabytes:.0f} MB")
    return migration


def _measure_records(system: System, size: int) -> None:
    """Let this version sweep the objects, and then report the jobs that are left and the size of the records."""
    ledger = system.ledger

    def is_at_rest() -> bool:
        return not ledger.stream.backlog() and not any(ledger.jobs.in_states(*UNFINISHED_STATES))

    with system.worker():
        ledger.stream.append(SWEEP, WATCHER)
        wait_for(is_at_rest, "rest", 900, interval=1)
        time.sleep(3)  # Give the worker time to start jobs for the records, if it were to start any.
        report_target(
            f"jobs for {size:,} waiting objects", len(list(ledger.jobs.in_states(*UNFINISHED_STATES))), at_most=0
        )
    assert ledger.objects.counts().total() == size
    report_target(f"bytes of Redis for each of {size:,} records", _stored_bytes(ledger) / size, at_most=600)


def _stored_bytes(ledger: Ledger) -> int:
    """Add up `MEMORY USAGE` over all of Deadhead's keys."""
    redis = ledger.store.redis
    return sum(redis.memory_usage(name, samples=0) or 0 for name in redis.scan_iter("deadhead:*", count=10_000))


def _measure_pages(ledgers: dict[int, Ledger]) -> None:
    scheduled = [ObjectState.SCHEDULED]
    queries = {
        "the first page": Query(),
        "a state and a cluster": Query(scheduled, cluster="default"),
        "a state that none has": Query([ObjectState.STUCK], cluster="default"),
        "one owner": Query(owner="team-a-7"),
        "one namespace, kind and rule": Query(scheduled, namespace="team-a-7", kind="cm", rule="idle-previews"),
        "two filters that share nothing": Query(namespace="team-a-7", owner="team-a-8"),
        "a span of time": Query(due_after=time.time() + 5 * DAY, due_before=time.time() + 6 * DAY),
    }
    cases: dict[str, Callable[[Ledger], object]] = {
        name: partial(objects.page, query=query, limit=PAGE_SIZE) for name, query in queries.items()
    }
    # The longest TTL is 11 days. The dashes fill the rest of the cursor, after its time.
    late_cursor = index.position_at(time.time() + 10 * DAY) + "-" * 11
    cases["a page near the end"] = partial(objects.page, query=Query(), limit=PAGE_SIZE, after=late_cursor)

    for name, read_page in cases.items():
        by_size: dict[str, Callable[[], float]] = {}
        for size, ledger in ledgers.items():
            by_size[f"{name}, {size:,}"] = partial(milliseconds_per_call, partial(read_page, ledger))
        small, large = run_in_turns(by_size, rounds=9, unit="ms").values()
        report_target(f"{name}, larger over smaller", large / small, at_most=2)


if __name__ == "__main__":
    main()
