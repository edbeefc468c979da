"""Finds, in the audit log, the backups that `deadhead restore` is asked for."""

from deadhead.base.errors import InvalidInput
from deadhead.fleet.backups import SECRET_KINDS, SECRET_NOTICE
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Filter, Record
from deadhead.operations.explain import Subject
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, Result

ACTION = "object.restore"


def restorations(
    ledger: Ledger, subject: Subject | None, job: str | None, cluster: str | None, namespace: str | None
) -> tuple[list[Event], list[Result]]:
    """An event for each cluster, and a failure for each object that cannot come back."""
    jobs = ledger.jobs_of(job) if job else set()
    latest: dict[tuple[str | None, ...], Record] = {}
    for record in Filter(cluster=cluster, namespace=namespace).select(ledger.audit.newest_first()):
        if record.may_have_deleted and (subject.is_in(record) if subject else record.job in jobs):
            latest.setdefault((record.cluster, record.kind, record.namespace, record.name), record)
    if not latest:
        raise InvalidInput(f"the audit log has no deletion {f'of {subject}' if subject else f'by job {job}'}")
    if subject and len(latest) > 1:
        places = ", ".join(f"{each.cluster}/{each.namespace or ''}" for each in latest.values())
        raise InvalidInput(f"{subject} was deleted in several places ({places}): give --cluster or -n")
    backups: dict[str, list[str]] = {}
    lost = []
    for record in latest.values():  # Newest first, which undoes a prune's reverse order.
        if record.uid and ledger.blobs.backups.get(record.uid):
            backups.setdefault(record.cluster, []).append(record.uid)
        else:
            about = record.model_dump(include={"cluster", "kind", "namespace", "name", "uid"})
            lost.append(Result(action=ACTION, outcome=Outcome.FAILED, reason=_why_no_backup(record), **about))
    events = [
        Event(action=ACTION, cluster=name, name="restore", params={"backups": uids}) for name, uids in backups.items()
    ]
    return events, lost


def _why_no_backup(record: Record) -> str:
    if record.kind in SECRET_KINDS:
        return SECRET_NOTICE
    if not ACTIONS[record.action].backs_up:
        return f"no backup: what {record.action} deletes cannot come back"
    return "its backup has expired (retention.backups)"
