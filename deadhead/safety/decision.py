"""The one decision about a deletion: a pure function of a proposal, evidence, record, policy and time.

`decide` goes through four groups of checks, and the first that objects settles the matter:

1. Reasons to keep the object: its protection, a person's objection, what covers it, what goes with it, its manager.
2. Reasons why it is blocked: an opt-in that the policy lacks, or evidence that is missing.
3. A forced deletion that could start a second copy of a running pod.
4. What it must wait for: the time that was announced, an approval, its owner's warning, and the schedules.

A known reason to keep comes before missing evidence, so that an object which stays anyway is not reported as blocked.
The mode, pauses and budgets are not decided here. They are the guard's, which checks them as it writes.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum

from deadhead.base.times import MINUTE, format_time
from deadhead.kube.objects import CLAIM, POD, SHOOT, Obj, annotations, controller, describe, dig, is_a
from deadhead.kube.secrets import is_secret
from deadhead.safety import protection
from deadhead.safety.evidence import Dependent, Evidence
from deadhead.safety.gaps import Gap, blocker_among
from deadhead.safety.gardener import is_forbidden_to_project_members
from deadhead.safety.managers import Manager, System, installed_release_of, manager_of
from deadhead.safety.marks import announced_time
from deadhead.safety.outlines import ACCOUNT_OF_A_TOKEN, owner_references
from deadhead.safety.readings import MAX_AGE
from deadhead.safety.records import Record
from deadhead.safety.safeguards import leaves_to, left_to_its_manager, rule_behind
from deadhead.schema.actions import ACTIONS
from deadhead.schema.policy import Policy
from deadhead.schema.policy.schedule import Closed
from deadhead.schema.results import About, Blocker, Verdict

DELIVERY_RECHECK = MINUTE
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


class Stage(StrEnum):
    """The write that is being decided on. A shoot is warned and hibernated before it is deleted."""

    WARN = "warn"
    HIBERNATE = "hibernate"
    DELETE = "delete"


class State(StrEnum):
    """Where an object stands."""

    KEPT = "kept"
    """It stays, for good or until the time in its verdict."""
    BLOCKED = "blocked"
    STUCK = "stuck"
    """It is being deleted, and may not be forced."""
    AWAITING_APPROVAL = "awaiting-approval"
    AWAITING_WARNING = "awaiting-warning"
    AWAITING_SCHEDULE = "awaiting-schedule"
    ALLOWED = "allowed"


@dataclass(frozen=True)
class Proposal:
    """A deletion that a feature's rules ask for. A `Decider` makes it."""

    action: str
    clusters: tuple[str, ...]
    """The name of the object's cluster, then its other names and the cluster of the job."""
    verdict: Verdict
    stage: Stage = Stage.DELETE
    owner: str | Gap | None = None
    """The team that the object belongs to."""

    @property
    def known_owner(self) -> str | None:
        """The owner, or None if there is none or it cannot be read."""
        return None if isinstance(self.owner, Gap) else self.owner

    def about(self, obj: Obj) -> About:
        metadata = obj["metadata"]
        return About(
            cluster=self.clusters[0],
            kind=obj["kind"],
            namespace=metadata.get("namespace"),
            name=metadata["name"],
            uid=metadata.get("uid"),
            owner=self.known_owner,
        )


@dataclass(frozen=True)
class Decision:
    """The answer about one object. Only `decide` makes one. Commands show it, and the guard carries it out."""

    state: State
    proposal: Proposal
    obj: Obj
    verdict: Verdict
    """The rule that decided, its reason and the times. It says `delete` unless the object is kept, blocked or stuck."""
    waits_for: str = ""
    """Why a warning holds the deletion."""
    needs_a_warning: bool = False
    """No warning is on its way to the object's present owner, so one must be sent."""
    closed: Closed | None = None
    dependents: dict[str, int] = field(default_factory=dict)
    """How many objects of each kind go with it."""
    unseen: tuple[str, ...] = ()
    """The kinds that could not be read, and were excused."""
    record: Record = field(default_factory=Record)
    good_until: float = math.inf
    """When its evidence becomes too old to delete by, by the monotonic clock."""

    @property
    def uid(self) -> str:
        return str(self.obj["metadata"].get("uid", ""))

    @property
    def owner(self) -> str | None:
        return self.proposal.known_owner


def decide(proposal: Proposal, evidence: Evidence, record: Record, policy: Policy, now: float) -> Decision:
    obj, verdict = evidence.obj, proposal.verdict

    def stays(why: Verdict, state: State = State.KEPT) -> Decision:
        why = why if why is proposal.verdict else replace(why, proposed=proposal.verdict)
        return Decision(State.BLOCKED if why.blocker else state, proposal, obj, on_schedule(why, proposal, policy))

    if not verdict.delete:
        objection = _reason_to_keep(proposal, evidence, record, policy, now) if verdict.deadline else None
        return stays(objection or verdict)
    if objection := _reason_to_keep(proposal, evidence, record, policy, now):
        return stays(objection)
    verdict = _unless_managed(proposal, evidence, policy, now)
    if not verdict.delete:
        return stays(verdict)

    gaps = _gaps_in(evidence)
    blocking = [gap for gap in gaps if not _is_excused(gap, obj, policy)]
    blocker = _missing_opt_in(proposal.action, evidence, policy) or (blocker_among(blocking) if blocking else None)
    if blocker:
        return stays(blocked(verdict, blocker))
    if danger := _danger_of_forcing(evidence):
        return stays(Verdict(False, verdict.rule, f"{verdict.reason}; {danger}"), State.STUCK)

    announced, whose = max(_announcements(evidence, record))
    is_too_early = now < announced and not (verdict.early or verdict.first or verdict.force)
    if (
        is_too_early
        and proposal.stage is Stage.DELETE
        and not _is_closed_until(announced, proposal, verdict, policy, now)
    ):
        reason = f"{verdict.reason}; {whose} deletion was announced for {format_time(announced)}"
        return stays(Verdict(False, verdict.rule, reason, announced, deadline=announced))

    going = Counter(dependent.obj["kind"] for dependent in evidence.dependents.found if dependent.certain)
    allowed = Decision(
        State.ALLOWED,
        proposal,
        obj,
        verdict,
        dependents=dict(sorted(going.items())),
        unseen=tuple(sorted({str(gap) for gap in gaps})),
        record=record,
        good_until=min(evidence.read_at, verdict.read_at) + MAX_AGE,
    )
    return _after_its_waits(allowed, policy, now)


def _is_closed_until(moment: float, proposal: Proposal, verdict: Verdict, policy: Policy, now: float) -> bool:
    """Tell whether a schedule holds the deletion at least until that time, and so is the reason to show."""
    closed = policy.closed(proposal.clusters, ACTIONS[proposal.action].section, verdict.rules, now)
    return bool(closed and closed.lasts_until(moment))


def on_schedule(verdict: Verdict, proposal: Proposal, policy: Policy) -> Verdict:
    """Move the time at which an object goes to when its schedules let it. They hold a hibernation too."""
    if not (verdict.deadline and policy.has_schedules):
        return verdict
    section, moment, why = ACTIONS[proposal.action].section, verdict.deadline - verdict.hibernate_for, ""
    for stage_lasts in (verdict.hibernate_for, 0):
        if closed := policy.closed(proposal.clusters, section, verdict.rules, moment):
            why = f"; by then {closed.reason}"
            if not closed.opens:
                return replace(verdict, reason=verdict.reason + why, deadline=None)
            moment = closed.opens
        moment += stage_lasts
    return replace(verdict, reason=verdict.reason + why, deadline=moment) if why else verdict


def blocked(verdict: Verdict, blocker: Blocker) -> Verdict:
    """Turn a verdict to delete into one that is blocked."""
    return Verdict(False, verdict.rule, f"{verdict.reason}; {blocker}", blocker=blocker, owner=verdict.owner)


def _reason_to_keep(
    proposal: Proposal, evidence: Evidence, record: Record, policy: Policy, now: float
) -> Verdict | None:
    """Find the wish that keeps the object the longest."""
    longest: Verdict | None = None
    for wish in _wishes(proposal, evidence, record, policy, now):
        if wish and not wish.due:
            return wish
        if wish and (not longest or (wish.due or 0) > (longest.due or 0)):
            longest = wish
    return longest and protection.overruled(proposal.verdict, longest)


def _wishes(
    proposal: Proposal, evidence: Evidence, record: Record, policy: Policy, now: float
) -> Iterator[Verdict | None]:
    obj, objections = evidence.obj, record.objections
    expiring = proposal.action == protection.EXPIRE

    def by_covers(covers: tuple[Obj, ...]) -> Iterator[Verdict]:
        for cover in covers:
            mark = protection.keep_mark_on(policy, cover, now, for_others=True)
            if wish := mark or objections.postponement_of(cover, proposal.clusters, now):
                yield Verdict(False, "protect.covered", f"{describe(cover)} covers it: {wish.reason}", wish.due)

    yield protection.objection(policy, proposal.action, obj, now)
    yield protection.unidentified(obj)
    yield protection.exempt_from_expiry(obj) if expiring else None
    yield objections.against(obj, proposal.clusters, now)
    yield from by_covers(evidence.covered_by.found)
    for dependent in evidence.dependents.found:
        wishes = (
            protection.wish_to_keep(policy, "", dependent.obj, now),
            protection.exempt_from_expiry(dependent.obj) if expiring and _has_its_own_ttl(dependent.obj) else None,
            objections.against(dependent.obj, proposal.clusters, now),
            *by_covers(dependent.covered_by if dependent.certain else ()),
        )
        for wish in filter(None, wishes):
            yield Verdict(False, "protect.cascade", f"{_naming(dependent)}: {wish.reason}", wish.due)


def _has_its_own_ttl(obj: Obj) -> bool:
    """What a controller has made may bear a copy of a TTL that has since changed. A claim's counts all the same."""
    return is_a(CLAIM, obj) or not controller(obj)


def _naming(dependent: Dependent) -> str:
    return f"it {dependent.relation} {describe(dependent.obj)}"


def _unless_managed(proposal: Proposal, evidence: Evidence, policy: Policy, now: float) -> Verdict:
    """Return the verdict of a rule that is due and may take the object from its manager, or else say why it stays."""
    verdict = proposal.verdict
    if proposal.action != protection.EXPIRE or not (managed := list(_managed_objects(evidence))):
        return verdict

    def spared_by(rule_name: str) -> str | None:
        for what, manager in managed:
            if leaves_to(manager, rule_behind(policy, rule_name)):
                return left_to_its_manager(rule_name, what, manager)
        return None

    if not (reason := spared_by(verdict.rule)):
        return verdict
    takers = [other for other in verdict.others if other.deadline and not spared_by(other.rule)]
    enforcing = [taker for taker in takers if not policy.why_dry_run(proposal.clusters[0], "ttl", taker.rule)]
    if not (taker := min(enforcing or takers, key=lambda other: other.deadline or 0, default=None)):
        return Verdict(False, "protect.managed", reason)
    if now < (taker.deadline or 0):
        return Verdict(False, taker.rule, f"{taker.reason}; {reason}", taker.deadline, deadline=taker.deadline)
    others = (replace(verdict, others=()), *(other for other in verdict.others if other is not taker))
    return replace(verdict, rule=taker.rule, reason=taker.reason, others=others)


def _managed_objects(evidence: Evidence) -> Iterator[tuple[str, Manager]]:
    """Find who manages the object or its contents. A release whose records cannot be read counts as installed."""
    manager = manager_of(evidence.obj)
    if manager and (manager.system is not System.HELM or evidence.release_is_installed):
        yield "it", manager
    for dependent in evidence.dependents.found:
        if not dependent.is_held:
            continue
        manager = manager_of(dependent.obj)
        if release := installed_release_of(dependent.obj):
            yield f"{_naming(dependent)}, which", Manager(System.HELM, "release", release)
        elif manager and manager.recreates_by_itself:
            yield f"{_naming(dependent)}, which", manager


def _announcements(evidence: Evidence, record: Record) -> Iterator[tuple[float, str]]:
    """Yield each time of deletion that an owner has been told, and whose deletion that is."""
    yield max(announced_time(evidence.obj), record.announced), "its"
    for dependent in evidence.dependents.found:
        # A time that equals the object's own is a copy, as a Deployment makes for its ReplicaSets.
        if dependent.certain and (announced := announced_time(dependent.obj)) > announced_time(evidence.obj):
            yield announced, f"{_naming(dependent)}, whose"


def _gaps_in(evidence: Evidence) -> list[Gap]:
    node = [evidence.node] if isinstance(evidence.node, Gap) else []
    return [*evidence.covered_by.gaps, *evidence.dependents.gaps, *node]


def _is_excused(gap: Gap, obj: Obj, policy: Policy) -> bool:
    if gap.is_ignored(policy.protect):
        return True
    in_its_project = is_a(SHOOT, obj) and gap.resource is not None and gap.resource.namespaced
    return bool(in_its_project and gap.forbidden and gap.resource and is_forbidden_to_project_members(gap.resource))


def _missing_opt_in(action: str, evidence: Evidence, policy: Policy) -> Blocker | None:
    """Find a kind that would be lost for good, and that `protect.allowKinds` does not name."""

    def lacking(kind: str, problem: str) -> Blocker:
        return Blocker(f"not-allowed:{kind}", problem, f"name {kind} in protect.allowKinds")

    secrets_count = action == protection.EXPIRE and "Secret" not in policy.protect.allow_kinds
    if secrets_count and is_secret(evidence.obj):
        return lacking("Secret", "a Secret has no backup")
    for dependent in evidence.dependents.found:
        kind = dependent.obj["kind"]
        if protection.needs_an_opt_in(policy, dependent.obj) and not _is_ephemeral(dependent):
            return lacking(kind, f"{_naming(dependent)}: a {kind} is kept unless protect.allowKinds names it")
        if secrets_count and is_secret(dependent.obj) and not _is_made_again(dependent.obj):
            return lacking("Secret", f"{_naming(dependent)}, and a Secret has no backup")
    return None


def _is_ephemeral(dependent: Dependent) -> bool:
    """Tell whether it needs no opt-in of its own: a claim that only pods own, or the volume of a claim that may go."""
    references = owner_references(dependent.obj)
    only_pods_own_it = bool(references) and all(reference["kind"] == POD.kind for reference in references)
    return dependent.relation == "would erase" or only_pods_own_it


def _is_made_again(secret: Obj) -> bool:
    """Tell whether a controller or the API server has made the Secret, and would make it anew after a restore."""
    return bool(controller(secret)) or ACCOUNT_OF_A_TOKEN in annotations(secret)


def _danger_of_forcing(evidence: Evidence) -> str | None:
    """Say why a pod must not be forced. A forced deletion does not wait for a node that may only be cut off."""
    node = evidence.node
    if not isinstance(node, dict):
        return None
    if any(taint.get("key") == OUT_OF_SERVICE for taint in dig(node, "spec", "taints") or ()):
        return None
    return (
        f"it may still be running on node {node['metadata']['name']}, and a second copy could write to its data. "
        f"It is forced once that node is deleted or tainted {OUT_OF_SERVICE}"
    )


def _after_its_waits(allowed: Decision, policy: Policy, now: float) -> Decision:
    """Find what a deletion that is allowed still waits for."""
    proposal, verdict, approval = allowed.proposal, allowed.verdict, allowed.record.approval
    decision = allowed
    closed = policy.closed(proposal.clusters, ACTIONS[proposal.action].section, verdict.rules, now)
    if closed and proposal.stage is not Stage.WARN:
        decision = replace(allowed, state=State.AWAITING_SCHEDULE, closed=closed)
    if verdict.approval and not (approval and approval.is_for(allowed.obj, verdict)):
        return replace(decision, state=State.AWAITING_APPROVAL)
    if verdict.first:  # Its warning or its hibernation is yet to come.
        return replace(decision, verdict=on_schedule(verdict, proposal, policy))
    if proposal.stage is Stage.WARN:
        return decision
    return _awaiting_its_warning(decision, policy, now) or decision


def _awaiting_its_warning(decision: Decision, policy: Policy, now: float) -> Decision | None:
    """Hold the deletion until every route that stands for the object's owner has had its warning for `warnFor`."""
    verdict, owner, delivery = decision.verdict, decision.proposal.owner, decision.record.delivery
    if not (verdict.warn_for and policy.notify and policy.notify.warns):
        return None

    def waiting(reason: str, goes: float | None = None, needs_a_warning: bool = False) -> Decision:
        held = replace(
            verdict, due=goes or now + min(verdict.warn_for, DELIVERY_RECHECK), deadline=goes, hibernate_for=0
        )
        held = on_schedule(held, decision.proposal, policy)
        state = State.AWAITING_WARNING
        return replace(decision, state=state, verdict=held, waits_for=reason, needs_a_warning=needs_a_warning)

    if isinstance(owner, Gap):
        return waiting(f"its owner must be warned, and its namespace cannot be read: {owner.blocker.problem}")
    required = policy.notify.must_be_warned(decision.proposal.about(decision.obj))
    if not required:
        return None
    whom = f"owner {owner}" if owner else "its route"
    if required - delivery.reached.keys():
        return waiting(f"no warning has reached {whom} yet, so one is sent first", needs_a_warning=True)
    if pending := sorted(destination for destination in required if not delivery.reached[destination]):
        problem = delivery.problems.get(pending[0])
        return waiting(f"its warning has not been delivered to {whom}" + (f": {problem}" if problem else " yet"))
    reached = max(delivery.reached[destination] for destination in required)
    if now < (goes := reached + verdict.warn_for):
        return waiting(
            f"its warning reached {whom} at {format_time(reached)}, and stands until {format_time(goes)}", goes
        )
    return None
