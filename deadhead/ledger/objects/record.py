"""Defines what an object record holds, and what follows from that. Nothing here touches Redis.

The names of the fields are part of the stored format. All times are in seconds since the epoch, by Redis's time.
"""

import math
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from deadhead.kube.objects import NAMESPACE, Obj, cache_key, group_of, object_name
from deadhead.schema.results import About
from deadhead.schema.savings import Holders, Savings

UNKNOWN_TERMS = "*"
"""This stands for the terms of a question that a release before 0.3 has asked."""


class ObjectState(StrEnum):
    """Where an object stands, as lists, metrics and the console show it. docs/architecture.md has the diagram."""

    SCHEDULED = "scheduled"
    """The object has a time to go."""
    WARNED = "warned"
    """It has a time to go, and its owner has been told that time."""
    AWAITING_APPROVAL = "awaiting-approval"
    """It is due, and waits for a person."""
    REJECTED = "rejected"
    """A person has said that it must not go."""
    HELD = "held"
    """It is due, and waits for a pause, a budget, a schedule or a delivery."""
    BLOCKED = "blocked"
    """It is due, and protection or missing evidence stops it."""
    REFUSED = "refused"
    """The cluster has refused its deletion."""
    DELETING = "deleting"
    """The cluster has accepted its deletion, and it is still there."""
    STUCK = "stuck"
    """It has been deleting for longer than its time limit."""

    @property
    def is_ahead(self) -> bool:
        """Whether the object's time has not come yet."""
        return self in (ObjectState.SCHEDULED, ObjectState.WARNED)

    @property
    def is_leaving(self) -> bool:
        """Whether the object's deletion has been accepted."""
        return self in (ObjectState.DELETING, ObjectState.STUCK)


class RecordGroup(NamedTuple):
    """The objects of one kind that one action looks after on one cluster.

    Each record belongs to one group, by its `Place`. A sweep reads a group's records together, and so do the looks.
    """

    cluster: str
    action: str
    api_group: str
    kind: str

    @staticmethod
    def named(name: str) -> "RecordGroup":
        """Parse the name that `str` gives a group."""
        return RecordGroup(*name.split(" "))

    def __str__(self) -> str:
        return " ".join(self)


class Tally(NamedTuple):
    """What the records that are counted together have in common. Metrics and the overview read the counts by it."""

    state: ObjectState
    cluster: str
    rule: str
    dry_run: bool
    cause: str
    """What blocks the objects, if that is missing evidence or a missing opt-in."""
    remedy: str


class Place(Struct, frozen=True, array_like=True):
    """Says which object a record is about, and which action looks after that object. A step makes it from the object.

    Only a record that was migrated from an earlier release can lack anything but the UID.
    """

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
    def group(self) -> RecordGroup:
        return RecordGroup(self.cluster, self.action, group_of(self.api_version), self.kind)

    @property
    def is_a_namespace(self) -> bool:
        return (self.api_version, self.kind) == (NAMESPACE.api_version, NAMESPACE.kind)

    @property
    def home_namespace(self) -> str | None:
        """The namespace that the object is in. A Namespace counts as being in itself."""
        return self.name if self.is_a_namespace else self.namespace

    def __str__(self) -> str:
        return object_name(self.kind, self.namespace, self.name)


class RecordedPlan(Struct, frozen=True, omit_defaults=True):
    """The last decision about an object. A step's `Recorder` makes it, and it is what lists and messages show."""

    state: ObjectState
    reason: str
    rule: str | None = None
    due: int | None = None
    """When the object goes by its own rule, allowing for warnings, schedules and postponements."""
    dry_run: bool = False
    dependents: dict[str, int] = {}
    """How many objects of each kind go with it."""
    freed: dict[str, int] = {}
    """What its deletion frees, by the keys in `deadhead.kube.sizes`."""
    retained: dict[str, int] = {}
    """The bytes of each disk that will outlive it, by its PersistentVolume's name."""
    holders: Holders = {}
    """Which objects hold what is freed, as in `Savings`."""
    cause: str | None = None
    """The short name of what blocks the object, if it is blocked. `remedy` then says what to do."""
    remedy: str | None = None
    question: str | None = None
    """The rule and the deadline that an approver is asked about."""
    policy: str = ""
    """The digest of the policy under which this was decided."""

    @property
    def savings(self) -> Savings:
        return Savings(self.freed, self.retained, holders=self.holders)


class Clock(Struct, frozen=True, array_like=True):
    """An object's timer: since when it has matched a rule, or since when it has been warned. The rules start it."""

    since: float
    about: str = ""
    """A note that the rule keeps beside the clock, such as what the object looked like. Only that rule reads it."""


class WarningState(Struct, frozen=True, omit_defaults=True):
    """The latest warning about an object, and how far it has got. Transitions update it, and the decision reads it."""

    at: float
    """A warning that was posted before this time counts for nothing."""
    announced: int = 0
    """The latest time of deletion that any warning has named. The object does not go before that."""
    given: int = 0
    """When the last warning was given."""
    owner: str | None = None
    """The owner that the deliveries in `reached` were for. A new owner must be warned anew."""
    reached: dict[str, float] = {}
    """When the warning reached each destination that stands for that owner."""

    def counts(self, posted: float) -> bool:
        """Tell whether a notice that was posted at that time is this warning, and no earlier one."""
        return round(posted, 3) >= self.at


class PersonsAct(Struct, frozen=True, omit_defaults=True):
    """What one person has said about an object: an approval, a rejection or a postponement.

    The operations make it for the command, the API or the console, and the record keeps the latest of each sort.
    """

    by: str
    at: float
    reason: str = ""
    terms: str = ""
    """An approval has the question that it answers here."""
    until: float = 0
    """A postponement ends at this time."""
    replaced: str | None = None
    """A postponement keeps the keep mark that it has overwritten, which comes back if it is cancelled."""
    before: "PersonsAct | None" = None
    """This is the earlier postponement that had written that mark, if there was one."""


class ObjectRecord(Struct, frozen=True, omit_defaults=True):
    """All that Deadhead remembers of one object. The functions in `transitions` make it, and `Objects` stores it."""

    place: Place
    look: float
    """When the object is next read and judged."""
    version: int = 0
    """This grows whenever anything changes that a person would decide by."""
    updated: float = 0
    """When a step, a use or a person last changed the plan. A step that began before this may be out of date."""
    owner: str | None = None
    plan: RecordedPlan | None = None
    """This is None while the object has no time to go. Such a record is not listed, unless the object is rejected."""
    since: int = 0
    """When a step first recorded the plan in its present state."""
    clocks: dict[str, Clock] = {}
    """The running clocks. A rule's is named by the hash of what the rule matches."""
    warning: WarningState | None = None
    approval: PersonsAct | None = None
    rejection: PersonsAct | None = None
    rejection_lifted: bool = False
    """This is True from the lifting of a rejection until a worker has taken it off the object."""
    postponement: PersonsAct | None = None
    namespace_due: int | None = None
    """When the object's Namespace really goes. This is None if that has no time, or is only in a dry run."""
    in_upcoming_release: bool = False
    """The object is a part of a Helm release that is upcoming, and whose savings include the object's."""
    job: str = ""
    """The id of the job that is working on the object, or that waits with it."""
    passive: bool = False
    """No look starts a job for the object: its plan has ended, or only a request or a sender's dry run has recorded it.

    Its look ends the record, unless that still holds a promised time or a person's wish.
    """
    inspect: bool = False
    """A cover or a dependent may keep the object, so each look reads the evidence even before the object is due."""
    told: tuple[str, ...] = ()
    """A token for each thing that is announced only once and has been, such as `stuck` or a request for approval."""

    @property
    def state(self) -> ObjectState | None:
        """Where the object stands, or None if the record is not listed."""
        # A migrated record may know only the UID, which is too little to show.
        if not self.place.kind:
            return None
        if self.plan and self.plan.state.is_leaving:
            return self.plan.state
        if self.rejection:
            return ObjectState.REJECTED
        return self.plan.state if self.plan else None

    @property
    def goes_with_its_namespace(self) -> bool:
        """Whether the object's Namespace takes it along before its own time."""
        if not (self.plan and self.namespace_due):
            return False
        if self.state is ObjectState.REJECTED or self.plan.state.is_leaving:
            return False
        return self.dry_run_by_itself or self.namespace_due < (self.plan.due or math.inf)

    @property
    def due(self) -> int | None:
        """When the object really goes, if nothing changes."""
        if self.goes_with_its_namespace:
            return self.namespace_due
        return self.plan.due if self.plan and not self.rejection else None

    @property
    def dry_run_by_itself(self) -> bool:
        """Whether the object's own rule is in dry run."""
        return bool(self.plan and self.plan.dry_run)

    @property
    def dry_run(self) -> bool:
        """Whether the deletion is only a dry run. It is real if the Namespace really takes the object along."""
        return self.dry_run_by_itself and not self.goes_with_its_namespace

    @property
    def is_upcoming(self) -> bool:
        """Whether the object will really go at a time that is still ahead."""
        return bool(self.state and self.state.is_ahead and not self.dry_run)

    @property
    def rule(self) -> str | None:
        return self.plan.rule if self.plan else None

    @property
    def reason(self) -> str:
        """Why the object stands where it does, for people."""
        if self.rejection and self.state is ObjectState.REJECTED:
            return self.rejection.reason
        reason = self.plan.reason if self.plan else ""
        if self.goes_with_its_namespace:
            return f"it goes with Namespace {self.place.namespace}; by itself: {reason}"
        return reason

    @property
    def due_for_its_contents(self) -> int | None:
        """When everything in the object really goes. Only a Namespace is asked this."""
        return None if self.dry_run else self.due

    @property
    def what_people_decide_by(self) -> object:
        """The parts of the record whose change calls for a new version.

        The reason and the numbers of dependents are left out. They change all the time, so the version that a person
        was shown would be out of date before they could answer.
        """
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
