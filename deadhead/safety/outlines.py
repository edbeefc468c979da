"""An outline is an object cut down to what a decision reads of it. Evidence and job records hold only outlines."""

from functools import lru_cache

from deadhead.kube.objects import POD, Obj, dig, is_a
from deadhead.safety.managers import MANAGERS_KEYS, argo_cd_has_written, release_recorded_by
from deadhead.safety.marks import is_mark

ACCOUNT_OF_A_TOKEN = "kubernetes.io/service-account.name"
"""The annotation of a Secret that the control plane fills with a token."""

_IDENTITY = ("namespace", "name", "uid", "resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds")
_REFERENCE = ("apiVersion", "kind", "name", "uid", "controller")
_CLAIMING_VOLUMES = ("ephemeral", "persistentVolumeClaim")


def outline_of(obj: Obj) -> Obj:
    metadata = obj["metadata"]
    slim = {field: metadata[field] for field in _IDENTITY if field in metadata}
    for place in ("labels", "annotations"):
        if marks := {key: value for key, value in (metadata.get(place) or {}).items() if _is_read(key)}:
            slim[place] = marks
    if release_recorded_by(obj):
        slim["labels"] = metadata.get("labels") or {}
    if references := owner_references(obj):
        slim["ownerReferences"] = [{key: ref[key] for key in _REFERENCE if key in ref} for ref in references]
    if "labels" in slim and argo_cd_has_written(obj):
        slim["managedFields"] = [{"manager": "argocd"}]
    outline = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": slim}
    if "spec" in obj and is_a(POD, obj):
        volumes: list[Obj] = [{source: {}} for source in _CLAIMING_VOLUMES if has_volume(obj, source)]
        outline["spec"] = {"nodeName": dig(obj, "spec", "nodeName"), "volumes": volumes}
    return outline


def owner_references(obj: Obj) -> list[Obj]:
    return obj["metadata"].get("ownerReferences") or []


def has_volume(pod: Obj, source: str) -> bool:
    """Tell whether the pod has a volume of that type, such as `ephemeral`."""
    return any(source in volume for volume in dig(pod, "spec", "volumes") or ())


def may_have_a_twin(pod: Obj) -> bool:
    """Tell whether a replacement of the pod would take its identity or its storage while it may still be running."""
    if not dig(pod, "spec", "nodeName") or pod["metadata"].get("deletionGracePeriodSeconds") == 0:
        return False  # It has never run, or it has been forced already and only its finalizers hold it.
    in_a_statefulset = any(reference.get("kind") == "StatefulSet" for reference in owner_references(pod))
    return in_a_statefulset or any(has_volume(pod, source) for source in _CLAIMING_VOLUMES)


@lru_cache(maxsize=8192)
def _is_read(key: str) -> bool:
    return key in MANAGERS_KEYS or key == ACCOUNT_OF_A_TOKEN or is_mark(key)
