"""The objects that one job is deleting, as its record holds them."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field, PlainSerializer, PlainValidator

from deadhead.fleet.protection import keep_marks
from deadhead.kube.objects import Obj, Resource
from deadhead.schema.fields import StepData
from deadhead.schema.results import Verdict


class Address(NamedTuple):
    api_version: str
    kind: str
    namespace: str | None
    name: str

    @staticmethod
    def of(obj: Obj) -> "Address":
        return Address(obj["apiVersion"], obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"])


@dataclass(frozen=True)
class Candidate:
    resource: Resource
    obj: Obj
    why: Verdict
    deleted_at: float = 0
    held: str = ""
    """Why, if it is."""

    @property
    def uid(self) -> str:
        return str(self.obj["metadata"]["uid"])

    @property
    def place(self) -> tuple[Resource, str | None, str]:
        return self.resource, self.obj["metadata"].get("namespace"), self.obj["metadata"]["name"]

    def stored(self) -> Obj:
        """Just enough to delete it: the preconditions make sure that the rest is as it was judged."""
        resource, metadata = self.resource, self.obj["metadata"]
        slim = {name: metadata[name] for name in ("namespace", "name", "uid", "resourceVersion") if name in metadata}
        slim |= keep_marks(self.obj)
        address = [resource.api_version, resource.kind, resource.plural, resource.namespaced]
        why = {name: getattr(self.why, name) for name in ("delete", "rule", "reason", "due", "force")}
        why |= {name: value for name in ("approval", "owner") if (value := getattr(self.why, name))}
        held = {"held": self.held} if self.held else {}
        return {"resource": address, "metadata": slim, "why": why, "deletedAt": self.deleted_at} | held

    @staticmethod
    def load(stored: "Obj | Candidate") -> "Candidate":
        if isinstance(stored, Candidate):
            return stored
        resource = Resource(*stored["resource"])
        obj = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": stored["metadata"]}
        return Candidate(resource, obj, Verdict(**stored["why"]), stored["deletedAt"], stored.get("held", ""))


_Stored = Annotated[Candidate, PlainValidator(Candidate.load), PlainSerializer(Candidate.stored)]


class Batch(StepData):
    addresses: list[Address] = Field(default=[])
    """Still to be read and judged."""
    candidates: list[_Stored] = Field(default=[], alias="doomed")
    """Still to be deleted."""
    judged_under: str = ""
    """The digest of the policy that gave their verdicts, until the first attempt on them."""
    leaving: list[_Stored] = Field(default=[])
    """Deleted, and still there."""
