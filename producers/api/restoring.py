"""Makes the event for a restore that a token's holder asks for, cut to what the token covers.

A backup can reach further than the object that is named. A Namespace can own objects that are in no namespace, and a
custom object brings its CRD back if it went with that.
"""

from fastapi import HTTPException

from deadhead.base.errors import NotFound, Permanent
from deadhead.kube.objects import CRD
from deadhead.ledger import Ledger
from deadhead.ledger.archive.bucket import ArchiveUnavailable
from deadhead.ledger.audit import AuditRecord
from deadhead.ledger.backups import Backup, content_name
from deadhead.operations.archive_access import HISTORY_IS_MISSING
from deadhead.operations.history import records_about
from deadhead.operations.history_pages import visible_contents
from deadhead.operations.restore import restore_event
from deadhead.operations.subjects import Subject
from deadhead.schema.actions import ACTIONS, RestoreParams
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.results import About
from producers.api.callers import Caller
from producers.api.problems import errors_shown_to


def restore_event_for(ledger: Ledger, caller: Caller, subject: Subject, *, dry_run: bool) -> Event:
    """Make the event that restores the object, and as much of what went along as the token covers."""
    try:
        event = _covered_event(ledger, caller, subject)
    except ArchiveUnavailable as error:
        [problem] = errors_shown_to(caller, [f"{HISTORY_IS_MISSING}: {error}"])
        raise HTTPException(503, f"Redis has no backup of {subject}, and {problem}") from None
    return event.model_copy(update={"dry_run": dry_run})


def _covered_event(ledger: Ledger, caller: Caller, subject: Subject) -> Event:
    """Make the event. Raise ArchiveUnavailable if only the archive could have the deletion or its backup."""
    deletion = _last_deletion(ledger, caller, subject)
    backup = _backup_of(ledger, deletion) if deletion else None
    event = restore_event(ledger, subject, caller.covers)
    if not deletion or caller.has_object(About(cluster=deletion.cluster, kind="")):
        return event

    [name] = event.params["backups"]
    root_uid, _, content_uid = name.partition("/")
    # With KIND.GROUP, the event may be for an earlier deletion than the last of that kind and name.
    root = backup if backup and backup.object.uid == root_uid else ledger.backups.get(root_uid)
    if not root:
        raise NotFound(f"the backup of {subject} has expired (retention.backups)")
    if content_uid:
        _refuse_if_it_brings_a_crd(caller, subject, root)
        return event

    covered = visible_contents(deletion, root.contents, caller.covers)
    if len(covered) == len(root.contents):
        return event
    params = {"backups": [content_name(root_uid, saved.uid) for saved in (root.object, *covered)]}
    validate(RestoreParams, params, f"the part of {subject} that the token covers")
    return event.model_copy(update={"params": params})


def _last_deletion(ledger: Ledger, caller: Caller, subject: Subject) -> AuditRecord | None:
    deletions = (record for record in records_about(ledger, subject) if record.may_have_deleted)
    return next((record for record in deletions if caller.covers(record.action, record)), None)


def _backup_of(ledger: Ledger, deletion: AuditRecord) -> Backup | None:
    if not ACTIONS[deletion.action].backs_up:
        return None
    try:
        return ledger.backups.get(deletion.root or deletion.uid or "")
    except Permanent as error:  # Its file in the archive is damaged.
        raise NotFound(str(error)) from None


def _refuse_if_it_brings_a_crd(caller: Caller, subject: Subject, root: Backup) -> None:
    if root.object.kind == CRD.kind:
        problem = f"{subject} went with its CRD, which would come back with it"
        raise HTTPException(403, f"{problem}, and the token of {caller.name} does not cover that")
