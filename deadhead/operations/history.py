"""Searches the audit log, or the log of what dry runs would have deleted, for what one caller may see."""

from collections.abc import Iterable, Iterator

from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditFilter, AuditRecord, end_position, position
from deadhead.operations.subjects import Visible, everything

DRY_RUN_VERB = "would-delete"
"""The verb of a dry run's record. A filter with this verb searches the log of dry runs instead of the audit log."""


def records(
    ledger: Ledger,
    wanted: AuditFilter,
    since: float | None = None,
    until: float | None = None,
    before: str | None = None,
    job: str | None = None,
    visible: Visible = everything,
) -> Iterator[AuditRecord]:
    """Return the records that `wanted` admits, the newest first. They are read as they are asked for.

    `since` is a number of seconds to look back, while `until` is a time. `before` is the id of the last record of the
    previous page. `job` is the id of a job or of an event, and the jobs that it has started count too.
    """
    oldest_time = 0 if since is None else ledger.store.now() - since
    job_ids = None if job is None else ledger.jobs_of(job)

    if wanted.verb == DRY_RUN_VERB:
        end = end_position(until, before)
        verdicts = ledger.dry_runs.newest_first(oldest_time)
        matching = wanted.select(record for record in verdicts if position(record.id) < end)
    else:
        matching = ledger.audit.search(wanted, oldest_time, until, before)

    if job_ids is not None:
        matching = (record for record in matching if record.job in job_ids)
    return (record for record in matching if visible(record.action, record))


def restorable(ledger: Ledger, audit_records: Iterable[AuditRecord]) -> dict[str, str]:
    """Find the deletions that have a backup. Return the UID of each deleted object by the id of its audit record."""
    deletions = (record for record in audit_records if record.is_the_deletion and record.verb != DRY_RUN_VERB)
    return {record.id: record.uid for record in deletions if record.uid and ledger.blobs.backups.has(record.uid)}
