"""Turns a person's wish to restore objects into the events that ask a worker to do it.

A backup is stored under the UID of the deleted object, but a person knows only a name or a job. So this module searches
the audit log for the deletions, whose records have the UIDs.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from deadhead.base.errors import InvalidInput, NotFound
from deadhead.kube.objects import Obj, group_of
from deadhead.kube.secrets import SECRET_KINDS
from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditFilter, AuditRecord
from deadhead.operations.subjects import Subject, Visible, everything
from deadhead.safety.backups import SECRET_NOTICE
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, Result

RESTORE_ACTION = "object.restore"
MANIFEST_DETAIL = "manifest of "
"""Starts the key of each detail in which a restore hands over a manifest that a person must apply."""


class Restorations(NamedTuple):
    """What can be restored and what cannot. `prepare_restore` makes it, and its caller sends the events."""

    events: list[Event]
    """One event for each cluster that has something to restore."""
    failures: list[Result]
    """A failed result for each object that has no backup."""


class _Deletion(NamedTuple):
    record: AuditRecord
    has_backup: bool


def prepare_restore(
    ledger: Ledger,
    subject: Subject | None,
    job: str | None = None,
    wanted: AuditFilter | None = None,
    visible: Visible = everything,
) -> Restorations:
    """Prepare the restore of one named object or, with no subject, of all that `job` deleted and `wanted` admits."""
    deletions = list(_latest_of_each_object(ledger, _search_deletions(ledger, subject, job, wanted, visible), subject))
    if not deletions:
        sought = f"of {subject}" if subject else f"by job {job}"
        raise NotFound(f"the audit log has no deletion {sought}")
    if subject and len(deletions) > 1:
        places = ", ".join(f"{record.cluster}/{record.namespace or ''}" for record, _ in deletions)
        raise InvalidInput(f"{subject} was deleted in several places ({places}): give --cluster, -n or KIND.GROUP")

    # The newest deletion comes first. A prune deletes in the reverse of the order of applying, and this undoes that.
    uids_by_cluster = defaultdict[str, list[str]](list)
    failures = []
    for record, has_backup in deletions:
        if record.uid and has_backup:
            uids_by_cluster[record.cluster].append(record.uid)
        else:
            reason = _why_no_backup(record)
            failures.append(
                Result(action=RESTORE_ACTION, outcome=Outcome.FAILED, reason=reason, **record.identifying_fields())
            )
    events = [
        Event(action=RESTORE_ACTION, cluster=cluster, name="restore", params={"backups": uids})
        for cluster, uids in uids_by_cluster.items()
    ]
    return Restorations(events, failures)


def restore_event(ledger: Ledger, subject: Subject, visible: Visible = everything) -> Event:
    """Make the event that restores one named object. Raise `NotFound` if the object has no backup."""
    events, failures = prepare_restore(ledger, subject, visible=visible)
    if not events:
        raise NotFound(failures[0].reason)
    return events[0]


def manifests_to_apply(details: Obj) -> list[Obj]:
    """Return the roles and bindings that a restore was not allowed to create, with the roles first."""
    manifests = [value for key, value in sorted(details.items()) if key.startswith(MANIFEST_DETAIL)]
    # Only a binding has a `roleRef`.
    return sorted(manifests, key=lambda manifest: "roleRef" in manifest)


def _search_deletions(
    ledger: Ledger, subject: Subject | None, job: str | None, wanted: AuditFilter | None, visible: Visible
) -> Iterator[AuditRecord]:
    """Yield the audit records of the subject's deletions, or else of the job's, the newest first."""
    job_ids = ledger.jobs_of(job) if job else set()
    if subject:
        wanted = AuditFilter(name=subject.name)
    for record in ledger.audit.search(wanted or AuditFilter()):
        if record.may_have_deleted and visible(record.action, record):
            is_meant = subject.matches(record) if subject else record.job in job_ids
            if is_meant:
                yield record


def _latest_of_each_object(
    ledger: Ledger, newest_first: Iterable[AuditRecord], subject: Subject | None
) -> Iterator[_Deletion]:
    """Yield only the newest deletion of each object, as an object may have been recreated and deleted many times.

    Two objects can share their kind and name, and differ only in their API group. An audit record does not have the
    group, so only backups can tell such objects apart. A deletion with no backup has the group None, which may be any.
    """
    groups_by_name = defaultdict[tuple[str | None, ...], list[str | None]](list)
    for record in newest_first:
        backup = ledger.blobs.backups.get(record.uid or "")
        group = None
        if backup:
            api_version = backup["manifest"]["apiVersion"]
            if subject and not subject.matches_group(api_version):
                continue
            group = group_of(api_version)

        seen_groups = groups_by_name[record.cluster, record.kind, record.namespace, record.name]
        is_surely_another_group = group is not None and None not in seen_groups and group not in seen_groups
        if not seen_groups or is_surely_another_group:
            seen_groups.append(group)
            yield _Deletion(record, has_backup=bool(backup))


def _why_no_backup(record: AuditRecord) -> str:
    if record.kind in SECRET_KINDS:
        return SECRET_NOTICE
    if not ACTIONS[record.action].backs_up:
        return f"no backup: what {record.action} deletes cannot come back"
    return "its backup has expired (retention.backups)"
