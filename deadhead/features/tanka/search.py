"""Lists what carries an environment's label, in every kind at once, and looks up what is desired and its owners."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from deadhead.base.errors import DeadheadError, Permanent, Transient
from deadhead.base.patterns import is_pattern
from deadhead.features.tanka.desired import Desired, Wanted, allows_cluster_kind
from deadhead.features.tanka.request import LABEL
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.manifests import identity
from deadhead.kube.objects import Obj, Resource, cache_key, describe
from deadhead.kube.server_warnings import collect_warnings
from deadhead.schema.policy.environments import Environments

THREADS = 8


@dataclass
class Found:
    labelled: list[tuple[Resource, Obj]] = field(default_factory=list)
    """Each object once, even if two API groups serve it. Only its metadata."""
    desired: list[Obj] = field(default_factory=list)
    """The metadata of the desired objects that exist."""
    gaps: list[str] = field(default_factory=list)
    """What could not be searched, and why."""


def search(cluster: Cluster, discovery: Discovery, desired: Desired, limits: Environments) -> Found:
    """A kind that cannot be listed is a gap. A desired object that cannot be looked up is an error."""
    found = Found(gaps=list(discovery.broken.values()))
    desired_kinds = {each[:2] for each in desired.identities}

    def read(resource: Resource) -> list[Obj]:
        try:
            return _list(cluster, resource, desired, limits, found.gaps)
        except DeadheadError as error:
            if (resource.group, resource.kind) in desired_kinds and not isinstance(error, Permanent):
                raise Transient(f"the prune stops: cannot look up the desired {resource}: {error}") from None
            if resource.namespaced or allows_cluster_kind(limits, resource.kind):
                found.gaps.append(f"cannot list {resource}: {error}")
            return []

    resources = discovery.preferred("list", "delete")
    with ThreadPoolExecutor(THREADS) as pool:
        listed = [(each, obj) for each, its in zip(resources, pool.map(read, resources), strict=True) for obj in its]
        # The list has answered for every desired object that has the label, which is nearly all of them.
        by_identity = {identity(obj): obj for _, obj in listed}
        unseen = [each for each in desired.objects if identity(each.manifest) not in by_identity]
        found.desired = [obj for obj in pool.map(lambda each: _look_up(cluster, each), unseen) if obj]
    found.desired += [obj for name, obj in by_identity.items() if name in desired.identities]
    found.labelled = list({cache_key(obj): (resource, obj) for resource, obj in reversed(listed)}.values())
    return found


def _list(cluster: Cluster, resource: Resource, desired: Desired, limits: Environments, gaps: list[str]) -> list[Obj]:
    def within(namespace: str | None) -> list[Obj]:
        with collect_warnings():  # That a kind is deprecated is no news to one who lists them all.
            return list(cluster.list(resource, namespace, selector=f"{LABEL}={desired.label}", metadata_only=True))

    try:
        return within(None)
    except Permanent as error:
        if error.status != 403 or not resource.namespaced:
            raise
        # The worker may have its rights in some namespaces only.
        named = limits.namespaces if limits.namespaces and not any(map(is_pattern, limits.namespaces)) else None
        objects = [obj for namespace in sorted(named or desired.namespaces) for obj in within(namespace)]
        if not named:
            gaps.append(f"cannot list {resource} outside the environment's namespaces: {error}")
        return objects


def owners_above(cluster: Cluster, objects: list[Obj]) -> dict[str, Obj]:
    """The UID of each owner of `objects`, and of theirs in turn, with one of `objects` that would go with it."""
    found: dict[str, Obj] = {}
    climbing = [(obj, obj) for obj in objects]
    while climbing:
        obj, start = climbing.pop()
        for reference in obj["metadata"].get("ownerReferences") or ():
            if reference["uid"] not in found:
                found[reference["uid"]] = start
                with _vital(f"{reference['kind']} {reference['name']}, which owns {describe(obj)}"):
                    owner = cluster.owner(obj, reference, metadata_only=True)
                climbing += [(owner, start)] if owner else []
    return found


def _look_up(cluster: Cluster, wanted: Wanted) -> Obj | None:
    if wanted.awaits_its_crd:
        return None  # The list has looked for it under any other version.
    with _vital(f"the desired {describe(wanted.manifest)}"):
        return wanted.read(cluster, metadata_only=True)


@contextmanager
def _vital(what: str) -> Iterator[None]:
    """For a lookup without which no orphan is safe to delete."""
    try:
        yield
    except Permanent as error:
        raise Permanent(f"the prune stops: cannot look up {what}: {error}", error.status) from None
    except DeadheadError as error:
        raise Transient(f"the prune stops: cannot look up {what}: {error}") from None
