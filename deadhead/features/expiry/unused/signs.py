"""What an object itself shows of a use that no mention would: someone may find it by a label, or make it again."""

from collections.abc import Collection

from deadhead.base.patterns import matches
from deadhead.features.expiry.unused import Usage
from deadhead.kube.objects import Obj, annotations, labels
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.safety.managers import manager_of

_READ_BY_NAME = {
    "ConfigMap": ("kube-root-ca.crt", "aws-auth", "istio-ca-root-cert", "openshift-service-ca.crt", "argocd-*"),
    "Secret": ("argocd-*",),
    "ServiceAccount": ("default",),
}
_PLAIN_TYPES = ("Opaque", *(f"kubernetes.io/{each}" for each in ("tls", "docker*", "basic-auth", "ssh-auth")))
_DESCRIPTIVE_LABELS = (
    *("app", "component", "env", "environment", "owner", "team", "tier", "version", "deadhead.io/*"),
    *(f"app.kubernetes.io/{each}" for each in ("name", "instance", "component", "part-of", "version")),
)
_DESCRIPTIVE_ANNOTATIONS = (
    *(LAST_APPLIED, "description", "owner", "team", "kubernetes.io/description", "kubernetes.io/change-cause"),
    *("deadhead.io/*", "janitor/*", "pv.kubernetes.io/*", "volume.kubernetes.io/*", "volume.beta.kubernetes.io/*"),
)


def sign_of_use(obj: Obj, familiar: Collection[str]) -> Usage | None:
    """`familiar` are the keys that the policy itself goes by."""
    metadata = obj["metadata"]
    if owners := metadata.get("ownerReferences"):
        return Usage("used", f"owned by {owners[0].get('kind')} {owners[0].get('name')}, in metadata.ownerReferences")
    if (manager := manager_of(obj)) and manager.certain:
        return Usage("unknown", f"it is managed by {manager}")
    if metadata["namespace"].startswith("kube-") or matches(metadata["name"], _READ_BY_NAME.get(obj["kind"], ())):
        return Usage("unknown", "the platform reads such an object by its name")
    if obj["kind"] == "Secret" and not matches(obj.get("type") or "Opaque", _PLAIN_TYPES):
        return Usage("unknown", f"a Secret of type {obj['type']} is found by its type")
    if finalizers := [each for each in metadata.get("finalizers") or () if each != "kubernetes.io/pvc-protection"]:
        return Usage("unknown", f"a controller holds it by the finalizer {finalizers[0]}")
    for key, value in labels(obj).items():
        if (key, value) == ("owner", "helm") or not (key in familiar or matches(key, _DESCRIPTIVE_LABELS)):
            return Usage("unknown", f"something may find it, or make it again, by its label {key}")
    for key in annotations(obj):
        if not (key in familiar or matches(key, _DESCRIPTIVE_ANNOTATIONS)):
            return Usage("unknown", f"something may read it, or make it again, by its annotation {key}")
    return None
