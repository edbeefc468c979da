"""Names the types of Kubernetes objects, and reads the fields that all objects share.

An object is plain JSON, an `Obj`. Deadhead handles any kind, custom ones included, so it has no class for each kind.
"""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote

from deadhead.base.errors import InvalidInput
from deadhead.base.text import printable, shorten
from deadhead.base.times import format_time, parse_time

Obj = dict[str, Any]

# Regular expressions for the name of a namespace, and for the value of a label that is not empty.
DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
LABEL_VALUE = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
RBAC_GROUP = "rbac.authorization.k8s.io"


@dataclass(frozen=True)
class Resource:
    """A type of object in one API version, which is all that a request needs to address its objects.

    It comes from a cluster's discovery, or is one of the constants below. As text it is `deployments.apps`, which is
    the same in every version.
    """

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True
    verbs: frozenset[str] = frozenset()
    """The verbs that the server supports. The constants below leave them empty."""
    aliases: tuple[str, ...] = field(default=(), compare=False)
    """The singular and the short names. The constants below leave these empty too."""
    has_status: bool = field(default=False, compare=False)
    """Whether discovery lists a `status` subresource. The constants below leave it False."""

    @cached_property
    def group(self) -> str:
        return group_of(self.api_version)

    @cached_property
    def is_custom(self) -> bool:
        """Whether the group is none of Kubernetes' own, which either have no dot or end in `.k8s.io`."""
        return "." in self.group and not self.group.endswith(".k8s.io")

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        """Build the URL path of one object, or of a collection if `name` is None.

        Only None means "all". A blank name or namespace raises InvalidInput, as it would turn a request for one object
        into a request for many. So does any other text that could change the path's meaning.
        """
        parts = ["apis" if self.group else "api", *self.api_version.split("/", 1)]
        if self.namespaced and (namespace is not None or name is not None):
            parts += ["namespaces", namespace or ""]
        parts.append(self.plural)
        if name is not None:
            parts.append(name)
        segments = list(map(_path_segment, parts))
        if not all(segments):
            raise InvalidInput(f"{self.kind} {name!r} in namespace {namespace!r} is not a valid address")
        return "/" + "/".join(segments)

    def path_of(self, obj: Obj) -> str:
        """Build the URL path of an object. One without a name is refused, and never taken for the collection."""
        return self.path(obj["metadata"].get("namespace"), obj["metadata"].get("name") or "")


@lru_cache(maxsize=1024)
def _path_segment(part: str) -> str:
    """Escape one segment of a URL path, or return "" if the text cannot be a segment."""
    if part.strip() in ("", ".", "..") or "/" in part:
        return ""
    return quote(part, safe=":")


POD = Resource("v1", "Pod", "pods")
NAMESPACE = Resource("v1", "Namespace", "namespaces", namespaced=False)
CONFIG_MAP = Resource("v1", "ConfigMap", "configmaps")
SHOOT = Resource("core.gardener.cloud/v1beta1", "Shoot", "shoots")
SECRET = Resource("v1", "Secret", "secrets")
CLAIM = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUME = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
SNAPSHOT_CONTENT = Resource(
    "snapshot.storage.k8s.io/v1", "VolumeSnapshotContent", "volumesnapshotcontents", namespaced=False
)
SERVICE = Resource("v1", "Service", "services")
NODE = Resource("v1", "Node", "nodes", namespaced=False)
EVENT = Resource("v1", "Event", "events")
API_SERVICE = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices", namespaced=False)
CRD = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False)
DEPLOYMENT = Resource("apps/v1", "Deployment", "deployments")
STATEFUL_SET = Resource("apps/v1", "StatefulSet", "statefulsets")
DAEMON_SET = Resource("apps/v1", "DaemonSet", "daemonsets")
CRON_JOB = Resource("batch/v1", "CronJob", "cronjobs")
JOB = Resource("batch/v1", "Job", "jobs")
REPLICA_SET = Resource("apps/v1", "ReplicaSet", "replicasets")
REPLICATION_CONTROLLER = Resource("v1", "ReplicationController", "replicationcontrollers")
SERVICE_ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")
ROLE = Resource(f"{RBAC_GROUP}/v1", "Role", "roles")
CLUSTER_ROLE = Resource(f"{RBAC_GROUP}/v1", "ClusterRole", "clusterroles", namespaced=False)


@lru_cache(maxsize=1024)
def group_of(api_version: str) -> str:
    """Return `apps` for `apps/v1`, and "" for the core group's `v1`."""
    group, _, _ = api_version.rpartition("/")
    return group


def version_of(api_version: str) -> str:
    """Return `v1` for `apps/v1`, and for `v1`."""
    _, _, version = api_version.rpartition("/")
    return version


def type_of(obj: Obj) -> tuple[str, str]:
    """Return the object's group and kind."""
    return group_of(obj["apiVersion"]), obj["kind"]


def is_a(resource: Resource, obj: Obj) -> bool:
    """Tell whether the object is of the resource's group and kind, in whichever version."""
    return type_of(obj) == (resource.group, resource.kind)


def dig(obj: Any, *keys: str) -> Any:
    """Follow `keys` through nested mappings. Return None if a key is missing, or a value on the way is no mapping."""
    for key in keys:
        obj = obj.get(key) if isinstance(obj, dict) else None
    return obj


def cache_key(obj: Obj) -> str:
    """Return the object's UID. Where an aggregated API gives it none, return its kind, namespace and name instead."""
    metadata = obj["metadata"]
    return metadata.get("uid") or f"{obj['kind']}/{metadata.get('namespace')}/{metadata.get('name')}"


def labels(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def created_at(obj: Obj) -> float:
    """Return when the object was created, or 0 if it does not say."""
    return parse_time(obj["metadata"].get("creationTimestamp")) or 0


def condition(obj: Obj, condition_type: str) -> Obj | None:
    """Return the entry of `status.conditions` that has this type, whatever its status."""
    conditions = dig(obj, "status", "conditions") or ()
    return next((entry for entry in conditions if entry.get("type") == condition_type), None)


def true_condition(obj: Obj, condition_type: str) -> Obj | None:
    """Return the object's condition of that type, but only if its status is True."""
    found = condition(obj, condition_type)
    return found if found and found.get("status") == "True" else None


def controller(obj: Obj) -> Obj | None:
    """Return the owner reference that points to the object's controller, if it has one."""
    references = obj["metadata"].get("ownerReferences") or ()
    return next((reference for reference in references if reference.get("controller")), None)


def terminating(obj: Obj) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))


def proves_gone(reply: Obj, uid: str) -> bool:
    """Tell whether the reply to a DELETE proves that the object with this UID is gone.

    The API server answers with a Status that has the UID only once the object has left its storage.
    """
    is_success = reply.get("kind") == "Status" and reply.get("status") == "Success"
    return is_success and dig(reply, "details", "uid") == uid


def is_removed_at_once(pod: Obj) -> bool:
    """Tell whether a pod is deleted with no grace period and no finalizer to wait for.

    The server removes such a pod within the very request that gave it this state.
    """
    metadata = pod["metadata"]
    return metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")


def object_name(kind: str, namespace: str | None, name: str | None) -> str:
    """Name an object for a message, as in `Pod shop/web-0`. Any part may be missing."""
    qualified_name = "/".join(filter(None, (namespace, name)))
    return f"{kind} {qualified_name}".strip()


def describe(obj: Obj) -> str:
    """Name an object for a message, as in `Pod shop/web-0`."""
    return object_name(obj["kind"], obj["metadata"].get("namespace"), obj["metadata"].get("name"))


def describe_finalizers(obj: Obj) -> str:
    """List an object's finalizers for a message. A Namespace has some of its finalizers in its `spec`.

    A Namespace's own finalizer only waits for its contents. Its conditions say what is left, or what has failed.
    """
    conditions = dig(obj, "status", "conditions") if obj.get("kind") == NAMESPACE.kind else None
    obstacles = [
        shorten(condition["message"], 300)
        for condition in conditions or ()
        if condition.get("status") == "True" and condition.get("message")
    ]
    finalizers = obj["metadata"].get("finalizers") or dig(obj, "spec", "finalizers")
    if not finalizers and "spec" not in obj and obj.get("kind") == NAMESPACE.kind:  # Only its metadata was read.
        return "it goes once it is empty"
    listed = f"finalizers: {', '.join(finalizers)}" if finalizers else "no finalizers"
    return "; ".join([*obstacles, listed])


def kubernetes_event_about(
    obj: Obj, name: str, severity: str, reason: str, message: str, now: float, in_own_namespace: bool = False
) -> Obj:
    """Build the manifest of a Kubernetes Event about an object.

    Give a repeat of an Event the same `name`, and the server keeps only one. An Event about a cluster-scoped object is
    put in the namespace `default`. With `in_own_namespace`, one about a Namespace is put in that namespace instead.
    """
    reference = {key: obj["metadata"][key] for key in ("namespace", "name", "uid") if key in obj["metadata"]}
    if in_own_namespace and (obj["apiVersion"], obj["kind"]) == ("v1", "Namespace"):
        reference["namespace"] = reference["name"]
    return {
        "apiVersion": EVENT.api_version,
        "kind": EVENT.kind,
        "metadata": {"namespace": reference.get("namespace", "default"), "name": name},
        "involvedObject": {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **reference},
        "type": severity,
        "reason": reason,
        "message": shorten(printable(message)),
        "source": {"component": "deadhead"},
        "count": 1,
        "firstTimestamp": format_time(now),
        "lastTimestamp": format_time(now),
    }
