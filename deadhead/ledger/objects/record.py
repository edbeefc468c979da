"""What an object record holds, and what follows from that. Nothing here touches Redis."""

import math
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from deadhead.kube.objects import NAMESPACE, Obj, cache_key, group_of, object_name
from deadhead.schema.results import About

UNKNOWN_TERMS = "*"
"""Stands for the terms of a question that a release before 0.3 has asked."""


class ObjectState(StrEnum):
    """Where an object stands, as people are shown it."""

    SCHEDULED = "scheduled"
    WARNED = "warned"
    AWAITING_APPROVAL = "awaiting-approval"
    REJECTED = "rejected"
    HELD = "held"
    """It is due, and waits for a pause, a budget, a schedule or a delivery."""
    BLOCKED = "blocked"
    """It is due, and protection or missing evidence stops it."""
    REFUSED = "refused"
    """The cluster has refused its deletion."""
    DELETING = "deleting"
    STUCK = "stuck"

    @property
    def is_ahead(self) -> bool:
        """Whether the object's time has not come yet."""
        return self in (ObjectState.SCHEDULED, ObjectState.WARNED)

    @property
    def is_leaving(self) -> bool:
        """Whether the object's deletion has been accepted."""
        return self in (ObjectState.DELETING, ObjectState.STUCK)


class Group(NamedTuple):
    """The objects of one kind that one action looks after on one cluster. They are swept and looked at together."""

    cluster: str
    action: str
    api_group: str
    kind: str

    @staticmethod
    def named(name: str) -> "Group":
        return Group(*name.split(" "))

    def __str__(self) -> str:
        return " ".join(self)


class Place(Struct, frozen=True, array_like=True):
    """Which object a record is about, and which action looks after it. Only a migrated record can lack its name."""

    uid: str
    cluster: str = ""
    action: str = ""
    api_version: str = ""
    kind: str = ""
    namespace: str | None = None
    name: str = ""

    @staticmethod
    def of(obj: Obj, cluster: str, action: str) -> "Place":
        metadata = obj["metadata"]
        namespace = metadata.get("namespace")
        return Place(cache_key(obj), cluster, action, obj["apiVersion"], obj["kind"], namespace, metadata["name"])

    @property
    def group(self) -> Group:
        return Group(self.cluster, self.action, group_of(self.api_version), self.kind)

    @property
    def is_a_namespace(self) -> bool:
        return (self.api_version, self.kind) == (NAMESPACE.api_version, NAMESPACE.kind)

    def __str__(self) -> str:
        return object_name(self.kind, self.namespace, self.name)


class Plan(Struct, frozen=True, omit_defaults=True):
    """The last decision about an object. A step's `Recorder` makes it."""

    state: ObjectState
    reason: str
    rule: str | None = None
    due: int | None = None
    """When it goes by its own rule, allowing for warnings, schedules and postponements."""
    dry_run: bool = False
    dependents: dict[str, int] = {}
    freed: dict[str, int] = {}
    cause: str | None = None
    remedy: str | None = None
    question: str | None = None
    """The rule and the deadline that an approver is asked about."""
    policy: str = ""
    """The digest of the policy under which it was made."""


class Clock(Struct, frozen=True, array_like=True):
    """Since when an object has matched a rule, or when it was warned. `about` is for the rule to read."""

    since: float
    about: str = ""


class Warned(Struct, frozen=True, omit_defaults=True):
    """The latest warning about an object, and where it has got to."""

    at: float
    """A warning that was posted before this time counts for nothing."""
    announced: int = 0
    """The latest time of deletion that any warning has named. The object does not go before that."""
    given: int = 0
    """When the last warning was given."""
    owner: str | None = None
    reached: dict[str, float] = {}
    """When it reached each destination that stands for that owner."""

    def counts(self, posted: float) -> bool:
        """Tell whether a notice that was posted at that time is this warning, and no earlier one."""
        return round(posted, 3) >= self.at


class Word(Struct, frozen=True, omit_defaults=True):
    """What one person has said about an object: an approval, a rejection or a postponement."""

    by: str
    at: float
    reason: str = ""
    terms: str = ""
    """For an approval: the question that it answers."""
    until: float = 0
    """For a postponement: its end."""
    replaced: str | None = None
    """For a postponement: the mark that was there before, which comes back if this is cancelled."""
    before: "Word | None" = None
    """For a postponement: the one that had written that mark."""


class ObjectRecord(Struct, frozen=True, omit_defaults=True):
    """All that Deadhead remembers of one object. The functions in `transitions` make it, and `Objects` stores it."""

    place: Place
    look: float
    """When the object is next read and judged."""
    version: int = 0
    """Grows whenever anything changes that a person would decide by."""
    updated: float = 0
    """When its plan was last changed, or a person last acted on it."""
    owner: str | None = None
    plan: Plan | None = None
    """None while the object has no time to go. Such a record is not listed, unless the object is rejected."""
    since: int = 0
    """When its plan came to its present state."""
    clocks: dict[str, Clock] = {}
    """By the hash of what each rule matches."""
    warning: Warned | None = None
    approval: Word | None = None
    rejection: Word | None = None
    rejection_lifted: bool = False
    """True from the lifting of a rejection until a worker has taken it off the object."""
    postponement: Word | None = None
    namespace_due: int | None = None
    """When its Namespace goes, if that has a time."""
    job: str = ""
    """The job that is working on the object, or that waits with it."""
    passive: bool = False
    """A request or a dry run has recorded it. No look may act on it, so its look only ends the record."""
    inspect: bool = False
    """Something that covers it or goes with it may keep it, so each look reads the evidence even before it is due."""
    told: tuple[str, ...] = ()
    """What has been announced about it, of the things that are announced only once."""

    @property
    def state(self) -> ObjectState | None:
        """Where it stands, or None if it is not listed."""
        if not self.place.kind:
            return None
        if self.plan and self.plan.state.is_leaving:
            return self.plan.state
        if self.rejection:
            return ObjectState.REJECTED
        return self.plan.state if self.plan else None

    @property
    def goes_with_its_namespace(self) -> bool:
        """Whether its Namespace takes it along before its own time."""
        if not (self.plan and self.namespace_due) or self.state is ObjectState.REJECTED or self.plan.state.is_leaving:
            return False
        return self.dry_run_by_itself or self.namespace_due < (self.plan.due or math.inf)

    @property
    def due(self) -> int | None:
        """When it really goes, if nothing changes."""
        if self.goes_with_its_namespace:
            return self.namespace_due
        return self.plan.due if self.plan and not self.rejection else None

    @property
    def dry_run_by_itself(self) -> bool:
        return bool(self.plan and self.plan.dry_run)

    @property
    def dry_run(self) -> bool:
        return self.dry_run_by_itself and not self.goes_with_its_namespace

    @property
    def rule(self) -> str | None:
        return self.plan.rule if self.plan else None

    @property
    def reason(self) -> str:
        if self.rejection and self.state is ObjectState.REJECTED:
            return self.rejection.reason
        reason = self.plan.reason if self.plan else ""
        if self.goes_with_its_namespace:
            return f"it goes with Namespace {self.place.namespace}; by itself: {reason}"
        return reason

    @property
    def due_for_its_contents(self) -> int | None:
        """For a Namespace: when all that it holds goes."""
        return None if self.dry_run else self.due

    @property
    def what_people_decide_by(self) -> object:
        """The part whose change calls for a new version. Counts and ages in the reason change all the time."""
        plan = self.plan and (self.plan.rule, self.plan.question, sorted(self.plan.dependents))
        return self.state, self.due, self.dry_run, plan, self.approval, self.rejection, self.postponement

    def about(self) -> About:
        place = self.place
        return About(
            cluster=place.cluster,
            kind=place.kind,
            namespace=place.namespace,
            name=place.name,
            uid=place.uid,
            owner=self.owner,
        )
