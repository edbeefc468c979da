"""What a rule proposes for an object, what became of the object, and what people are told about it.

These follow each other. A feature's rules give a `Verdict`. Once a job has acted on it, or has left the object alone,
there is a `Result` with an `Outcome`. A result that people should hear of becomes a `Notice`.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, InstanceOf

from deadhead.base.text import shorten
from deadhead.base.times import format_time
from deadhead.kube.objects import group_of, object_name
from deadhead.schema.savings import MONTHLY_COST, Savings, currency_of, describe_savings, priced

MAX_REASON_LENGTH = 4000
"""A result's reason is cut to this many characters, as it may quote an object or a server."""
NO_RULE_IS_ABOUT_IT = "no rule of this policy is about it"
"""The reason for which an object stays that no rule has judged."""


class Outcome(StrEnum):
    """What became of an object, in one word."""

    DELETED = "deleted"
    """The object was deleted, and has been seen to be gone."""
    DELETING = "deleting"
    """The cluster has accepted the deletion, and the object is still there."""
    STUCK = "stuck"
    """The cluster has accepted the deletion, and the object is still there after its time limit."""
    GONE = "gone"
    """The object was gone before Deadhead could act on it."""
    REPLACED = "replaced"
    """Another object has that name now."""
    WOULD_DELETE = "would-delete"
    """A real run would have deleted the object, and this was a dry run or a plan."""
    KEPT = "kept"
    """The object stays, because it is not due or because it is protected."""
    HELD = "held"
    """The object is due, and waits for a pause, a budget, a schedule or an approval."""
    BLOCKED = "blocked"
    """The object is due, but evidence is missing or the policy lacks an opt-in. Deadhead looks again by itself."""
    DONE = "done"
    """Work that deletes nothing has succeeded."""
    FAILED = "failed"
    """The work was refused for good, or has run out of attempts."""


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
    """What the rules propose for one object. A feature makes it, and `deadhead.safety.decision` has the last word.

    It has three times, each in seconds since 1970. Take a rule that gives an object until Friday, with a day's
    `warnFor`. On Monday, `expiry` and `deadline` are Friday, and `due` is Thursday, when the warning is to be given. If
    a pause delays the warning until Saturday, `expiry` stays Friday, and `deadline` and `due` move to Sunday.

    A job's record stores `delete`, `rule`, `reason`, `due`, `force`, `approval`, `owner` and `labels` under these names
    (`Candidate.stored`). The other fields last only as long as the step that judged the object.
    """

    delete: bool
    """The object's time has come. Protection, missing evidence or a safeguard may still stop the deletion."""
    rule: str
    """The name of the rule that gave this verdict. It is short and stable, such as `pod.stale`."""
    reason: str
    """Why the rule judges so, in words for people."""
    due: float | None = None
    """When to judge the object again, because time alone will have changed this verdict. None if it never will."""
    force: bool = False
    """The object is to be deleted with no grace period."""
    warn_now: bool = False
    """The owner is to be warned now of the deletion at `due`. The object must not go yet, even if `delete` is set."""
    approval: bool = False
    """A person must approve the deletion."""
    pending_stages: str = ""
    """The stages that must still come before the deletion, in words, such as `it is warned; to be deleted at ...`."""
    deadline: float | None = None
    """When the object goes if nothing changes, allowing for its warning. None if no time is set for it."""
    warned_expiry: float | None = None
    """The expiry that the warning is about, if this verdict asks for a warning that must stand for `warnFor`.

    It is noted beside the warning's clock, so that another expiry calls for a new warning. It is None for the warning
    of `ttl.deleteNotification`, which delays nothing.
    """
    dry_run_verdict: "Verdict | None" = None
    """The verdict of a rule in dry run that would delete the object now, while an enforcing rule sets a later time."""
    warn_for: float = 0
    """For how many seconds the owner's warning must have stood before the deletion."""
    hibernate_for: float = 0
    """For how many seconds a shoot must have been hibernated before the deletion."""
    owner: str | None = None
    """The object's owner. It is set where a later step gets only an outline of the object, which may not tell that."""
    labels: dict[str, str] | None = field(default=None, compare=False)
    """The object's labels, which its outline lacks. They are set only where a webhook will be told of the object."""
    expiry: float | None = None
    """When the rule's own time is up, whatever else delays the deletion. An approval holds for this time alone."""
    early: bool = False
    """A sender has asked for the deletion now, with `params.now`, and the rule allows that."""
    exempt_from_rules: bool = False
    """The object has a TTL that never ends or cannot be read, so no entry of the policy's `rules` sets its time."""
    other_matches: "tuple[Verdict, ...]" = ()
    """The verdicts of the other rules that match the object, or that may match it. Their safeguards apply too."""
    blocker: Blocker | None = None
    """Set if the rule could not read what it needs to judge the object."""
    read_at: float = math.inf
    """When the rule began to read the other objects that this verdict rests on, in `time.monotonic` seconds.

    A deletion must follow soon after. It is infinite if the verdict rests on the object alone.
    """
    overruled: "Verdict | None" = field(default=None, compare=False, repr=False)
    """The verdict that this one overrules or defers. A keep mark's verdict has that of the rule here, for example."""

    @property
    def original(self) -> "Verdict":
        """The verdict that the feature's rule gave, before anything overruled or deferred it."""
        return self.overruled.original if self.overruled else self

    @property
    def rule_names(self) -> tuple[str, ...]:
        """The names of all rules whose safeguards apply."""
        return self.original.rule, *(other.rule for other in self.original.other_matches)


class About(BaseModel):
    """The object that a result, a record or a notice is about."""

    cluster: str
    kind: str
    namespace: str | None = None
    name: str | None = None
    uid: str | None = None
    owner: str | None = None
    """The team or person that the object belongs to, by the policy's `owners.from`."""

    @property
    def subject(self) -> str:
        """The object as messages name it, such as `Pod shop/web`."""
        return object_name(self.kind, self.namespace, self.name)

    @property
    def home_namespace(self) -> str | None:
        """The object's namespace. A Namespace counts as being in itself."""
        return self.namespace or (self.name if self.kind == "Namespace" else None)

    def identifying_fields(self) -> dict[str, Any]:
        """Return the fields that identify the object, to make another model about the same object."""
        return {name: getattr(self, name) for name in About.model_fields}


class SavedObject(BaseModel):
    """Names an object that is in a backup. It has none of the object's values, so it needs no encryption."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    api_version: str = Field(alias="apiVersion")
    kind: str
    namespace: str | None = None
    name: str
    uid: str
    certain: bool = True
    """False for a dependent that had another owning object too, and so has gone only if that one has."""
    owner: str | None = None
    """The dependent's owner, if that is another than the owner of the object with which it has gone."""

    @staticmethod
    def of(obj: dict[str, Any]) -> "SavedObject":
        return SavedObject.model_validate(obj["metadata"] | {"apiVersion": obj["apiVersion"], "kind": obj["kind"]})

    def outline(self) -> dict[str, Any]:
        """Return the object's type and name, in the shape of an object."""
        metadata = {"namespace": self.namespace, "name": self.name}
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata}


class Result(About):
    """What became of one object."""

    model_config = ConfigDict(frozen=True)

    action: str
    outcome: Outcome
    reason: str
    dependents: dict[str, int] = {}
    """How many objects of each kind go with it, where it is or would be deleted."""
    freed: dict[str, int | float] | None = None
    """What the object's deletion frees, such as `storageBytes`, with an estimated `monthlyCost` if there are prices."""
    retained: dict[str, int] | None = None
    """The bytes of each disk that outlives that deletion and is still billed, by its PersistentVolume's name."""
    currency: str | None = None
    """The currency of `monthlyCost`."""
    rule: str | None = None
    """The rule that decided, if one did."""
    due: str | None = None
    """When the object will be deleted, or when a schedule lets it be, if nothing changes."""
    cause: str | None = None
    """For a blocked object: a short name for what blocks it, which other blocked objects may share."""
    remedy: str | None = None
    """For a blocked object: what would unblock it."""

    @property
    def has_a_cost(self) -> bool:
        """Whether text about the result's savings shows money."""
        return bool(self.freed and self.freed.get(MONTHLY_COST))

    def describe_savings(self, *, brief: bool = False) -> str:
        """Say what the deletion frees and retains. The `brief` form does not say that the money is an estimate."""
        return "; ".join(describe_savings(self.freed, self.retained, self.currency, brief=brief))

    def __hash__(self) -> int:
        return hash((self.action, self.cluster, self.subject, self.outcome))


class ObjectResult(Result):
    """A result that knows its object's API group, which tells kinds of one name apart, such as two Gateways.

    `result_for` makes it. Its own fields are not serialised, so they are known only within the step.
    """

    api_version: str = Field(exclude=True)
    labels: dict[str, str] | None = Field(default=None, exclude=True)
    """The labels that the verdict has carried along, for a notice."""
    savings: InstanceOf[Savings] | None = Field(default=None, exclude=True)
    """What `freed` and `retained` were made from, for the object's record. None if the savings are not known."""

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
    """Make the result for an object. The verdict `why` supplies the rule, the due time and any blocker."""
    metadata = obj["metadata"]
    if why and why.owner:
        owner = why.owner
    blocker = why.blocker if why and outcome is Outcome.BLOCKED else None
    return ObjectResult(
        cause=blocker.cause if blocker else None,
        remedy=blocker.remedy if blocker else None,
        api_version=obj.get("apiVersion", ""),
        labels=why.labels if why else None,
        owner=owner,
        action=action,
        cluster=cluster,
        kind=obj["kind"],
        namespace=metadata.get("namespace"),
        name=metadata.get("name"),
        uid=metadata.get("uid"),
        outcome=outcome,
        reason=shorten(reason, MAX_REASON_LENGTH),
        dependents=dependents or {},
        rule=why.rule if why and why.rule else None,
        due=format_time(why.deadline) if why and why.deadline else None,
    )


def without_leading_expiry(reason: str) -> str:
    """Drop the `expires at TIME: ` that starts many reasons, for text that shows the deletion's time by itself.

    A warning or a schedule can put the deletion later, and a second time would mislead a reader.
    """
    return re.sub(r"^expire[sd] at \S+Z: ", "", reason)


def with_savings(result: Result, savings: Savings | None) -> Result:
    """Add to a result what its object's deletion saves, if that is known."""
    if savings is None:
        return result
    currency = currency_of(savings.freed, savings.prices)
    freed = priced(savings.freed, savings.prices)
    return result.model_copy(
        update={"freed": freed, "retained": savings.retained, "currency": currency, "savings": savings}
    )


def savings_in(result: Result) -> Savings | None:
    """Return the savings that `with_savings` has added to a result of this step or this command."""
    return result.savings if isinstance(result, ObjectResult) else None


def outcome_if_it_stays(verdict: Verdict) -> Outcome:
    return Outcome.BLOCKED if verdict.blocker else Outcome.KEPT


def tally(results: Iterable[Result]) -> str:
    """Count the results by outcome, as in `3 deleted, 1 kept`."""
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in Outcome if counts[outcome])


def exit_status(results: Iterable[Result], errors: Iterable[str]) -> int:
    """Return a command's exit status: 1 if work has failed or is unfinished, 3 if it is held or blocked, or else 0."""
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
"""What a notice is about. A route can choose among these."""


class Notice(About):
    """One thing to tell people about one object.

    A step makes it, and it waits in the outbox of each destination whose route takes it. Some notices are also posted
    as Kubernetes Events.
    """

    topic: Topic
    reason: str
    action: str = ""
    rule: str | None = None
    due: str | None = None
    """When the object will be deleted, if nothing changes."""
    dependents: dict[str, int] = {}
    """How many objects of each kind go with the object."""
    freed: dict[str, int | float] | None = None
    """What a deletion that is yet to come will free, such as `storageBytes`, with `monthlyCost` if there are prices."""
    retained: dict[str, int] | None = None
    """The bytes of each disk that will outlive that deletion and still be billed, by its PersistentVolume's name."""
    currency: str | None = None
    """The currency of `monthlyCost`."""
    command: str | None = None
    """The command line that postpones or approves the deletion."""
    link: str | None = None
    """The object's page in the console, if the policy has `notify.consoleUrl`."""
    labels: dict[str, str] = {}
    """The object's labels, by which a webhook's receiver finds its pull request. Only JSON messages have them."""
    promised: bool = False
    """The notice is a warning whose `warnFor` counts from its delivery."""
    posted: float = 0
    """When the notice was first put into an outbox, in seconds since 1970."""
    routed: list[str] = []
    """The destinations to which the notice has already been posted."""

    @property
    def link_for_people(self) -> str | None:
        """The link as text shows it. There is none for a deleted object, as its page offers nothing to decide."""
        return None if self.topic == "deleted" else self.link

    @property
    def dependents_in_words(self) -> str:
        """What goes with the object, such as `2 Pod, 1 ReplicaSet`."""
        return ", ".join(f"{count:,} {kind}" for kind, count in self.dependents.items())

    @property
    def savings_in_words(self) -> list[str]:
        """What the deletion frees and retains, if it is yet to come. Only such a notice has a command."""
        return describe_savings(self.freed, self.retained, self.currency) if self.command else []

    @property
    def advice(self) -> str:
        """The end of a Kubernetes Event's message: dependents, savings, owner, command and link, after semicolons."""
        parts = []
        if self.dependents:
            parts.append(f"takes with it {self.dependents_in_words}")
        parts += self.savings_in_words
        if self.owner:
            parts.append(f"owner {self.owner}")
        if self.command:
            parts.append(f"to postpone: {self.command}")
        if self.link_for_people:
            parts.append(self.link_for_people)
        return "".join(f"; {part}" for part in parts)

    def without_labels(self) -> "Notice":
        """Return a copy to store for a destination that shows no labels."""
        return self.model_copy(update={"labels": {}})

    @staticmethod
    def of(result: Result, topic: Topic, **overrides: Any) -> "Notice":
        """Make a notice with the fields that it shares with `result`."""
        shared_fields = result.model_dump(include=set(Notice.model_fields))
        if isinstance(result, ObjectResult) and result.labels:
            shared_fields["labels"] = result.labels
        return Notice(topic=topic, **shared_fields | overrides)
