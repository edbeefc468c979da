"""Says how one object's future differs under two policies, for `deadhead plan --against`.

A change is named for what it does to the real deletion. So a rule that leaves dry run has `added` deletions, and one
that loses its approval makes them `earlier`. If time and approval pull both ways, the change is `earlier`.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from deadhead.base.times import format_duration, format_time
from deadhead.fleet.snapshot import Snapshot
from deadhead.operations.forecast import Forecast
from deadhead.safety.decision import DecisionState
from deadhead.safety.protection import is_a_protection
from deadhead.schema.actions import ACTIONS
from deadhead.schema.results import Result

SAME_TIME_WITHIN = 1
"""Two times that are less than this many seconds apart count as the same, since a forecast is exact to the second."""


class Change(StrEnum):
    """What the present policy does to an object's deletion, compared with the old one."""

    ADDED = "added"
    EARLIER = "earlier"
    LATER = "later"
    REMOVED = "removed"


@dataclass(frozen=True)
class PlannedDeletion:
    """When and on which terms one policy deletes an object. `of` makes it from a forecast, to be compared."""

    time: float
    """When the object goes, or would go but for a dry run, an approval or a blocker."""
    rule: str
    dry_run: bool
    needs_approval: bool
    is_blocked: bool

    @staticmethod
    def of(forecast: Forecast, snapshot: Snapshot) -> "PlannedDeletion | None":
        """Return the deletion that a forecast ends in or is heading for, or None if the object stays for good."""
        decision = forecast.decision
        verdict = decision.verdict
        time = forecast.gone_at or forecast.waiting_since or verdict.deadline
        if not time:
            return None
        rule = verdict.original.rule if is_a_protection(verdict.rule) else verdict.rule
        section = ACTIONS[decision.proposal.action].section
        return PlannedDeletion(
            time=time,
            rule=rule,
            dry_run=bool(snapshot.why_dry_run(decision.proposal.cluster, section, rule)),
            needs_approval=verdict.original.approval and not forecast.gone_at,
            is_blocked=decision.state is DecisionState.BLOCKED,
        )

    @property
    def precedence(self) -> tuple[bool, bool, bool, float]:
        """Sorts the deletion that will really happen first, if several features are about one object."""
        return self.dry_run, self.is_blocked, self.needs_approval, self.time

    @property
    def due(self) -> str | None:
        """The time as a result shows it. A blocked object has none."""
        return None if self.is_blocked else format_time(self.time)


class Difference(NamedTuple):
    """One way in which two deletions differ, with words for people."""

    change: Change
    description: str


class FormerPlan(BaseModel):
    """What the old policy does with an object. It is part of a `ChangedResult`."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    rule: str
    due: str | None
    dry_run: bool = Field(serialization_alias="dryRun")


class ChangedResult(Result):
    """The present policy's result for an object that the old policy treats otherwise. A comparison makes it."""

    model_config = ConfigDict(serialize_by_alias=True)

    change: Change
    differences: list[str]
    """Each way in which the deletion differs, in words for people."""
    dry_run: bool = Field(serialization_alias="dryRun")
    """The present policy only reports the deletion."""
    before: FormerPlan | None
    """None if the old policy does not delete the object."""


def differences_between(old: PlannedDeletion | None, new: PlannedDeletion | None) -> list[Difference]:
    """List how two deletions of one object differ. The difference that names the change comes first."""
    if old and new:
        precedence = (Change.ADDED, Change.REMOVED, Change.EARLIER, Change.LATER)
        return sorted(_differences_in_terms(old, new), key=lambda difference: precedence.index(difference.change))
    if new:
        return [Difference(Change.ADDED, f"now goes{_describe_terms(new)}")]
    if old:
        return [Difference(Change.REMOVED, f"no longer goes{_describe_terms(old)}")]
    return []


def changed_result(
    result: Result, old: PlannedDeletion | None, new: PlannedDeletion | None, differences: list[Difference]
) -> ChangedResult:
    """Add to the present policy's result how it differs from the old policy's."""
    fields = result.model_dump()
    fields["due"] = new.due if new else None
    if new:
        fields["rule"] = result.rule or new.rule
    return ChangedResult(
        **fields,
        change=differences[0].change,
        differences=[difference.description for difference in differences],
        dry_run=bool(new and new.dry_run),
        before=FormerPlan(rule=old.rule, due=old.due, dry_run=old.dry_run) if old else None,
    )


def _differences_in_terms(old: PlannedDeletion, new: PlannedDeletion) -> list[Difference]:
    differences = []
    if old.dry_run and not new.dry_run:
        differences.append(Difference(Change.ADDED, "from dry run to enforcing"))
    if new.dry_run and not old.dry_run:
        differences.append(Difference(Change.REMOVED, "from enforcing to dry run"))

    if old.is_blocked and not new.is_blocked:
        differences.append(Difference(Change.ADDED, "no longer blocked"))
    if new.is_blocked and not old.is_blocked:
        differences.append(Difference(Change.REMOVED, "now blocked"))

    if old.needs_approval and not new.needs_approval:
        differences.append(Difference(Change.EARLIER, "no longer needs approval"))
    if new.needs_approval and not old.needs_approval:
        differences.append(Difference(Change.LATER, "now needs approval"))

    shift = abs(new.time - old.time)
    if shift >= SAME_TIME_WITHIN:
        change = Change.EARLIER if new.time < old.time else Change.LATER
        differences.append(Difference(change, f"{format_duration(round(shift))} {change}"))
    return differences


def _describe_terms(deletion: PlannedDeletion) -> str:
    """Word the end of a sentence that says that an object goes."""
    words = f" by rule {deletion.rule}"
    if deletion.dry_run:
        words += ", in dry run"
    if deletion.needs_approval:
        words += ", once approved"
    if deletion.is_blocked:
        words += ", once unblocked"
    return words
