"""Works out what a deletion saves. Only what stops being paid for counts, and each thing counts once.

- A disk counts with its claim, and only if its volume's reclaim policy is `Delete`. Any other disk is named as
  retained. Deleting a PersistentVolume itself never deletes a disk, as provisioners act only on released volumes.
- Requests count for the pods that are running and will not be replaced.
- What is already being deleted has counted with its own deletion.

Savings never hold a deletion up. A list that fails leaves out what it would have shown. Each list is read once for a
step, so a decision that must be made again spends none of its evidence's ten seconds here.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from deadhead.kube.helm.releases import is_release
from deadhead.kube.objects import (
    CLAIM,
    NAMESPACE,
    POD,
    SERVICE,
    SHOOT,
    VOLUME,
    Obj,
    Resource,
    cache_key,
    controller,
    dig,
    is_a,
    terminating,
)
from deadhead.kube.sizes import STORAGE, capacity_of, held_by, machines_of
from deadhead.safety.evidence import Dependent
from deadhead.safety.gaps import EvidenceGap
from deadhead.safety.readings import Readings
from deadhead.safety.storage import VOLUMES, BoundStorage, Storage, read_storage
from deadhead.safety.surveys import MANY_NAMESPACES, Surveyor
from deadhead.schema.savings import Prices, Savings

T = TypeVar("T")

_Holdings = dict[str, dict[str, Counter[str]]]
"""What each pod or each Service holds, by its namespace and then by its UID."""


class SavingsReader:
    """Reads the savings of deletions on one cluster. A `Decider` has one for each cluster."""

    def __init__(self, readings: Readings, prices: Prices | None) -> None:
        self._readings = readings
        self._read_once = Readings.once(readings.cluster)
        self._prices = prices
        self._waiting_namespaces: set[str] = set()

    def of_deletion(self, obj: Obj, dependents: Sequence[Dependent]) -> Savings:
        """Add up what an object that is due frees, together with what the evidence shows to go with it."""
        taken_along = [each.obj for each in dependents if each.certain and not terminating(each.obj)]
        claims = [claim for claim in (obj, *taken_along) if is_a(CLAIM, claim)]

        freed = Counter[str]()
        if not _will_be_replaced(obj):
            # A batch has only the outline of its object, so that is looked up as the dependents are.
            is_whole = "status" in obj
            freed = self._held_by_outlines(taken_along if is_whole else [obj, *taken_along])
            if is_whole and not any(is_a(POD, each.obj) for each in dependents):
                freed += held_by(obj)
        return self._savings(obj, freed, self._volumes_of(claims))

    def ahead_of_time(self, obj: Obj) -> Savings | None:
        """Estimate the savings of an object that is not due yet, with no survey. Return None if that cannot be done."""
        if is_release(obj):
            return None
        if is_a(NAMESPACE, obj):
            return self._of_waiting_namespace(obj)
        freed = Counter[str]() if _will_be_replaced(obj) else held_by(obj)
        return self._savings(obj, freed, self._volumes_of([obj] if is_a(CLAIM, obj) else []))

    def _of_waiting_namespace(self, namespace: Obj) -> Savings | None:
        name = namespace["metadata"]["name"]
        self._waiting_namespaces.add(name)
        # A sweep meets many Namespaces, and one list across all of them then costs less than one in each.
        place = name if len(self._waiting_namespaces) < MANY_NAMESPACES else None

        freed = Counter[str]()
        for resource in (POD, SERVICE):
            holdings = self._holdings(resource, place)
            if holdings is None:
                return None
            for amounts in holdings.get(name, {}).values():
                freed += amounts
        by_claim = self._bound_volumes().by_namespace.get(name, {})
        volumes = [volume for volumes in by_claim.values() for volume in volumes if volume.phase == "Bound"]
        return self._savings(namespace, freed, volumes)

    def _savings(self, obj: Obj, freed: Counter[str], volumes: Iterable[Storage]) -> Savings:
        """Complete the amounts with the disks behind the claims that go, and with what only a whole object tells."""
        retained = {}
        for volume in volumes:
            if volume.reclaim_policy == "Delete":
                freed[STORAGE] += volume.size
            else:
                retained[volume.outline["metadata"]["name"]] = volume.size
        if is_a(VOLUME, obj) and _leaves_its_disk(obj):
            retained[obj["metadata"]["name"]] = capacity_of(obj)
        if is_a(SHOOT, obj):
            freed += machines_of(obj)
        return Savings(dict(+freed), retained, self._prices)

    def _held_by_outlines(self, outlines: Iterable[Obj]) -> Counter[str]:
        """Add up what the pods and the Services among some outlines hold."""
        total = Counter[str]()
        for outline in outlines:
            for resource in (POD, SERVICE):
                if is_a(resource, outline):
                    namespace = outline["metadata"]["namespace"]
                    holdings = self._holdings(resource, namespace) or {}
                    total.update(holdings.get(namespace, {}).get(cache_key(outline)))
        return total

    def _volumes_of(self, claims: Iterable[Obj]) -> list[Storage]:
        """Find the volumes that the claims are bound to. One that is only set aside for a claim is not released."""
        return [
            volume
            for claim in claims
            for volume in self._bound_volumes().behind(claim)
            if volume.bound_to_uid or volume.phase == "Bound"
        ]

    def _bound_volumes(self) -> BoundStorage:
        bound = self._once("volumes", lambda: read_storage(self._readings, VOLUMES).value)
        return BoundStorage() if isinstance(bound, EvidenceGap) else bound

    def _holdings(self, resource: Resource, namespace: str | None) -> _Holdings | None:
        """List what the objects of a kind hold. Return None if the list fails."""
        key = ("holdings", str(resource), namespace)
        list_holdings = partial(_list_holdings, Surveyor(self._readings), resource, namespace)
        return self._once(key, lambda: self._readings.read(key, list_holdings).value)

    def _once(self, key: Hashable, read: Callable[[], T]) -> T:
        return self._read_once.read(key, read).value


def _list_holdings(surveyor: Surveyor, resource: Resource, namespace: str | None) -> _Holdings | None:
    holdings = defaultdict[str, dict[str, Counter[str]]](dict)

    def keep_its_amounts(obj: Obj) -> None:
        if amounts := held_by(obj):
            holdings[obj["metadata"]["namespace"]][cache_key(obj)] = amounts

    listing = surveyor.list_now(resource, namespace, keep_its_amounts, metadata_only=False)
    return None if isinstance(listing, EvidenceGap) else holdings


def _will_be_replaced(obj: Obj) -> bool:
    """Tell whether a controller would make the pod or the ReplicaSet again."""
    return obj["kind"] in ("Pod", "ReplicaSet") and controller(obj) is not None


def _leaves_its_disk(volume: Obj) -> bool:
    """Tell whether a volume's disk stays when the volume is deleted. One that goes is its claim's saving."""
    has_policy_delete = dig(volume, "spec", "persistentVolumeReclaimPolicy") == "Delete"
    return not (has_policy_delete and dig(volume, "status", "phase") == "Bound")
