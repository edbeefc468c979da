"""Every way in which an object record changes, as pure functions of the record and the time.

A transition returns the record as it is to be, or None if it is to go. It may run more than once, since `Objects`
repeats it when another process has changed the record in the meantime.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from deadhead.base.times import DAY, MINUTE, format_time
from deadhead.fleet.clocks import WARNINGS
from deadhead.ledger.objects.record import Clock, ObjectRecord, ObjectState, Place, Plan, Warned, Word

HORIZON = 30 * DAY
"""No look lies further ahead than this, so the records of objects that were deleted unseen drain away."""
PASSIVE_LIFETIME = 60 * DAY
APPROVAL = "approval"

Transition = Callable[[ObjectRecord | None, float], ObjectRecord | None]
Edit = Callable[[ObjectRecord, float], ObjectRecord | None]
"""A transition that needs a record."""


def if_recorded(edit: Edit) -> Transition:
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
    plan: Plan | None = None
    look: float | None = None
    owner: str | None = None
    job: str = ""
    """The job that goes on with the object, or waits with it."""
    passive: bool = False
    inspect: bool = False
    rejected: bool = False
    """A rejection has kept the rules from having their say."""
    terminating: bool = False
    told_until: float = 0
    """The warning that the object would need to count as warned: one that has named this time, or a later one."""
    announced: float = 0
    """The time that the object's own annotations name."""


def sighted(record: ObjectRecord | None, sighting: Sighting, now: float) -> ObjectRecord | None:
    """Take in a step's decision, unless the record knows better."""
    if record is None:
        if not (sighting.plan or sighting.look):
            return None
        record = blank(sighting.place, now)
    elif not _has_the_say(sighting, record):
        return record
    if record.updated > sighting.seen_at + 0.001 and not _is_an_outcome(sighting.plan):
        return looked_at_by(record if sighting.passive else replace(record, place=sighting.place, passive=False), now)

    before = record
    plan = _plan_after(record, sighting, now)
    if plan and plan.question and plan.state is ObjectState.AWAITING_APPROVAL:
        record = replace(record, approval=None)  # It was given for another rule or deadline.
    if record.place.cluster not in ("", sighting.place.cluster):  # Only that name's watcher restarts its clocks.
        record = replace(record, clocks={})
    if (plan and plan.state) != (before.plan and before.plan.state):
        record = replace(record, since=int(now) if plan else 0)
    record = replace(
        record,
        place=sighting.place,
        owner=sighting.owner or (None if plan and plan.state.is_ahead else record.owner),
        plan=plan,
        job=sighting.job,
        passive=sighting.passive and (record.passive or record.place.action != sighting.place.action),
        inspect=sighting.inspect,
    )
    if not (sighting.look or _is_worth_keeping(record, now)):
        return None

    look = min(sighting.look or now + PASSIVE_LIFETIME, now + (PASSIVE_LIFETIME if record.passive else HORIZON))
    if record == before and now < before.look <= look < before.look + DAY:
        return before  # A look that comes a little too soon costs less than a write for each sweep.
    return replace(record, look=round(look, 3), updated=before.updated if record == before else round(now, 3))


def _has_the_say(sighting: Sighting, record: ObjectRecord) -> bool:
    """Tell whether a sighting counts. Two actions, or two names of one cluster, can have plans for one object."""
    ours, theirs = sighting.place, record.place
    if (ours.cluster, ours.action) == (theirs.cluster, theirs.action) or not theirs.action:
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
        return record.plan.dry_run
    return (sighting.plan.due or 0) < (record.plan.due or 0)


def _is_an_outcome(plan: Plan | None) -> bool:
    """Tell whether the plan comes from an attempt to delete, which no earlier decision can outdate."""
    return bool(plan and (plan.state.is_leaving or plan.state in (ObjectState.HELD, ObjectState.REFUSED)))


def _plan_after(record: ObjectRecord, sighting: Sighting, now: float) -> Plan | None:
    old, new = record.plan, sighting.plan
    if old and sighting.terminating and old.state.is_leaving and not (new and new.state.is_leaving):
        return old
    if sighting.rejected and record.rejection:
        return old or new  # The question stands for whoever approves after all.
    if new is None:
        return None
    announced = max(sighting.announced, record.warning.announced if record.warning else 0)
    # A warning's clock starts once the warning is written, which is a little after it has named its time.
    slack = MINUTE if WARNINGS in record.clocks else 1
    if new.state is ObjectState.SCHEDULED and 0 < sighting.told_until <= announced + slack:
        new = replace(new, state=ObjectState.WARNED)
    if new.state is ObjectState.SCHEDULED and not new.due:  # It would have gone, were it not in dry run.
        new = replace(new, due=(old and old.dry_run and old.due) or int(now))
    if old:  # Not every step reads what goes with the object, or the whole of it.
        new = replace(new, dependents=new.dependents or old.dependents, freed=new.freed or old.freed)
        new = replace(new, rule=new.rule or old.rule)
    return new


def _is_worth_keeping(record: ObjectRecord, now: float) -> bool:
    promised = record.warning and record.warning.announced > now
    postponed = record.postponement and record.postponement.until > now
    said = record.approval or record.rejection or record.rejection_lifted or postponed
    return bool(record.plan or record.clocks or promised or said)


def rescued(record: ObjectRecord, _now: float) -> ObjectRecord:
    """Void the approval of an object that no rule is about any more, so that a later deletion is asked for anew."""
    plan = record.plan and replace(record.plan, question=None)
    return replace(record, plan=plan, approval=None, told=_without_questions(record.told))


def released(record: ObjectRecord, now: float) -> ObjectRecord | None:
    """End the plans for an object that is still there. What people have said and were promised remains."""
    record = replace(rescued(record, now), plan=None, since=0, clocks={}, job="", inspect=False, passive=True)
    if not _is_worth_keeping(record, now):
        return None
    return replace(record, look=round(now + (DAY if record.rejection else PASSIVE_LIFETIME), 3))


def dry_run_outdated(record: ObjectRecord, now: float) -> ObjectRecord | None:
    """End the plan of an object that only a dry run has kept, so that enforcing starts only with an event."""
    record = replace(record, plan=None, since=0, job="", passive=True, look=round(now + PASSIVE_LIFETIME, 3))
    return record if _is_worth_keeping(record, now) else None


def lost_its_match(record: ObjectRecord, now: float) -> ObjectRecord | None:
    """Release an object that has stopped matching, unless that is because Deadhead is deleting it."""
    return record if record.plan and record.plan.state.is_leaving else released(record, now)


def failed(record: ObjectRecord, plan: Plan, job: str, look: float, now: float) -> ObjectRecord:
    """Note that a job could not get on with an object that is due. What is not due yet keeps its time."""
    old = record.plan
    if old and (old.state.is_leaving or (old.state.is_ahead and (old.due or 0) > now)):
        return replace(record, job=job, look=round(look, 3))
    if old:
        plan = replace(plan, rule=plan.rule or old.rule, dependents=old.dependents, freed=old.freed)
    since = record.since if old and old.state is plan.state else int(now)
    return replace(record, plan=plan, since=since, job=job, look=round(look, 3))


# Looks.


def looked_at_by(record: ObjectRecord, moment: float) -> ObjectRecord:
    """Bring the next look forward. A passive record gets none."""
    return record if record.passive else replace(record, look=min(record.look, round(moment, 3)))


def to_be_inspected(record: ObjectRecord, now: float) -> ObjectRecord:
    """Have the evidence read now, because a person has spoken about something that goes with the object."""
    return looked_at_by(replace(record, inspect=True, updated=round(now, 3)), now) if record.plan else record


def told(record: ObjectRecord, tokens: Collection[str]) -> ObjectRecord:
    """Note what has been announced. A new question replaces the earlier one."""
    asks = any(token.startswith(APPROVAL) for token in tokens)
    earlier = _without_questions(record.told) if asks else record.told
    return replace(record, told=tuple(dict.fromkeys((*earlier, *tokens))))


def _without_questions(tokens: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(token for token in tokens if not token.startswith(APPROVAL))


# Clocks and warnings.


def with_clock(record: ObjectRecord, name: str, clock: Clock | None) -> ObjectRecord:
    """Set a clock, or stop it."""
    others = {other: reading for other, reading in record.clocks.items() if other != name}
    return replace(record, clocks=others | {name: clock} if clock else others)


def used(record: ObjectRecord, rules: Mapping[str, str], now: float) -> ObjectRecord:
    """Restart clocks, because the object was used. `rules` has the clock of each rule that the use bears on."""
    for rule, name in rules.items():
        if not (clock := record.clocks.get(name)):
            continue
        record = with_clock(record, name, Clock(round(now, 3), clock.about))
        plan = record.plan
        if plan and plan.due and plan.rule == rule and plan.state.is_ahead:
            reason = f"it was last used at {format_time(now)}, which has restarted the clock of rule {rule}"
            moved = replace(plan, state=ObjectState.SCHEDULED, due=int(plan.due + now - clock.since), reason=reason)
            record = replace(record, plan=moved)
        elif plan and plan.rule == rule:
            record = looked_at_by(record, now)
    return record


def about_to_be_warned(record: ObjectRecord, now: float) -> ObjectRecord:
    """Forget where the last warning has got to. Should the next one be lost, that delivery must not count for it."""
    last = record.warning or Warned(0)
    return replace(record, warning=Warned(round(now, 3), last.announced, last.given))


def announced(record: ObjectRecord, moment: float, now: float) -> ObjectRecord:
    """Promise that the object does not go before the time that its warning has named."""
    warning = record.warning or Warned(round(now, 3))
    return replace(record, warning=replace(warning, announced=max(warning.announced, int(moment)), given=int(now)))


def delivered(record: ObjectRecord, destination: str, owner: str | None, posted: float, now: float) -> ObjectRecord:
    warning = record.warning or Warned(round(posted, 3))
    if not warning.counts(posted):
        return record
    reached = warning.reached if warning.owner == owner else {}
    return replace(record, warning=replace(warning, owner=owner, reached=reached | {destination: round(now, 3)}))


# What people say.


def approved(record: ObjectRecord, by: str, why: str, now: float) -> ObjectRecord:
    """Answer the question that was asked, and lift a rejection. With no question, this only lifts the rejection."""
    plan = record.plan
    if record.state is ObjectState.REJECTED:
        record = replace(record, rejection=None, rejection_lifted=True)
    if plan and plan.question:
        record = replace(record, approval=Word(by, round(now, 3), why, terms=plan.question))
    if plan and plan.state in (ObjectState.AWAITING_APPROVAL, ObjectState.REJECTED):
        reason = f"{'approved' if plan.question else 'its rejection was lifted'} by {by}, and it is checked again first"
        record = replace(record, plan=replace(plan, state=ObjectState.SCHEDULED, due=int(now), reason=reason))
    return looked_at_by(replace(record, updated=round(now, 3)), now)


def rejected(record: ObjectRecord, by: str, words: str, now: float) -> ObjectRecord:
    rejection = Word(by, round(now, 3), words)
    record = replace(record, rejection=rejection, rejection_lifted=False, approval=None, updated=round(now, 3))
    return looked_at_by(record, now)


def rejection_taken_off(record: ObjectRecord, now: float) -> ObjectRecord:
    """Have the object judged again, since a step that has just read it may have found the rejection still on it."""
    if not record.rejection_lifted:
        return record
    return looked_at_by(replace(record, rejection_lifted=False, updated=round(now, 3)), now)


def postponed(record: ObjectRecord, postponement: Word | None, now: float) -> ObjectRecord:
    """Note a postponement, or that it was cancelled. Either way, the approval and the warning count no more."""
    record = with_clock(rescued(record, now), WARNINGS, None)
    if record.warning:
        record = about_to_be_warned(record, now)
    return replace(record, postponement=postponement, updated=round(now, 3))
