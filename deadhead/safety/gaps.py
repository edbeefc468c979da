"""Describes evidence that could not be read: what is missing, why, and what would mend it.

A failed read must never look like an empty list, or it would let more be deleted. So it becomes a `EvidenceGap`, which
travels with the evidence to the decision.
"""

from dataclasses import dataclass, replace

from deadhead.base.errors import DeadheadError
from deadhead.base.text import shorten
from deadhead.kube.discovery import Discovery, stores_nothing
from deadhead.kube.objects import Resource, group_of
from deadhead.safety.readings import LONGEST_READING, MAX_AGE
from deadhead.schema.policy.general import Protect
from deadhead.schema.results import Blocker

TOO_SLOW = Blocker(
    "slow-evidence",
    f"reading its evidence takes so long that it is over {MAX_AGE} s old before the deletion can be sent",
    "raise the cluster's requestsPerSecond, or name its largest kinds in protect.ignoreUnlistable",
)
"""This blocks an object whose evidence is always too old by the time that it has been read."""

GAPS_NAMED = 5
"""A reason names this many further gaps, and counts the rest."""


@dataclass(frozen=True)
class EvidenceGap:
    """Something that a reader of evidence could not see. The decision blocks the deletion unless it is excused."""

    blocker: Blocker
    resource: Resource | None = None
    """The kind that could not be read, if the gap is about one kind."""
    group: str | None = None
    """The API group whose kinds are unknown, if the gap is about a whole group."""
    forbidden: bool = False
    """The cluster has refused the read for lack of a permission."""

    def is_ignored(self, protect: Protect) -> bool:
        """Tell whether `protect.ignoreUnlistable` lets a deletion go ahead without this."""
        if self.resource:
            return protect.ignores_kind(self.resource)
        return self.group is not None and protect.ignores_group(self.group)

    def inexcusable(self) -> "EvidenceGap":
        """Return the same gap for evidence that no setting can stand in for."""
        remedy, _, _ = self.blocker.remedy.partition(", or name ")
        return EvidenceGap(replace(self.blocker, remedy=remedy))

    def __str__(self) -> str:
        return str(self.resource or self.group or self.blocker.cause)


def unreadable_kind(
    resource: Resource, namespace: str | None, error: DeadheadError, verb: str = "list", *, excusable: bool = True
) -> EvidenceGap:
    """Make the gap for a failed read. If it is not `excusable`, `protect.ignoreUnlistable` does not apply to it."""
    where = f" in {namespace}" if namespace else ""
    problem = f"cannot {verb} {resource}{where}: {shorten(str(error), 300)}"
    forbidden = error.status == 403
    if forbidden:
        cause = f"forbidden:{resource}"
        remedy = f"grant `{verb}` on {resource}, as `deadhead policy rbac` does"
    else:
        cause = f"unavailable:{resource}"
        remedy = f"mend what keeps the cluster from serving {resource}"
    if not excusable:
        return EvidenceGap(Blocker(cause, problem, remedy))
    remedy += f", or name {resource} in protect.ignoreUnlistable"
    return EvidenceGap(Blocker(cause, problem, remedy), resource, forbidden=forbidden)


def slow_kind(resource: Resource) -> EvidenceGap:
    """Make the gap for a list that took longer than evidence may."""
    problem = f"the list of {resource} was not complete within the {LONGEST_READING} s that evidence may take"
    return EvidenceGap(Blocker(TOO_SLOW.cause, problem, TOO_SLOW.remedy), resource)


def failed_discovery(error: DeadheadError) -> EvidenceGap:
    """Make the gap for a cluster that did not say which kinds it has. No setting excuses this gap."""
    problem = f"cannot tell which kinds the cluster has: {shorten(str(error), 300)}"
    return EvidenceGap(Blocker("no-discovery", problem, "wait for the API server, or see `deadhead doctor`"))


def groups_that_are_down(discovery: Discovery) -> list[EvidenceGap]:
    """Return a gap for each API group that did not answer, unless that group stores nothing."""
    gaps = []
    for api_version, problem in discovery.broken.items():
        group = group_of(api_version)
        remedy = f"bring back or remove the APIService of {group}, or name *.{group} in protect.ignoreUnlistable"
        if not stores_nothing(group):
            gaps.append(EvidenceGap(Blocker(f"unavailable:{group}", problem, remedy), group=group))
    return gaps


def blocker_among(gaps: list[EvidenceGap]) -> Blocker:
    """Name the first of several gaps, and count the rest. The order makes the cause the same for every object."""
    first, *others = sorted(set(gaps), key=lambda gap: (gap.blocker.cause, gap.blocker.problem))
    other_names = [name for name in dict.fromkeys(map(str, others)) if name != str(first)]
    if not other_names:
        return first.blocker
    names = ", ".join(other_names[:GAPS_NAMED])
    more = f" and {len(other_names) - GAPS_NAMED} more" if len(other_names) > GAPS_NAMED else ""
    return Blocker(first.blocker.cause, f"{first.blocker.problem} (also unseen: {names}{more})", first.blocker.remedy)
