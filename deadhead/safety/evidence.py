"""Reads the facts about one object that a decision needs: what covers it, what goes with it, and who manages it.

What covers an object is found by following its owner references upwards. What goes with it cannot be found that way,
as no object points to its dependents. That takes a survey, which lists the metadata of every kind in the namespace.
The cascade is then worked out as the garbage collector would do it, and extended to contents and to erased storage.

Nothing here judges, and nothing here raises an error for a request that fails. What could not be read is a
`EvidenceGap` in the evidence, and the decision says what follows from it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, TypeVar

from deadhead.base.errors import DeadheadError
from deadhead.kube.discovery import Discovery
from deadhead.kube.helm.releases import group_records, is_release, release_from
from deadhead.kube.objects import (
    CLAIM,
    CONFIG_MAP,
    CRD,
    NAMESPACE,
    NODE,
    SECRET,
    Obj,
    Resource,
    cache_key,
    describe,
    group_of,
    is_a,
    type_of,
)
from deadhead.kube.well_known import plural_of
from deadhead.safety.contents import has_contents, kinds_defined_by
from deadhead.safety.gaps import EvidenceGap, groups_that_are_down, unreadable_kind
from deadhead.safety.installations import Installation, InstallationReader
from deadhead.safety.managers import Manager, ManagingSystem, installed_releases, manager_of
from deadhead.safety.marks import without_helms_mark
from deadhead.safety.outlines import could_run_twice, has_volume, outline_of, owner_references
from deadhead.safety.readings import Reading, Readings
from deadhead.safety.storage import STORAGE_OF, read_storage
from deadhead.safety.surveys import Survey, Surveyor
from deadhead.safety.teams import OwnerReader

T = TypeVar("T")

# The relations of a dependent to the object that it goes with. They are verbs, because reasons quote them.
HOLDS = "holds"
OWNS = "owns"
TAKES = "takes with it"
ERASES = "would erase"
INSTALLED = "has installed"
RECORDED_IN = "is recorded in"
_VERBS = (HOLDS, OWNS, TAKES, ERASES, INSTALLED, RECORDED_IN)


@dataclass(frozen=True)
class SearchResult(Generic[T]):
    """What a search has found, together with what it could not read. `EvidenceReader` makes it, for `decide`.

    The answer is complete only if it has no gaps, so whoever reads `found` must read `gaps` too.
    """

    found: tuple[T, ...] = ()
    gaps: tuple[EvidenceGap, ...] = ()


@dataclass(frozen=True)
class Dependent:
    """An object that would go with the one that is being decided on. The evidence about that object lists them."""

    obj: Obj
    relation: str
    """How the dependent is tied to that object: one of the verbs above, or a phrase that ends with one."""
    certain: bool = True
    """This is False if the dependent has another owning object too. It then goes only if that one goes as well."""
    covered_by: tuple[Obj, ...] = ()
    """The dependent's Namespace and owning objects, where those can differ from the deleted object's."""
    is_another_owners: bool = False
    """The team that owns the deleted object reads the reasons, and is not to learn anything of others' objects."""

    @property
    def is_among_contents(self) -> bool:
        """Whether the dependent goes because it is in a Namespace, or an instance of a CRD, that goes."""
        return self.relation.endswith(HOLDS)

    @property
    def is_part_of_a_release(self) -> bool:
        return self.relation.endswith((INSTALLED, RECORDED_IN))

    def as_clause(self) -> str:
        """Word the relation for a reason, as in "it owns Pod shop/web"."""
        if self.is_another_owners:
            # The UID tells the team nothing, and lets an operator find the object.
            verb = self.relation if self.relation in _VERBS else "takes along"
            return f"it {verb} a {self.obj['kind']} of another owner (UID {cache_key(self.obj)})"
        return f"it {self.relation} {describe(self.obj)}"


@dataclass(frozen=True)
class Uninstall:
    """One Helm release that a deletion would uninstall. The evidence and the decision have one for each."""

    installation: Installation
    dependents: tuple[Dependent, ...]
    """All that goes with this release: its objects, their dependents, and its records."""

    @property
    def release(self) -> Obj:
        return self.installation.release


@dataclass(frozen=True)
class Evidence:
    """What a cluster has shown about one object. `EvidenceReader` makes it, and only `decide` draws conclusions."""

    obj: Obj
    covered_by: SearchResult[Obj] = field(default_factory=SearchResult)
    """The object's Namespace and its owning objects, to any height. Their keep marks cover the object."""
    dependents: SearchResult[Dependent] = field(default_factory=SearchResult)
    release_is_installed: bool | EvidenceGap = False
    """Whether the Helm release that the object is marked with is still installed. A gap counts as true."""
    node: Obj | EvidenceGap | None = None
    """The node of a pod that is to be forced and could then run twice. It is also None if that node is gone."""
    uninstalls: tuple[Uninstall, ...] = ()
    """The object itself if it is a Helm release, or else the releases that go before a Namespace."""
    origin: Obj | None = None
    """The object's whole metadata, which tells who made it and when. It is read if its name keeps coming back."""
    owners: dict[str, str | EvidenceGap | None] = field(default_factory=dict)
    """The owner of each dependent, by its UID. That is read if a team's own rule matches the object."""
    read_at: float = math.inf
    """When the oldest part of the evidence began to be read, in `time.monotonic` seconds."""

    def gaps(self) -> list[EvidenceGap]:
        """Return the gaps that can block the deletion. One in `release_is_installed` counts as installed instead."""
        gaps = [*self.covered_by.gaps, *self.dependents.gaps]
        if isinstance(self.node, EvidenceGap):
            gaps.append(self.node)
        return gaps


class EvidenceReader:
    """Reads evidence from one cluster. A `Decider` has one for each cluster, so a batch shares its lists."""

    def __init__(self, readings: Readings) -> None:
        self.readings = readings
        self._surveyor = Surveyor(readings)

    def before_deleting(self, obj: Obj, *, uninstalling: bool = False) -> Evidence:
        """Read all the evidence about an object that is due. With `uninstalling`, a Namespace's releases go first."""
        reader = _ObjectReader(self.readings, self._surveyor)
        dependents = reader.dependents_of(obj)
        covered_by = reader.covers_of(obj)
        uninstalls: SearchResult[Uninstall] = SearchResult()
        if uninstalling or is_release(obj):
            uninstalls = reader.uninstalls_for(obj)
            dependents = _with_uninstalls(obj, dependents, uninstalls)
            covered_by = replace(covered_by, found=_unless_spared(covered_by.found, uninstalls.found))

        manager = manager_of(obj)
        installed: bool | EvidenceGap = False
        if manager and manager.system is ManagingSystem.HELM:
            installed = reader.is_installed(manager)
        return Evidence(obj, covered_by, dependents, installed, uninstalls=uninstalls.found, read_at=reader.began)

    def with_origin(self, evidence: Evidence) -> Evidence:
        """Add the object's whole metadata to the evidence, which may have only its outline."""
        obj = evidence.obj
        cluster = self.readings.cluster
        namespace = obj["metadata"].get("namespace")
        resource = Resource(obj["apiVersion"], obj["kind"], plural_of(obj["kind"]))
        try:
            resource = cluster.resource(obj["apiVersion"], obj["kind"])
            origin = cluster.find(resource, namespace, obj["metadata"]["name"], metadata_only=True)
        except DeadheadError as error:
            gap = unreadable_kind(resource, namespace, error, excusable=False)
            return replace(evidence, covered_by=replace(evidence.covered_by, gaps=(*evidence.covered_by.gaps, gap)))
        return replace(evidence, origin=origin)

    def with_owners(self, evidence: Evidence, sources: Sequence[str]) -> Evidence:
        """Add the owner of each dependent to the evidence. `sources` is the policy's `owners.from`."""
        reader = _ObjectReader(self.readings, self._surveyor)
        owners = reader.owners_of(evidence.dependents.found, sources)
        return replace(evidence, owners=owners, read_at=min(evidence.read_at, reader.began))

    def as_shown_to(self, owner: str, evidence: Evidence, sources: Sequence[str]) -> Evidence:
        """Mark the dependents that another team owns, or may own, so that no reason names them."""
        owners = evidence.owners or self.with_owners(evidence, sources).owners
        dependents = evidence.dependents.found
        foreign = {
            describe(dependent.obj) for dependent in dependents if owners[cache_key(dependent.obj)] not in (None, owner)
        }

        def would_name_one(dependent: Dependent) -> bool:
            # A relation can be a phrase that names the objects in between, as that of a volume names its claim.
            is_a_phrase = dependent.relation not in _VERBS
            return describe(dependent.obj) in foreign or (
                is_a_phrase and any(name in dependent.relation for name in foreign)
            )

        marked = tuple(replace(dependent, is_another_owners=would_name_one(dependent)) for dependent in dependents)
        return replace(evidence, dependents=replace(evidence.dependents, found=marked))

    def before_collecting(self, pod: Obj, force: bool) -> Evidence:
        """Read the evidence about a dead pod, which goes by its own marks only.

        Most pods need no request at all. The exceptions have an ephemeral claim, or are to be forced off their node.
        """
        reader = _ObjectReader(self.readings, self._surveyor)
        claims = reader.ephemeral_claims_of(pod) if has_volume(pod, "ephemeral") else SearchResult()
        node = reader.node_of(pod) if force and could_run_twice(pod) else None
        return Evidence(pod, dependents=claims, node=node, read_at=reader.began)

    def ahead_of_time(self, obj: Obj) -> Evidence:
        """Read only what covers an object that is not due yet. That takes no survey."""
        reader = _ObjectReader(self.readings, self._surveyor)
        return Evidence(obj, reader.covers_of(obj))


class _ObjectReader:
    """Makes the reads for the evidence about one object, and notes when the oldest reading that it used began."""

    def __init__(self, readings: Readings, surveyor: Surveyor) -> None:
        self._readings = readings
        self._surveyor = surveyor
        self._cluster = readings.cluster
        self.began = math.inf

    def covers_of(self, obj: Obj) -> SearchResult[Obj]:
        """Find the object's Namespace, its owning objects, their owning objects, and so on."""
        answers: list[Obj | EvidenceGap | None] = []
        namespace = obj["metadata"].get("namespace")
        if namespace:
            answers.append(self._get_outline(NAMESPACE, namespace))

        # Owner references can form a cycle, so each UID is visited once.
        visited = {cache_key(obj)}
        references = list(owner_references(obj))
        while references:
            reference = references.pop()
            if reference["uid"] in visited:
                continue
            visited.add(reference["uid"])
            owning_object = self._owning_object(reference, namespace)
            answers.append(owning_object)
            if isinstance(owning_object, dict):
                references += owner_references(owning_object)

        found = tuple(answer for answer in answers if isinstance(answer, dict))
        gaps = tuple(answer for answer in answers if isinstance(answer, EvidenceGap))
        return SearchResult(found, gaps)

    def dependents_of(self, obj: Obj) -> SearchResult[Dependent]:
        """Find everything that would go with the object, or that its deletion would put at risk."""
        namespace = obj["metadata"].get("namespace")
        survey = self._value_of(self._surveyor.survey(namespace))
        gaps = list(survey.gaps)
        contents_by_holder: dict[str, list[Obj]] = {}

        def contents_of(holder: Obj) -> list[Obj]:
            if has_contents(holder) and cache_key(holder) not in contents_by_holder:
                contents = self._contents_of(holder)
                contents_by_holder[cache_key(holder)] = list(contents.found)
                gaps.extend(contents.gaps)
            return contents_by_holder.get(cache_key(holder), [])

        # The garbage collector takes an object once all of its owning objects are gone. One is enough to put it at
        # risk.
        collected = _cascade_from(obj, survey, contents_of, enough_are_gone=all)
        certain = {cache_key(dependent) for dependent, _ in collected}
        at_risk = _cascade_from(obj, survey, contents_of, enough_are_gone=any)
        dependents = [
            Dependent(dependent, relation, certain=cache_key(dependent) in certain) for dependent, relation in at_risk
        ]

        # Only the dependents of a cluster-scoped object can be covered by something that does not cover the object.
        if not namespace:
            dependents = [replace(dependent, covered_by=_covers_in(survey, dependent.obj)) for dependent in dependents]
        return self._with_storage(obj, dependents, tuple(gaps))

    def uninstalls_for(self, obj: Obj) -> SearchResult[Uninstall]:
        """Find all that would go with a Helm release, or with each release in a Namespace."""
        reader = InstallationReader(self._readings, self._surveyor, self._value_of)
        found = reader.of_release(obj) if is_release(obj) else reader.in_namespace(obj["metadata"]["name"])
        if isinstance(found, EvidenceGap):
            return SearchResult(gaps=(found,))

        uninstalls = []
        gaps: list[EvidenceGap] = []
        installations = [found] if isinstance(found, Installation) else found
        for installation in installations:
            # A chart may hold the very Namespace that is being decided on. That goes last, by its own deletion.
            objects = tuple(part for part in installation.objects if cache_key(part) != cache_key(obj))
            parts = [(part, INSTALLED) for part in objects] + [(part, RECORDED_IN) for part in installation.records]
            dependents = []
            for part, relation in parts:
                covers = self.covers_of(part)
                taken_along = self.dependents_of(part)
                gaps += (*covers.gaps, *taken_along.gaps)
                dependents += [Dependent(part, relation, covered_by=covers.found), *taken_along.found]
            uninstalls.append(Uninstall(replace(installation, objects=objects), _distinct(dependents, apart_from=obj)))
        return SearchResult(tuple(uninstalls), tuple(dict.fromkeys(gaps)))

    def ephemeral_claims_of(self, pod: Obj) -> SearchResult[Dependent]:
        """Find the claims that the pod owns, and the volumes that would be erased with them."""
        claims = self._value_of(self._surveyor.outlines(CLAIM, pod["metadata"]["namespace"]))
        if isinstance(claims, EvidenceGap):
            return SearchResult(gaps=(claims,))
        uid = cache_key(pod)
        owned = [claim for claim in claims if any(reference["uid"] == uid for reference in owner_references(claim))]
        return self._with_storage(pod, [Dependent(claim, OWNS) for claim in owned], ())

    def owners_of(self, dependents: Iterable[Dependent], sources: Sequence[str]) -> dict[str, str | EvidenceGap | None]:
        reader = OwnerReader(self._readings, sources, self._value_of)
        return {cache_key(dependent.obj): reader.owner_of(dependent.obj) for dependent in dependents}

    def node_of(self, pod: Obj) -> Obj | EvidenceGap | None:
        """Return the pod's node, or None if that node is gone."""
        return self._get_outline(NODE, pod["spec"]["nodeName"])

    def is_installed(self, release: Manager) -> bool | EvidenceGap:
        """Tell whether a Helm release has a present record. Helm stores those as Secrets or as ConfigMaps.

        A gap is returned only if no record was found, and one of the two kinds could not be listed.
        """
        answer: bool | EvidenceGap = False
        for storage_kind in (SECRET, CONFIG_MAP):
            outlines = self._value_of(self._surveyor.outlines(storage_kind, release.namespace or "default"))
            if isinstance(outlines, EvidenceGap):
                answer = outlines
            elif release.name in installed_releases(outlines):
                return True
        return answer

    def _value_of(self, reading: Reading[T]) -> T:
        """Return a reading's value, and count its age towards the evidence. A gap has shown nothing that could age."""
        if not isinstance(reading.value, EvidenceGap):
            self.began = min(self.began, reading.began)
        return reading.value

    def _get_outline(self, resource: Resource, name: str) -> Obj | EvidenceGap | None:
        """Read a cluster-scoped object by name, as an outline with its spec. Return None if it is gone."""

        def read() -> Obj | EvidenceGap | None:
            try:
                found = self._cluster.get(resource, None, name, metadata_only=resource == NAMESPACE)
            except DeadheadError as error:
                # No setting lets a pod be forced off a node that cannot be seen.
                return unreadable_kind(resource, None, error, "get", excusable=resource != NODE)
            if not found:
                return None
            return outline_of(found) | {"spec": found.get("spec")}

        return self._value_of(self._readings.read(("get", str(resource), name), read))

    def _owning_object(self, reference: Obj, namespace: str | None) -> Obj | EvidenceGap | None:
        """Find what an owner reference points to, in the list of its kind. Return None if that object is gone."""
        kind = self._kind(group_of(reference["apiVersion"]), reference["kind"])
        if not isinstance(kind, Resource):
            return kind
        # A cluster-scoped object cannot be owned by a namespaced one. The garbage collector ignores that reference too.
        if kind.namespaced and not namespace:
            return None
        listed_namespace = namespace if kind.namespaced else None

        index_by_uid = partial(self._surveyor.outlines_by, cache_key, kind, listed_namespace)
        by_uid = self._value_of(self._readings.combine(("by uid", str(kind), listed_namespace), index_by_uid))
        if isinstance(by_uid, EvidenceGap):
            return by_uid
        return by_uid.get(reference["uid"])

    def _kind(self, group: str, kind: str) -> Resource | EvidenceGap | None:
        """Find a kind in discovery. Return None if the cluster has no such kind, and a gap if that cannot be known."""
        discovery: Discovery | EvidenceGap = self._value_of(self._surveyor.discovery())
        if isinstance(discovery, EvidenceGap):
            return discovery
        for resource in discovery.resources:
            if resource.kind == kind and resource.group == group:
                return resource
        return next((gap for gap in groups_that_are_down(discovery) if gap.group == group), None)

    def _contents_of(self, obj: Obj) -> SearchResult[Obj]:
        """List what is in a Namespace, or the instances of a CRD."""
        name = obj["metadata"]["name"]
        if is_a(NAMESPACE, obj):
            survey = self._value_of(self._surveyor.survey(name))
            # A person's word about a Helm release must keep its Namespace too, so the releases count as contents.
            releases = [release_from(records[-1]) for records in group_records(survey.objects.values()).values()]
            return SearchResult((*survey.objects.values(), *releases), tuple(survey.gaps))
        instances = self._value_of(self._readings.read(("instances", name), partial(self._instances_of, obj)))
        if isinstance(instances, EvidenceGap):
            return SearchResult(gaps=(instances,))
        return SearchResult(tuple(instances))

    def _instances_of(self, crd: Obj) -> list[Obj] | EvidenceGap:
        try:
            kinds = kinds_defined_by(self._cluster, crd)
        except DeadheadError as error:
            return unreadable_kind(CRD, None, error, "get")
        return self._surveyor.list_now(kinds[0], None, outline_of) if kinds else []

    def _with_storage(
        self, obj: Obj, dependents: list[Dependent], gaps: tuple[EvidenceGap, ...]
    ) -> SearchResult[Dependent]:
        """Add the volumes and snapshots whose data would be erased with the object or with one of its dependents."""
        erased = []
        for deleted in (Dependent(obj, relation=""), *dependents):
            kind = STORAGE_OF.get(type_of(deleted.obj))
            if not kind:
                continue
            bound = self._value_of(read_storage(self._readings, kind))
            if isinstance(bound, EvidenceGap):
                gaps += (bound,)
                continue
            for storage in bound.behind(deleted.obj):
                if storage.is_erased:
                    covers = self.covers_of(storage.outline)
                    gaps += covers.gaps
                    erased.append(Dependent(storage.outline, ERASES, deleted.certain, covers.found))

        already_listed = {cache_key(dependent.obj) for dependent in dependents}
        newly_found = [volume for volume in erased if cache_key(volume.obj) not in already_listed]
        return SearchResult((*dependents, *newly_found), gaps)


def _with_uninstalls(
    obj: Obj, dependents: SearchResult[Dependent], uninstalls: SearchResult[Uninstall]
) -> SearchResult[Dependent]:
    """Add to an object's dependents what goes with the releases that its deletion uninstalls."""
    found = list(dependents.found)
    for uninstall in uninstalls.found:
        lead_in = "" if is_release(obj) else f"{HOLDS} {describe(uninstall.release)}, which "
        for dependent in uninstall.dependents:
            covers = _unless_spared(dependent.covered_by, uninstalls.found)
            found.append(replace(dependent, relation=lead_in + dependent.relation, covered_by=covers))
    return SearchResult(_distinct(found, apart_from=obj), (*dependents.gaps, *uninstalls.gaps))


def _unless_spared(covers: tuple[Obj, ...], uninstalls: tuple[Uninstall, ...]) -> tuple[Obj, ...]:
    """Take Helm's keep mark off the covers that the releases themselves spare. That mark is about the cover alone."""
    spared = {cache_key(obj) for uninstall in uninstalls for obj in uninstall.installation.spared}
    return tuple(without_helms_mark(cover) if cache_key(cover) in spared else cover for cover in covers)


def _distinct(dependents: list[Dependent], apart_from: Obj) -> tuple[Dependent, ...]:
    """Keep each dependent once. Of several ways in which it would go, the first that is certain counts."""
    by_uid: dict[str, Dependent] = {}
    for dependent in sorted(dependents, key=lambda dependent: not dependent.certain):
        by_uid.setdefault(cache_key(dependent.obj), dependent)
    by_uid.pop(cache_key(apart_from), None)
    return tuple(by_uid.values())


def _cascade_from(
    root: Obj,
    survey: Survey,
    contents_of: Callable[[Obj], list[Obj]],
    enough_are_gone: Callable[[Iterable[bool]], bool],
) -> Iterator[tuple[Obj, str]]:
    """Follow contents, names and owner references downwards, and yield each object with its `Dependent.relation`.

    `enough_are_gone` is `all` or `any`. It says how many of an object's owning objects must go for it to follow.
    """
    deleted = {cache_key(root)}
    unvisited = [root]
    while unvisited:
        parent = unvisited.pop()
        holds = HOLDS if parent is root else f"takes with it {describe(parent)}, which {HOLDS}"
        children = [(content, holds) for content in contents_of(parent)]
        children += [(tied, TAKES) for tied in survey.tied_to(parent)]
        for owned in survey.owned_by.get(cache_key(parent), ()):
            if enough_are_gone(reference["uid"] in deleted for reference in owner_references(owned)):
                children.append((owned, OWNS))
        for child, relation in children:
            if cache_key(child) not in deleted:
                deleted.add(cache_key(child))
                unvisited.append(child)
                yield child, relation


def _covers_in(survey: Survey, obj: Obj) -> tuple[Obj, ...]:
    """Find an object's Namespace and owning objects in a survey of the whole cluster."""
    covers: dict[str, Obj] = {}
    namespace = survey.namespaces.get(obj["metadata"].get("namespace"))
    if namespace:
        covers[cache_key(namespace)] = namespace
    references = list(owner_references(obj))
    while references:
        reference = references.pop()
        uid = reference["uid"]
        if uid not in covers:
            # An owning object that the survey has left out has no mark, but a postponement may be on its way to it.
            covers[uid] = survey.objects.get(uid) or _outline_from(reference, obj["metadata"].get("namespace"))
            references += owner_references(covers[uid])
    return tuple(covers.values())


def _outline_from(reference: Obj, namespace: str | None) -> Obj:
    """Make the outline of an owning object from what an owner reference says about it."""
    metadata = {"namespace": namespace, "name": reference["name"], "uid": reference["uid"]}
    return {"apiVersion": reference["apiVersion"], "kind": reference["kind"], "metadata": metadata}
