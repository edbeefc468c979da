"""Brings the stored data to this version's format, by one numbered migration for each format.

While a migration runs, the format is named `OLD to NEW`, and every other process waits. Each of its steps is harmless
to repeat, so a migration that is killed at any point is simply run again, by whichever process comes next.

A worker always migrates, as that is how a rollout gets through. Any other process does so only where no process of an
earlier release is alive, so that a newer command on a laptop cannot halt a fleet.
"""

import time
from collections.abc import Callable
from contextlib import suppress

from deadhead.base.errors import OlderFormat, Transient
from deadhead.base.logs import log
from deadhead.ledger import Ledger, keys
from deadhead.ledger.locks import Lock
from deadhead.ledger.migrations import format_2
from deadhead.ledger.processes import SILENT_AFTER

MIGRATIONS: dict[int, Callable[[Ledger, Callable[[], None]], None]] = {2: format_2.migrate}
"""By the format that each leads to. It calls its second argument before each share of its work."""

_POLL = 0.2


def migrate(ledger: Ledger) -> None:
    """Return once the data is in this version's format. If another process is migrating it, wait for that one."""
    lock = Lock(ledger.store.redis, keys.MIGRATOR)

    def keep_the_lock() -> None:
        if not lock.take() or _is_current(ledger):
            raise _Overtaken("another process has taken the migration over")

    while not _is_current(ledger):
        with lock.taken() as ours, suppress(_Overtaken):
            if ours:
                keep_the_lock()
                number = int(str(ledger.store.redis.get(keys.FORMAT)).split()[0]) + 1
                MIGRATIONS[number](ledger, keep_the_lock)
                ledger.store.redis.set(keys.FORMAT, number)
                continue
        time.sleep(_POLL)


def open_and_migrate(url: str) -> Ledger:
    """Open the ledger for a worker, or for a command that starts workers."""
    ledger = Ledger.reach(url)
    if not _is_current(ledger):
        log.info("migrating the data in Redis")
        migrate(ledger)
    return ledger


def open_once_migrated(url: str) -> Ledger:
    """Open the ledger for a watcher or an API. Beside an earlier release, wait for the first new worker."""
    ledger = Ledger.reach(url)
    if not _may_go_ahead(ledger):
        log.warning("an earlier release is running: waiting for a worker of this version to migrate its data")
        while not _may_go_ahead(ledger):
            time.sleep(_POLL)
    migrate(ledger)
    return ledger


def open_for_a_command(url: str) -> Ledger:
    """Open the ledger for a command or a client. Refuse if an earlier release is still using it."""
    ledger = Ledger.reach(url)
    deadline = time.monotonic() + SILENT_AFTER + 1  # By then, a process that has just ended no longer counts.
    while not _may_go_ahead(ledger):
        if time.monotonic() > deadline:
            raise OlderFormat(
                "an earlier release of Deadhead is running on this Redis: use that release's command, "
                "or start a worker of this version, which migrates the data"
            )
        time.sleep(_POLL)
    migrate(ledger)
    return ledger


class _Overtaken(Transient):
    """This process was away for so long that another has gone on with the migration."""


def _is_current(ledger: Ledger) -> bool:
    try:
        ledger.store.check_format()
    except OlderFormat:
        return False
    return True


def _may_go_ahead(ledger: Ledger) -> bool:
    return ledger.store.redis.get(keys.FORMAT) != "1" or not format_2.an_earlier_release_is_alive(ledger)
