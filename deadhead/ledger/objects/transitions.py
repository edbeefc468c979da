"""Defines the changes of an object record, as pure functions of the record and the time.

A transition is named for what has happened to the object, such as `approved`. It returns the record as it is to be, or
None if the record is to go. It may run more than once, since `Objects` repeats it when another process has changed the
record in the meantime. Times are rounded to milliseconds, which keeps the stored record short.

The functions here rest on these words:

- The *plan* is the last decision about the object, with its state and its time to go. Only a record with a plan or a
  rejection is listed.
- The *question* is the rule and the deadline that an approver is asked about. An approval answers one question.
- A *promise* is a time of deletion that a warning has named. The object does not go before it.
- A *wish* is a person's approval, rejection or postponement.
- A record is *passive* if its plan has ended, or if only a request or a sender's dry run has made it. The look at a
  passive record starts no job. It only ends the record, unless that still holds a promise or a wish.
- A state is *ahead* if it is scheduled or warned. It is *leaving* if the cluster has accepted the deletion.

Most changes come through `sighted`, which takes in what a step has decided. It asks three things in turn: whether this
step has the say over the record, whether the record has changed since the step began, and when to look again.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from deadhead.base.times import DAY, MINUTE, format_time
from deadhead.fleet.clocks import WARNINGS
from deadhead.ledger.objects.record import (
    Clock,
    ObjectRecord,
    ObjectState,
    PersonsAct,
    Place,
    RecordedPlan,
    WarningState,
)

HORIZON = 30 * DAY
"""Unless its record is passive, no look lies further ahead, so the records of objects deleted unseen drain away."""
PASSIVE_LIFETIME = 60 * DAY
"""A record on which no look may act ends after this many seconds, unless it still holds a promise or a wish."""
APPROVAL = "approval"
"""In `ObjectRecord.told`, the token of a request for approval starts with this word."""

Transition = Callable[[ObjectRecord | None, float], ObjectRecord | None]
Edit = Callable[[ObjectRecord, float], ObjectRecord | None]
"""A transition that needs a record."""


def if_recorded(edit: Edit) -> Transition:
    """Turn an edit into a transition that does nothing to an object without a record."""
    return lambda record, now: edit(record, now) if record else None


def blank(place: Place, now: float) -> ObjectRecord:
    """Make the record of an object about which nothing has been decided."""
    return ObjectRecord(place, now + PASSIVE_LIFETIME, passive=True)


def gone(_record: ObjectRecord | None, _now: float) -> None:
    """End the record of an object that no longer exists."""


# What a step has seen.


@dataclass(frozen=True)
class Sighting:
    """What one step has found out about one object. A `Recorder` makes it."""

    place: Place
    seen_at: float
    """When the step began. Whatever was recorded after that may be newer than this."""
    plan: RecordedPlan | None = None
    """This is None if the object has no time to go."""
    look: float | None = None
    """When to judge the object again, if time alone can change the verdict."""
    owner: str | None = None
    job: str = ""
    """The job that goes on with the object, or waits with it."""
    passive: bool = False
    """The step belongs to a request or to a dry run that a sender asked for, so no look may act on what it saw."""
    inspect: bool = False
    """A cover or a dependent keeps or blocks the object, so later looks must read the evidence."""
    rejected: bool = False
    """A rejection has kept the rules from having their say."""
    terminating: bool = False
    """The object has a deletion timestamp."""
    warning_must_name: float = 0
    """The object's time to go, before any schedule has moved it. Only a warning that has named this or later counts.

    It is 0 if there is no such time, or if a new warning is needed anyway.
    """
    announced: float = 0
    """The time of deletion that the object's own annotations name."""
    knows_the_savings: bool = False
    """The plan has the object's savings as they are now, even if those are none."""


def sighted(record: ObjectRecord | None, sighting: Sighting, now: float) -> ObjectRecord | None:
    """Take in what a step has decided, unless the record knows better."""
    if record is None:
        if not (sighting.plan or sighting.look):
            return None
        record = blank(sighting.place, now)
    elif not _takes_precedence(sighting, record):
        return record

    # The record has changed since the step began, so the step's decision may be out of date. Decide again instead.
    # The millisecond allows for the rounding of `updated`.
    if record.updated > sighting.seen_at + 0.001 and not _is_an_outcome(sighting.plan):
        if not sighting.passive:
            record = replace(record, place=sighting.place, passive=False)
        return with_look_no_later_than(record, now)

    changed = _with_sighting(record, sighting, now)
    if not (sighting.look or _is_worth_keeping(changed, now)):
        return None

    latest_look = now + (PASSIVE_LIFETIME if changed.passive else HORIZON)
    look = min(sighting.look or latest_look, latest_look)
    if changed != record:
        return replace(changed, look=round(look, 3), updated=round(now, 3))
    # Only the look would move. One that comes a little too soon costs less than a write for each sweep.
    if now < record.look <= look < record.look + DAY:
        return record
    return replace(record, look=round(look, 3))


def _with_sighting(record: ObjectRecord, sighting: Sighting, now: float) -> ObjectRecord:
    """Copy a sighting into the record, apart from the time of the next look."""
    plan = _plan_after(record, sighting, now)

    # If approval is asked for although there is one, that one was given for another rule or deadline.
    if plan and plan.question and plan.state is ObjectState.AWAITING_APPROVAL:
        record = replace(record, approval=None)
    # Clocks that ran under another name of the cluster are dropped, since only that name's watcher restarts them.
    if record.place.cluster not in ("", sighting.place.cluster):
        record = replace(record, clocks={})
    old_state = record.plan.state if record.plan else None
    new_state = plan.state if plan else None
    if new_state != old_state:
        record = replace(record, since=int(now) if plan else 0)

    # A step that schedules an object has read its owner. Later steps may not have, so they leave the known one.
    owner = sighting.owner or None
    if not owner and not (plan and plan.state.is_ahead):
        owner = record.owner
    # A dry run of the action that already looks after the object must not switch off that action's looks.
    is_looked_after = not record.passive and record.place.action == sighting.place.action
    passive = sighting.passive and not is_looked_after
    return replace(
        record,
        place=sighting.place,
        owner=owner,
        plan=plan,
        job=sighting.job,
        passive=passive,
        inspect=sighting.inspect,
    )


def _takes_precedence(sighting: Sighting, record: ObjectRecord) -> bool:
    """Tell whether a sighting may replace what the record says.

    Two actions, or two names of one cluster, can have plans for one object. The record then follows the plan that
    will really take the object: a deletion under way, else one that is not passive over a passive sighting, else one
    that is enforced, else the earlier one. A record that no action looks after yet takes any sighting.
    """
    same_cluster = sighting.place.cluster == record.place.cluster
    if not record.place.action or (same_cluster and sighting.place.action == record.place.action):
        return True
    if not record.plan:
        return bool(sighting.plan or sighting.look)
    if not sighting.plan or record.plan.state.is_leaving:
        return False
    if sighting.plan.state.is_leaving:
        return True
    if sighting.passive and not record.passive:
        return False
    if sighting.plan.dry_run != record.plan.dry_run:
        # Exactly one of the two is a dry run, and that one loses.
        return record.plan.dry_run
    return (sighting.plan.due or 0) < (record.plan.due or 0)


def _is_an_outcome(plan: RecordedPlan | None) -> bool:
    """Tell whether the plan reports an attempt to delete. That is a fact, which no change of the record outdates."""
    return bool(plan and (plan.state.is_leaving or plan.state in (ObjectState.HELD, ObjectState.REFUSED)))


def _plan_after(record: ObjectRecord, sighting: Sighting, now: float) -> RecordedPlan | None:
    """Merge the step's plan with what the record knows and the step does not."""
    old = record.plan
    new = sighting.plan
    # The rules have nothing to say about an object that is being deleted, so it stays listed as that.
    if old and old.state.is_leaving and sighting.terminating and not (new and new.state.is_leaving):
        return old
    # A rejection leaves the question standing, for whoever approves after all.
    if sighting.rejected and record.rejection:
        return old or new
    if new is None:
        return None

    if new.state is ObjectState.SCHEDULED and _has_been_warned(record, sighting):
        new = replace(new, state=ObjectState.WARNED)
    # A dry run's "would delete now" arrives as scheduled, with no time. Show when the object would first have gone, so
    # that its time does not move with each sweep.
    if new.state is ObjectState.SCHEDULED and not new.due:
        first_due = old.due if old and old.dry_run else None
        new = replace(new, due=first_due or int(now))
    # Not every step reads what goes with the object, or the whole of it.
    if old:
        new = replace(new, dependents=new.dependents or old.dependents, rule=new.rule or old.rule)
    if old and not sighting.knows_the_savings:
        new = _with_savings_of(old, new)
    return new


def _with_savings_of(old: RecordedPlan, new: RecordedPlan) -> RecordedPlan:
    return replace(new, freed=old.freed, retained=old.retained, holders=old.holders)


def _has_been_warned(record: ObjectRecord, sighting: Sighting) -> bool:
    """Tell whether a warning has named the time at which the object is now expected to go."""
    announced_time = max(sighting.announced, record.warning.announced if record.warning else 0)
    # A warning's clock starts once the warning is written, which is a little after it has named its time.
    slack = MINUTE if WARNINGS in record.clocks else 1
    return 0 < sighting.warning_must_name <= announced_time + slack


def _is_worth_keeping(record: ObjectRecord, now: float) -> bool:
    """Tell whether the record holds anything that must be remembered: a plan, a clock, a promise or a wish."""
    has_a_promise = record.warning and record.warning.announced > now
    is_postponed = record.postponement and record.postponement.until > now
    has_a_wish = record.approval or record.rejection or record.rejection_lifted or is_postponed
    return bool(record.plan or record.clocks or has_a_promise or has_a_wish)


def rescued(record: ObjectRecord, _now: float) -> ObjectRecord:
    """Void the approval and the question of an object whose deletion is off, so that a later one is asked for anew."""
    plan = replace(record.plan, question=None) if record.plan else None
    return replace(record, plan=plan, approval=None, told=_without_questions(record.told))


def released(record: ObjectRecord, now: float) -> ObjectRecord | None:
    """End the plans for an object that is still there. What people have said and were promised remains."""
    record = replace(rescued(record, now), plan=None, since=0, clocks={}, job="", inspect=False, passive=True)
    if not _is_worth_keeping(record, now):
        return None
    # A rejected object stays listed, so a daily look checks that it is still there.
    wait = DAY if record.rejection else PASSIVE_LIFETIME
    return replace(record, look=round(now + wait, 3))


def dry_run_outdated(record: ObjectRecord, now: float) -> ObjectRecord | None:
    """Drop the plan of an object that a dry run had found due, now that the policy has changed.

    Its looks stop too. So switching to `enforce` deletes nothing until an event or a sweep has judged the object.
    """
    record = replace(record, plan=None, since=0, job="", passive=True, look=round(now + PASSIVE_LIFETIME, 3))
    return record if _is_worth_keeping(record, now) else None


def lost_its_match(record: ObjectRecord, now: float) -> ObjectRecord | None:
    """Release an object that has stopped matching, unless that is because Deadhead is deleting it."""
    return record if record.plan and record.plan.state.is_leaving else released(record, now)


def failed(record: ObjectRecord, plan: RecordedPlan, job: str, look: float, now: float) -> ObjectRecord:
    """Note that a job could not get on with an object that is due. What is not due yet keeps its time."""
    old = record.plan
    is_not_due_yet = old and old.state.is_ahead and (old.due or 0) > now
    if is_not_due_yet or (old and old.state.is_leaving):
        return replace(record, job=job, look=round(look, 3))
    if old:
        plan = _with_savings_of(old, replace(plan, rule=plan.rule or old.rule, dependents=old.dependents))
    since = record.since if old and old.state is plan.state else int(now)
    return replace(record, plan=plan, since=since, job=job, look=round(look, 3))


# Looks.


def with_look_no_later_than(record: ObjectRecord, moment: float) -> ObjectRecord:
    """Bring the next look forward, unless the record is passive. That one's look would start no job."""
    return record if record.passive else replace(record, look=min(record.look, round(moment, 3)))


def to_be_inspected(record: ObjectRecord, now: float) -> ObjectRecord:
    """Have the evidence read now, because a person has spoken about something that goes with the object."""
    if not record.plan:
        return record
    return with_look_no_later_than(replace(record, inspect=True, updated=round(now, 3)), now)


def told(record: ObjectRecord, tokens: Collection[str]) -> ObjectRecord:
    """Note what has been announced. A new request for approval replaces the earlier one."""
    asks = any(token.startswith(APPROVAL) for token in tokens)
    earlier = _without_questions(record.told) if asks else record.told
    return replace(record, told=tuple(dict.fromkeys((*earlier, *tokens))))


def _without_questions(tokens: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(token for token in tokens if not token.startswith(APPROVAL))


# Clocks and warnings.


def with_clock(record: ObjectRecord, name: str, clock: Clock | None) -> ObjectRecord:
    """Set a clock, or stop it if `clock` is None."""
    clocks = {other_name: other for other_name, other in record.clocks.items() if other_name != name}
    if clock:
        clocks[name] = clock
    return replace(record, clocks=clocks)


def used(record: ObjectRecord, rules: Mapping[str, str], now: float) -> ObjectRecord:
    """Restart clocks, because the object was used. `rules` has the clock of each rule that the use bears on."""
    for rule, name in rules.items():
        clock = record.clocks.get(name)
        if not clock:
            continue
        record = with_clock(record, name, Clock(round(now, 3), clock.about))
        plan = record.plan
        if plan and plan.due and plan.rule == rule and plan.state.is_ahead:
            # The time to go moves by as much as the clock does, so the record is right without a look.
            reason = f"it was last used at {format_time(now)}, which has restarted the clock of rule {rule}"
            moved = replace(plan, state=ObjectState.SCHEDULED, due=int(plan.due + now - clock.since), reason=reason)
            record = replace(record, plan=moved, updated=round(now, 3))
        elif plan and plan.rule == rule:
            record = with_look_no_later_than(record, now)
    return record


def about_to_be_warned(record: ObjectRecord, now: float) -> ObjectRecord:
    """Forget where the last warning has got to. Should the next one be lost, that delivery must not count for it."""
    last = record.warning or WarningState(at=0)
    undelivered = WarningState(at=round(now, 3), announced=last.announced, given=last.given, owner=None, reached={})
    return replace(record, warning=undelivered)


def announced(record: ObjectRecord, moment: float, now: float) -> ObjectRecord:
    """Promise that the object does not go before the time that its warning has named."""
    warning = record.warning or WarningState(round(now, 3))
    return replace(record, warning=replace(warning, announced=max(warning.announced, int(moment)), given=int(now)))


def delivered(record: ObjectRecord, destination: str, owner: str | None, posted: float, now: float) -> ObjectRecord:
    """Note that the warning which was posted at that time has reached one of its owner's destinations."""
    warning = record.warning or WarningState(round(posted, 3))
    if not warning.counts(posted):
        return record
    reached = warning.reached if warning.owner == owner else {}
    return replace(record, warning=replace(warning, owner=owner, reached=reached | {destination: round(now, 3)}))


# What people say.


def approved(record: ObjectRecord, by: str, reason: str, now: float) -> ObjectRecord:
    """Answer the question that was asked, and lift a rejection. With no question, this only lifts the rejection."""
    plan = record.plan
    if record.state is ObjectState.REJECTED:
        record = replace(record, rejection=None, rejection_lifted=True)
    if plan and plan.question:
        record = replace(record, approval=PersonsAct(by, round(now, 3), reason, terms=plan.question))
    if plan and plan.state in (ObjectState.AWAITING_APPROVAL, ObjectState.REJECTED):
        act = "approved" if plan.question else "its rejection was lifted"
        status = f"{act} by {by}, and it is checked again first"
        record = replace(record, plan=replace(plan, state=ObjectState.SCHEDULED, due=int(now), reason=status))
    return with_look_no_later_than(replace(record, updated=round(now, 3)), now)


def rejected(record: ObjectRecord, by: str, reason: str, now: float) -> ObjectRecord:
    """Note a rejection, which also withdraws an approval. The caller has a job write the rejection on the object."""
    rejection = PersonsAct(by, round(now, 3), reason)
    record = replace(record, rejection=rejection, rejection_lifted=False, approval=None, updated=round(now, 3))
    return with_look_no_later_than(record, now)


def rejection_taken_off(record: ObjectRecord, now: float) -> ObjectRecord:
    """Note that a worker has removed a lifted rejection from the object.

    The object is judged again, since a step that has just read it may have found the rejection still on it.
    """
    if not record.rejection_lifted:
        return record
    return with_look_no_later_than(replace(record, rejection_lifted=False, updated=round(now, 3)), now)


def postponed(record: ObjectRecord, postponement: PersonsAct | None, now: float) -> ObjectRecord:
    """Note a postponement, or that it was cancelled. Either way, the approval and the warning count no more."""
    record = with_clock(rescued(record, now), WARNINGS, None)
    if record.warning:
        record = about_to_be_warned(record, now)
    return replace(record, postponement=postponement, updated=round(now, 3))
