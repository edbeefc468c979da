"""Reads many named objects with a few lists, where that costs the API server less than a GET for each object.

A batch of 200 objects can have 200 MB, so this module also has the `Allowance` that bounds what a step holds of them.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

import msgspec

from deadhead.base.errors import Permanent, Transient
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource
from deadhead.kube.queries import PAGE_SIZE

ObjectKey = tuple[Resource, str | None, str]
"""An object's resource, namespace and name."""

WORTH_A_LIST = 50
"""A namespace's objects of one resource are listed if at least this many of them are wanted."""
LISTED_PER_WANTED = 10
"""A list is given up after this many objects for each object that is wanted, but not before `PAGE_SIZE` objects."""
MAX_HELD_BYTES = 16 * 2**20
"""A step stops collecting objects once those that it holds have this many bytes of JSON."""


class Allowance:
    """Counts the bytes of the objects that a step collects. The code that collects makes one, and threads share it."""

    def __init__(self) -> None:
        self._bytes_left = MAX_HELD_BYTES
        self._lock = threading.Lock()

    @property
    def is_spent(self) -> bool:
        return self._bytes_left <= 0

    def charge(self, obj: Obj) -> None:
        size = len(msgspec.json.encode(obj))
        with self._lock:
            self._bytes_left -= size


def read_together(
    cluster: Cluster, wanted: Iterable[ObjectKey], *, metadata_only: bool = False
) -> dict[ObjectKey, Obj]:
    """Return those of the wanted objects that are cheap to find by listing, up to `MAX_HELD_BYTES` of them.

    An object that is not returned may still exist, so the caller must GET it. For that reason a failed list is ignored.
    """
    names_by_list = defaultdict[tuple[Resource, str | None], set[str]](set)
    for resource, namespace, name in wanted:
        names_by_list[resource, namespace].add(name)

    found: dict[ObjectKey, Obj] = {}
    allowance = Allowance()
    for (resource, namespace), missing_names in names_by_list.items():
        if len(missing_names) < WORTH_A_LIST or allowance.is_spent:
            continue
        listed = cluster.list(resource, namespace, metadata_only=metadata_only)
        most_objects = max(PAGE_SIZE, len(missing_names) * LISTED_PER_WANTED)
        with suppress(Permanent, Transient):
            for obj in islice(listed, most_objects):
                name = obj["metadata"]["name"]
                if name in missing_names and obj["metadata"].get("namespace") == namespace:
                    found[resource, namespace, name] = obj
                    missing_names.remove(name)
                    allowance.charge(obj)
                if not missing_names or allowance.is_spent:
                    break
    return found
