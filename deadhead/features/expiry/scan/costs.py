"""Says what each finding holds of the things that a cloud bills, so that each disk, pod and load balancer counts once.

An idle Namespace may hold a failed release, whose StatefulSet has a claim. The narrowest finding gets each thing: first
single objects, then workloads, then releases, and a Namespace gets what is left.

This is what the waste costs, which can be more than deleting its objects saves. A disk that is retained counts too, and
is named, as it must also be deleted at the provider.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from deadhead.base.errors import DeadheadError
from deadhead.features.expiry.scan.finders.storage import SNAPSHOT
from deadhead.features.expiry.scan.inventory import Inventory
from deadhead.features.expiry.scan.workloads import PodFacts, Workload
from deadhead.kube.helm.releases import is_release, release_named_on
from deadhead.kube.objects import (
    CLAIM,
    NAMESPACE,
    POD,
    SERVICE,
    SNAPSHOT_CONTENT,
    VOLUME,
    Obj,
    cache_key,
    dig,
    is_a,
    type_of,
)
from deadhead.kube.sizes import STORAGE, capacity_of, has_finished, held_by, parse_quantity, requests_of

_BILLED_KINDS = (CLAIM, VOLUME, POD, SERVICE, SNAPSHOT_CONTENT)


@dataclass
class Holding:
    """What one finding holds. `holdings_of` makes it."""

    amounts: Counter[str] = field(default_factory=Counter)
    retained: dict[str, int] = field(default_factory=dict)
    """The disks among those amounts that outlive their objects: the bytes of each, by its PersistentVolume's name."""
    working_pods: int = 0


def holdings_of(found: Iterable[Obj], inventory: Inventory) -> dict[str, Holding]:
    """Share out what is billed among the objects that were found, and return the share of each by its UID."""
    parts = _Parts(inventory)
    counted_uids: set[str] = set()
    holdings = {}
    for obj in sorted(found, key=_breadth):
        holding = holdings[cache_key(obj)] = Holding()
        # A list that has failed is among the scan's errors, and leaves the figure too low.
        with suppress(DeadheadError):
            for part in parts.of(obj):
                if cache_key(part) not in counted_uids:
                    counted_uids.add(cache_key(part))
                    _add(holding, part, inventory)
    return holdings


def _breadth(obj: Obj) -> int:
    if _is_billed(obj):
        return 0
    return 3 if is_a(NAMESPACE, obj) else 2 if is_release(obj) else 1


def _is_billed(obj: Obj) -> bool:
    return type_of(obj) == SNAPSHOT or any(is_a(kind, obj) for kind in _BILLED_KINDS)


class _Parts:
    """Finds the billed objects that belong to a finding."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory

    def of(self, obj: Obj) -> Iterator[Obj]:
        if _is_billed(obj):
            yield obj
        elif is_a(NAMESPACE, obj):
            for kind in (CLAIM, SERVICE, POD):
                yield from self._inventory.cluster.list(kind, obj["metadata"]["name"], metadata_only=True)
        elif is_release(obj):
            yield from self._of_release(obj)
        elif workload := self._workloads_by_uid.get(cache_key(obj)):
            yield from self._of_pods(obj["metadata"]["namespace"], _pods_of([workload]))

    def _of_release(self, release: Obj) -> Iterator[Obj]:
        namespace = release["metadata"]["namespace"]
        name = release["metadata"]["name"]
        yield from self._by_release[namespace, name]
        yield from self._of_pods(namespace, _pods_of(self._inventory.workloads_by_release[namespace, name]))

    @cached_property
    def _by_release(self) -> dict[tuple[str | None, str | None], list[Obj]]:
        """The claims, Services and pods that each release has installed, by its namespace and name."""
        by_release = defaultdict[tuple[str | None, str | None], list[Obj]](list)
        for kind in (CLAIM, SERVICE, POD):
            for obj in self._inventory.objects(kind, metadata_only=True):
                by_release[release_named_on(obj)].append(obj)
        return by_release

    def _of_pods(self, namespace: str, pods: list[PodFacts]) -> Iterator[Obj]:
        """Yield the pods, and the claims that no other pod mounts."""
        yield from (pod.outline for pod in pods)
        for name, mounts in Counter(name for pod in pods for name in pod.claims).items():
            claim = self._inventory.claims.get((namespace, name))
            if claim and mounts == self._mounts[namespace, name]:
                yield claim

    @cached_property
    def _workloads_by_uid(self) -> dict[str, Workload]:
        by_namespace = self._inventory.workloads
        return {cache_key(workload.outline): workload for workloads in by_namespace.values() for workload in workloads}

    @cached_property
    def _mounts(self) -> Counter[tuple[str, str]]:
        """How many pods mount each claim, by its namespace and name."""
        by_namespace = self._inventory.pods
        return Counter((place, name) for place, pods in by_namespace.items() for pod in pods for name in pod.claims)


def _pods_of(workloads: list[Workload]) -> list[PodFacts]:
    return [pod for workload in workloads for each in (workload, *workload.jobs) for pod in each.pods]


def _add(holding: Holding, outline: Obj, inventory: Inventory) -> None:
    """Add what one billed object holds."""
    metadata = outline["metadata"]
    obj = inventory.cluster.get(inventory.kinds[type_of(outline)], metadata.get("namespace"), metadata["name"])
    if not obj:
        return
    if is_a(CLAIM, obj):
        volume = inventory.volume_of(obj)
        size = capacity_of(volume or obj)
        holding.amounts[STORAGE] += size
        if volume and dig(volume, "spec", "persistentVolumeReclaimPolicy") != "Delete":
            holding.retained[volume["metadata"]["name"]] = size
    elif is_a(VOLUME, obj):
        # A volume that has a claim counts with that, or is in use.
        claim = inventory.claims.get((dig(obj, "spec", "claimRef", "namespace"), dig(obj, "spec", "claimRef", "name")))
        if not (claim and claim["spec"].get("volumeName") == metadata["name"]):
            holding.amounts[STORAGE] += capacity_of(obj)
            holding.retained[metadata["name"]] = capacity_of(obj)
    elif is_a(POD, obj):
        # A pod that cannot start takes its place on a node all the same.
        is_on_a_node = dig(obj, "spec", "nodeName") and not has_finished(obj)
        holding.amounts += requests_of(obj) if is_on_a_node else held_by(obj)
        facts = PodFacts.of(obj, outline)
        holding.working_pods += bool(facts and not facts.trouble and dig(obj, "status", "phase") == "Running")
    elif is_a(SERVICE, obj):
        holding.amounts += held_by(obj)
    else:
        # A snapshot that is incremental is billed for less than this.
        holding.amounts[STORAGE] += round(parse_quantity(dig(obj, "status", "restoreSize")))
