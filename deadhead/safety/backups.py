"""Makes the backup that is saved before an object is deleted, and from which the object can be recreated.

A backup has the object's manifest, without what the server assigned. That of a Namespace or a CRD also has a manifest
for each object inside, except those that have a controller or that Kubernetes creates by itself. A Secret is never
saved.
"""

from collections import Counter

from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, cache_key, controller, dig, terminating
from deadhead.kube.secrets import is_secret, is_secret_kind
from deadhead.kube.sizes import freed_by, has_finished
from deadhead.safety.contents import comes_with_a_namespace, list_contents
from deadhead.schema.policy.general import Protect

SECRET_NOTICE = "no backup: Secret data is never saved"
RESTORED_GATE = "deadhead.io/restored"
"""This scheduling gate keeps a restored pod from running again."""

_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "finalizers")
_GENERATED_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
"""The API server puts a Kubernetes Job's UID in these labels, and refuses a new Job that has the old UID there."""


def backup_of(cluster: Cluster, obj: Obj, action: str, protect: Protect) -> tuple[Obj, dict[str, int]]:
    """Return the object's backup, and how much of each resource, such as CPU or storage, its deletion frees."""
    inside = list_contents(cluster, obj, protect, whole=lambda kind: not is_secret_kind(kind))

    # Pods and claims hold the resources. Counting their controllers as well would count those resources twice.
    consumers = [content for content in inside if content["kind"] in ("Pod", "PersistentVolumeClaim")]
    freed: Counter[str] = Counter()
    for consumer in (obj, *consumers):
        freed += Counter(freed_by(consumer))

    backup = {"cluster": cluster.name, "identity": cluster.identity(), "action": action, **_saved_form(obj)}
    worth_saving = _not_recreated_by_kubernetes(inside)
    if worth_saving:
        saved = {uid: _saved_form(content) for uid, content in worth_saving.items() if not is_secret(content)}
        backup["contents"] = saved
        backup["secrets"] = len(worth_saving) - len(saved)
    return backup, dict(freed)


def _not_recreated_by_kubernetes(objects: list[Obj]) -> dict[str, Obj]:
    """Return by UID the objects that nothing else would recreate, and that are not being deleted already."""
    services_with_selectors = {
        obj["metadata"]["name"] for obj in objects if obj["kind"] == "Service" and dig(obj, "spec", "selector")
    }

    def is_recreated(obj: Obj) -> bool:
        follows_a_service = obj["kind"] == "Endpoints" and obj["metadata"]["name"] in services_with_selectors
        return follows_a_service or bool(controller(obj)) or comes_with_a_namespace(obj)

    return {cache_key(obj): obj for obj in objects if not (is_recreated(obj) or terminating(obj))}


def keep_from_rerunning(saved: Obj) -> str:
    """Change a saved manifest so that a Kubernetes Job or a pod that had finished does not run again when restored.

    Return a sentence that says what was changed, or an empty string if nothing was.
    """
    manifest = saved["manifest"]
    # An older backup does not say whether its object had finished. Assuming that it had is the safe choice.
    if not saved.get("finished", True):
        return ""
    match manifest["apiVersion"], manifest["kind"]:
        case "batch/v1", "Job":
            manifest["spec"]["suspend"] = True
            return "suspended, so that it does not run again until spec.suspend is false"
        case "v1", "Pod" if manifest["spec"].get("restartPolicy") != "Always":
            manifest["spec"].pop("nodeName", None)
            manifest["spec"]["schedulingGates"] = [{"name": RESTORED_GATE}]
            return f"it does not run again until its scheduling gate {RESTORED_GATE} is removed"
    return ""


def _saved_form(obj: Obj) -> Obj:
    return {
        "managedFields": managed_fields_to_restore(obj),
        "finished": has_finished(obj),
        "manifest": restorable_manifest(obj),
    }


def restorable_manifest(obj: Obj) -> Obj:
    """Return the object's manifest, without what the server assigned.

    Owner references are left out too. If the owning object is gone, the garbage collector would delete the restored
    one.
    """
    manifest = {name: value for name, value in obj.items() if name != "status"}
    manifest["metadata"] = {name: obj["metadata"][name] for name in _KEPT_METADATA if name in obj["metadata"]}
    match obj["apiVersion"], obj["kind"]:
        case "v1", "Service" if dig(obj, "spec", "clusterIP") != "None":
            # Another Service may have the address by then. "None" is the author's choice, which makes it headless.
            addresses = ("clusterIP", "clusterIPs")
            manifest["spec"] = {name: value for name, value in obj["spec"].items() if name not in addresses}
        case "batch/v1", "Job" if not dig(obj, "spec", "manualSelector"):
            manifest["spec"].pop("selector", None)
            for metadata in (manifest["metadata"], dig(manifest, "spec", "template", "metadata")):
                labels = dig(metadata, "labels") or {}
                for label in _GENERATED_JOB_LABELS:
                    labels.pop(label, None)
    return manifest


def managed_fields_to_restore(obj: Obj) -> list[Obj]:
    """Return the object's `managedFields`, without the entries for subresources such as `status`."""
    entries = obj["metadata"].get("managedFields") or ()
    return [entry for entry in entries if not entry.get("subresource")]
