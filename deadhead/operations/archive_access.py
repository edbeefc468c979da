"""The two ways to read history when there is an archive, which may be slow or away.

What a person has just asked for reads through to the archive, and says so if that fails: see `noting_gaps`. What runs
by itself, and what must work in an emergency, never waits for the archive: see `without_archive`.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from typing import TypeVar

from deadhead.ledger import Ledger
from deadhead.ledger.archive import Archive
from deadhead.ledger.audit import Audit
from deadhead.ledger.backups import Backups
from deadhead.operations.history import as_far_as_readable

HISTORY_IS_MISSING = "older history is missing"
"""Starts the error that says why an answer has only what Redis has."""

T = TypeVar("T")


def noting_gaps(found: Iterable[T], errors: list[str]) -> Iterator[T]:
    """Yield what a search finds. If it reaches an archive that is away, add to `errors` that history is missing."""
    causes: list[str] = []
    yield from as_far_as_readable(found, causes)
    errors += [f"{HISTORY_IS_MISSING}: {cause}" for cause in causes]


def without_archive(ledger: Ledger) -> Ledger:
    """Return a view of the ledger whose audit log and backups are only those in Redis. Use it only to read."""
    view = copy(ledger)
    view.archive = _NoArchive(ledger.store)
    view.audit = Audit(ledger.store, view.archive)
    view.backups = Backups(ledger.store, view.archive)
    return view


class _NoArchive(Archive):
    def url(self) -> None:
        return None
