"""The manifest that is saved before an object is deleted, and from which it can be made again."""

from collections import Counter

from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, cache_key, controller, dig, terminating
from deadhead.kube.secrets import is_secret, is_secret_kind
from deadhead.kube.sizes import freed_by, has_finished
from deadhead.safety.contents import comes_with_a_namespace, contents
from deadhead.schema.policy.general import Protect

SECRET_NOTICE = "no backup: Secret data is never saved"
RESTORED_GATE = "deadhead.io/restored"

_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "finalizers")
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


def backup_of(cluster: Cluster, obj: Obj, action: str, protect: Protect) -> tuple[Obj, dict[str, int]]:
    """With what its deletion frees. That of a Namespace or CRD holds its contents, but what controllers make."""
    inside = contents(cluster, obj, protect, whole=lambda kind: not is_secret_kind(kind))
    leaves = [each for each in inside if each["kind"] in ("Pod", "PersistentVolumeClaim")]
    freed = dict(sum((Counter(freed_by(each)) for each in (obj, *leaves)), Counter[str]()))
    selecting = {
        each["metadata"]["name"] for each in inside if each["kind"] == "Service" and dig(each, "spec", "selector")
    }

    def comes_by_itself(each: Obj) -> bool:
        endpoints = each["kind"] == "Endpoints" and each["metadata"]["name"] in selecting
        return endpoints or bool(controller(each)) or comes_with_a_namespace(each)

    own = {cache_key(each): each for each in inside if not (comes_by_itself(each) or terminating(each))}
    backup = {"cluster": cluster.name, "identity": cluster.identity(), "action": action, **_saved(obj)}
    if own:
        backup["contents"] = {uid: _saved(each) for uid, each in own.items() if not is_secret(each)}
        backup["secrets"] = len(own) - len(backup["contents"])
    return backup, freed


def hold_back(saved: Obj) -> str:
    """Keeps work that had finished from running again, and says how. An older backup does not say whether it had."""
    manifest = saved["manifest"]
    match (manifest["apiVersion"], manifest["kind"]) if saved.get("finished", True) else None:
        case "batch/v1", "Job":
            manifest["spec"]["suspend"] = True
            return "suspended, so that it does not run again until spec.suspend is false"
        case "v1", "Pod" if manifest["spec"].get("restartPolicy") != "Always":
            manifest["spec"].pop("nodeName", None)
            manifest["spec"]["schedulingGates"] = [{"name": RESTORED_GATE}]
            return f"it does not run again until its scheduling gate {RESTORED_GATE} is removed"
    return ""


def _saved(obj: Obj) -> Obj:
    return {"managedFields": field_owners(obj), "finished": has_finished(obj), "manifest": restorable(obj)}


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
