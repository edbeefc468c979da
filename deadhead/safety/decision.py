"""Makes the one decision about a deletion, as a pure function of a proposal, evidence, record, policy and time.

`decide` goes through four groups of checks, and the first that objects settles the matter:

1. Reasons to keep the object: its protection, a person's objection, what covers it, what goes with it, its manager.
2. Reasons why it is blocked: an opt-in that the policy lacks, or evidence that is missing.
3. A forced deletion that could start a second copy of a running pod.
4. What it must wait for: the time that was announced, an approval, its owner's warning, and the schedules.

The first group is in `keeping`, the next two are in `blocking`, and the last is here.

A known reason to keep comes before missing evidence, so that an object which stays anyway is not reported as blocked.
The mode, pauses and budgets are not decided here. They are the guard's, which checks them as it writes.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from deadhead.base.times import MINUTE, format_time
from deadhead.kube.helm.releases import is_release
from deadhead.kube.objects import Obj, describe
from deadhead.safety.blocking import danger_of_forcing, find_blocker
from deadhead.safety.evidence import ERASES, Dependent, Evidence, Uninstall
from deadhead.safety.gaps import EvidenceGap
from deadhead.safety.keeping import reason_to_keep, unless_managed
from deadhead.safety.marks import announced_time
from deadhead.safety.proposal import Proposal, Stage, closed_schedule, on_schedule
from deadhead.safety.protection import kept
from deadhead.safety.readings import MAX_AGE
from deadhead.safety.records import RecordView
from deadhead.schema.policy import Policy
from deadhead.schema.policy.schedule import Closed
from deadhead.schema.results import Blocker, Verdict
from deadhead.schema.savings import Savings

DELIVERY_RECHECK = MINUTE
"""An object whose warning has not been delivered yet is looked at again after this many seconds."""


class DecisionState(StrEnum):
    """What a Decision says. The guard deletes only in the state `ALLOWED`."""

    KEPT = "kept"
    """The object stays, for good or until the time in its verdict."""
    BLOCKED = "blocked"
    """The object is due, but evidence is missing or the policy lacks an opt-in."""
    STUCK = "stuck"
    """The object is being deleted, and may not be forced."""
    AWAITING_APPROVAL = "awaiting-approval"
    AWAITING_WARNING = "awaiting-warning"
    AWAITING_SCHEDULE = "awaiting-schedule"
    ALLOWED = "allowed"


@dataclass(frozen=True)
class Decision:
    """The answer about one object. Only `decide` makes one. Commands show it, and the guard carries it out."""

    state: DecisionState
    proposal: Proposal
    obj: Obj
    verdict: Verdict
    """The rule that decided, its reason and the times. It says `delete` unless the object is kept, blocked or stuck."""
    waits_for: str = ""
    """In the state `AWAITING_WARNING`, this says for people why the warning still holds the deletion."""
    needs_a_warning: bool = False
    """No warning is on its way to the object's present owner, so one must be sent."""
    closed: Closed | None = None
    """Why the schedules forbid the deletion now. It can be set while an approval or a warning is awaited too."""
    dependents: dict[str, int] = field(default_factory=dict)
    """How many objects of each kind go with the object."""
    to_be_saved: tuple[Dependent, ...] = ()
    """The dependents for the backup. One that has another owning object is among them, as that may go too.

    Storage that is erased is left out, since it cannot come back.
    """
    uninstalls: tuple[Uninstall, ...] = ()
    """The Helm releases to uninstall: the object itself, or those that go before a Namespace."""
    goes_with_another: bool = False
    """This is a part of the decision on a Namespace, and is about one of its releases."""
    unseen: tuple[str, ...] = ()
    """The kinds that could not be read, and were excused."""
    record: RecordView = field(default_factory=RecordView)
    """What was remembered about the object when this was decided."""
    approver: str | None = None
    """Who has approved the deletion, if it needs an approval and has one."""
    good_until: float = math.inf
    """When the evidence becomes too old to delete by, in `time.monotonic` seconds."""
    savings: Savings | None = None
    """What the deletion saves, if the object is to go and that is known. It has no part in the decision."""

    @property
    def uid(self) -> str:
        return str(self.obj["metadata"].get("uid", ""))

    @property
    def owner(self) -> str | None:
        return self.proposal.known_owner

    def about_release(self, uninstall: Uninstall) -> "Decision":
        """Narrow the decision on a Namespace down to one of the releases that it has allowed to go."""
        if is_release(self.obj):
            return self
        verdict = replace(self.verdict, reason=f"it goes with {describe(self.obj)}: {self.verdict.reason}")
        return replace(
            self,
            obj=uninstall.release,
            verdict=verdict,
            dependents=_count_by_kind(uninstall.dependents),
            to_be_saved=_without_erased_storage(uninstall.dependents),
            uninstalls=(uninstall,),
            goes_with_another=True,
            savings=None,  # They count with the Namespace.
        )


def decide(proposal: Proposal, evidence: Evidence, record: RecordView, policy: Policy, now: float) -> Decision:
    """Decide whether the proposed deletion may happen at the time `now`."""
    obj = evidence.obj

    def stays(verdict: Verdict, state: DecisionState = DecisionState.KEPT) -> Decision:
        if verdict is not proposal.verdict:
            verdict = replace(verdict, overruled=proposal.verdict)
        if verdict.blocker:
            state = DecisionState.BLOCKED
        return Decision(state, proposal, obj, on_schedule(verdict, proposal, policy))

    # An object that is not due yet is checked too, so that no time of deletion is shown for one that will be kept.
    if proposal.verdict.delete or proposal.verdict.deadline:
        objection = reason_to_keep(proposal, evidence, record, policy, now)
        if objection:
            return stays(objection)
    if not proposal.verdict.delete:
        return stays(proposal.verdict)
    verdict = unless_managed(proposal, evidence, policy, now)
    if not verdict.delete:
        return stays(verdict)

    blocker = find_blocker(evidence, policy, verdict, record, proposal)
    if blocker:
        return stays(as_blocked(verdict, blocker))

    danger = danger_of_forcing(evidence)
    if danger:
        return stays(kept(verdict.rule, f"{verdict.reason}; {danger}"), DecisionState.STUCK)

    announcement = max(_announcements(evidence, record))
    if _must_wait_for(announcement.moment, verdict, proposal, policy, now):
        reason = f"{verdict.reason}; {announcement.subject} was announced for {format_time(announcement.moment)}"
        until_announced = kept(verdict.rule, reason, until=announcement.moment)
        return stays(replace(until_announced, deadline=announcement.moment))

    allowed = Decision(
        DecisionState.ALLOWED,
        proposal,
        obj,
        verdict,
        dependents=_count_by_kind(evidence.dependents.found),
        to_be_saved=_without_erased_storage(evidence.dependents.found),
        uninstalls=evidence.uninstalls,
        unseen=tuple(sorted({str(gap) for gap in evidence.gaps()})),
        record=record,
        good_until=min(evidence.read_at, verdict.read_at) + MAX_AGE,
    )
    return _apply_safeguards(allowed, policy, now)


def _count_by_kind(dependents: tuple[Dependent, ...]) -> dict[str, int]:
    counts = Counter(dependent.obj["kind"] for dependent in dependents if dependent.certain)
    return dict(sorted(counts.items()))


def _without_erased_storage(dependents: tuple[Dependent, ...]) -> tuple[Dependent, ...]:
    return tuple(dependent for dependent in dependents if not dependent.relation.endswith(ERASES))


def as_blocked(verdict: Verdict, blocker: Blocker) -> Verdict:
    """Turn a verdict to delete into one that is blocked."""
    reason = f"{verdict.reason}; {blocker}"
    return Verdict(delete=False, rule=verdict.rule, reason=reason, blocker=blocker, owner=verdict.owner)


class _Announcement(NamedTuple):
    """A time of deletion that an owner has been told."""

    moment: float
    subject: str
    """The words that stand before "was announced for" in a reason."""


def _announcements(evidence: Evidence, record: RecordView) -> Iterator[_Announcement]:
    """Yield the times that were announced for the object and for its dependents. The first is 0 if there is none."""
    on_the_object = announced_time(evidence.obj)
    yield _Announcement(max(on_the_object, record.announced), "its deletion")
    for dependent in evidence.dependents.found:
        if not dependent.certain:
            continue
        # A time that equals the object's own is a copy, as a Deployment makes for its ReplicaSets.
        on_the_dependent = announced_time(dependent.obj)
        if on_the_dependent > on_the_object:
            yield _Announcement(on_the_dependent, f"{dependent.as_clause()}, whose deletion")


def _must_wait_for(announced: float, verdict: Verdict, proposal: Proposal, policy: Policy, now: float) -> bool:
    """Tell whether an announced time is what holds the deletion. Such a time is never brought forward."""
    if now >= announced or proposal.stage is not Stage.DELETE:
        return False
    # A sender has asked for it now, or an earlier stage comes first, or the deletion has already begun.
    if verdict.early or verdict.pending_stages or verdict.force:
        return False
    # A schedule that stays closed until then holds the deletion anyway, and is the more useful reason to show.
    closed = closed_schedule(verdict, proposal, policy, now)
    return not (closed and closed.lasts_until(announced))


def _apply_safeguards(allowed: Decision, policy: Policy, now: float) -> Decision:
    """Hold an allowed deletion for a schedule, an approval or a warning. If none holds it, return it as it is."""
    proposal = allowed.proposal
    verdict = allowed.verdict
    decision = allowed

    # A schedule holds hibernations and deletions. A warning may be sent at any time.
    closed = closed_schedule(verdict, proposal, policy, now)
    if closed and proposal.stage is not Stage.WARN:
        decision = replace(allowed, state=DecisionState.AWAITING_SCHEDULE, closed=closed)

    approval = allowed.record.approval
    if verdict.approval and not (approval and approval.is_for(allowed.obj, verdict)):
        return replace(decision, state=DecisionState.AWAITING_APPROVAL)
    if verdict.approval and approval:
        decision = replace(decision, approver=approval.by or None)

    # If the warning or the hibernation is yet to come, there is no delivery to wait for.
    if verdict.pending_stages:
        return replace(decision, verdict=on_schedule(verdict, proposal, policy))
    if proposal.stage is Stage.WARN:
        return decision
    return _held_for_its_warning(decision, policy, now) or decision


def _held_for_its_warning(decision: Decision, policy: Policy, now: float) -> Decision | None:
    """Hold the deletion until every route that stands for the object's owner has had its warning for `warnFor`.

    Return None if the warning does not hold the deletion.
    """
    verdict = decision.verdict
    if not (verdict.warn_for and policy.notify and policy.notify.warns):
        return None

    def held(reason: str, *, deadline: float | None = None, needs_a_warning: bool = False) -> Decision:
        next_look = deadline or now + min(verdict.warn_for, DELIVERY_RECHECK)
        waiting = replace(verdict, due=next_look, deadline=deadline, hibernate_for=0)
        return replace(
            decision,
            state=DecisionState.AWAITING_WARNING,
            verdict=on_schedule(waiting, decision.proposal, policy),
            waits_for=reason,
            needs_a_warning=needs_a_warning,
        )

    owner = decision.proposal.owner
    if isinstance(owner, EvidenceGap):
        return held(f"its owner must be warned, and its namespace cannot be read: {owner.blocker.problem}")
    destinations = policy.notify.owner_destinations(decision.proposal.about(decision.obj))
    if not destinations:
        return None

    recipient = f"owner {owner}" if owner else "its route"
    delivery = decision.record.delivery
    never_posted_to = destinations - delivery.reached.keys()
    if never_posted_to:
        return held(f"no warning has reached {recipient} yet, so one is sent first", needs_a_warning=True)

    undelivered = sorted(destination for destination in destinations if not delivery.reached[destination])
    if undelivered:
        problem = delivery.problems.get(undelivered[0])
        ending = f": {problem}" if problem else " yet"
        return held(f"its warning has not been delivered to {recipient}{ending}")

    delivered_at = max(delivery.reached[destination] for destination in destinations)
    deadline = delivered_at + verdict.warn_for
    if now < deadline:
        delivered = f"its warning reached {recipient} at {format_time(delivered_at)}"
        return held(f"{delivered}, and stands until {format_time(deadline)}", deadline=deadline)
    return None
