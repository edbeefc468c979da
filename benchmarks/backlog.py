"""Measures the Redis memory of a queued job, beside that of its event on the stream.

It appends 20,000 events to an empty Redis, and then lets a worker's intake turn them into jobs, which nothing runs. The
growth of Redis's memory is divided by their number. This is done for the watcher's events, and for those of a sender
that follows its jobs, about which more is stored.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import WATCHER, State
from deadhead.sandbox.redis_server import RedisServer
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from workers.chains import CHAINS
from workers.engine.chain import Chains
from workers.engine.intake import Intake
from workers.engine.runtime import Runtime

EVENTS = 20_000


def main() -> None:
    for sender, label in ((WATCHER, "the watcher's"), ("client", "one that its sender follows")):
        with TemporaryDirectory(prefix="deadhead-bench-") as folder, RedisServer(Path(folder)) as redis:
            event_bytes, job_bytes = _bytes_per_event_and_job(Ledger.open(redis.url), sender)
        print(f"  {label}: {event_bytes:.0f} bytes as an event, {job_bytes:.0f} as a job")


def _bytes_per_event_and_job(ledger: Ledger, sender: str) -> tuple[float, float]:
    """Return the bytes that one event takes on the stream, and the bytes that it takes once it is a queued job."""
    snapshot = Snapshot.of(validate(Policy, {"pods": {}}, "the policy"))
    intake = Intake(Runtime(Reloader(lambda _: snapshot), ledger, Chains(CHAINS)), "benchmark")

    def used_bytes() -> int:
        return ledger.store.server(fresh=True).used

    empty = used_bytes()
    for number in range(EVENTS):
        name = f"checkout-7d9f8b6c5-{number:05}"
        ledger.stream.append(Event(action="pods.collect", cluster="default", namespace="team-shop", name=name), sender)
    as_events = used_bytes()
    while ledger.stream.backlog():
        intake.take_in(0)
    assert ledger.jobs.counts()[State.QUEUED] == EVENTS
    as_jobs = used_bytes()
    return (as_events - empty) / EVENTS, (as_jobs - empty) / EVENTS


if __name__ == "__main__":
    main()
