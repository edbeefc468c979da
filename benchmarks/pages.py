"""A page of jobs and one object's history, in a small ledger and one ten times the size."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import alternate, target, timed
from deadhead.base.times import DAY
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Record
from deadhead.ledger.keys import AUDIT
from deadhead.ledger.queue.job import WATCHER, Origin, State
from deadhead.operations import jobs
from deadhead.operations.explain import history
from deadhead.operations.subjects import Subject
from deadhead.sandbox.redis_server import RedisServer
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, Result

SIZES, RECORDS_FOR_EACH, PAGE = (10_000, 100_000), 10, 100


def main() -> None:
    with TemporaryDirectory(prefix="deadhead-bench-") as folder, ExitStack() as stack:
        ledgers = {size: Ledger.open(stack.enter_context(RedisServer(Path(folder, str(size)))).url) for size in SIZES}
        for size, ledger in ledgers.items():
            for first in range(0, size, 500):
                _plant(ledger, range(first, first + 500))
            print(f"  indexing {size * RECORDS_FOR_EACH:,} records: {timed(lambda: _history(ledger)):.1f} s")  # noqa: B023
        for name, case in CASES.items():
            cases = {f"{name}, {size:,}": _in_milliseconds(case, ledger) for size, ledger in ledgers.items()}
            small, large = alternate(cases, 9, "ms").values()
            target(f"{name}, larger over smaller", large / small, at_most=2)


def _jobs(ledger: Ledger) -> None:
    _, after = jobs.page(ledger, [State.SLEEPING], PAGE)
    assert len(jobs.page(ledger, [State.SLEEPING], PAGE, after or "")[0]) == PAGE


def _history(ledger: Ledger) -> None:
    assert len(history(ledger, Subject("shoot", "shoot-7", None), None)) == RECORDS_FOR_EACH


CASES: dict[str, Callable[[Ledger], None]] = {
    "two pages of jobs": _jobs,
    "history": _history,
}


def _in_milliseconds(case: Callable[[Ledger], None], ledger: Ledger) -> Callable[[], float]:
    return lambda: timed(lambda: [case(ledger) for _ in range(10)]) * 100


def _plant(ledger: Ledger, numbers: range) -> None:
    """Each shoot has a job that sleeps, and has had some writes."""
    due, sleepers, pipe = time.time() + DAY, [], ledger.store.redis.pipeline(transaction=False)
    for number in numbers:
        place = {"cluster": "default", "namespace": "garden-dev", "name": f"shoot-{number}"}
        about = place | {
            "action": "shoot.retire",
            "kind": "Shoot",
            "uid": f"{number:036}",
            "owner": f"team-{number // 200}",
        }
        entry = Result(outcome=Outcome.KEPT, reason="young", **about)
        sleepers.append(
            ledger.jobs.sleeper(Event(action="shoot.retire", **place), Origin(sender=WATCHER), due, entry, "")
        )
        record = Record(sender=WATCHER, job="j", verb="warn", rule="r", evidence="old", **about).model_dump_json()
        for _ in range(RECORDS_FOR_EACH):
            pipe.eval(_WRITE, 1, AUDIT, record)
    pipe.execute()
    ledger.jobs.change_all(sleepers)


_WRITE = (
    "redis.call('XADD', KEYS[1], '*', 'of', redis.call('XADD', KEYS[1], '*', 'json', ARGV[1]), 'result', 'accepted')"
)

if __name__ == "__main__":
    main()
