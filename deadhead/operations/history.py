"""Searches the audit log, or the verdicts of dry runs, for one caller."""

from collections.abc import Iterable, Iterator

from deadhead.ledger import Ledger
from deadhead.ledger.audit import Filter, Record, end_position, position
from deadhead.operations.subjects import Visible, everything

VERDICT = "would-delete"


def records(
    ledger: Ledger,
    wanted: Filter,
    since: float | None = None,
    until: float | None = None,
    before: str | None = None,
    job: str | None = None,
    visible: Visible = everything,
) -> Iterator[Record]:
    """Newest first, from `since` seconds ago. The verb `would-delete` asks for the verdicts."""
    oldest, jobs = 0 if since is None else ledger.store.now() - since, None if job is None else ledger.jobs_of(job)
    if wanted.verb == VERDICT:
        end = end_position(until, before)
        found = wanted.select(each for each in ledger.dry_runs.newest_first(oldest) if position(each.id) < end)
    else:
        found = ledger.audit.search(wanted, oldest, until, before)
    return (each for each in found if (jobs is None or each.job in jobs) and visible(each.action, each))


def restorable(ledger: Ledger, among: Iterable[Record]) -> dict[str, str]:
    """The UID of each deletion that has a backup, by its record's id."""
    deletions = (each for each in among if each.is_the_deletion and each.verb != VERDICT)
    return {each.id: each.uid for each in deletions if each.uid and ledger.blobs.backups.has(each.uid)}
