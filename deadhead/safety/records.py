"""Defines what a decision needs to know from the ledger: what people have said, and whether a warning has arrived.

This package may not import the ledger, since `plan` works without Redis. So it states its needs here, as
`RecordSource`, and the ledger supplies them from the object records.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from deadhead.base.times import format_time
from deadhead.kube.helm.releases import is_release
from deadhead.kube.objects import Obj, terminating
from deadhead.safety.marks import postponed_until
from deadhead.safety.protection import REJECTED_RULE, kept, rejection_written_on
from deadhead.schema.results import About, Verdict


@dataclass(frozen=True)
class PendingPostponement:
    """A postponement that has been accepted, and that may not show on its object yet. The ledger supplies these.

    Until a job has written it on the object as a keep mark, it knows the object by name only. After that it has the
    UID, and is kept for as long as evidence from before that write may be in use.
    """

    cluster: str | None
    """This is None if the person named no cluster. The postponement then applies on all of them."""
    namespace: str | None
    name: str
    until: float
    uid: str | None = None
    is_written: bool = False
    """The keep mark is on the object with that UID."""


def comeback_key(cluster: str, kind: str, namespace: str | None, name: str | None) -> str:
    """Identify all objects that have had one name, one after another."""
    return f"{cluster}/{kind}/{namespace or ''}/{name}"


@dataclass(frozen=True)
class Objections:
    """The fleet's rejections, pending postponements and comebacks. The ledger supplies them to the decision.

    All of them are needed for one object, because an objection to a dependent or to a Namespace keeps that object too.
    """

    rejections: Mapping[str, str] = field(default_factory=dict)
    """The text of each rejection, by the object's UID. An empty text says that the one on the object is lifted."""
    postponements: tuple[PendingPostponement, ...] = ()
    comebacks: Mapping[str, float] = field(default_factory=dict)
    """For each `comeback_key` that was deleted three times in a day: when that day ends."""

    def stopped_until(self, obj: Obj, clusters: tuple[str, ...]) -> float:
        """Return the time until which an object of this name counts as having come back, or 0 if none does."""
        if not self.comebacks:
            return 0
        metadata = obj["metadata"]
        keys = (comeback_key(cluster, obj["kind"], metadata.get("namespace"), metadata["name"]) for cluster in clusters)
        return max(self.comebacks.get(key, 0) for key in keys)

    def against(self, obj: Obj, clusters: tuple[str, ...], now: float) -> Verdict | None:
        """Return the rejection or postponement that keeps the object, if any. `clusters` are its cluster's names."""
        if terminating(obj):
            return None
        text = self.rejections.get(obj["metadata"].get("uid", ""))
        if text:
            return kept(REJECTED_RULE, text)
        written = rejection_written_on(obj) if text is None else None
        return written or self.postponement_of(obj, clusters, now)

    def postponement_of(self, obj: Obj, clusters: tuple[str, ...], now: float) -> Verdict | None:
        """Return a pending postponement of the object, unless a keep mark on the object covers the present already.

        The kind is not compared, because only the cluster knows every spelling of a kind.
        """
        metadata = obj["metadata"]
        for pending in self.postponements:
            if pending.name != metadata.get("name") or pending.namespace != metadata.get("namespace"):
                continue
            # Each revision of a Helm release has a UID of its own, and the mark is written on whichever is the newest.
            is_for_any_uid = not pending.uid or (is_release(obj) and not pending.is_written)
            is_another_object = not is_for_any_uid and pending.uid != metadata.get("uid")
            if pending.cluster not in (None, *clusters) or is_another_object:
                continue
            if postponed_until(obj) <= now < pending.until:
                return kept("protect.postponed", "a postponement has been accepted for it", until=pending.until)
        return None


@dataclass(frozen=True)
class Approval:
    """A person's consent to one deletion. The ledger supplies it, and the decision checks that it still applies."""

    given_at: float
    terms: str | None
    """The `approval_terms` that the approver was asked about. Releases before 0.3 stored none."""
    by: str = ""

    def is_for(self, obj: Obj, verdict: Verdict) -> bool:
        """Tell whether the deletion is still the one that was approved."""
        if self.terms is None:
            return self.given_at >= postponed_until(obj)
        return self.terms == approval_terms(obj, verdict)


def approval_terms(obj: Obj, verdict: Verdict) -> str:
    """Return the text that an approval is bound to. Another rule, expiry or postponement calls for a new approval."""
    return f"{verdict.rule} {format_time(verdict.expiry or 0)} {format_time(postponed_until(obj))}"


@dataclass(frozen=True)
class Delivery:
    """How far the latest warning to an object's present owner has got. The ledger supplies it to the decision."""

    reached: Mapping[str, float] = field(default_factory=dict)
    """When the warning reached each destination that it was posted to. The time is 0 while it still waits."""
    problems: Mapping[str, str] = field(default_factory=dict)
    """Why the warning still waits, by destination."""


@dataclass(frozen=True)
class RecordView:
    """All that is remembered and bears on one object's deletion. `RecordSource` supplies it to the decision."""

    objections: Objections = Objections()
    approval: Approval | None = None
    delivery: Delivery = Delivery()
    announced: float = 0
    """The time that the last warning named. The object bears that too, but a PUT can wipe its annotations."""


class RecordSource:
    """Supplies a `Decider` with records.

    This base class remembers nothing, and serves commands without Redis. The ledger has the subclass that reads Redis.
    """

    def objections(self) -> Objections:
        return Objections()

    def read(self, about: About, destinations: Collection[str]) -> RecordView:
        """Read all that is remembered of one object. `destinations` are those that its warning must reach."""
        return RecordView(self.objections())
