"""Cuts an object down to its outline, which is the part that a decision reads.

Evidence and stored jobs hold only outlines. That keeps a survey of a large cluster small in memory, and keeps the
contents of objects out of stored jobs.
"""

from functools import lru_cache

from deadhead.kube.helm.releases import is_release
from deadhead.kube.objects import POD, SECRET, Obj, annotations, controller, dig, is_a, type_of
from deadhead.kube.provenance import CONTROLLER_MANAGER, writers
from deadhead.safety.managers import (
    FLUX_FIELD_MANAGER,
    MANAGERS_KEYS,
    argo_cd_has_written,
    flux_has_written,
    release_recorded_by,
)
from deadhead.safety.marks import is_keep_key, is_mark

_TOKEN_ACCOUNT_ANNOTATION = "kubernetes.io/service-account.name"
"""A Secret with this annotation holds a token for the service account that the annotation names."""

_KEPT_METADATA = ("namespace", "name", "uid", "resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds")
_KEPT_REFERENCE_FIELDS = ("apiVersion", "kind", "name", "uid", "controller")
_VOLUME_TYPES_WITH_CLAIMS = ("ephemeral", "persistentVolumeClaim")


def outline_of(obj: Obj) -> Obj:
    """Return the object's identity, marks and owner references, in the shape of an object."""
    metadata = obj["metadata"]
    kept = {field: metadata[field] for field in _KEPT_METADATA if field in metadata}
    for place in ("labels", "annotations"):
        marks = {key: value for key, value in (metadata.get(place) or {}).items() if _matters_to_a_decision(key)}
        if place == "annotations":
            marks = {key: value for key, value in marks.items() if not _is_a_deployments_copy(obj, key)}
        if marks:
            kept[place] = marks

    # A Helm release is made from the labels and the age of its record, and only Flux's field manager marks a record.
    if release_recorded_by(obj) or is_release(obj):
        kept["labels"] = metadata.get("labels") or {}
        kept["creationTimestamp"] = metadata.get("creationTimestamp") or ""
        if flux_has_written(obj):
            kept["managedFields"] = [{"manager": FLUX_FIELD_MANAGER}]
    references = owner_references(obj)
    if references:
        kept["ownerReferences"] = [
            {key: reference[key] for key in _KEPT_REFERENCE_FIELDS if key in reference} for reference in references
        ]
    # Argo CD's instance label proves something only beside Argo CD's field manager.
    if "labels" in kept and argo_cd_has_written(obj):
        kept["managedFields"] = [{"manager": "argocd"}]

    outline = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": kept}
    if "spec" in obj and is_a(POD, obj):
        volumes: list[Obj] = [{source: {}} for source in _VOLUME_TYPES_WITH_CLAIMS if has_volume(obj, source)]
        outline["spec"] = {"nodeName": dig(obj, "spec", "nodeName"), "volumes": volumes}
    return outline


def owner_references(obj: Obj) -> list[Obj]:
    return obj["metadata"].get("ownerReferences") or []


def goes_by_name_with(obj: Obj) -> tuple[str, str] | None:
    """Return the kind and name of the object with which Kubernetes deletes this one, although no reference says so.

    That is the Service of Endpoints, and the service account of a token's Secret. Both are in the same namespace.
    """
    if type_of(obj) == ("", "Endpoints"):
        return "Service", obj["metadata"]["name"]
    account = annotations(obj).get(_TOKEN_ACCOUNT_ANNOTATION)
    return ("ServiceAccount", account) if account and is_a(SECRET, obj) else None


def has_volume(pod: Obj, source: str) -> bool:
    """Tell whether the pod has a volume of that type, such as `ephemeral`."""
    return any(source in volume for volume in dig(pod, "spec", "volumes") or ())


def could_run_twice(pod: Obj) -> bool:
    """Tell whether forcing the pod could leave it running beside its replacement, with the same identity or storage."""
    if not dig(pod, "spec", "nodeName") or pod["metadata"].get("deletionGracePeriodSeconds") == 0:
        # The pod has never run, or it has been forced already and only its finalizers hold it.
        return False
    in_a_statefulset = any(reference.get("kind") == "StatefulSet" for reference in owner_references(pod))
    return in_a_statefulset or any(has_volume(pod, source) for source in _VOLUME_TYPES_WITH_CLAIMS)


def _is_a_deployments_copy(obj: Obj, key: str) -> bool:
    """Tell whether Kubernetes has copied this keep mark from a Deployment to its ReplicaSet.

    The Deployment's own mark speaks for both. The copy outlives that mark, and would keep them for good.
    """
    if not is_keep_key(key) or type_of(obj) != ("apps", "ReplicaSet"):
        return False
    field_managers = {entry.get("manager") for entry in writers(obj, "annotations", key)}
    return dig(controller(obj), "kind") == "Deployment" and field_managers == {CONTROLLER_MANAGER}


@lru_cache(maxsize=8192)
def _matters_to_a_decision(key: str) -> bool:
    return key in MANAGERS_KEYS or key == _TOKEN_ACCOUNT_ANNOTATION or is_mark(key)
