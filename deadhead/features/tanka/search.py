"""Reads what a prune must know: all that has the environment's label, the desired objects, and their owning objects.

Every kind that can be listed and deleted is searched, several at a time and for metadata only. The two sorts of failure
differ. A kind that cannot be listed only hides orphans, so it is reported as a gap and the prune goes on. A failed
lookup of a desired object or of an owning object could make something look deletable, so it stops the prune.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from deadhead.base.errors import DeadheadError, Permanent, Transient
from deadhead.base.patterns import is_pattern
from deadhead.features.tanka.desired import DesiredObject, DesiredState, allows_cluster_kind
from deadhead.features.tanka.request import LABEL
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.manifests import object_identity
from deadhead.kube.objects import Obj, Resource, cache_key, describe
from deadhead.kube.server_warnings import collect_warnings
from deadhead.schema.policy.environments import Environments

THREADS = 8
"""How many requests a search makes at once. A cluster serves dozens of kinds, and each needs its own list."""


@dataclass
class SearchResult:
    """What one search has read. `search` makes it, and an `OrphanFinder` picks the orphans from it."""

    labelled: list[tuple[Resource, Obj]] = field(default_factory=list)
    """The metadata of each object that has the label. An object comes once, even if two API groups serve it."""
    desired: list[Obj] = field(default_factory=list)
    """The metadata of the desired objects that exist."""
    gaps: list[str] = field(default_factory=list)
    """What could not be searched, and why."""


def search(cluster: Cluster, discovery: Discovery, desired: DesiredState, limits: Environments) -> SearchResult:
    """List the objects that have the environment's label, and look up the desired objects that are not among them."""
    result = SearchResult(gaps=list(discovery.broken.values()))
    desired_types = {(group, kind) for group, kind, _, _ in desired.identities}

    def list_or_note_gap(resource: Resource) -> list[Obj]:
        try:
            return _list_labelled(cluster, resource, desired, limits, result.gaps)
        except DeadheadError as error:
            # If the list of a desired kind is refused for good, its desired objects are looked up by name below.
            if (resource.group, resource.kind) in desired_types and not isinstance(error, Permanent):
                raise Transient(f"the prune stops: cannot look up the desired {resource}: {error}") from None
            # A cluster-scoped kind that the policy does not allow would never be pruned, so it leaves no gap.
            if resource.namespaced or allows_cluster_kind(limits, resource.kind):
                result.gaps.append(f"cannot list {resource}: {error}")
            return []

    resources = discovery.preferred("list", "delete")
    with ThreadPoolExecutor(THREADS) as pool:
        lists = zip(resources, pool.map(list_or_note_gap, resources), strict=True)
        listed = [(resource, obj) for resource, objects in lists for obj in objects]

        # The lists have answered for every desired object that has the label, which is nearly all of them.
        listed_by_identity = {object_identity(obj): obj for _, obj in listed}
        unlisted = [wanted for wanted in desired.objects if object_identity(wanted.manifest) not in listed_by_identity]
        looked_up = pool.map(lambda wanted: _look_up(cluster, wanted), unlisted)
        result.desired = [obj for obj in looked_up if obj]
    result.desired += [obj for key, obj in listed_by_identity.items() if key in desired.identities]

    # Going backwards leaves an object that two API groups serve under the first of them.
    listed_by_uid = {cache_key(obj): (resource, obj) for resource, obj in reversed(listed)}
    result.labelled = list(listed_by_uid.values())
    return result


def trace_owning_objects(cluster: Cluster, objects: list[Obj]) -> dict[str, Obj]:
    """Follow the owner references of `objects` all the way up.

    Return the UID of each owning object on the way, with one of `objects` that its deletion would take along.
    """
    dependent_by_uid: dict[str, Obj] = {}
    # Each pair is an object whose references are yet to be followed, and the one of `objects` that has led to it.
    pending = [(obj, obj) for obj in objects]
    followed = set()
    while pending:
        obj, dependent = pending.pop()
        for reference in obj["metadata"].get("ownerReferences") or ():
            # A reference may have the UID of another object than the one that it names, so both are compared.
            key = (obj["metadata"].get("namespace"), *map(reference.get, ("apiVersion", "kind", "name", "uid")))
            if key in followed:
                continue
            followed.add(key)
            dependent_by_uid.setdefault(reference["uid"], dependent)
            with _stop_prune_on_failure(f"{reference['kind']} {reference['name']}, which owns {describe(obj)}"):
                owning_object = cluster.owning_object(obj, reference, metadata_only=True)
            if owning_object:
                pending.append((owning_object, dependent))
    return dependent_by_uid


def _list_labelled(
    cluster: Cluster, resource: Resource, desired: DesiredState, limits: Environments, gaps: list[str]
) -> list[Obj]:
    """List one resource's labelled objects in all namespaces or, if that is forbidden, in those that matter."""

    def list_in(namespace: str | None) -> list[Obj]:
        # The warnings are dropped: that a kind is deprecated is no news to someone who lists every kind.
        with collect_warnings():
            return list(cluster.list(resource, namespace, selector=f"{LABEL}={desired.label}", metadata_only=True))

    try:
        return list_in(namespace=None)
    except Permanent as error:
        if error.status != 403 or not resource.namespaced:
            raise
        # The worker may have its rights in some namespaces only. If the policy lists the allowed ones by name, a
        # search of those is complete.
        if limits.namespaces and not any(map(is_pattern, limits.namespaces)):
            return [obj for namespace in sorted(limits.namespaces) for obj in list_in(namespace)]
        objects = [obj for namespace in sorted(desired.namespaces) for obj in list_in(namespace)]
        gaps.append(f"cannot list {resource} outside the environment's namespaces: {error}")
        return objects


def _look_up(cluster: Cluster, wanted: DesiredObject) -> Obj | None:
    if wanted.awaits_its_crd:
        # Its version is not served. If it exists under another version, the lists have looked there.
        return None
    with _stop_prune_on_failure(f"the desired {describe(wanted.manifest)}"):
        return wanted.read(cluster, metadata_only=True)


@contextmanager
def _stop_prune_on_failure(subject: str) -> Iterator[None]:
    """Wrap a lookup without which no orphan is safe to delete, so that its error says what was looked up."""
    try:
        yield
    except Permanent as error:
        raise Permanent(f"the prune stops: cannot look up {subject}: {error}", error.status) from None
    except DeadheadError as error:
        raise Transient(f"the prune stops: cannot look up {subject}: {error}") from None
