"""Turns a person's wish to restore objects into the events that ask a worker to do it.

A backup is stored under the UID of the deleted object, but a person knows only a name or a job. So this module searches
the audit log for the deletions, whose records have the UIDs. It needs no backup key.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from deadhead.base.errors import InvalidInput, NotFound, Permanent
from deadhead.kube.objects import Obj, group_of
from deadhead.kube.secrets import SECRET_KINDS
from deadhead.ledger import Ledger
from deadhead.ledger.archive.bucket import ArchiveUnavailable
from deadhead.ledger.audit import AuditFilter, AuditRecord
from deadhead.ledger.backups import content_name
from deadhead.operations.history import as_far_as_readable, records_about
from deadhead.operations.subjects import Subject, Visible, everything
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, Result

RESTORE_ACTION = "object.restore"
FROM_A_BACKUP = "restored from the backup of "
"""The evidence in the audit record of a restored object starts with this and its former UID. The report reads that."""
MANIFEST_DETAIL = "manifest of "
"""Starts the key of each detail in which a restore hands over a manifest that a person must apply."""


class Restorations(NamedTuple):
    """What can be restored and what cannot. `prepare_restore` makes it, and its caller sends the events."""

    events: list[Event]
    """One event for each cluster that has something to restore."""
    failures: list[Result]
    """A failed result for each object that has no backup."""
    errors: list[str]
    """Why the job may have deleted more than was found."""


class _Deletion(NamedTuple):
    record: AuditRecord
    problem: str
    """Why the object cannot be restored, or an empty string if it has a backup."""


def prepare_restore(
    ledger: Ledger,
    subject: Subject | None,
    job: str | None = None,
    wanted: AuditFilter | None = None,
    visible: Visible = everything,
) -> Restorations:
    """Prepare the restore of one named object or, with no subject, of all that `job` deleted and `wanted` admits.

    An archive that is away does not stand in the way of restoring what Redis has.
    """
    archive_problems: list[str] = []

    def deletions_since(moment: float) -> list[_Deletion]:
        found = _search_deletions(ledger, subject, job, wanted, visible, moment)
        return list(_latest_of_each_object(ledger, as_far_as_readable(found, archive_problems), subject))

    # An archive can reach much further back than its backups do. That part is searched only if nothing else is found.
    policy = ledger.policies.in_force()
    deletions = deletions_since(ledger.store.now() - policy.retention.backups) if policy and policy.archive else []
    deletions = deletions or deletions_since(0)
    if not deletions:
        sought = f"of {subject}" if subject else f"by job {job}"
        if archive_problems:
            raise ArchiveUnavailable(f"Redis has no deletion {sought}; {archive_problems[0]}")
        raise NotFound(f"the audit log has no deletion {sought}")
    if subject and len(deletions) > 1:
        places = ", ".join(f"{record.cluster}/{record.namespace or ''}" for record, _ in deletions)
        raise InvalidInput(f"{subject} was deleted in several places ({places}): give --cluster, -n or KIND.GROUP")

    # A prune deletes the last-applied object first, so the newest deletion first is the order of applying.
    names_by_cluster = defaultdict[str, list[str]](list)
    failures = []
    for record, problem in deletions:
        if problem:
            fields = record.identifying_fields()
            failures.append(Result(action=RESTORE_ACTION, outcome=Outcome.FAILED, reason=problem, **fields))
        else:
            uid = record.uid or ""
            names_by_cluster[record.cluster].append(content_name(record.root, uid) if record.root else uid)
    events = [_event_for(cluster, names) for cluster, names in names_by_cluster.items()]
    errors = [] if subject else [f"the job may have deleted more: {problem}" for problem in archive_problems[:1]]
    return Restorations(events, failures, errors)


def restore_event(ledger: Ledger, subject: Subject, visible: Visible = everything) -> Event:
    """Make the event that restores one named object. Raise `NotFound` if the object has no backup."""
    events, failures, _ = prepare_restore(ledger, subject, visible=visible)
    if not events:
        raise NotFound(failures[0].reason)
    return events[0]


def manifests_to_apply(details: Obj) -> list[Obj]:
    """Return the roles and bindings that a restore was not allowed to create, with the roles first."""
    manifests = [value for key, value in sorted(details.items()) if key.startswith(MANIFEST_DETAIL)]
    # Only a binding has a `roleRef`.
    return sorted(manifests, key=lambda manifest: "roleRef" in manifest)


def _event_for(cluster: str, backup_names: list[str]) -> Event:
    # Requests of one name take turns. Each restore has its own, so that a slow one keeps no other waiting.
    digest = hashlib.sha256(" ".join(backup_names).encode()).hexdigest()
    return Event(action=RESTORE_ACTION, cluster=cluster, name=f"restore-{digest[:8]}", params={"backups": backup_names})


def _search_deletions(
    ledger: Ledger, subject: Subject | None, job: str | None, wanted: AuditFilter | None, visible: Visible, since: float
) -> Iterator[AuditRecord]:
    """Yield the audit records of the subject's deletions, or else of the job's, the newest first."""
    if subject:
        records = records_about(ledger, subject, since)
    else:
        job_ids = ledger.jobs_of(job or "")
        records = (record for record in ledger.audit.search(wanted or AuditFilter(), since) if record.job in job_ids)
    return (record for record in records if record.may_have_deleted and visible(record.action, record))


def _latest_of_each_object(
    ledger: Ledger, newest_first: Iterable[AuditRecord], subject: Subject | None
) -> Iterator[_Deletion]:
    """Yield only the newest deletion of each object, as an object may have been recreated and deleted many times.

    Two objects can share their kind and name, and differ only in their API group. An audit record does not have the
    group, so only backups can tell such objects apart. Without a backup the group is unknown, and the deletion counts
    as being of the same object as any other of its kind and name in that place.
    """
    groups_by_name = defaultdict[tuple[str | None, ...], list[str | None]](list)
    for record in newest_first:
        api_version, problem = _look_up_backup(ledger, record)
        if api_version and subject and not subject.matches_group(api_version):
            continue
        group = group_of(api_version) if api_version else None

        seen_groups = groups_by_name[record.cluster, record.kind, record.namespace, record.name]
        is_surely_another_group = group is not None and None not in seen_groups and group not in seen_groups
        if not seen_groups or is_surely_another_group:
            seen_groups.append(group)
            yield _Deletion(record, problem)


class _Lookup(NamedTuple):
    """The apiVersion of an object that has a backup, or else the reason why it has none."""

    api_version: str = ""
    problem: str = ""


def _look_up_backup(ledger: Ledger, record: AuditRecord) -> _Lookup:
    if not ACTIONS[record.action].backs_up:
        return _Lookup(problem=f"no backup: what {record.action} deletes cannot come back")
    try:
        backup = ledger.backups.get(record.root or record.uid or "")
    except (ArchiveUnavailable, Permanent) as error:
        return _Lookup(problem=f"its backup is no longer in Redis; {error}")
    saved = backup.find(record.uid) if backup else None
    if saved:
        return _Lookup(saved.api_version)
    if record.kind in SECRET_KINDS:
        return _Lookup(problem="its backup has expired (retention.backups), or it was deleted without a backup key")
    return _Lookup(problem="its backup has expired (retention.backups)")
