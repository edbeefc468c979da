"""Finds signs on an object itself that it may be in use, although nothing mentions its name.

A controller may find the object by a label or by its type, or a manager may recreate it. Deadhead cannot know every
add-on's marks. So it lists the labels and annotations that only describe an object, and has doubts about any other.
"""

from collections.abc import Collection

from deadhead.base.patterns import matches
from deadhead.features.expiry.unused import Usage
from deadhead.kube.objects import Obj, annotations, labels
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.safety.managers import manager_of

_READ_BY_NAME = {
    "ConfigMap": (
        "kube-root-ca.crt",
        "aws-auth",
        "aws-logging",
        "istio-ca-root-cert",
        "openshift-service-ca.crt",
        "argocd-*",
    ),
    "Secret": ("argocd-*",),
    "ServiceAccount": ("default",),
}
"""For each kind, the names and patterns of the objects that the platform reads without any reference to them."""
_PLAIN_TYPES = ("Opaque", *(f"kubernetes.io/{name}" for name in ("tls", "docker*", "basic-auth", "ssh-auth")))
"""The types of Secret that are only ever found by their name."""
_DESCRIPTIVE_LABELS = (
    *("app", "component", "env", "environment", "owner", "team", "tier", "version", "deadhead.io/*"),
    *(f"app.kubernetes.io/{name}" for name in ("name", "instance", "component", "part-of", "version")),
)
_DESCRIPTIVE_ANNOTATIONS = (
    *(LAST_APPLIED, "description", "owner", "team", "kubernetes.io/description", "kubernetes.io/change-cause"),
    *("deadhead.io/*", "janitor/*", "pv.kubernetes.io/*", "volume.kubernetes.io/*", "volume.beta.kubernetes.io/*"),
)


def sign_of_use(obj: Obj) -> Usage | None:
    """Return the first sign on the object that something in particular uses it."""
    metadata = obj["metadata"]
    if references := metadata.get("ownerReferences"):
        reference = references[0]
        return Usage("used", f"owned by {reference.get('kind')} {reference.get('name')}, in metadata.ownerReferences")
    manager = manager_of(obj)
    if manager and manager.certain:
        return Usage("unknown", f"it is managed by {manager}")
    if metadata["namespace"].startswith(("kube-", "openshift-")) or matches(
        metadata["name"], _READ_BY_NAME.get(obj["kind"], ())
    ):
        return Usage("unknown", "the platform reads such an object by its name")
    if obj["kind"] == "Secret" and not matches(obj.get("type") or "Opaque", _PLAIN_TYPES):
        return Usage("unknown", f"a Secret of type {obj['type']} is found by its type")
    for finalizer in metadata.get("finalizers") or ():
        if finalizer != "kubernetes.io/pvc-protection":  # Every claim has that one.
            return Usage("unknown", f"a controller holds it by the finalizer {finalizer}")
    if labels(obj).get("owner") == "helm":
        return Usage("unknown", "Helm finds its records by the label owner")
    return None


def unfamiliar_marks(obj: Obj, familiar_keys: Collection[str]) -> dict[str, str]:
    """Word a doubt for each label and annotation that may do more than describe the object, by its key.

    `familiar_keys` raise no doubt, as the policy itself selects by them.
    """
    doubts = {}
    for key in labels(obj):
        if not (key in familiar_keys or matches(key, _DESCRIPTIVE_LABELS)):
            doubts[key] = f"a controller may find or recreate it by its label {key}"
    for key in annotations(obj):
        if not (key in familiar_keys or matches(key, _DESCRIPTIVE_ANNOTATIONS)):
            doubts.setdefault(key, f"a controller may read or recreate it by its annotation {key}")
    return doubts
