"""Searches the audit log, or the log of what dry runs would have deleted, for what one caller may see."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from deadhead.kube.objects import NAMESPACE
from deadhead.ledger import Ledger
from deadhead.ledger.archive.bucket import ArchiveUnavailable
from deadhead.ledger.audit import AuditFilter, AuditRecord
from deadhead.ledger.stream_ids import end_position, position
from deadhead.operations.subjects import Subject, Visible, everything
from deadhead.schema.actions import ACTIONS

DRY_RUN_VERB = "would-delete"
"""The verb of a dry run's record. A filter with this verb searches the log of dry runs instead of the audit log."""

T = TypeVar("T")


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


def as_far_as_readable(found: Iterable[T], problems: list[str]) -> Iterator[T]:
    """Yield what a search finds. If it reaches an archive that is away, end it there and add that to `problems`."""
    try:
        yield from found
    except ArchiveUnavailable as error:
        problems.append(str(error))


def records_about(ledger: Ledger, subject: Subject, since: float = 0) -> Iterator[AuditRecord]:
    """Yield the records about a named object, newest first, including the deletions that took it along."""
    yield from filter(subject.matches, ledger.audit.search(AuditFilter(name=subject.name), since))

    # The records of earlier releases do not list what a Namespace held, but its backup does. They are the oldest.
    if not subject.namespace:
        return
    of_its_namespace = AuditFilter(name=subject.namespace, kind=NAMESPACE.kind, verb="delete")
    for deletion in ledger.audit.search(of_its_namespace, since):
        backup = None if deletion.contents else ledger.backups.get(deletion.uid or "")
        if backup:
            yield from filter(subject.matches, map(deletion.about_content, backup.contents))


def has_a_backup(ledger: Ledger, deletion: AuditRecord) -> bool:
    """Tell whether a deleted object can be restored now, which it cannot from an archive that is away."""
    action = ACTIONS.get(deletion.action)
    if not (deletion.uid and action and action.backs_up):
        return False
    with suppress(ArchiveUnavailable):
        return ledger.backups.has(deletion.root or deletion.uid)
    return False
