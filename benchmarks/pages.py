"""Measures whether reading a page gets slower as the ledger grows.

It reads two pages of jobs, and one object's history, from a ledger with 100,000 jobs and a million audit records. The
baseline is the same read from a ledger of a tenth of the size. Both ledgers are filled directly, so only Redis runs.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import milliseconds_per_call, report_target, run_in_turns, timed
from deadhead.base.times import DAY
from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditRecord
from deadhead.ledger.keys import AUDIT
from deadhead.ledger.queue.job import WATCHER, Origin, State
from deadhead.operations import jobs
from deadhead.operations.explain import audit_records_about
from deadhead.operations.subjects import Subject
from deadhead.sandbox.redis_server import RedisServer
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, Result

SIZES = (10_000, 100_000)
"""The number of shoots in each ledger. Every shoot has one job."""
RECORDS_PER_SHOOT = 10
PAGE_SIZE = 100
SHOOTS_PER_BATCH = 500

_APPEND_AUDIT_RECORD = (
    "redis.call('XADD', KEYS[1], '*', 'of', redis.call('XADD', KEYS[1], '*', 'json', ARGV[1]), 'result', 'accepted')"
)
"""A Lua script that appends the two entries that a write leaves in the audit log: its record, and its result."""


def main() -> None:
    with TemporaryDirectory(prefix="deadhead-bench-") as folder, ExitStack() as stack:
        ledgers = {}
        for size in SIZES:
            redis = stack.enter_context(RedisServer(Path(folder, str(size))))
            ledgers[size] = Ledger.open(redis.url)

        for size, ledger in ledgers.items():
            for first in range(0, size, SHOOTS_PER_BATCH):
                _plant(ledger, range(first, first + SHOOTS_PER_BATCH))
            # The first read of a history builds the audit log's index.
            seconds = timed(partial(_read_history, ledger))
            print(f"  indexing {size * RECORDS_PER_SHOOT:,} records: {seconds:.1f} s")

        _compare_sizes("two pages of jobs", _read_two_pages_of_jobs, ledgers)
        _compare_sizes("history", _read_history, ledgers)


def _compare_sizes(name: str, read: Callable[[Ledger], None], ledgers: dict[int, Ledger]) -> None:
    cases: dict[str, Callable[[], float]] = {}
    for size, ledger in ledgers.items():
        cases[f"{name}, {size:,}"] = partial(milliseconds_per_call, partial(read, ledger))
    small, large = run_in_turns(cases, rounds=9, unit="ms").values()
    report_target(f"{name}, larger over smaller", large / small, at_most=2)


def _read_two_pages_of_jobs(ledger: Ledger) -> None:
    _, cursor = jobs.page(ledger, [State.SLEEPING], PAGE_SIZE)
    second_page, _ = jobs.page(ledger, [State.SLEEPING], PAGE_SIZE, cursor or "")
    assert len(second_page) == PAGE_SIZE


def _read_history(ledger: Ledger) -> None:
    assert len(audit_records_about(ledger, Subject("shoot", "shoot-7", None), None, [], None)) == RECORDS_PER_SHOOT


def _plant(ledger: Ledger, numbers: range) -> None:
    """Give each of these shoots a sleeping job and its audit records."""
    due = time.time() + DAY
    sleepers = []
    pipeline = ledger.store.redis.pipeline(transaction=False)
    for number in numbers:
        place = {"cluster": "default", "namespace": "garden-dev", "name": f"shoot-{number}"}
        about = place | {
            "action": "shoot.retire",
            "kind": "Shoot",
            "uid": f"{number:036}",
            "owner": f"team-{number // 200}",
        }
        result = Result(outcome=Outcome.KEPT, reason="young", **about)
        event = Event(action="shoot.retire", **place)
        sleepers.append(ledger.jobs.edit_to_sleep(event, Origin(sender=WATCHER), due, result, ""))

        record = AuditRecord(sender=WATCHER, job="j", verb="warn", rule="r", evidence="old", **about).model_dump_json()
        for _ in range(RECORDS_PER_SHOOT):
            pipeline.eval(_APPEND_AUDIT_RECORD, 1, AUDIT, record)
    pipeline.execute()
    ledger.jobs.change_all(sleepers)


if __name__ == "__main__":
    main()
