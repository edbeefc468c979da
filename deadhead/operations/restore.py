"""Finds, in the audit log, the backups that `deadhead restore` is asked for."""

from collections.abc import Iterable, Iterator

from deadhead.base.errors import InvalidInput, NotFound
from deadhead.kube.objects import Obj, group_of
from deadhead.kube.secrets import SECRET_KINDS
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Filter, Record
from deadhead.operations.subjects import Subject, Visible, everything
from deadhead.safety.backups import SECRET_NOTICE
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, Result

ACTION = "object.restore"
MANIFEST_DETAIL = "manifest of "
"""Starts the key of each detail in which a restore hands over a manifest that a person must apply."""


def manifests_to_apply(details: Obj) -> list[Obj]:
    """Return the roles and bindings that a restore was not allowed to create, with the roles first."""
    manifests = [value for name, value in sorted(details.items()) if name.startswith(MANIFEST_DETAIL)]
    return sorted(manifests, key=lambda manifest: "roleRef" in manifest)


def restorations(
    ledger: Ledger,
    subject: Subject | None,
    job: str | None = None,
    wanted: Filter | None = None,
    visible: Visible = everything,
) -> tuple[list[Event], list[Result]]:
    """An event for each cluster, and a failure for each object that cannot come back."""
    jobs = ledger.jobs_of(job) if job else set()
    deletions = (
        each
        for each in ledger.audit.search(Filter(name=subject.name) if subject else wanted or Filter())
        if each.may_have_deleted
        and visible(each.action, each)
        and (subject.is_in(each) if subject else each.job in jobs)
    )
    if not (latest := list(_latest(ledger, deletions, subject))):
        raise NotFound(f"the audit log has no deletion {f'of {subject}' if subject else f'by job {job}'}")
    if subject and len(latest) > 1:
        places = ", ".join(f"{each.cluster}/{each.namespace or ''}" for each, _ in latest)
        raise InvalidInput(f"{subject} was deleted in several places ({places}): give --cluster, -n or KIND.GROUP")
    backups: dict[str, list[str]] = {}
    lost = []
    for record, backed_up in latest:  # Newest first, which undoes a prune's reverse order.
        if record.uid and backed_up:
            backups.setdefault(record.cluster, []).append(record.uid)
        else:
            lost.append(Result(action=ACTION, outcome=Outcome.FAILED, reason=_why_no_backup(record), **record.about()))
    events = [
        Event(action=ACTION, cluster=name, name="restore", params={"backups": uids}) for name, uids in backups.items()
    ]
    return events, lost


def restoration(ledger: Ledger, subject: Subject, visible: Visible = everything) -> Event:
    events, lost = restorations(ledger, subject, visible=visible)
    if not events:
        raise NotFound(lost[0].reason)
    return events[0]


def _latest(ledger: Ledger, deletions: Iterable[Record], subject: Subject | None) -> Iterator[tuple[Record, bool]]:
    """The newest of each object, and whether it has a backup. Only that tells namesakes in two API groups apart."""
    groups: dict[tuple[str | None, ...], list[str | None]] = {}
    for record in deletions:
        backup = ledger.blobs.backups.get(record.uid or "")
        version = backup["manifest"]["apiVersion"] if backup else None
        if subject and version and not subject.in_group(version):
            continue
        group = version and group_of(version)
        newer = groups.setdefault((record.cluster, record.kind, record.namespace, record.name), [])
        if not newer or not (group is None or None in newer or group in newer):
            newer.append(group)
            yield record, bool(backup)


def _why_no_backup(record: Record) -> str:
    if record.kind in SECRET_KINDS:
        return SECRET_NOTICE
    if not ACTIONS[record.action].backs_up:
        return f"no backup: what {record.action} deletes cannot come back"
    return "its backup has expired (retention.backups)"
