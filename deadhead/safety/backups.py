"""Says which objects are saved before a deletion, and reads them.

All that goes with an object is saved, unless Kubernetes is known to make it again. Nothing tells whether another
controller would, so its objects are saved, and the restore decides about them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count

import orjson

from deadhead.base.errors import DeadheadError
from deadhead.kube.cluster import Cluster
from deadhead.kube.helm.releases import is_release
from deadhead.kube.objects import (
    Obj,
    Resource,
    annotations,
    cache_key,
    controller,
    group_of,
    labels,
    terminating,
    type_of,
)
from deadhead.kube.provenance import CONTROLLER_MANAGER, managed_fields
from deadhead.kube.server_warnings import collect_warnings
from deadhead.safety.contents import comes_with_a_namespace
from deadhead.safety.readings import Readings

WORTH_A_LIST = 10
"""A kind is listed if at least this many of its objects are wanted. Fewer are read by name."""
MAX_SHARED_BYTES = 2 * 2**20
"""A list that jobs share is cut off after this much JSON."""

_MADE_AGAIN_BY = {
    ("apps", "Deployment"): {"ReplicaSet"},
    ("apps", "ReplicaSet"): {"Pod"},
    ("apps", "StatefulSet"): {"Pod", "ControllerRevision"},
    ("apps", "DaemonSet"): {"Pod", "ControllerRevision"},
    ("batch", "CronJob"): {"Job"},
    ("batch", "Job"): {"Pod"},
    ("", "ReplicationController"): {"Pod"},
    ("", "Service"): {"EndpointSlice"},
    ("", "Endpoints"): {"EndpointSlice"},
    ("", "Node"): {"Pod"},
    ("", "Pod"): {"PersistentVolumeClaim", "ResourceClaim"},
}
"""The kinds that Kubernetes' own controllers make for an object, by that object's API group and kind."""
_SETTINGS_OF_AN_ACCOUNT = ("imagePullSecrets", "automountServiceAccountToken")


def may_need_a_backup(outline: Obj) -> bool:
    """Tell from its metadata whether an object that goes along with another is worth reading."""
    if terminating(outline) or is_release(outline):  # A release is saved as its records.
        return False
    if reference := controller(outline):
        made_again = _MADE_AGAIN_BY.get((group_of(reference["apiVersion"]), reference["kind"]), ())
        return outline["kind"] not in made_again
    return not (comes_with_a_namespace(outline) and outline["kind"] == "ConfigMap")


def needs_a_backup(obj: Obj) -> bool:
    """Tell whether a whole object that goes along with another would be lost without a backup."""
    if not may_need_a_backup(obj):
        return False
    if type_of(obj) == ("", "Endpoints"):
        # Only the Endpoints of a Service without a selector are written by people.
        managers = {entry.get("manager") for entry in managed_fields(obj)}
        return CONTROLLER_MANAGER not in managers
    if comes_with_a_namespace(obj):
        # The account `default` is made again, but without what people have added to it.
        return bool(labels(obj) or annotations(obj) or any(name in obj for name in _SETTINGS_OF_AN_ACCOUNT))
    return True


def from_shared_lists(readings: Readings, outlines: Iterable[Obj]) -> dict[str, Obj]:
    """Return, by UID, those of the objects that are cheap to get whole, because many jobs want some of their kind.

    When a sweep finds a hundred releases due, each has a job that wants one object of each kind. After the first few of
    those, one list serves them all. An object is returned only in the very version that its outline has.
    """
    found = {}
    for outline in outlines:
        resource = readings.cluster.resource(outline["apiVersion"], outline["kind"])
        namespace = outline["metadata"].get("namespace")
        times_wanted = readings.read(("wanted whole", str(resource), namespace), count).value
        if next(times_wanted) < WORTH_A_LIST:
            continue
        list_some = partial(_first_of_a_list, readings.cluster, resource, namespace)
        listed = readings.read(("whole", str(resource), namespace), list_some).value
        whole = listed.pop(cache_key(outline), None)
        if whole and whole["metadata"].get("resourceVersion") == outline["metadata"].get("resourceVersion"):
            found[cache_key(outline)] = whole
    return found


def _first_of_a_list(cluster: Cluster, resource: Resource, namespace: str | None) -> dict[str, Obj]:
    """List as many objects as `MAX_SHARED_BYTES` allows. A failure is ignored, as the rest is read by name."""
    found = {}
    size = 0
    with suppress(DeadheadError), collect_warnings():
        for obj in cluster.list(resource, namespace):
            found[cache_key(obj)] = obj
            size += len(orjson.dumps(obj))
            if size > MAX_SHARED_BYTES:
                break
    return found


def read_whole(cluster: Cluster, outlines: Iterable[Obj]) -> Iterator[Obj]:
    """Yield the whole of each object that still exists, holding no more than one page of a list at a time.

    This only lists, because Deadhead's roles grant `list` on more kinds than `get`.
    """
    by_type = defaultdict[tuple[str, str], dict[str, Obj]](dict)
    for outline in outlines:
        by_type[outline["apiVersion"], outline["kind"]][cache_key(outline)] = outline["metadata"]

    for (api_version, kind), wanted in by_type.items():
        resource = cluster.resource(api_version, kind)
        namespaces = {metadata.get("namespace") for metadata in wanted.values()}
        found: Iterable[Obj | None]
        if len(wanted) >= WORTH_A_LIST:
            found = cluster.list(resource, namespaces.pop() if len(namespaces) == 1 else None)
        else:
            found = (cluster.find(resource, named.get("namespace"), named["name"]) for named in wanted.values())
        yield from (obj for obj in _without_warnings(found) if obj and cache_key(obj) in wanted)


def _without_warnings(objects: Iterable[Obj | None]) -> Iterator[Obj | None]:
    """Drop the server's warnings about deprecated kinds while each object is read, but not while the caller has it."""
    remaining = iter(objects)
    while True:
        with collect_warnings():
            try:
                obj = next(remaining)
            except StopIteration:
                return
        yield obj
