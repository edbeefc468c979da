"""What people have said about objects, and whether a warning has reached its owner. A decision reads this too."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from deadhead.base.times import format_time
from deadhead.kube.objects import Obj, terminating
from deadhead.safety.marks import postponed_until
from deadhead.safety.protection import REJECTED_RULE, rejection_written_on
from deadhead.schema.results import About, Verdict


@dataclass(frozen=True)
class Postponement:
    """A postponement that was accepted and is not on its object yet. It knows the object by name only.

    Once it is on the object, it is kept for as long as older evidence may be in use, and then it has the UID.
    """

    cluster: str | None
    namespace: str | None
    name: str
    until: float
    uid: str | None = None


@dataclass(frozen=True)
class Objections:
    """The rejections and pending postponements of the whole fleet. Any of them can also keep an owner or a holder."""

    rejections: Mapping[str, str] = field(default_factory=dict)
    """The words of each rejection, by the object's UID. They are empty if it is lifted and still on the object."""
    postponements: tuple[Postponement, ...] = ()

    def against(self, obj: Obj, clusters: tuple[str, ...], now: float) -> Verdict | None:
        """Say who has objected to the object's deletion. `clusters` are the names of its cluster."""
        if terminating(obj):
            return None
        words = self.rejections.get(obj["metadata"].get("uid", ""))
        if words:
            return Verdict(False, REJECTED_RULE, words)
        written = rejection_written_on(obj) if words is None else None
        return written or self.postponement_of(obj, clusters, now)

    def postponement_of(self, obj: Obj, clusters: tuple[str, ...], now: float) -> Verdict | None:
        """Find a pending postponement. Only the cluster knows every spelling of a kind, so any kind matches."""
        metadata = obj["metadata"]
        for pending in self.postponements:
            named = (pending.namespace, pending.name) == (metadata.get("namespace"), metadata.get("name"))
            meant = named and pending.cluster in (None, *clusters) and pending.uid in (None, metadata.get("uid"))
            if meant and postponed_until(obj) <= now < pending.until:
                return Verdict(False, "protect.postponed", "a postponement has been accepted for it", pending.until)
        return None


@dataclass(frozen=True)
class Approval:
    """A person's consent to one deletion."""

    given_at: float
    terms: str | None
    """The `approval_terms` that the approver was asked about. Releases before 0.3 stored none."""

    def is_for(self, obj: Obj, verdict: Verdict) -> bool:
        if self.terms is None:
            return self.given_at >= postponed_until(obj)
        return self.terms == approval_terms(obj, verdict)


def approval_terms(obj: Obj, verdict: Verdict) -> str:
    """Name one rule and one deadline. A new rule, expiry or postponement calls for a new approval."""
    return f"{verdict.rule} {format_time(verdict.expiry or 0)} {format_time(postponed_until(obj))}"


@dataclass(frozen=True)
class Delivery:
    """Where the latest warning to an object's present owner has got to."""

    reached: Mapping[str, float] = field(default_factory=dict)
    """When it reached each destination, or 0 while it waits for that one."""
    problems: Mapping[str, str] = field(default_factory=dict)
    """Why it still waits, by destination."""


@dataclass(frozen=True)
class Record:
    """All that is remembered and bears on one object's deletion. `Records` supplies it to the decision."""

    objections: Objections = Objections()
    approval: Approval | None = None
    delivery: Delivery = Delivery()
    announced: float = 0
    """The time that its last warning named. The object bears that too, but a PUT can wipe its annotations."""


class Records:
    """The source of records. This one remembers nothing, for commands with no Redis; the ledger has the real one."""

    def objections(self) -> Objections:
        return Objections()

    def of(self, about: About, destinations: Collection[str]) -> Record:
        """Read all that is remembered of one object. `destinations` are those that its warning must reach."""
        return Record(self.objections())
