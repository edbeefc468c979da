"""Approve and reject a deletion. Each is bound to the object's UID. `by` is the name that the audit log shows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from deadhead.base.errors import InvalidInput, NotFound
from deadhead.base.times import format_time
from deadhead.kube.objects import group_of
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import State
from deadhead.ledger.queue.storage import LIFETIME
from deadhead.ledger.upcoming import Entry
from deadhead.operations.subjects import Subject, Visible, everything, given_reason
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, result_for


def awaiting_approval(ledger: Ledger, visible: Visible = everything) -> list[Entry]:
    """Each with its reason, and with what would go with it."""
    found = {}
    for each in _held(ledger):
        uid = each.uid or ""
        if (
            visible(each.action, each)
            and (asked := ledger.blobs.asked.get(uid))
            and not ledger.blobs.approvals.get(uid)
        ):
            found[uid] = each.model_copy(update={name: asked[name] for name in ("reason", "rule", "dependents")})
    rejected = ledger.rejections.reasons()
    return [each for uid, each in found.items() if uid not in rejected]


def undecided(ledger: Ledger, uids: Sequence[str], visible: Visible = everything) -> list[Entry]:
    """Those that are held, stand rejected or have a time to go. Fails if any does not."""
    waiting = *_held(ledger, any_hold=True), *ledger.rejections.standing(), *awaiting_approval(ledger)
    known = {each.uid: each for each in waiting}
    found = [known.get(each) or ledger.upcoming.get(each) for each in dict.fromkeys(uids)]
    if not all(each and visible(each.action, each) for each in found):
        raise NotFound("an object that was shown no longer waits: it has gone, or someone has decided on it")
    return list(filter(None, found))


def approve(
    ledger: Ledger, by: str, subjects: Sequence[Subject], reason: str = "", visible: Visible = everything
) -> list[Entry]:
    """All of them or none. It lifts a rejection too."""
    rejected = ledger.rejections.standing()
    waiting = [*(entry for entry in _held(ledger) if ledger.blobs.asked.has(entry.uid or "")), *rejected]
    state = "waiting for approval: see `deadhead jobs --state held`"
    chosen = [_the_one(each, waiting, visible, state) for each in subjects]
    for entry in chosen:
        uid = entry.uid or ""
        ledger.audit.note(by, "approve", given_reason(reason) or entry.reason, **entry.about())
        # An approval is for the rule and deadline that were asked about. With no question, it only lifts a rejection.
        if asked := ledger.blobs.asked.get(uid):
            ledger.blobs.approvals.put(uid, {"by": by, "at": ledger.store.now(), "terms": asked.get("terms")}, LIFETIME)
        if ledger.rejections.words_of(uid):
            ledger.rejections.lift(uid)
            ledger.send(rejection_event(entry), by)
    _look_again(ledger, by, chosen)
    return chosen


def reject(
    ledger: Ledger, by: str, subjects: Sequence[Subject], reason: str, visible: Visible = everything
) -> list[Entry]:
    """Of what waits for approval, is held, or has a time to go."""
    if not (reason := given_reason(reason)):
        raise InvalidInput("a rejection needs a reason")
    waiting, chosen = [*_held(ledger, any_hold=True), *ledger.rejections.standing()], []
    state = "waiting to be deleted: see `deadhead report`"
    for each in subjects:
        later = [ledger.upcoming.get(each.uid)] if each.uid else ledger.upcoming.soonest_first(namespace=each.namespace)
        chosen.append(_the_one(each, [*waiting, *filter(None, later)], visible, state))
    words = f"rejected by {by} at {format_time(ledger.store.now())}: {reason}; `deadhead approve` lifts that"
    chosen = [each.model_copy(update={"outcome": Outcome.KEPT, "reason": words, "due": None}) for each in chosen]
    for entry in chosen:
        ledger.rejections.add(entry)
        ledger.audit.note(by, "reject", reason, **entry.about())
        ledger.blobs.approvals.drop(entry.uid or "")
        ledger.send(rejection_event(entry), by)
    ledger.upcoming.change(forgotten=[each.uid or "" for each in chosen])
    _look_again(ledger, by, chosen)
    return chosen


def rejection_event(entry: Entry) -> Event:
    """Make the event by which a worker writes a rejection on its object, or takes a lifted one off."""
    kind = ".".join(filter(None, (entry.kind, group_of(entry.api_version))))
    place = entry.model_dump(include={"cluster", "namespace", "name", "uid"})
    return Event(action="rejection.write", **place, params={"kind": kind})


def _held(ledger: Ledger, any_hold: bool = False) -> Iterator[Entry]:
    """Of a batch, only what needs approval, unless `any_hold` asks also for what a pause or a budget holds."""
    for job in ledger.jobs.having(State.HELD, State.QUEUED, State.RUNNING):
        if job.event.spec.undoable and job.outcome is Outcome.HELD and (job.event.uid or job.uid):
            yield Entry(**vars(job.result(Outcome.HELD, job.reason)), api_version=job.event.spec.api_version)
        for each in job.objects if not job.event.dry_run else ():
            if (each.why.approval or (any_hold and job.outcome is Outcome.HELD)) and not each.deleted_at:
                held = result_for(job.event.action, job.cluster, each.obj, Outcome.HELD, each.why.reason, why=each.why)
                yield Entry(**vars(held))


def _the_one(subject: Subject, among: Iterable[Entry], visible: Visible, state: str) -> Entry:
    named = (each for each in among if subject.is_in(each) and subject.in_group(each.api_version))
    found = {each.uid or "": each for each in named if visible(each.action, each)}
    kind = subject.kind.lower()
    if not found:
        raise NotFound(f"no {kind} {subject.name}{' with that UID' * bool(subject.uid)} is {state}")
    if len({(each.cluster, each.api_version, each.namespace) for each in found.values()}) == 1:
        # Only one of these can exist. Without a watcher, the rejection of an earlier one is still there.
        found = {uid: each for uid, each in found.items() if each.outcome is Outcome.HELD} or found
    if len(found) > 1:
        choice = f"give -n, --cluster or --uid ({', '.join(sorted(found))})"
        raise InvalidInput(f"several {kind}s named {subject.name} are waiting: {choice}")
    return found.popitem()[1]


def _look_again(ledger: Ledger, by: str, entries: list[Entry]) -> None:
    """Wakes the jobs that hold them, and sends an event about each of the others."""
    ledger.limits.note_release()
    jobs = list(ledger.jobs.having(State.HELD, State.QUEUED, State.RUNNING))
    for entry in entries:
        holding = [job for job in jobs if job.is_about(entry.uid or "")]
        if not sum(ledger.controls.wake_one(job.id, [State.HELD]) for job in holding):
            params = {} if ACTIONS[entry.action].kind else {"apiVersion": entry.api_version, "kind": entry.kind}
            with suppress(ValueError):  # No event can spell its name, but a sweep will find it.
                place = entry.model_dump(include={"action", "cluster", "namespace", "name"})
                ledger.send(Event(**place, params=params), by)
