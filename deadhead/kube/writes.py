"""Sends every request that changes a cluster. Only the guard may import this module, and import-linter checks that.

These functions do not wait for the cluster's rate limit, because the guard has done so before it took the permit.
"""

from contextlib import suppress

from deadhead.base.errors import Gone, Transient
from deadhead.kube.cluster import Cluster
from deadhead.kube.helm.reading import records_of
from deadhead.kube.helm.releases import DRIVERS, helm_is_at_work, holds_releases, labels_for, release_from
from deadhead.kube.objects import EVENT, Obj, Resource, describe
from deadhead.kube.patches import APPLY, apply_body, apply_query
from deadhead.kube.provenance import OUR_FIELD_MANAGER
from deadhead.kube.queries import with_type
from deadhead.kube.transport import METADATA

_MERGE_PATCH = "application/merge-patch+json"


def _preconditions(obj: Obj) -> Obj:
    """Return the fields that make the server refuse a write, with a 409, if the object has changed or been replaced."""
    return {"uid": obj["metadata"]["uid"], "resourceVersion": obj["metadata"]["resourceVersion"]}


def delete(cluster: Cluster, resource: Resource, obj: Obj, *, force: bool = False) -> Obj:
    """Delete the object if it is still as it was read. With `force`, it gets no grace period.

    Its dependents are deleted in the background. The reply is a Status, or the object's metadata.
    """
    options: Obj = {"preconditions": _preconditions(obj), "propagationPolicy": "Background"}
    if force:
        options["gracePeriodSeconds"] = 0
    return cluster._transport.request("DELETE", resource.path_of(obj), body=options, accept=METADATA)


def patch(cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, subresource: str = "") -> Obj:
    """Change the object if it is still as it was read, by a JSON merge patch, which CRDs and aggregated APIs accept."""
    if holds_releases(resource):
        return _annotate_release(cluster, obj, changes["metadata"]["annotations"])
    metadata = changes.get("metadata", {}) | _preconditions(obj)
    body = changes | {"metadata": metadata}
    path = resource.path_of(obj)
    if subresource:
        path += f"/{subresource}"
    return cluster._transport.request(
        "PATCH", path, {"fieldManager": OUR_FIELD_MANAGER}, body, content_type=_MERGE_PATCH
    )


def patch_metadata(cluster: Cluster, resource: Resource, obj: Obj, metadata: Obj) -> Obj:
    """Change the metadata of the object with that UID, in whichever version it is. The reply has only its metadata."""
    body = {"metadata": metadata | {"uid": obj["metadata"]["uid"]}}
    query = {"fieldManager": OUR_FIELD_MANAGER}
    return cluster._transport.request(
        "PATCH", resource.path_of(obj), query, body, accept=METADATA, content_type=_MERGE_PATCH
    )


def apply(cluster: Cluster, resource: Resource, manifest: Obj, manager: str, *, force: bool = False) -> Obj:
    """Create or update an object by a server-side apply. With `force`, take over fields from other field managers."""
    path = resource.path_of(manifest)
    query = apply_query(manager, force)
    return cluster._transport.request("PATCH", path, query, apply_body(manifest), content_type=APPLY)


def create(cluster: Cluster, resource: Resource, manifest: Obj, manager: str = OUR_FIELD_MANAGER) -> Obj:
    """Create an object, and raise Conflict if one of its name exists."""
    path = resource.path(manifest["metadata"].get("namespace"))
    return cluster._transport.request("POST", path, {"fieldManager": manager}, manifest)


def post_event(cluster: Cluster, event: Obj) -> None:
    """Create a Kubernetes Event, and raise Conflict if it exists. The server need not send all of it back."""
    path = EVENT.path(event["metadata"].get("namespace"))
    cluster._transport.request("POST", path, {"fieldManager": OUR_FIELD_MANAGER}, event, accept=METADATA)


def _annotate_release(cluster: Cluster, release: Obj, annotations: dict[str, str | None]) -> Obj:
    """Annotate a release's newest record, if that is still as it was read. Return the release as it then is.

    A mark that must outlast the next deploy also becomes a label on every record. An upgrade takes its labels from the
    newest record, and a rollback from an older one.
    """
    if helm_is_at_work(release):
        raise Transient(f"a Helm command is working on {describe(release)}, and would overwrite its marks")
    metadata = release["metadata"]
    records = records_of(cluster, metadata["namespace"], metadata["name"])
    if not records:
        raise Gone(f"{describe(release)} is gone")
    *older_records, newest = records
    storage = DRIVERS[newest["kind"].lower()]

    labels = labels_for(annotations)
    if labels:
        for record in older_records:
            with suppress(Gone):
                patch_metadata(cluster, DRIVERS[record["kind"].lower()], record, {"labels": labels})
    changes = {"annotations": annotations, "labels": labels, "resourceVersion": metadata["resourceVersion"]}
    return release_from(with_type(patch_metadata(cluster, storage, newest, changes), storage))
