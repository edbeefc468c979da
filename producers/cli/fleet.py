"""The fleet as a command sees it, and its progress through it."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from deadhead.base.errors import DeadheadError
from deadhead.base.patterns import matches
from deadhead.base.reloading import Reloader
from deadhead.base.settings import Settings, state_folder
from deadhead.fleet.membership import Fleet, Progress, Turns
from deadhead.fleet.snapshot import Snapshot
from deadhead.schema.policy import Policy, load_policy
from producers.cli.output import console, note

if TYPE_CHECKING:
    from deadhead.ledger import Ledger

PROGRESS_EVERY = 2


def load_snapshot(policy: Policy | None = None) -> Snapshot:
    """With the clusters that its sources have now."""
    own = Snapshot.of(policy or load_policy())
    return Fleet(Reloader(lambda _: own), _shared_turns(own.policy)).look()


@contextmanager
def progress(doing: str, what: str = "clusters") -> Iterator[Progress]:
    """On standard error: a spinner at a terminal, and elsewhere a line every few seconds."""
    told = time.monotonic()
    with console(stderr=True).status(doing) as spinner:

        def show(done: int, total: int) -> None:
            nonlocal told
            spinner.update(line := f"{doing}: {done:,} of {total:,} {what}" if total > 1 else doing)
            if total > 1 and not sys.stderr.isatty() and time.monotonic() - told > PROGRESS_EVERY:
                note(line)
                told = time.monotonic()

        yield show


@contextmanager
def ledger_at_hand(policy: Policy) -> Iterator["Ledger | None"]:
    """For its clocks and rejections, if the policy can have any and a Redis can be reached."""
    clocked = any(each.counts_from_first_match or each.warn_for for each in policy.rules)
    with ExitStack() as stack:
        ledger = None
        has_private_redis = (state_folder() / "users.lock").exists()
        if (policy.rules or policy.ttl or policy.shoots) and (Settings().redis_url or has_private_redis):
            from deadhead.ledger import Ledger
            from producers.cli.connection import open_ledger

            try:
                ledger = stack.enter_context(open_ledger(Ledger.open))
            except DeadheadError as error:
                note(f"Rejections cannot be read, so what an approver has rejected may be shown as going: {error}")
        if not ledger and (clocked or (policy.ttl and policy.ttl.warn_for)):
            note("No Redis is at hand, so clocks that run from a first match or a warning are shown as starting now.")
        yield ledger


def note_absent(snapshot: Snapshot, only: str | None) -> None:
    for name, member in snapshot.members.items():
        if name not in snapshot.clusters and matches(name, [only or "*"]):
            note(f"Left out: {member}")


def _shared_turns(policy: Policy) -> Turns | None:
    """A command needs no Redis. Where there is one, its requests count with those of the other processes."""
    capped = any(each.requests_per_second for part in (policy.clusters, policy.discover) for each in part.values())
    if capped and (url := Settings().redis_url):
        from deadhead.ledger import Ledger

        with suppress(DeadheadError):
            return Ledger.reach(url).clusters.book_turn
    return None
