"""Objects are plain JSON. This names their types and reads their common fields."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from deadhead.base.errors import InvalidInput
from deadhead.base.text import printable, shorten
from deadhead.base.times import format_time

Obj = dict[str, Any]

DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
LABEL_VALUE = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
RBAC_GROUP = "rbac.authorization.k8s.io"


@dataclass(frozen=True)
class Resource:
    """A type of object, and where it is served."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True
    verbs: frozenset[str] = frozenset()
    """Known only when the resource came from discovery."""
    aliases: tuple[str, ...] = field(default=(), compare=False)
    """Its singular and short names. Likewise."""

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    @property
    def is_custom(self) -> bool:
        """Its group is none of Kubernetes' own."""
        return "." in self.group and not self.group.endswith(".k8s.io")

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        """None means "all". A blank must never do so, and is refused."""
        parts = ["apis" if self.group else "api", *self.api_version.split("/", 1)]
        if self.namespaced and (namespace is not None or name is not None):
            parts += ["namespaces", namespace or ""]
        parts += [self.plural] if name is None else [self.plural, name]
        if None in (segments := list(map(_segment, parts))):
            raise InvalidInput(f"{self.kind} {name!r} in namespace {namespace!r} is not a valid address")
        return "/" + "/".join(filter(None, segments))

    def path_of(self, obj: Obj) -> str:
        return self.path(obj["metadata"].get("namespace"), obj["metadata"].get("name") or "")


@lru_cache(1024)
def _segment(part: str) -> str | None:
    return None if part.strip() in ("", ".", "..") or "/" in part else quote(part, safe=":")


POD = Resource("v1", "Pod", "pods")
NAMESPACE = Resource("v1", "Namespace", "namespaces", namespaced=False)
CONFIG_MAP = Resource("v1", "ConfigMap", "configmaps")
SHOOT = Resource("core.gardener.cloud/v1beta1", "Shoot", "shoots")
SECRET = Resource("v1", "Secret", "secrets")
CLAIM = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUME = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
SNAPSHOT_CONTENT = Resource("snapshot.storage.k8s.io/v1", "VolumeSnapshotContent", "volumesnapshotcontents", False)
NODE = Resource("v1", "Node", "nodes", namespaced=False)
EVENT = Resource("v1", "Event", "events")
API_SERVICE = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices", namespaced=False)
CRD = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False)


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def type_of(obj: Obj) -> tuple[str, str]:
    """Its group and its kind."""
    return group_of(obj["apiVersion"]), obj["kind"]


def is_a(resource: Resource, obj: Obj) -> bool:
    return type_of(obj) == (resource.group, resource.kind)


def dig(obj: Any, *keys: str) -> Any:
    """The value under `keys`, or None if any step is missing."""
    for key in keys:
        obj = obj.get(key) if isinstance(obj, dict) else None
    return obj


def cache_key(obj: Obj) -> str:
    """Its UID, or its name where an aggregated API gives it none."""
    metadata = obj["metadata"]
    return metadata.get("uid") or f"{obj['kind']}/{metadata.get('namespace')}/{metadata.get('name')}"


def labels(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def condition(obj: Obj, kind: str) -> Obj | None:
    return next((each for each in dig(obj, "status", "conditions") or () if each.get("type") == kind), None)


def controller(obj: Obj) -> Obj | None:
    """The owner reference of the object's controller."""
    return next((ref for ref in obj["metadata"].get("ownerReferences") or () if ref.get("controller")), None)


def terminating(obj: Obj) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))


def proves_gone(reply: Obj, uid: str) -> bool:
    """The API server answers a DELETE with a Status that has the UID only once the object has left its storage."""
    return (reply.get("kind"), reply.get("status"), dig(reply, "details", "uid")) == ("Status", "Success", uid)


def leaving_now(pod: Obj) -> bool:
    """Whether the server removes the pod in the very request that gave it this state."""
    metadata = pod["metadata"]
    return metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")


def object_name(kind: str, namespace: str | None, name: str | None) -> str:
    """`Pod shop/web-0`."""
    return f"{kind} {'/'.join(filter(None, (namespace, name)))}".strip()


def describe(obj: Obj) -> str:
    return object_name(obj["kind"], obj["metadata"].get("namespace"), obj["metadata"].get("name"))


def describe_finalizers(obj: Obj) -> str:
    finalizers = obj["metadata"].get("finalizers") or dig(obj, "spec", "finalizers")
    return f"finalizers: {', '.join(finalizers)}" if finalizers else "no finalizers"


def event_about(obj: Obj, name: str, severity: str, reason: str, message: str, now: float, inside: bool = False) -> Obj:
    """A Kubernetes Event. Give a repeat the same name, and the server keeps one. A Namespace's may be `inside` it."""
    about = {key: obj["metadata"][key] for key in ("namespace", "name", "uid") if key in obj["metadata"]}
    if (obj["apiVersion"], obj["kind"]) == ("v1", "Namespace") and inside:
        about["namespace"] = about["name"]
    return {
        "apiVersion": EVENT.api_version,
        "kind": EVENT.kind,
        "metadata": {"namespace": about.get("namespace", "default"), "name": name},
        "involvedObject": {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **about},
        "type": severity,
        "reason": reason,
        "message": shorten(printable(message)),
        "source": {"component": "deadhead"},
        "count": 1,
        "firstTimestamp": format_time(now),
        "lastTimestamp": format_time(now),
    }
