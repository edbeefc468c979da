"""Reads many named objects with a few lists, where that costs the API server less than a GET for each."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from deadhead.base.errors import Permanent, Transient
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource
from deadhead.kube.queries import PAGE_SIZE

Place = tuple[Resource, str | None, str]

WORTH_A_LIST = 50
LISTED_PER_GET = 10
"""A list is given up after so many objects for each that is wanted."""


def read_together(cluster: Cluster, wanted: Iterable[Place], *, metadata_only: bool = False) -> dict[Place, Obj]:
    """Those that it has come across. Whether any other exists is for a GET to say."""
    names, found = defaultdict[tuple[Resource, str | None], set[str]](set), {}
    for resource, namespace, name in wanted:
        names[resource, namespace].add(name)
    for (resource, namespace), left in names.items():
        if len(left) >= WORTH_A_LIST:
            listed = cluster.list(resource, namespace, metadata_only=metadata_only)
            with suppress(Permanent, Transient):
                for obj in islice(listed, max(PAGE_SIZE, len(left) * LISTED_PER_GET)):
                    if (name := obj["metadata"]["name"]) in left and obj["metadata"].get("namespace") == namespace:
                        found[resource, namespace, name] = obj
                        left.remove(name)
                    if not left:
                        break
    return found
