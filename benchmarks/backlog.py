"""Redis's memory for a queued job, beside that for its event on the stream."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import target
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
from workers.engine.execute import Runtime
from workers.engine.intake import Intake

EVENTS = 20_000


def main() -> None:
    for sender, whose in ((WATCHER, "the watcher's"), ("client", "one that its sender follows")):
        with TemporaryDirectory(prefix="deadhead-bench-") as folder, RedisServer(Path(folder)) as redis:
            event, job = _bytes_for_each(Ledger.open(redis.url), sender)
        print(f"  {whose}: {event:.0f} bytes as an event, {job:.0f} as a job")
        target(f"a queued job over its event, {whose}", job / event, at_most=4)


def _bytes_for_each(ledger: Ledger, sender: str) -> tuple[float, float]:
    """A worker's intake records the jobs, and nothing runs them."""
    snapshot = Snapshot.of(validate(Policy, {"pods": {}}, "the policy"))
    intake = Intake(Runtime(Reloader(lambda _: snapshot), ledger, Chains(CHAINS)), "benchmark")

    def used() -> int:
        return ledger.store.server(fresh=True).used

    empty = used()
    for number in range(EVENTS):
        name = f"checkout-7d9f8b6c5-{number:05}"
        ledger.stream.append(Event(action="pods.collect", cluster="default", namespace="team-shop", name=name), sender)
    as_events = used()
    while ledger.stream.backlog():
        intake.take_in(0)
    assert ledger.jobs.counts()[State.QUEUED] == EVENTS
    return (as_events - empty) / EVENTS, (used() - empty) / EVENTS


if __name__ == "__main__":
    main()
