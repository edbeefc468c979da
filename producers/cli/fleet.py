"""Loads the fleet for a command, and shows the command's progress through its clusters.

`plan`, `scan` and others work without Redis. So this module imports the ledger, and with it the Redis client, only
once it knows that there is a Redis to use.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from deadhead.base.errors import DeadheadError
from deadhead.base.reloading import Reloader
from deadhead.base.settings import Settings
from deadhead.base.text import counted
from deadhead.fleet.membership import Fleet, ProgressCallback, Turns
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.selectors import Selector
from deadhead.schema.policy import Policy, load_policy
from producers.cli import private_redis
from producers.cli.output import make_console, note

if TYPE_CHECKING:
    from deadhead.ledger import Ledger

PROGRESS_INTERVAL = 2
"""The least number of seconds between two lines of progress, where standard error is not a terminal."""


def load_snapshot(policy: Policy | None = None, selector: str | None = None, *, only_reads: bool = False) -> Snapshot:
    """Return the policy with the clusters that it names, and those that its sources list now.

    Without a `policy`, load the user's policy file. `selector` is the command's `--cluster-selector`. A command that
    `only_reads` asks Gardener for a viewer's credentials.
    """
    named_only = Snapshot.of(policy or load_policy())
    never_reloaded = Reloader(lambda _: named_only)
    snapshot = Fleet(never_reloaded, _shared_rate_limiter(named_only.policy), only_reads=only_reads).list_sources_once()
    if not selector:
        return snapshot
    snapshot = replace(snapshot, selector=Selector.parse(selector))
    if not any(snapshot.is_selected(name, None) for name in [*snapshot.clusters, *snapshot.members]):
        note(f"No cluster has labels that match {selector}.")
    return snapshot


def _shared_rate_limiter(policy: Policy) -> Turns | None:
    """Return the function that counts this command's API requests together with those of the other processes.

    Return None if no cluster has a limit on its requests, or if there is no Redis. A command must work without one.
    """
    limits = [cluster.requests_per_second for cluster in policy.clusters.values()]
    limits += [source.requests_per_second for source in policy.discover.values()]
    if not any(limits):
        return None

    if url := Settings().redis_url:
        from deadhead.ledger import Ledger

        with suppress(DeadheadError):
            return Ledger.reach(url).clusters.book_turn
    return None


def note_absent_clusters(snapshot: Snapshot, pattern: str | None, note: Callable[[str], None] = note) -> None:
    """Name the discovered clusters that `--cluster` covers and that are not in service, such as hibernated ones."""
    for name, member in snapshot.members.items():
        if name not in snapshot.clusters and snapshot.is_selected(name, pattern):
            note(f"Left out: {member}")


def note_hidden_secrets(snapshot: Snapshot, note: Callable[[str], None] = note) -> None:
    """Say, after a command has read its clusters, on how many of them it could see no Secret."""
    if count := sum(cluster.has_hidden_secrets for cluster in snapshot.clusters.values()):
        note(
            f"{counted(count, 'shoot')} could be read only as a viewer, who sees no Secrets and so no Helm releases. "
            "Where the policy enforces, `deadhead run --dry-run` sees them."
        )


@contextmanager
def progress(activity: str, unit: str = "clusters") -> Iterator[ProgressCallback]:
    """Yield a function that shows progress, such as "Planning: 3 of 40 clusters", on standard error.

    A terminal gets a spinner, and a log gets a line every few seconds.
    """
    last_line_at = time.monotonic()
    with make_console(stderr=True).status(activity) as spinner:

        def show_progress(done: int, total: int) -> None:
            nonlocal last_line_at
            if total <= 1:
                spinner.update(activity)
                return

            line = f"{activity}: {done:,} of {total:,} {unit}"
            spinner.update(line)
            if not sys.stderr.isatty() and time.monotonic() - last_line_at > PROGRESS_INTERVAL:
                note(line)
                last_line_at = time.monotonic()

        yield show_progress


@contextmanager
def optional_ledger(*policies: Policy, note: Callable[[str], None] = note) -> Iterator["Ledger | None"]:
    """Open the ledger for a plan, which reads clocks and rejections there.

    Yield None if no policy can have either, or if no Redis can be reached. If the plan may be wrong for that, say so.
    """
    can_have_records = any(policy.expiry_rules or policy.ttl or policy.shoots for policy in policies)
    # If the private Redis has never run, it has no records and is not worth starting.
    has_private_redis = private_redis.has_ever_run()

    with ExitStack() as stack:
        ledger = None
        if can_have_records and (Settings().redis_url or has_private_redis):
            from deadhead.ledger import Ledger
            from producers.cli.connection import open_ledger

            try:
                ledger = stack.enter_context(open_ledger(Ledger.open_to_read))
            except DeadheadError as error:
                note(f"Rejections cannot be read, so what an approver has rejected may be shown as going: {error}")

        if not ledger and any(map(_uses_clocks, policies)):
            note("No Redis is at hand, so clocks that run from a first match or a warning are shown as starting now.")
        yield ledger


def _uses_clocks(policy: Policy) -> bool:
    """Tell whether any deletion is timed from a first match or from a warning, which only the ledger remembers."""
    if any(rule.counts_from_first_match or rule.warn_for for rule in policy.expiry_rules):
        return True
    return bool(policy.ttl and policy.ttl.warn_for)
