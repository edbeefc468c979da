"""Says which other system manages an object: Helm, Argo CD or Flux. What they manage, they would make again.

An Application or a Kustomization may live in another cluster, so its absence here proves nothing, and only the marks on
the object count. A Helm release is different: its records are in the cluster, and show whether it is still installed.
"""

from dataclasses import dataclass
from enum import StrEnum

from deadhead.kube.objects import Obj, annotations, controller, group_of, labels, type_of
from deadhead.kube.provenance import managed_fields

_ARGO_TRACKING_ID = "argocd.argoproj.io/tracking-id"
_ARGO_INSTANCE = "argocd.argoproj.io/instance"
_INSTANCE = "app.kubernetes.io/instance"
_FLUX_KINDS = {"helm.toolkit.fluxcd.io": "HelmRelease", "kustomize.toolkit.fluxcd.io": "Kustomization"}
_HELM_RELEASE_NAME = "meta.helm.sh/release-name"
_HELM_RELEASE_NAMESPACE = "meta.helm.sh/release-namespace"
_HELM_HOOK = "helm.sh/hook"

MANAGERS_KEYS = frozenset(
    {
        *(_ARGO_TRACKING_ID, _ARGO_INSTANCE, _INSTANCE),
        *(f"{prefix}/{part}" for prefix in _FLUX_KINDS for part in ("name", "namespace")),
        *(_HELM_RELEASE_NAME, _HELM_RELEASE_NAMESPACE, _HELM_HOOK),
    }
)
"""The labels and annotations that `manager_of` reads."""


class System(StrEnum):
    """The systems that can manage an object."""

    ARGO_CD = "Argo CD"
    FLUX = "Flux"
    HELM = "Helm"


@dataclass(frozen=True)
class Manager:
    """The Application, Kustomization or release that an object belongs to. Only `manager_of` makes one."""

    system: System
    kind: str
    name: str
    namespace: str = ""
    certain: bool = True
    """False if the only sign is a label that Argo CD 2 sets, and that many authors also set by hand."""

    @property
    def recreates_by_itself(self) -> bool:
        """Whether the manager is known to make the object again with no person's help."""
        return self.certain and self.system is not System.HELM

    def __str__(self) -> str:
        name = f"{self.namespace}/{self.name}" if self.namespace else self.name
        doubt = "" if self.certain else f", to judge by its label {_INSTANCE}"
        return f"{self.system}'s {self.kind} {name:.200}{doubt}"


def manager_of(obj: Obj) -> Manager | None:
    """Read from the object's metadata who manages it. Flux comes before Helm, since Flux reinstalls a release."""
    return _argo_cd(obj) or _flux(obj) or _helm(obj) or _perhaps_argo_cd(obj)


def argo_cd_has_written(obj: Obj) -> bool:
    return any(entry.get("manager", "").startswith("argocd") for entry in managed_fields(obj))


def release_recorded_by(obj: Obj) -> str | None:
    """Return the name of the Helm release if the object is one of that release's records."""
    name = obj["metadata"].get("name") or ""
    if name.startswith("sh.helm.release.v1.") and type_of(obj) in (("", "Secret"), ("", "ConfigMap")):
        return name.removeprefix("sh.helm.release.v1.").rpartition(".v")[0]
    return None


def installed_release_of(obj: Obj) -> str | None:
    """Name the release if the object is its present record. `helm uninstall --keep-history` leaves others behind."""
    return None if labels(obj).get("status") in ("uninstalled", "superseded") else release_recorded_by(obj)


def _argo_cd(obj: Obj) -> Manager | None:
    application = _tracking_application(obj) or labels(obj).get(_ARGO_INSTANCE)
    if not application and _INSTANCE in labels(obj) and argo_cd_has_written(obj):
        application = labels(obj)[_INSTANCE]
    return Manager(System.ARGO_CD, "Application", application) if application else None


def _tracking_application(obj: Obj) -> str | None:
    """Read `APPLICATION:GROUP/KIND:NAMESPACE/NAME`. It is a copy, and no mark, if it names another object."""
    application, _, tracked = annotations(obj).get(_ARGO_TRACKING_ID, "").partition(":")
    if not tracked:
        return None
    kind, _, address = tracked.partition(":")
    namespace, _, name = address.partition("/")
    metadata = obj["metadata"]
    # For a cluster-scoped object, Argo CD writes the namespace of its Application's destination.
    same_place = metadata.get("namespace") in (None, namespace)
    same_kind = kind == f"{group_of(obj['apiVersion'])}/{obj['kind']}"
    return application if same_kind and same_place and name == metadata["name"] else None


def _flux(obj: Obj) -> Manager | None:
    for prefix, kind in _FLUX_KINDS.items():
        if name := labels(obj).get(f"{prefix}/name"):
            return Manager(System.FLUX, kind, name, labels(obj).get(f"{prefix}/namespace", ""))
    return None


def _helm(obj: Obj) -> Manager | None:
    """Find the release whose manifest has the object. A hook is in no manifest, and a dependent's mark is a copy."""
    marks = annotations(obj)
    if _HELM_RELEASE_NAME not in marks or _HELM_HOOK in marks or controller(obj):
        return None
    namespace = marks.get(_HELM_RELEASE_NAMESPACE) or obj["metadata"].get("namespace") or ""
    return Manager(System.HELM, "release", marks[_HELM_RELEASE_NAME], namespace)


def _perhaps_argo_cd(obj: Obj) -> Manager | None:
    if _INSTANCE not in labels(obj) or _HELM_HOOK in annotations(obj) or controller(obj):
        return None
    return Manager(System.ARGO_CD, "Application", labels(obj)[_INSTANCE], certain=False)
