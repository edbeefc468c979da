"""Reads the facts about one object that a decision needs: what covers it, what goes with it, and who manages it.

Nothing here judges, and nothing here raises an error for a request that fails. What could not be read is a `Gap` in
the evidence, and the decision says what follows from it.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, TypeVar

from deadhead.base.errors import DeadheadError
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import (
    CLAIM,
    CONFIG_MAP,
    CRD,
    NAMESPACE,
    NODE,
    SECRET,
    SNAPSHOT_CONTENT,
    VOLUME,
    Obj,
    Resource,
    cache_key,
    describe,
    dig,
    group_of,
    is_a,
    type_of,
)
from deadhead.safety.contents import has_contents, kinds_defined_by
from deadhead.safety.gaps import Gap, groups_that_are_down, unreadable_kind
from deadhead.safety.managers import Manager, System, installed_release_of, manager_of
from deadhead.safety.outlines import has_volume, may_have_a_twin, outline_of, owner_references
from deadhead.safety.readings import Reading, Readings
from deadhead.safety.surveys import Survey, Surveyor

T = TypeVar("T")
HOLDS = "holds"


@dataclass(frozen=True)
class Seen(Generic[T]):
    """The answer to a search. It is complete only if it has no gaps, so whoever reads `found` must read those too."""

    found: tuple[T, ...] = ()
    gaps: tuple[Gap, ...] = ()


@dataclass(frozen=True)
class Dependent:
    """An object that would go with the one that is being decided on."""

    obj: Obj
    relation: str
    """How it is tied to that object, as the verb of a sentence, such as `holds`, `owns` or `would erase`."""
    certain: bool = True
    """False if it has a further owner. It is then only at risk, since that owner may follow."""
    covered_by: tuple[Obj, ...] = ()
    """Its Namespace and its owners, where those may stay although it goes."""

    @property
    def is_held(self) -> bool:
        """Whether it goes because it is in a Namespace, or of a CRD, that goes."""
        return self.relation.endswith(HOLDS)


@dataclass(frozen=True)
class Evidence:
    """What a cluster has shown about one object. `EvidenceReader` makes it, and only `decide` draws conclusions."""

    obj: Obj
    covered_by: Seen[Obj] = field(default_factory=Seen)
    """Its Namespace and its owners, to any height. Their keep marks cover it."""
    dependents: Seen[Dependent] = field(default_factory=Seen)
    release_is_installed: bool | Gap = False
    """Whether the Helm release that it is marked with still has a record."""
    node: Obj | Gap | None = None
    """The node of a pod that is to be forced and may get a twin. None also if that node is gone."""
    read_at: float = math.inf
    """When the oldest part of this began to be read, by the monotonic clock."""


@dataclass(frozen=True)
class _Storage:
    """A kind that stands for stored data, and is deleted with the object that it is bound to."""

    resource: Resource
    reference: str
    policy: str


_STORAGE_OF = {
    ("", CLAIM.kind): _Storage(VOLUME, "claimRef", "persistentVolumeReclaimPolicy"),
    (SNAPSHOT_CONTENT.group, "VolumeSnapshot"): _Storage(SNAPSHOT_CONTENT, "volumeSnapshotRef", "deletionPolicy"),
}


class EvidenceReader:
    """Reads evidence from one cluster. A `Decider` has one for each cluster, so a batch shares its lists."""

    def __init__(self, readings: Readings) -> None:
        self.readings = readings
        self._surveyor = Surveyor(readings)

    def before_deleting(self, obj: Obj) -> Evidence:
        inquiry = _Inquiry(self.readings, self._surveyor)
        dependents = inquiry.dependents_of(obj)
        covered_by = inquiry.covers_of(obj)
        manager = manager_of(obj)
        installed = inquiry.is_installed(manager) if manager and manager.system is System.HELM else False
        return Evidence(obj, covered_by, dependents, installed, read_at=inquiry.began)

    def before_collecting(self, pod: Obj, force: bool) -> Evidence:
        """Read about a dead pod, which goes by its own marks. Most need no request at all."""
        inquiry = _Inquiry(self.readings, self._surveyor)
        claims = inquiry.ephemeral_claims_of(pod) if has_volume(pod, "ephemeral") else Seen()
        node = inquiry.node_of(pod) if force and may_have_a_twin(pod) else None
        return Evidence(pod, dependents=claims, node=node, read_at=inquiry.began)

    def ahead_of_time(self, obj: Obj) -> Evidence:
        """Read only what covers an object that is not due yet. That takes no survey."""
        return Evidence(obj, _Inquiry(self.readings, self._surveyor).covers_of(obj))


class _Inquiry:
    """The reads for one object. It notes the age of the oldest that it has used."""

    def __init__(self, readings: Readings, surveyor: Surveyor) -> None:
        self._readings = readings
        self._surveyor = surveyor
        self._cluster = readings.cluster
        self.began = math.inf

    def covers_of(self, obj: Obj) -> Seen[Obj]:
        namespace = obj["metadata"].get("namespace")
        answers: list[Obj | Gap | None] = [self._by_name(NAMESPACE, namespace)] if namespace else []
        asked = {cache_key(obj)}
        references = list(owner_references(obj))
        while references:
            reference = references.pop()
            if reference["uid"] in asked:
                continue
            asked.add(reference["uid"])
            owner = self._owner(reference, namespace)
            answers.append(owner)
            if isinstance(owner, dict):
                references += owner_references(owner)
        found = tuple(answer for answer in answers if isinstance(answer, dict))
        return Seen(found, tuple(answer for answer in answers if isinstance(answer, Gap)))

    def dependents_of(self, obj: Obj) -> Seen[Dependent]:
        namespace = obj["metadata"].get("namespace")
        survey = self._use(self._surveyor.survey(namespace))
        gaps = list(survey.gaps)
        contents: dict[str, list[Obj]] = {}

        def contents_of(holder: Obj) -> list[Obj]:
            if has_contents(holder) and cache_key(holder) not in contents:
                seen = self._contents_of(holder)
                contents[cache_key(holder)] = list(seen.found)
                gaps.extend(seen.gaps)
            return contents.get(cache_key(holder), [])

        certain = {cache_key(going) for going, _ in _going_with(obj, survey, contents_of, all)}
        dependents = [
            Dependent(going, relation, cache_key(going) in certain)
            for going, relation in _going_with(obj, survey, contents_of, any)
        ]
        if not namespace:  # Only then can a dependent have a Namespace or an owner that the object does not share.
            dependents = [replace(one, covered_by=_covers_in(survey, one.obj)) for one in dependents]
        return self._with_storage(obj, dependents, tuple(gaps))

    def ephemeral_claims_of(self, pod: Obj) -> Seen[Dependent]:
        claims = self._use(self._surveyor.outlines(CLAIM, pod["metadata"]["namespace"]))
        if isinstance(claims, Gap):
            return Seen(gaps=(claims,))
        uid = cache_key(pod)
        owned = [claim for claim in claims if any(reference["uid"] == uid for reference in owner_references(claim))]
        return self._with_storage(pod, [Dependent(claim, "owns") for claim in owned], ())

    def node_of(self, pod: Obj) -> Obj | Gap | None:
        return self._by_name(NODE, pod["spec"]["nodeName"])

    def is_installed(self, release: Manager) -> bool | Gap:
        answer: bool | Gap = False
        for driver in (SECRET, CONFIG_MAP):
            records = self._use(self._surveyor.outlines(driver, release.namespace or "default"))
            if isinstance(records, Gap):
                answer = records
            elif any(installed_release_of(record) == release.name for record in records):
                return True
        return answer

    def _use(self, reading: Reading[T]) -> T:
        if not isinstance(reading.value, Gap):
            self.began = min(self.began, reading.began)
        return reading.value

    def _by_name(self, resource: Resource, name: str) -> Obj | Gap | None:
        def read() -> Obj | Gap | None:
            try:
                found = self._cluster.get(resource, None, name, metadata_only=resource == NAMESPACE)
            except DeadheadError as error:
                return unreadable_kind(resource, None, error, "get", excusable=resource != NODE)
            return found and outline_of(found) | {"spec": found.get("spec")}

        return self._use(self._readings.read(("get", str(resource), name), read))

    def _owner(self, reference: Obj, namespace: str | None) -> Obj | Gap | None:
        """Find an owner in the list of its kind. An owner that no list has is gone, or has nothing that matters."""
        kind = self._kind(group_of(reference["apiVersion"]), reference["kind"])
        if not isinstance(kind, Resource):
            return kind
        if kind.namespaced and not namespace:  # The garbage collector ignores such a reference too.
            return None
        place = namespace if kind.namespaced else None

        def index() -> Reading[dict[str, Obj] | Gap]:
            listing = self._surveyor.outlines(kind, place)
            if isinstance(listing.value, Gap):
                return Reading(listing.value, listing.began)
            return Reading({cache_key(owner): owner for owner in listing.value}, listing.began)

        owners = self._use(self._readings.combine(("by uid", str(kind), place), index))
        return owners if isinstance(owners, Gap) else owners.get(reference["uid"])

    def _kind(self, group: str, kind: str) -> Resource | Gap | None:
        """Find a kind in discovery. Return None if the cluster has no such kind."""
        discovery: Discovery | Gap = self._use(self._surveyor.discovery())
        if isinstance(discovery, Gap):
            return discovery
        for resource in discovery.resources:
            if resource.kind == kind and resource.group == group:
                return resource
        return next((gap for gap in groups_that_are_down(discovery) if gap.group == group), None)

    def _contents_of(self, obj: Obj) -> Seen[Obj]:
        name = obj["metadata"]["name"]
        if is_a(NAMESPACE, obj):
            survey = self._use(self._surveyor.survey(name))
            return Seen(tuple(survey.objects.values()), tuple(survey.gaps))
        if is_a(CRD, obj):
            instances = self._use(self._readings.read(("instances", name), partial(self._instances_of, obj)))
            return Seen(gaps=(instances,)) if isinstance(instances, Gap) else Seen(tuple(instances))
        return Seen()

    def _instances_of(self, crd: Obj) -> list[Obj] | Gap:
        try:
            kinds = kinds_defined_by(self._cluster, crd)
        except DeadheadError as error:
            return unreadable_kind(CRD, None, error, "get")
        return self._surveyor.listed(kinds[0], None, outline_of) if kinds else []

    def _with_storage(self, obj: Obj, dependents: list[Dependent], gaps: tuple[Gap, ...]) -> Seen[Dependent]:
        """Add the volumes and snapshots whose data would be erased with the object or with one of its dependents."""
        erased = []
        for going in (Dependent(obj, ""), *dependents):
            if not (storage := _STORAGE_OF.get(type_of(going.obj))):
                continue
            bound = self._use(self._readings.read(("storage", storage), partial(self._erasable, storage)))
            if isinstance(bound, Gap):
                gaps += (bound,)
                continue
            metadata = going.obj["metadata"]
            for volume in bound.get((metadata.get("namespace"), metadata["name"]), ()):
                # A volume that was set aside for a claim by hand names no UID.
                if volume["boundTo"].get("uid") in (None, metadata.get("uid")):
                    covers = self.covers_of(volume)
                    gaps += covers.gaps
                    erased.append(Dependent(volume, "would erase", going.certain, covers.found))
        known = {cache_key(dependent.obj) for dependent in dependents}
        return Seen((*dependents, *(one for one in erased if cache_key(one.obj) not in known)), gaps)

    def _erasable(self, storage: _Storage) -> dict[tuple[str | None, str], list[Obj]] | Gap:
        """List the storage that is not retained, by the namespace and name of what it is bound to."""

        def outline_if_erasable(volume: Obj) -> Obj | None:
            bound_to = dig(volume, "spec", storage.reference)
            if not bound_to or dig(volume, "spec", storage.policy) in (None, "Retain"):
                return None
            return outline_of(volume) | {"boundTo": bound_to}

        volumes = self._surveyor.listed(storage.resource, None, outline_if_erasable, metadata_only=False)
        if isinstance(volumes, Gap):
            return volumes
        by_name: dict[tuple[str | None, str], list[Obj]] = {}
        for volume in volumes:
            by_name.setdefault((volume["boundTo"].get("namespace"), volume["boundTo"].get("name")), []).append(volume)
        return by_name


def _going_with(
    root: Obj, survey: Survey, contents_of: Callable[[Obj], list[Obj]], enough: Callable[[Iterable[bool]], bool]
) -> Iterator[tuple[Obj, str]]:
    """Follow contents and owner references downwards, and yield each object with its `Dependent.relation`.

    With `all` for `enough` this finds what is collected, and with `any` what is at risk.
    """
    going = {cache_key(root)}
    waiting = [root]
    while waiting:
        parent = waiting.pop()
        holds = HOLDS if parent is root else f"takes with it {describe(parent)}, which {HOLDS}"
        children = [(held, holds) for held in contents_of(parent)]
        for owned in survey.owned_by.get(cache_key(parent), ()):
            if enough(reference["uid"] in going for reference in owner_references(owned)):
                children.append((owned, "owns"))
        for child, relation in children:
            if cache_key(child) not in going:
                going.add(cache_key(child))
                waiting.append(child)
                yield child, relation


def _covers_in(survey: Survey, obj: Obj) -> tuple[Obj, ...]:
    """Find an object's Namespace and owners in a survey of the whole cluster."""
    covers: dict[str, Obj] = {}
    if namespace := survey.namespaces.get(obj["metadata"].get("namespace")):
        covers[cache_key(namespace)] = namespace
    references = list(owner_references(obj))
    while references:
        uid = references.pop()["uid"]
        if uid not in covers and (owner := survey.objects.get(uid)):
            covers[uid] = owner
            references += owner_references(owner)
    return tuple(covers.values())
