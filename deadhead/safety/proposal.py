"""Defines the proposal that a decision starts from, and finds the schedules that apply to it."""

from dataclasses import dataclass, replace
from enum import StrEnum

from deadhead.kube.objects import Obj
from deadhead.safety.gaps import EvidenceGap
from deadhead.schema.actions import ACTIONS
from deadhead.schema.policy import Policy
from deadhead.schema.policy.schedule import Closed
from deadhead.schema.results import About, Verdict


class Stage(StrEnum):
    """The write that a chain wants to make. A shoot is warned and hibernated before it is deleted."""

    WARN = "warn"
    HIBERNATE = "hibernate"
    DELETE = "delete"


@dataclass(frozen=True)
class Proposal:
    """A deletion that a feature's rules ask for. A `Decider` makes it, and `decide` rules on it."""

    action: str
    clusters: tuple[str, ...]
    """The name of the object's cluster comes first. Its other names and the cluster of the job follow."""
    verdict: Verdict
    stage: Stage = Stage.DELETE
    owner: str | EvidenceGap | None = None
    """The team that the object belongs to. It is a gap if the Namespace that would name the team cannot be read."""

    @property
    def cluster(self) -> str:
        """The name of the object's own cluster."""
        return self.clusters[0]

    @property
    def known_owner(self) -> str | None:
        """The owner, or None if there is none or it cannot be read."""
        return None if isinstance(self.owner, EvidenceGap) else self.owner

    def about(self, obj: Obj) -> About:
        """Identify the object in the terms by which records and routes know it."""
        metadata = obj["metadata"]
        return About(
            cluster=self.cluster,
            kind=obj["kind"],
            namespace=metadata.get("namespace"),
            name=metadata["name"],
            uid=metadata.get("uid"),
            owner=self.known_owner,
        )


def closed_schedule(verdict: Verdict, proposal: Proposal, policy: Policy, moment: float) -> Closed | None:
    """Say why the schedules forbid the deletion at that moment, or return None if they all allow it."""
    section = ACTIONS[proposal.action].section
    return policy.closed_schedule(proposal.clusters, section, verdict.rule_names, moment)


def on_schedule(verdict: Verdict, proposal: Proposal, policy: Policy) -> Verdict:
    """Move the time at which an object goes to when its schedules allow that.

    The schedules hold a hibernation too, so a shoot can be delayed twice. If a schedule never opens, the verdict that
    is returned has no deadline.
    """
    if not (verdict.deadline and policy.has_schedules):
        return verdict

    # Walk forward from the start of the hibernation, which is the deadline itself if there is no hibernation.
    moment = verdict.deadline - verdict.hibernate_for
    delay_reason = ""
    for stage_duration in (verdict.hibernate_for, 0):
        closed = closed_schedule(verdict, proposal, policy, moment)
        if closed:
            delay_reason = f"; by then {closed.reason}"
            if not closed.opens:
                return replace(verdict, reason=verdict.reason + delay_reason, deadline=None)
            moment = closed.opens
        moment += stage_duration
    if not delay_reason:
        return verdict
    return replace(verdict, reason=verdict.reason + delay_reason, deadline=moment)
