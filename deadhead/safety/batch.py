"""Defines the batch: the objects that one job is deleting, in the form in which its steps pass them on.

An object moves through a batch's three lists. It starts as an address, becomes a candidate once a rule says that it
goes, and is leaving once its DELETE has been accepted. The batch is stored with the job between steps, so it holds
only outlines of objects.
"""

import math
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import Field, PlainSerializer, PlainValidator

from deadhead.kube.objects import Obj, Resource, group_of
from deadhead.safety.outlines import outline_of
from deadhead.schema.fields import StepData
from deadhead.schema.results import Verdict


class Address(NamedTuple):
    """The type and name of one object. A sweep or an event gives it, and a deleting chain reads the object by it."""

    api_version: str
    kind: str
    namespace: str | None
    name: str

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    @staticmethod
    def of(obj: Obj) -> "Address":
        return Address(obj["apiVersion"], obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"])


@dataclass(frozen=True)
class Candidate:
    """An object with the verdict that it goes. A step that finds objects makes it, and the next step deletes it."""

    resource: Resource
    obj: Obj
    verdict: Verdict
    deleted_at: float = 0
    """When the cluster accepted the deletion. It is 0 until then."""
    dependents: dict[str, int] = field(default_factory=dict)
    """How many objects of each kind go with it. This is filled in when it is deleted."""

    @property
    def uid(self) -> str:
        return str(self.obj["metadata"]["uid"])

    @property
    def place(self) -> tuple[Resource, str | None, str]:
        """The object's resource, namespace and name, as `Cluster.get` takes them."""
        return self.resource, self.obj["metadata"].get("namespace"), self.obj["metadata"]["name"]

    def stored(self) -> Obj:
        """Return just enough of the candidate to decide on it in a later step.

        The rest of the object is not needed, because the DELETE's preconditions fail if the object has changed.
        """
        resource = self.resource
        outline = outline_of(self.obj)
        verdict = {name: getattr(self.verdict, name) for name in ("delete", "rule", "reason", "due", "force")}
        if self.verdict.approval:
            verdict["approval"] = self.verdict.approval
        if self.verdict.owner:
            verdict["owner"] = self.verdict.owner
        if self.verdict.labels:
            verdict["labels"] = self.verdict.labels
        stored = {
            "resource": [resource.api_version, resource.kind, resource.plural, resource.namespaced],
            "metadata": outline["metadata"],
            "why": verdict,
            "deletedAt": self.deleted_at,
        }
        optional = {
            "spec": outline.get("spec"),
            "dependents": self.dependents,
            "judgeAgain": self.must_be_judged_again,
        }
        return stored | {name: value for name, value in optional.items() if value}

    @property
    def must_be_judged_again(self) -> bool:
        """Whether its verdict rests on more than the object, so that an unchanged object does not vouch for it."""
        return self.verdict.read_at != math.inf or bool(self.verdict.other_matches or self.verdict.warn_for)

    @staticmethod
    def load(stored: "Obj | Candidate") -> "Candidate":
        """Read what `stored` has returned. Pydantic also passes in candidates that have never been stored."""
        if isinstance(stored, Candidate):
            return stored
        resource = Resource(*stored["resource"])
        obj = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": stored["metadata"]}
        if "spec" in stored:
            obj["spec"] = stored["spec"]
        # Monotonic times mean nothing in another process, so what the rule has read counts as too old to delete by.
        read_at = -math.inf if stored.get("judgeAgain") else math.inf
        verdict = Verdict(**stored["why"], read_at=read_at)
        return Candidate(resource, obj, verdict, stored["deletedAt"], stored.get("dependents", {}))


_StoredCandidate = Annotated[Candidate, PlainValidator(Candidate.load), PlainSerializer(Candidate.stored)]


class Batch(StepData):
    """The step data of every deleting chain. The steps in `workers.deletion` fill and empty its lists."""

    addresses: list[Address] = Field(default=[])
    """The objects that are still to be read and judged."""
    revisit: bool = False
    """The addresses are those of records whose look is due, so each object has been judged before."""
    candidates: list[_StoredCandidate] = Field(default=[])
    """The objects that are still to be deleted."""
    judged_under: str = ""
    """The digest of the policy that gave the candidates' verdicts. The first attempt to delete them clears it."""
    leaving: list[_StoredCandidate] = Field(default=[])
    """The objects whose deletion has been accepted, and which are still there."""
