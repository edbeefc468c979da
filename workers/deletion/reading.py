"""Reads many named objects with a few lists, where that costs the API server less than a GET for each object."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from deadhead.base.errors import Permanent, Transient
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource
from deadhead.kube.queries import PAGE_SIZE

ObjectKey = tuple[Resource, str | None, str]
"""An object's resource, namespace and name."""

WORTH_A_LIST = 50
"""A namespace's objects of one resource are listed if at least this many of them are wanted."""
LISTED_PER_WANTED = 10
"""A list is given up after this many objects for each object that is wanted, but not before its first page ends."""


def read_together(
    cluster: Cluster, wanted: Iterable[ObjectKey], *, metadata_only: bool = False
) -> dict[ObjectKey, Obj]:
    """Return those of the wanted objects that are cheap to find by listing.

    An object that is not returned may still exist, so the caller must GET it. For that reason a failed list is ignored.
    """
    names_by_list = defaultdict[tuple[Resource, str | None], set[str]](set)
    for resource, namespace, name in wanted:
        names_by_list[resource, namespace].add(name)

    found: dict[ObjectKey, Obj] = {}
    for (resource, namespace), missing_names in names_by_list.items():
        if len(missing_names) < WORTH_A_LIST:
            continue
        listed = cluster.list(resource, namespace, metadata_only=metadata_only)
        most_objects = max(PAGE_SIZE, len(missing_names) * LISTED_PER_WANTED)
        with suppress(Permanent, Transient):
            for obj in islice(listed, most_objects):
                name = obj["metadata"]["name"]
                if name in missing_names and obj["metadata"].get("namespace") == namespace:
                    found[resource, namespace, name] = obj
                    missing_names.remove(name)
                if not missing_names:
                    break
    return found
