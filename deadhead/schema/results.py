"""What a rule decides about an object, what became of it, and what people are told."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from deadhead.base.text import shorten
from deadhead.base.times import format_time
from deadhead.kube.objects import group_of, object_name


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
    BLOCKED = "blocked"
    """Due, but evidence is missing or the policy lacks an opt-in. It is looked at again by itself."""
    DONE = "done"
    """Work that deletes nothing."""
    FAILED = "failed"


@dataclass(frozen=True)
class Blocker:
    """Says why a deletion that is due cannot be allowed yet, and what a person can do about that.

    Whatever reads evidence makes one in place of the evidence that it could not read. Results, the report, the
    metrics and messages show it.
    """

    cause: str
    """A short name that is the same for every object that this blocks, such as `forbidden:secrets`."""
    problem: str
    """What went wrong, for people. It may name objects and quote a server."""
    remedy: str
    """What to do. It depends on the cause alone, because it is also a label of a metric."""

    def __str__(self) -> str:
        return f"{self.problem}; to unblock it, {self.remedy}"


@dataclass(frozen=True)
class Verdict:
    """What the rules propose for one object. A feature makes it, and `deadhead.safety.decision` has the last word."""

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
    warn_for: float = 0
    """How long its owner's warning must have stood."""
    hibernate_for: float = 0
    owner: str | None = None
    """Set where only an outline of the object travels on."""
    expiry: float | None = None
    """When the rule's own time is up, whatever else delays the deletion. An approval is bound to this."""
    early: bool = False
    """A sender has asked for the deletion now, and the rule allows that."""
    exempts: bool = False
    """The object has a TTL that never ends or cannot be read, so no entry of `rules` sets its time."""
    others: "tuple[Verdict, ...]" = ()
    """The verdicts of the other rules that match, or that may. Their safeguards apply too."""
    blocker: Blocker | None = None
    """Set if the rule could not read what it needs to judge the object."""
    read_at: float = math.inf
    """When the rule began to read the other objects that this rests on, by the monotonic clock."""
    proposed: "Verdict | None" = field(default=None, compare=False, repr=False)
    """The rule's own verdict, where this one overrules or defers it."""

    @property
    def origin(self) -> "Verdict":
        """The verdict of the rule that is about the object."""
        return self.proposed.origin if self.proposed else self

    @property
    def rules(self) -> tuple[str, ...]:
        """The names of all rules whose safeguards apply."""
        return self.origin.rule, *(other.rule for other in self.origin.others)


class About(BaseModel):
    """The object that a result, a record or a notice is about."""

    cluster: str
    kind: str
    namespace: str | None = None
    name: str | None = None
    uid: str | None = None
    owner: str | None = None
    """By the policy's `owners.from`."""

    @property
    def subject(self) -> str:
        return object_name(self.kind, self.namespace, self.name)

    @property
    def place(self) -> str | None:
        """Its namespace. A Namespace counts as being in itself."""
        return self.namespace or (self.name if self.kind == "Namespace" else None)

    def about(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in About.model_fields}


class Result(About):
    """What became of one object."""

    model_config = ConfigDict(frozen=True)

    action: str
    outcome: Outcome
    reason: str
    dependents: dict[str, int] = {}
    """How many objects of each kind go with it, where it is or would be deleted."""
    rule: str | None = None
    """The rule that decided, if one did."""
    due: str | None = None
    """When it will be deleted, or a schedule lets it be, if nothing changes."""
    cause: str | None = None
    """For a blocked object: a short name for what blocks it, which other blocked objects may share."""
    remedy: str | None = None
    """For a blocked object: what would unblock it."""

    def __hash__(self) -> int:
        return hash((self.action, self.cluster, self.subject, self.outcome))


class ObjectResult(Result):
    """Within a step, a result keeps its API group, which tells namesakes such as two Gateways apart."""

    api_version: str = Field(exclude=True)

    @property
    def group(self) -> str:
        return group_of(self.api_version)


def result_for(
    action: str,
    cluster: str,
    obj: dict[str, Any],
    outcome: Outcome,
    reason: str,
    dependents: dict[str, int] | None = None,
    why: Verdict | None = None,
    owner: str | None = None,
) -> Result:
    metadata = obj["metadata"]
    blocker = why.blocker if why and outcome is Outcome.BLOCKED else None
    return ObjectResult(
        cause=blocker.cause if blocker else None,
        remedy=blocker.remedy if blocker else None,
        api_version=obj.get("apiVersion", ""),
        owner=(why and why.owner) or owner,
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


def outcome_if_it_stays(verdict: Verdict) -> Outcome:
    return Outcome.BLOCKED if verdict.blocker else Outcome.KEPT


def tally(results: Iterable[Result]) -> str:
    """`3 deleted, 1 kept`."""
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in Outcome if counts[outcome])


def exit_status(results: Iterable[Result], errors: Iterable[str]) -> int:
    outcomes = {result.outcome for result in results}
    if any(errors) or outcomes & {Outcome.FAILED, Outcome.STUCK, Outcome.DELETING}:
        return 1
    return 3 if outcomes & {Outcome.HELD, Outcome.BLOCKED} else 0


Topic = Literal[
    "warned",
    "approval",
    "hibernated",
    "deleted",
    "blocked",
    "stuck",
    "failed",
    "breaker-tripped",
    "data-lost",
    "digest",
]


class Notice(About):
    topic: Topic
    reason: str
    action: str = ""
    rule: str | None = None
    due: str | None = None
    dependents: dict[str, int] = {}
    command: str | None = None
    """What postpones or approves the deletion."""
    link: str | None = None
    promised: bool = False
    """`warnFor` counts from its delivery."""
    posted: float = 0
    routed: list[str] = []
    """The destinations to which it was posted."""

    @property
    def advice(self) -> str:
        """For the end of an Event's message."""
        going = ", ".join(f"{count:,} {kind}" for kind, count in self.dependents.items())
        parts = (going and f"takes with it {going}", self.owner and f"owner {self.owner}")
        return "".join(
            f"; {each}" for each in (*parts, self.command and f"to postpone: {self.command}", self.link) if each
        )

    @staticmethod
    def of(result: Result, topic: Topic, **more: Any) -> "Notice":
        return Notice(topic=topic, **result.model_dump(include=set(Notice.model_fields)) | more)
