"""Approve and reject a deletion. Each is bound to the object's UID, and to the version of its record that was shown.

`by` is the name that the audit log shows.
"""

from collections.abc import Callable, Mapping, Sequence

from deadhead.base.errors import InvalidInput, NotFound
from deadhead.base.times import format_time
from deadhead.kube.objects import group_of
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Record, operators_record
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.record import ObjectRecord, ObjectState
from deadhead.ledger.objects.transitions import Edit, Transition
from deadhead.ledger.queue.job import State
from deadhead.operations import objects
from deadhead.operations.objects import Entry, Query, changed_since_shown, entry_of, require_version
from deadhead.operations.subjects import Subject, Visible, everything, given_reason
from deadhead.schema.events import Event

MAX_REJECTIONS = 10_000


def awaiting_approval(ledger: Ledger, visible: Visible = everything) -> list[Entry]:
    return [entry_of(record) for record in objects.records(ledger, Query([ObjectState.AWAITING_APPROVAL]), "", visible)]


def rejected(ledger: Ledger, visible: Visible = everything) -> list[Entry]:
    return [entry_of(record) for record in objects.records(ledger, Query([ObjectState.REJECTED]), "", visible)]


def undecided(ledger: Ledger, uids: Sequence[str], visible: Visible = everything) -> list[Entry]:
    """Return the entries of objects that a person is about to decide on. Fail if any has gone."""
    found = ledger.objects.get_all(uids).values()
    entries = [entry_of(record) for record in found if record.state and visible(record.place.action, record.about())]
    if len(entries) < len(set(uids)):
        raise NotFound("an object that was shown no longer waits: it has gone, or no longer has a time to go")
    return entries


def approve(
    ledger: Ledger, by: str, subjects: Sequence[Subject], reason: str = "", visible: Visible = everything
) -> list[Entry]:
    """Approve all of the objects or none. That lifts a rejection too."""

    def is_open(record: ObjectRecord) -> bool:
        return record.state in (ObjectState.AWAITING_APPROVAL, ObjectState.REJECTED) or bool(record.approval)

    def approval(record: ObjectRecord, now: float) -> ObjectRecord:
        return transitions.approved(record, by, given_reason(reason), now)

    def audited(record: ObjectRecord) -> Record:
        return operators_record(by, "approve", given_reason(reason) or record.reason, **record.about().about())

    chosen = _chosen(ledger, subjects, visible, is_open, "waiting for approval: see `deadhead objects`")
    decided = _decide(ledger, chosen, is_open, approval, audited)
    for record in decided:
        if record.rejection_lifted:
            ledger.send(rejection_event(entry_of(record)), by)
    _wake_their_jobs(ledger, decided)
    return list(map(entry_of, decided))


def reject(
    ledger: Ledger, by: str, subjects: Sequence[Subject], reason: str, visible: Visible = everything
) -> list[Entry]:
    """Reject all of the objects or none. Any can be rejected whose deletion has not been accepted yet."""
    if not (reason := given_reason(reason)):
        raise InvalidInput("a rejection needs a reason")
    if len(ledger.objects.rejections()) + len(subjects) > MAX_REJECTIONS:
        raise InvalidInput(f"{MAX_REJECTIONS:,} rejections stand: lift some, and annotate deadhead.io/keep instead")
    words = f"rejected by {by} at {format_time(ledger.store.now())}: {reason}; `deadhead approve` lifts that"

    def is_open(record: ObjectRecord) -> bool:
        return bool(record.state and not record.state.is_leaving)

    def rejection(record: ObjectRecord, now: float) -> ObjectRecord:
        return transitions.rejected(record, by, words, now)

    def audited(record: ObjectRecord) -> Record:
        return operators_record(by, "reject", reason, **record.about().about())

    chosen = _chosen(ledger, subjects, visible, is_open, "waiting to be deleted: see `deadhead objects`")
    decided = _decide(ledger, chosen, is_open, rejection, audited)
    entries = list(map(entry_of, decided))
    for entry in entries:
        ledger.send(rejection_event(entry), by)
    _wake_their_jobs(ledger, decided)
    return entries


def rejection_event(entry: Entry) -> Event:
    """Make the event by which a worker writes a rejection on its object, or takes a lifted one off."""
    kind = ".".join(filter(None, (entry.kind, group_of(entry.api_version))))
    place = entry.model_dump(include={"cluster", "namespace", "name", "uid"})
    return Event(action="rejection.write", **place, params={"kind": kind})


def _chosen(
    ledger: Ledger, subjects: Sequence[Subject], visible: Visible, is_open: Callable[[ObjectRecord], bool], state: str
) -> dict[str, int | None]:
    """Find the UID that each subject means, with the version that its person has seen."""
    chosen = {}
    for subject in subjects:
        found = objects.named(ledger, subject, visible)
        if subject.version is None:
            found = list(filter(is_open, found))
        chosen[objects.the_one(subject, found, state).place.uid] = subject.version
    return chosen


def _decide(
    ledger: Ledger,
    versions: Mapping[str, int | None],
    is_open: Callable[[ObjectRecord], bool],
    edit: Edit,
    audited: Callable[[ObjectRecord], Record],
) -> list[ObjectRecord]:
    def transition_for(version: int | None) -> Transition:
        def transition(record: ObjectRecord | None, now: float) -> ObjectRecord | None:
            require_version(record, version)
            if not record:
                raise NotFound(changed_since_shown(None))
            if not is_open(record):
                raise NotFound(f"nothing was done: {record.place} is {record.state}: {record.reason}")
            return edit(record, now)

        return transition

    changed = ledger.objects.change_together({uid: transition_for(shown) for uid, shown in versions.items()}, audited)
    return [after for _, after in changed.values() if after]


def _wake_their_jobs(ledger: Ledger, decided: list[ObjectRecord]) -> None:
    """Wake the jobs that wait with the objects. Any other object has a look that is due now."""
    ledger.jobs.note_release()
    for job in {record.job for record in decided if record.job}:
        ledger.controls.wake_one(job, [State.HELD, State.SLEEPING])
