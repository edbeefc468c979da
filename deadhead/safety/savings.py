"""Works out what a deletion saves. Only what stops being paid for counts, and each thing counts once.

- A disk counts with its claim, and only if its volume's reclaim policy is `Delete`. Any other disk is named as
  retained. Deleting a PersistentVolume itself never deletes a disk, as provisioners act only on released volumes.
- Requests count for the pods that are running and will not be replaced.
- What is already being deleted has counted with its own deletion.
- Two deletions at the same moment can take the same thing, as when a Deployment and its Namespace are both due. So the
  savings name the *holder* of each amount, and totals count each holder once. A pod's holder is its workload.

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
    group_of,
    is_a,
    terminating,
)
from deadhead.kube.sizes import STORAGE, capacity_of, held_by, machines_of
from deadhead.safety.evidence import Dependent
from deadhead.safety.gaps import EvidenceGap
from deadhead.safety.readings import Readings
from deadhead.safety.storage import VOLUMES, BoundStorage, Storage, read_storage
from deadhead.safety.surveys import MANY_NAMESPACES, Surveyor
from deadhead.schema.savings import Holders, Prices, Savings

T = TypeVar("T")

LARGEST_AMOUNT = 2**53
"""No amount is larger. Anyone can write a request that neither JSON nor Redis could hold."""

_WORKLOAD_GROUPS = ("apps", "batch")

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

        held = defaultdict[str, Counter[str]](Counter)
        if not _will_be_replaced(obj):
            # A batch has only the outline of its object, so that is looked up as the dependents are.
            is_whole = "status" in obj
            going = {cache_key(each): each for each in (obj, *(dependent.obj for dependent in dependents))}
            for outline in taken_along if is_whole else [obj, *taken_along]:
                if amounts := self._held_by_outline(outline):
                    held[_holder_of(outline, going)] += amounts
            if is_whole and not any(is_a(POD, each.obj) for each in dependents):
                held[cache_key(obj)] += held_by(obj)
        return self._savings(obj, held, claims)

    def ahead_of_time(self, obj: Obj) -> Savings | None:
        """Estimate the savings of an object that is not due yet, with no survey. Return None if that cannot be done."""
        if is_release(obj):
            return None
        if is_a(NAMESPACE, obj):
            return self._of_waiting_namespace(obj)
        freed = Counter[str]() if _will_be_replaced(obj) else held_by(obj)
        return self._savings(obj, {cache_key(obj): freed}, [obj] if is_a(CLAIM, obj) else [])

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
        erased, retained = _fate_of_disks(volumes)
        return Savings(_within_bounds(freed + erased), retained, self._prices)

    def _savings(self, obj: Obj, held: dict[str, Counter[str]], claims: Iterable[Obj]) -> Savings:
        """Complete what the holders have with the disks of the claims, and with what only a whole object tells."""
        uid = cache_key(obj)
        retained: dict[str, int] = {}
        for claim in claims:
            held[cache_key(claim)], left_behind = _fate_of_disks(self._volumes_of(claim))
            retained |= left_behind
        if is_a(VOLUME, obj) and _leaves_its_disk(obj):
            retained[obj["metadata"]["name"]] = min(capacity_of(obj), LARGEST_AMOUNT)
        if is_a(SHOOT, obj):
            held[uid] = machines_of(obj)

        holders: Holders = {holder: _within_bounds(amounts) for holder, amounts in held.items() if +amounts}
        freed = _within_bounds(sum(held.values(), Counter()))
        return Savings(freed, retained, self._prices, {} if holders.keys() == {uid} else holders)

    def _held_by_outline(self, outline: Obj) -> Counter[str] | None:
        """Look up what the pod or the Service with this outline holds."""
        for resource in (POD, SERVICE):
            if is_a(resource, outline):
                namespace = outline["metadata"]["namespace"]
                holdings = self._holdings(resource, namespace) or {}
                return holdings.get(namespace, {}).get(cache_key(outline))
        return None

    def _volumes_of(self, claim: Obj) -> list[Storage]:
        """Find the volumes that a claim is bound to. One that is only set aside for the claim is not released."""
        volumes = self._bound_volumes().behind(claim)
        return [volume for volume in volumes if volume.bound_to_uid or volume.phase == "Bound"]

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


def _holder_of(outline: Obj, going: dict[str, Obj]) -> str:
    """Return the UID of a pod's workload, or else the object's own. `going` has what the deletion takes, by UID."""
    reference = controller(outline) if is_a(POD, outline) else None
    # Any other controller, such as the Node of a static pod, may have further pods that stay.
    if not reference or not (reference["uid"] in going or group_of(reference["apiVersion"]) in _WORKLOAD_GROUPS):
        return cache_key(outline)
    if reference["kind"] == "ReplicaSet" and reference["uid"] in going:
        reference = controller(going[reference["uid"]]) or reference
    return str(reference["uid"])


def _fate_of_disks(volumes: Iterable[Storage]) -> tuple[Counter[str], dict[str, int]]:
    """Return the storage that is deleted when the volumes are released, and the disks that are retained."""
    erased = Counter[str]()
    retained = {}
    for volume in volumes:
        if volume.reclaim_policy == "Delete":
            erased[STORAGE] += volume.size
        else:
            retained[volume.outline["metadata"]["name"]] = min(volume.size, LARGEST_AMOUNT)
    return erased, retained


def _within_bounds(amounts: Counter[str]) -> dict[str, int]:
    return {measure: min(amount, LARGEST_AMOUNT) for measure, amount in amounts.items() if amount > 0}


def _will_be_replaced(obj: Obj) -> bool:
    """Tell whether a controller would make the pod or the ReplicaSet again."""
    return obj["kind"] in ("Pod", "ReplicaSet") and controller(obj) is not None


def _leaves_its_disk(volume: Obj) -> bool:
    """Tell whether a volume's disk stays when the volume is deleted. One that goes is its claim's saving."""
    has_policy_delete = dig(volume, "spec", "persistentVolumeReclaimPolicy") == "Delete"
    return not (has_policy_delete and dig(volume, "status", "phase") == "Bound")
