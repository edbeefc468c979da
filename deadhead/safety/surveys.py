"""Lists the metadata of every kind in one namespace or in the whole cluster.

Owner references point upwards, so nothing less shows what an object owns. Every list here ends either complete or as
a `EvidenceGap`. None of these functions raises an error for a request that fails.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from deadhead.base.errors import DeadheadError
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import EVENT, NAMESPACE, Obj, Resource, cache_key, is_a
from deadhead.kube.server_warnings import collect_warnings
from deadhead.safety.gaps import EvidenceGap, failed_discovery, groups_that_are_down, slow_kind, unreadable_kind
from deadhead.safety.marks import keep_marks
from deadhead.safety.outlines import goes_by_name_with, outline_of, owner_references
from deadhead.safety.readings import LONGEST_READING, MAX_AGE, Reading, Readings

THREADS = 8
"""This many kinds are listed at once."""
MANY_NAMESPACES = 3
"""From this many namespaces on, it pays to ask once which kinds have no objects anywhere."""
REUSED_FOR = MAX_AGE / 2
"""A survey takes over an earlier reading only if that is younger than this, so that the survey lasts a while."""


@dataclass
class Survey:
    """The outlines of all objects in one place. `Surveyor` makes it, and the evidence about an object comes from it.

    A survey of the whole cluster leaves out the namespaced objects that go with no other and have no keep mark.
    """

    gaps: list[EvidenceGap] = field(default_factory=list)
    objects: dict[str, Obj] = field(default_factory=dict)
    """Every object of the survey, by its UID."""
    owned_by: dict[str, list[Obj]] = field(default_factory=lambda: defaultdict(list))
    """The objects that have an owner reference to a UID, by that UID."""
    tied_by_name: dict[tuple[str | None, str, str], list[Obj]] = field(default_factory=lambda: defaultdict(list))
    """The objects that go with another by its name, by that other object's namespace, kind and name."""
    namespaces: dict[str, Obj] = field(default_factory=dict)
    """The Namespaces among the objects, by name."""

    def add(self, obj: Obj) -> None:
        self.objects[cache_key(obj)] = obj
        for reference in owner_references(obj):
            self.owned_by[reference["uid"]].append(obj)
        if kind_and_name := goes_by_name_with(obj):
            self.tied_by_name[obj["metadata"].get("namespace"), *kind_and_name].append(obj)
        if is_a(NAMESPACE, obj):
            self.namespaces[obj["metadata"]["name"]] = obj

    def tied_to(self, obj: Obj) -> list[Obj]:
        """Return the objects that Kubernetes deletes with this one because of its name."""
        if obj["apiVersion"] != "v1":
            return []
        return self.tied_by_name.get((obj["metadata"].get("namespace"), obj["kind"], obj["metadata"]["name"]), [])


class Surveyor:
    """Makes the lists and surveys of one cluster. Each `EvidenceReader` has one, for one step or command."""

    def __init__(self, readings: Readings) -> None:
        self._readings = readings
        self._cluster = readings.cluster
        self._surveyed: set[str | None] = set()

    def discovery(self, max_age: float | None = None) -> Reading[Discovery | EvidenceGap]:
        """Read which kinds the cluster serves."""

        def discover() -> Discovery | EvidenceGap:
            try:
                return self._cluster.discovery(fresh=True)
            except DeadheadError as error:
                return failed_discovery(error)

        return self._readings.read("discovery", discover, max_age)

    def outlines(
        self, resource: Resource, namespace: str | None, deadline: float | None = None
    ) -> Reading[list[Obj] | EvidenceGap]:
        """List one kind in a namespace. Across all namespaces, leave out what can bear on no other object."""
        reduce = outline_of if namespace else _outline_if_related
        read = partial(self.list_now, resource, namespace, reduce, deadline=deadline)
        # Only a survey gives a deadline, and a survey takes over only young readings.
        max_age = REUSED_FOR if deadline else None
        return self._readings.read(("list", str(resource), namespace), read, max_age)

    def outlines_by(
        self, key: Callable[[Obj], str], resource: Resource, namespace: str | None
    ) -> Reading[dict[str, Obj] | EvidenceGap]:
        """Index the result of `outlines` by a key. The index is as old as that list."""
        listing = self.outlines(resource, namespace)
        if isinstance(listing.value, EvidenceGap):
            return Reading(listing.value, listing.began)
        return Reading({key(outline): outline for outline in listing.value}, listing.began)

    def list_now(
        self,
        resource: Resource,
        namespace: str | None,
        reduce: Callable[[Obj], Obj | None],
        *,
        metadata_only: bool = True,
        deadline: float | None = None,
    ) -> list[Obj] | EvidenceGap:
        """List one kind now, and keep what `reduce` makes of each object. A list that passes its deadline is a gap."""
        deadline = deadline or self._deadline()
        time_left = deadline - time.monotonic()
        if time_left <= 0:
            return slow_kind(resource)
        found = []
        try:
            # Listing every kind is bound to meet deprecated ones, so the server's warnings are dropped.
            with collect_warnings():
                # The request outlasts the deadline a little, so that a time-out is reported as a slow list.
                timeout = min(time_left, LONGEST_READING) + 0.1
                for obj in self._cluster.list(resource, namespace, metadata_only=metadata_only, timeout=timeout):
                    if time.monotonic() > deadline:
                        break
                    if reduced := reduce(obj):
                        found.append(reduced)
        except DeadheadError as error:
            if time.monotonic() <= deadline:
                return unreadable_kind(resource, namespace, error)
        return found if time.monotonic() <= deadline else slow_kind(resource)

    def survey(self, namespace: str | None) -> Reading[Survey]:
        """Survey one namespace or, given None, the whole cluster."""
        return self._readings.combine(("survey", namespace), partial(self._survey, namespace))

    def _survey(self, namespace: str | None) -> Reading[Survey]:
        discovery = self.discovery(REUSED_FOR)
        if isinstance(discovery.value, EvidenceGap):
            return Reading(Survey([discovery.value]), discovery.began)
        survey = Survey(groups_that_are_down(discovery.value))
        kinds = surveyed_kinds(discovery.value, namespace)
        began = discovery.began

        self._surveyed.add(namespace)
        if namespace and len(self._surveyed) >= MANY_NAMESPACES:
            empty = self._readings.read("kinds without objects", partial(self._without_objects, kinds), REUSED_FOR)
            kinds = [kind for kind in kinds if kind not in empty.value]
            began = min(began, empty.began)

        read = partial(self.outlines, namespace=namespace, deadline=self._deadline())
        with ThreadPoolExecutor(THREADS) as pool:
            # A recording answers from memory, where threads would only get in each other's way.
            listings = list(pool.map(read, kinds) if self._cluster.is_live else map(read, kinds))
        for listing in listings:
            if isinstance(listing.value, EvidenceGap):
                # A gap has shown nothing that could grow old, so it does not add to the survey's age.
                survey.gaps.append(listing.value)
                continue
            began = min(began, listing.began)
            for obj in listing.value:
                survey.add(obj)
        return Reading(survey, began)

    def _without_objects(self, kinds: list[Resource]) -> set[Resource]:
        """Find the kinds that have no object in any namespace. In any doubt, a kind is not among them."""

        def has_none(resource: Resource) -> bool:
            with suppress(DeadheadError), collect_warnings():
                return not any(self._cluster.list(resource, metadata_only=True, page_size=1, timeout=REUSED_FOR / 2))
            return False

        with ThreadPoolExecutor(THREADS) as pool:
            return {kind for kind, empty in zip(kinds, pool.map(has_none, kinds), strict=True) if empty}

    def _deadline(self) -> float:
        """Return when a list that starts now must have ended. A recording may take as long as it needs."""
        return time.monotonic() + LONGEST_READING if self._cluster.is_live else math.inf


def surveyed_kinds(discovery: Discovery, namespace: str | None) -> list[Resource]:
    """Return the kinds that can be deleted in that place. Events are left out: they are many, and expire anyway."""
    kinds = [kind for kind in discovery.deletable() if kind.namespaced or not namespace]
    return [kind for kind in kinds if not _is_kubernetes_event(kind)]


def _is_kubernetes_event(resource: Resource) -> bool:
    return resource.kind == EVENT.kind and resource.group in ("", "events.k8s.io")


def _outline_if_related(obj: Obj) -> Obj | None:
    """Return the outline of an object that can bear on another, by an owner reference, a name or a keep mark.

    Cluster-scoped objects are few, and are all kept: one may cover others by a postponement that is not on it yet.
    """
    is_cluster_scoped = not obj["metadata"].get("namespace")
    if is_cluster_scoped or owner_references(obj) or goes_by_name_with(obj) or any(keep_marks(obj)):
        return outline_of(obj)
    return None
