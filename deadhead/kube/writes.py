"""Every request that changes a cluster. Only the guard may import this, and import-linter checks that."""

from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource
from deadhead.kube.patches import APPLY, apply_body, apply_query
from deadhead.kube.transport import METADATA

MANAGER = "deadhead"


def _as_read(obj: Obj) -> Obj:
    """Makes the server refuse the write unless the object is still the very one that was read."""
    return {"uid": obj["metadata"]["uid"], "resourceVersion": obj["metadata"]["resourceVersion"]}


def delete(cluster: Cluster, resource: Resource, obj: Obj, *, force: bool = False) -> Obj:
    options = {"preconditions": _as_read(obj), "propagationPolicy": "Background"}
    body = options | {"gracePeriodSeconds": 0} if force else options
    return cluster._transport.request("DELETE", resource.path_of(obj), body=body, accept=METADATA)


def patch(cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, subresource: str = "") -> Obj:
    """A JSON merge patch, which both CRDs and aggregated APIs accept."""
    body = changes | {"metadata": changes.get("metadata", {}) | _as_read(obj)}
    path = resource.path_of(obj) + (f"/{subresource}" if subresource else "")
    return cluster._transport.request(
        "PATCH", path, {"fieldManager": MANAGER}, body, content_type="application/merge-patch+json"
    )


def apply(cluster: Cluster, resource: Resource, manifest: Obj, manager: str, *, force: bool = False) -> Obj:
    path, query = resource.path_of(manifest), apply_query(manager, force)
    return cluster._transport.request("PATCH", path, query, apply_body(manifest), content_type=APPLY)


def create(cluster: Cluster, resource: Resource, manifest: Obj, manager: str = MANAGER) -> Obj:
    path = resource.path(manifest["metadata"].get("namespace"))
    return cluster._transport.request("POST", path, {"fieldManager": manager}, manifest)
