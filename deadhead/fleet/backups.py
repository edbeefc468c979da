"""The manifest that is saved before an object is deleted, and from which it can be made again."""

from deadhead.kube.objects import Obj, dig

SECRET_NOTICE = "no backup: Secret data is never saved"

SECRET_KINDS = {"Secret": "", "InternalSecret": "core.gardener.cloud", "ShootState": "core.gardener.cloud"}
"""Each with its API group."""

_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "finalizers")
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


def is_secret(obj: Obj) -> bool:
    """Whether its values must never be saved or shown."""
    return (obj["kind"], obj["apiVersion"].rpartition("/")[0]) in SECRET_KINDS.items()


def restorable(obj: Obj) -> Obj:
    """`obj` without what the server assigned. Owners are left out, as a dead one would have it collected."""
    manifest = {name: value for name, value in obj.items() if name != "status"}
    manifest["metadata"] = {name: obj["metadata"][name] for name in _KEPT_METADATA if name in obj["metadata"]}
    match obj["apiVersion"], obj["kind"]:
        case "v1", "Service" if dig(obj, "spec", "clusterIP") != "None":
            manifest["spec"] = {k: v for k, v in obj["spec"].items() if k not in ("clusterIP", "clusterIPs")}
        case "batch/v1", "Job" if not dig(obj, "spec", "manualSelector"):
            manifest["spec"].pop("selector", None)
            for metadata in (manifest["metadata"], dig(manifest, "spec", "template", "metadata")):
                for label in _JOB_LABELS:
                    (dig(metadata, "labels") or {}).pop(label, None)
    return manifest


def field_owners(obj: Obj) -> list[Obj]:
    return [each for each in obj["metadata"].get("managedFields") or () if not each.get("subresource")]
