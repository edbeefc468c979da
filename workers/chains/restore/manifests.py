"""Turns a saved object into the manifest that creates it again. Nothing here makes a request.

A manifest keeps what the object's author wrote, and drops what the server or a controller had chosen, since that may
be taken or untrue by now. Where a field can be either, such as a Service's node port, the object's `managedFields`
tell: the server records no manager for a value that it has assigned itself.

Owner references are left out here, because the garbage collector deletes an object whose owning object is missing.
`ownership` puts them back once the new UIDs are known.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import NamedTuple

import orjson

from deadhead.kube.mark_keys import HOOKS_DONE, NOTIFIED_FOR, REJECTED, WARNED_FOR
from deadhead.kube.objects import RBAC_GROUP, Obj, dig, type_of
from deadhead.kube.provenance import managed_fields
from deadhead.kube.sizes import has_finished

RESTORED_GATE = "deadhead.io/restored"
"""This scheduling gate keeps a restored pod from running again."""

_AUTHORS_METADATA = ("name", "generateName", "namespace", "labels", "annotations", "finalizers")
_CONTROLLERS_ANNOTATIONS = {
    WARNED_FOR,
    NOTIFIED_FOR,
    REJECTED,
    HOOKS_DONE,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "endpoints.kubernetes.io/last-change-trigger-time",
    "kubernetes.io/service-account.uid",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
}
_CONTROLLERS_FINALIZERS = {
    "batch.kubernetes.io/job-tracking",
    "foregroundDeletion",
    "kubernetes.io/pv-protection",
    "kubernetes.io/pvc-protection",
    "orphan",
    "service.kubernetes.io/load-balancer-cleanup",
}
_GENERATED_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
"""The API server puts a Kubernetes Job's UID in these labels, and refuses a new Job that has the old UID there."""
_TOKEN_VOLUME_PREFIX = "kube-api-access-"


class Restorable(NamedTuple):
    """What `restorable` makes of a saved object."""

    manifest: Obj
    differences: list[str]
    """How the new object will differ from the old one, in words. They have none of the object's values."""


def restorable(saved: Obj) -> Restorable:
    """Make the manifest for a saved object, which is left as it is."""
    manifest = deepcopy({name: value for name, value in saved.items() if name not in ("status", "metadata")})
    manifest["metadata"] = _authors_metadata(saved["metadata"])
    adjust = _ADJUSTMENTS.get(type_of(saved))
    differences = list(adjust(manifest, saved)) if adjust else []
    return Restorable(manifest, differences)


def authors_managed_fields(saved: Obj) -> list[Obj]:
    """Return the object's `managedFields`, without the entries for subresources such as `status`."""
    return [entry for entry in managed_fields(saved) if not entry.get("subresource")]


def _authors_metadata(saved: Obj) -> Obj:
    metadata = deepcopy({name: saved[name] for name in _AUTHORS_METADATA if name in saved})
    metadata["annotations"] = {
        key: value for key, value in (saved.get("annotations") or {}).items() if key not in _CONTROLLERS_ANNOTATIONS
    }
    metadata["finalizers"] = [name for name in saved.get("finalizers") or () if name not in _CONTROLLERS_FINALIZERS]
    return {name: value for name, value in metadata.items() if value}


def _was_written(saved: Obj, *path: str) -> bool:
    """Tell whether a client has written the field of the spec at that path, as `managedFields` spells it."""
    return any(dig(entry, "fieldsV1", "f:spec", *path) is not None for entry in authors_managed_fields(saved))


def _drop_unless_written(manifest: Obj, saved: Obj, *names: str) -> bool:
    """Drop the fields of the spec, unless a client has written one of them. Tell whether any was dropped."""
    if any(_was_written(saved, f"f:{name}") for name in names):
        return False
    dropped = [manifest["spec"].pop(name, None) for name in names]
    return any(dropped)


# Each of these changes the manifest of one kind in place, and yields the differences that a person should know of.


def _service(manifest: Obj, saved: Obj) -> Iterator[str]:
    spec = manifest["spec"]
    is_headless = spec.get("clusterIP") == "None"
    if not is_headless and _drop_unless_written(manifest, saved, "clusterIP", "clusterIPs"):
        yield "it has a new cluster IP"

    has_new_ports = _drop_unless_written(manifest, saved, "healthCheckNodePort")
    for port in spec.get("ports") or ():
        key = orjson.dumps({"port": port["port"], "protocol": port.get("protocol", "TCP")}).decode()
        if "nodePort" in port and not _was_written(saved, "f:ports", f"k:{key}", "f:nodePort"):
            del port["nodePort"]
            has_new_ports = True
    if has_new_ports:
        yield "it has new node ports"
    if spec.get("type") == "LoadBalancer":
        yield "its load balancer is new, and may have another address"


def _pod(manifest: Obj, saved: Obj) -> Iterator[str]:
    spec = manifest["spec"]
    # Admission works these out again, and refuses a pod that brings other values.
    for name in ("priority", "preemptionPolicy", "overhead", "nodeName"):
        _drop_unless_written(manifest, saved, name)
    _drop_token_volume(spec)
    if spec.pop("ephemeralContainers", None):
        yield "it lacks its ephemeral containers, which no new pod may have"

    if has_finished(saved):
        spec.pop("nodeName", None)
        spec["schedulingGates"] = [{"name": RESTORED_GATE}]
        yield f"it does not run again until its scheduling gate {RESTORED_GATE} is removed"


def _drop_token_volume(spec: Obj) -> None:
    """Drop the volume that admission adds for the service account's token, and the mounts of that volume."""

    def without_it(entries: list[Obj]) -> list[Obj]:
        return [entry for entry in entries if not entry["name"].startswith(_TOKEN_VOLUME_PREFIX)]

    if "volumes" in spec:
        spec["volumes"] = without_it(spec["volumes"])
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        if "volumeMounts" in container:
            container["volumeMounts"] = without_it(container["volumeMounts"])


def _job(manifest: Obj, saved: Obj) -> Iterator[str]:
    spec = manifest["spec"]
    if not spec.get("manualSelector"):
        spec.pop("selector", None)
        for metadata in (manifest["metadata"], dig(spec, "template", "metadata")):
            for label in _GENERATED_JOB_LABELS:
                (dig(metadata, "labels") or {}).pop(label, None)
    if has_finished(saved):
        spec["suspend"] = True
        yield "suspended, so that it does not run again until spec.suspend is false"


def _deployment(manifest: Obj, _saved: Obj) -> Iterator[str]:
    if manifest["spec"].get("paused"):
        yield "it is paused, and has no pods until its rollout is resumed"


def _secret(manifest: Obj, _saved: Obj) -> Iterator[str]:
    if manifest.get("type") == "kubernetes.io/service-account-token":
        manifest.pop("data", None)
        yield "it gets a new token, as the old one is no longer valid"


def _volume(manifest: Obj, _saved: Obj) -> Iterator[str]:
    # The claim's name stays, so that no other claim is given the volume's data.
    if claim := manifest["spec"].get("claimRef"):
        claim.pop("uid", None)
        claim.pop("resourceVersion", None)
    if manifest["spec"].get("persistentVolumeReclaimPolicy") != "Retain":
        yield "its storage was not retained, and may be gone"


def _volume_snapshot(manifest: Obj, _saved: Obj) -> Iterator[str]:
    if dig(manifest, "spec", "source", "persistentVolumeClaimName"):
        yield "it is a new snapshot, of its claim as that is now"


def _cluster_role(manifest: Obj, _saved: Obj) -> Iterator[str]:
    if manifest.get("aggregationRule"):
        manifest.pop("rules", None)
    yield from ()


def _node(manifest: Obj, _saved: Obj) -> Iterator[str]:
    dropped = [manifest.get("spec", {}).pop(name, None) for name in ("podCIDR", "podCIDRs")]
    if any(dropped):
        yield "it gets a new range of pod addresses"


_ADJUSTMENTS: dict[tuple[str, str], Callable[[Obj, Obj], Iterator[str]]] = {
    ("", "Node"): _node,
    ("", "PersistentVolume"): _volume,
    ("", "Pod"): _pod,
    ("", "Secret"): _secret,
    ("", "Service"): _service,
    ("apps", "Deployment"): _deployment,
    ("batch", "Job"): _job,
    (RBAC_GROUP, "ClusterRole"): _cluster_role,
    ("snapshot.storage.k8s.io", "VolumeSnapshot"): _volume_snapshot,
}
"""By API group and kind. A claim depends on what has become of its volume, and is left to `claims`."""
