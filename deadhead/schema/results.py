"""What a rule decides about an object, what became of it, and what people are told."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from deadhead.base.text import shorten
from deadhead.base.times import format_time
from deadhead.kube.objects import object_name


class Outcome(StrEnum):
    DELETED = "deleted"
    """Seen gone."""
    DELETING = "deleting"
    """Accepted, and still there."""
    STUCK = "stuck"
    GONE = "gone"
    """Already gone."""
    REPLACED = "replaced"
    """Another object has that name now."""
    WOULD_DELETE = "would-delete"
    KEPT = "kept"
    HELD = "held"
    """By a pause, a budget, a schedule or an approval."""
    DONE = "done"
    """Work that deletes nothing."""
    FAILED = "failed"


@dataclass(frozen=True)
class Verdict:
    """A rule's decision."""

    delete: bool
    rule: str
    """Short and stable, such as `pod.stale`."""
    reason: str
    """The evidence, for people."""
    due: float | None = None
    """When time alone will change this verdict."""
    force: bool = False
    """Delete with no grace period."""
    warn: bool = False
    """Its owner is to be warned now of the deletion at `due`."""
    approval: bool = False
    """A person must approve the deletion."""
    first: str = ""
    """What comes before the deletion, and when, for people."""
    deadline: float | None = None
    """When the object goes, if nothing changes."""
    promised_for: float | None = None
    """With `warn`: the expiry whose warning must stand for `warnFor`."""
    trial: "Verdict | None" = None
    """What a rule in dry run would do, where one that enforces has the say."""


class Result(BaseModel):
    """What became of one object."""

    model_config = ConfigDict(frozen=True)

    action: str
    cluster: str
    kind: str
    namespace: str | None = None
    name: str | None = None
    uid: str | None = None
    outcome: Outcome
    reason: str
    dependents: dict[str, int] = {}
    """How many objects of each kind go with it, where it is or would be deleted."""
    rule: str | None = None
    """The rule that decided, if one did."""
    due: str | None = None
    """When it will be deleted, or a schedule lets it be, if nothing changes."""

    @property
    def subject(self) -> str:
        return object_name(self.kind, self.namespace, self.name)

    def __hash__(self) -> int:
        return hash((self.action, self.cluster, self.subject, self.outcome))


class ObjectResult(Result):
    """Within a step, a result keeps its API group, which tells namesakes such as two Gateways apart."""

    group: str = Field(exclude=True)


def result_for(
    action: str,
    cluster: str,
    obj: dict[str, Any],
    outcome: Outcome,
    reason: str,
    dependents: dict[str, int] | None = None,
    why: Verdict | None = None,
) -> Result:
    metadata = obj["metadata"]
    return ObjectResult(
        group=obj.get("apiVersion", "").rpartition("/")[0],
        action=action,
        cluster=cluster,
        kind=obj["kind"],
        namespace=metadata.get("namespace"),
        name=metadata.get("name"),
        uid=metadata.get("uid"),
        outcome=outcome,
        reason=shorten(reason, 4000),
        dependents=dependents or {},
        rule=(why and why.rule) or None,
        due=format_time(why.deadline) if why and why.deadline else None,
    )


def tally(results: Iterable[Result]) -> str:
    """`3 deleted, 1 kept`."""
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in Outcome if counts[outcome])


def exit_status(results: Iterable[Result], errors: Iterable[str]) -> int:
    outcomes = {result.outcome for result in results}
    if any(errors) or outcomes & {Outcome.FAILED, Outcome.STUCK, Outcome.DELETING}:
        return 1
    return 3 if Outcome.HELD in outcomes else 0


Topic = Literal["warned", "hibernated", "deleted", "stuck", "failed", "breaker-tripped", "data-lost"]


class Notice(BaseModel):
    topic: Topic
    cluster: str
    kind: str
    namespace: str | None
    name: str | None
    uid: str | None
    reason: str

    @staticmethod
    def about(result: Result, topic: Topic) -> "Notice":
        return Notice(topic=topic, **result.model_dump(include=set(Notice.model_fields)))

    @property
    def subject(self) -> str:
        return object_name(self.kind, self.namespace, self.name)
