"""The objects that one job is deleting, as its record holds them."""

import math
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import Field, PlainSerializer, PlainValidator

from deadhead.kube.objects import Obj, Resource, group_of
from deadhead.safety.outlines import outline_of
from deadhead.schema.fields import StepData
from deadhead.schema.results import Verdict


class Address(NamedTuple):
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
    resource: Resource
    obj: Obj
    why: Verdict
    deleted_at: float = 0
    dependents: dict[str, int] = field(default_factory=dict)
    """Once it is deleted: how many objects of each kind go with it."""

    @property
    def uid(self) -> str:
        return str(self.obj["metadata"]["uid"])

    @property
    def place(self) -> tuple[Resource, str | None, str]:
        return self.resource, self.obj["metadata"].get("namespace"), self.obj["metadata"]["name"]

    def stored(self) -> Obj:
        """Keep just enough to decide on it: the deletion's preconditions make sure that the rest has not changed."""
        resource, outline = self.resource, outline_of(self.obj)
        why = {name: getattr(self.why, name) for name in ("delete", "rule", "reason", "due", "force")}
        why |= {name: value for name in ("approval", "owner") if (value := getattr(self.why, name))}
        stored = {
            "resource": [resource.api_version, resource.kind, resource.plural, resource.namespaced],
            "metadata": outline["metadata"],
            "why": why,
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
        return self.why.read_at != math.inf or bool(self.why.others or self.why.warn_for)

    @staticmethod
    def load(stored: "Obj | Candidate") -> "Candidate":
        if isinstance(stored, Candidate):
            return stored
        resource = Resource(*stored["resource"])
        obj = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": stored["metadata"]}
        if "spec" in stored:
            obj["spec"] = stored["spec"]
        # What another process has read counts as too old to delete by.
        why = Verdict(**stored["why"], read_at=-math.inf if stored.get("judgeAgain") else math.inf)
        return Candidate(resource, obj, why, stored["deletedAt"], stored.get("dependents", {}))


_Stored = Annotated[Candidate, PlainValidator(Candidate.load), PlainSerializer(Candidate.stored)]


class Batch(StepData):
    addresses: list[Address] = Field(default=[])
    """Still to be read and judged."""
    revisit: bool = False
    """The addresses are those of records whose look is due, so each object has been judged before."""
    candidates: list[_Stored] = Field(default=[])
    """Still to be deleted."""
    judged_under: str = ""
    """The digest of the policy that gave their verdicts, until the first attempt on them."""
    leaving: list[_Stored] = Field(default=[])
    """Deleted, and still there."""
