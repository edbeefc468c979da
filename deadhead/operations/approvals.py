"""Approves and rejects deletions.

A person decides on what they were shown. So a decision is bound to the object's UID and, if the caller names one, to
the version of the object's record. All objects of one call are changed in one transaction, with their audit records.

A decision counts as soon as it is in the record. A worker also writes a rejection on the object itself, so that the
rejection outlives a loss of Redis's data.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from deadhead.base.errors import InvalidInput, NotFound
from deadhead.base.times import format_time
from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditRecord, record_of_operator_act
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.record import ObjectRecord, ObjectState
from deadhead.ledger.objects.transitions import Edit, Transition
from deadhead.ledger.queue.job import State
from deadhead.operations import objects
from deadhead.operations.objects import Entry, Query, entry_of, require_version, stale_version_message
from deadhead.operations.subjects import Subject, Visible, clean_reason, everything, kind_with_group
from deadhead.schema.events import Event

MAX_REJECTIONS = 10_000
"""The most rejections that may stand at one time. They never expire, and are all read before a deletion."""


def awaiting_approval(ledger: Ledger, visible: Visible = everything) -> list[Entry]:
    return _entries_in_state(ledger, ObjectState.AWAITING_APPROVAL, visible)


def rejected(ledger: Ledger, visible: Visible = everything) -> list[Entry]:
    return _entries_in_state(ledger, ObjectState.REJECTED, visible)


def approve(
    ledger: Ledger, by: str, subjects: Sequence[Subject], reason: str = "", visible: Visible = everything
) -> list[Entry]:
    """Approve the deletion of all of the objects, or of none. An approval also lifts a rejection."""
    reason = clean_reason(reason)

    def add_approval(record: ObjectRecord, now: float) -> ObjectRecord:
        return transitions.approved(record, by, reason, now)

    def audit_record(record: ObjectRecord) -> AuditRecord:
        return record_of_operator_act(by, "approve", reason or record.reason, **record.about().identifying_fields())

    wanted_state = "waiting for approval"
    shown_versions = _resolve_subjects(ledger, subjects, visible, _can_be_approved, wanted_state)
    records = _store_decision(ledger, shown_versions, _can_be_approved, add_approval, audit_record)
    for record in records:
        if record.rejection_lifted:
            ledger.send(rejection_event(entry_of(record)), by)
    _wake_jobs(ledger, records)
    return _priced_entries(ledger, records)


def reject(
    ledger: Ledger, by: str, subjects: Sequence[Subject], reason: str, visible: Visible = everything
) -> list[Entry]:
    """Reject the deletion of all of the objects, or of none. An object need not await approval to be rejected."""
    reason = clean_reason(reason)
    if not reason:
        raise InvalidInput("a rejection needs a reason")
    if len(ledger.objects.rejections()) + len(subjects) > MAX_REJECTIONS:
        raise InvalidInput(f"{MAX_REJECTIONS:,} rejections stand: lift some, and annotate deadhead.io/keep instead")
    shown_reason = f"rejected by {by} at {format_time(ledger.store.now())}: {reason}; `deadhead approve` lifts that"

    def add_rejection(record: ObjectRecord, now: float) -> ObjectRecord:
        return transitions.rejected(record, by, shown_reason, now)

    def audit_record(record: ObjectRecord) -> AuditRecord:
        return record_of_operator_act(by, "reject", reason, **record.about().identifying_fields())

    wanted_state = "waiting to be deleted"
    shown_versions = _resolve_subjects(ledger, subjects, visible, _can_be_rejected, wanted_state)
    records = _store_decision(ledger, shown_versions, _can_be_rejected, add_rejection, audit_record)
    entries = _priced_entries(ledger, records)
    for entry in entries:
        ledger.send(rejection_event(entry), by)
    _wake_jobs(ledger, records)
    return entries


def rejection_event(entry: Entry) -> Event:
    """Make the event by which a worker writes a rejection on its object, or takes a lifted rejection off."""
    kind = kind_with_group(entry.kind, entry.api_version)
    target = entry.model_dump(include={"cluster", "namespace", "name", "uid"})
    return Event(action="rejection.write", **target, params={"kind": kind})


def _entries_in_state(ledger: Ledger, state: ObjectState, visible: Visible) -> list[Entry]:
    return _priced_entries(ledger, objects.records(ledger, Query(states=[state]), visible=visible))


def _priced_entries(ledger: Ledger, records: Iterable[ObjectRecord]) -> list[Entry]:
    prices = ledger.policies.prices()
    return [entry_of(record, prices) for record in records]


def _can_be_approved(record: ObjectRecord) -> bool:
    """Tell whether an approval applies to the object. Approving an object a second time is no error."""
    return record.state in (ObjectState.AWAITING_APPROVAL, ObjectState.REJECTED) or bool(record.approval)


def _can_be_rejected(record: ObjectRecord) -> bool:
    """Tell whether a rejection still comes in time, which it does until the cluster has accepted the deletion."""
    return record.state is not None and not record.state.is_leaving


def _resolve_subjects(
    ledger: Ledger,
    subjects: Sequence[Subject],
    visible: Visible,
    can_be_decided: Callable[[ObjectRecord], bool],
    wanted_state: str,
) -> dict[str, int | None]:
    """Find the object that each subject means. Return the versions that the person has seen, by the objects' UIDs."""
    shown_versions = {}
    for subject in subjects:
        candidates = objects.records_matching(ledger, subject, visible)
        advice = "see `deadhead objects`"
        if candidates and all(record.dry_run for record in candidates):
            advice = "it is only in a dry run, and no approval is asked for until its rule enforces"
        # With a version, a record in another state stays a candidate, so that the person is told what has changed.
        if subject.version is None:
            candidates = [record for record in candidates if can_be_decided(record)]
        record = objects.choose_one(subject, candidates, f"{wanted_state}: {advice}")
        shown_versions[record.place.uid] = subject.version
    return shown_versions


def _store_decision(
    ledger: Ledger,
    shown_versions: Mapping[str, int | None],
    can_be_decided: Callable[[ObjectRecord], bool],
    edit: Edit,
    audit_record: Callable[[ObjectRecord], AuditRecord],
) -> list[ObjectRecord]:
    """Apply `edit` to all of the records or to none, and return the records as they are afterwards.

    The checks are part of the transition, so they are made on the very record that is replaced.
    """

    def transition_for(shown_version: int | None) -> Transition:
        def transition(record: ObjectRecord | None, now: float) -> ObjectRecord | None:
            require_version(record, shown_version)
            if not record:
                raise NotFound(stale_version_message(None))
            if not can_be_decided(record):
                raise NotFound(f"nothing was done: {record.place} is {record.state}: {record.reason}")
            return edit(record, now)

        return transition

    transitions_by_uid = {uid: transition_for(version) for uid, version in shown_versions.items()}
    changes = ledger.objects.change_together(transitions_by_uid, audit_record)
    return [change.after for change in changes.values() if change.after]


def _wake_jobs(ledger: Ledger, records: list[ObjectRecord]) -> None:
    """Wake the jobs that wait with these objects. For an object with no job, the decision has made its look due."""
    ledger.jobs.note_release()
    for job_id in {record.job for record in records if record.job}:
        ledger.controls.wake_one(job_id, [State.HELD, State.SLEEPING])
