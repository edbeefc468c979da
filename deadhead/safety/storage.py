"""Lists the volumes behind claims, and the contents behind snapshots, with whether their data outlives those.

The evidence needs that to know what a deletion would erase, and the savings to know which disks are really deleted.
Both share one reading.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from deadhead.kube.objects import CLAIM, SNAPSHOT_CONTENT, VOLUME, Obj, Resource, dig
from deadhead.kube.sizes import capacity_of
from deadhead.safety.gaps import EvidenceGap
from deadhead.safety.outlines import outline_of
from deadhead.safety.readings import Reading, Readings
from deadhead.safety.surveys import Surveyor


@dataclass(frozen=True)
class StorageKind:
    """A kind that stands for stored data, and is deleted with the object that it is bound to."""

    resource: Resource
    reference_field: str
    """The field of its spec that names the object that it is bound to."""
    policy_field: str
    """The field of its spec that says `Retain` if the data outlives that object."""


VOLUMES = StorageKind(VOLUME, "claimRef", "persistentVolumeReclaimPolicy")
STORAGE_OF = {
    ("", CLAIM.kind): VOLUMES,
    (SNAPSHOT_CONTENT.group, "VolumeSnapshot"): StorageKind(SNAPSHOT_CONTENT, "volumeSnapshotRef", "deletionPolicy"),
}
"""The storage behind each kind that has any, by that kind's API group and name."""


class Storage(NamedTuple):
    """One volume, or one snapshot's content, that is bound to an object. `read_storage` makes it."""

    outline: Obj
    bound_to_uid: str | None
    """None for a volume that was set aside for a claim by hand."""
    reclaim_policy: str
    phase: str | None
    size: int

    @property
    def is_erased(self) -> bool:
        """Whether the data goes with the object that it is bound to. `Recycle` erases it too, but keeps the disk."""
        return self.reclaim_policy != "Retain"


class BoundStorage:
    """All storage of one kind that is bound to something, by the namespace and the name of that."""

    def __init__(self) -> None:
        self.by_namespace = defaultdict[str | None, dict[str, list[Storage]]](dict)

    def behind(self, obj: Obj) -> list[Storage]:
        """Return the storage of a claim or a snapshot. That of an earlier object with the same name is left out."""
        metadata = obj["metadata"]
        with_that_name = self.by_namespace.get(metadata.get("namespace"), {}).get(metadata["name"], ())
        return [storage for storage in with_that_name if storage.bound_to_uid in (None, metadata.get("uid"))]


def read_storage(readings: Readings, kind: StorageKind) -> Reading[BoundStorage | EvidenceGap]:
    return readings.read(("storage", kind), partial(_list_storage, Surveyor(readings), kind))


def _list_storage(surveyor: Surveyor, kind: StorageKind) -> BoundStorage | EvidenceGap:
    found = BoundStorage()

    def keep_if_bound(obj: Obj) -> None:
        if bound_to := dig(obj, "spec", kind.reference_field):
            policy = dig(obj, "spec", kind.policy_field) or "Retain"
            storage = Storage(
                outline_of(obj), bound_to.get("uid"), policy, dig(obj, "status", "phase"), capacity_of(obj)
            )
            found.by_namespace[bound_to.get("namespace")].setdefault(bound_to.get("name"), []).append(storage)

    listing = surveyor.list_now(kind.resource, None, keep_if_bound, metadata_only=False)
    return listing if isinstance(listing, EvidenceGap) else found
