"""Says which other system manages an object: Helm, Argo CD or Flux. Such a system would recreate the object.

An Application or a Kustomization may live in another cluster, so its absence here proves nothing, and only the marks on
the object count. A Helm release is different: its records are in the cluster, and show whether it is still installed.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from deadhead.kube.helm.releases import HOOK, RECORD_PREFIX, RELEASE_NAME, RELEASE_NAMESPACE, is_release, status_of
from deadhead.kube.objects import Obj, annotations, controller, group_of, labels, type_of
from deadhead.kube.provenance import managed_fields

_ARGO_TRACKING_ID = "argocd.argoproj.io/tracking-id"
_ARGO_INSTANCE = "argocd.argoproj.io/instance"
_INSTANCE = "app.kubernetes.io/instance"
_FLUX_KINDS = {"helm.toolkit.fluxcd.io": "HelmRelease", "kustomize.toolkit.fluxcd.io": "Kustomization"}
FLUX_FIELD_MANAGER = "helm-controller"

MANAGERS_KEYS = frozenset(
    {
        *(_ARGO_TRACKING_ID, _ARGO_INSTANCE, _INSTANCE),
        *(f"{prefix}/{part}" for prefix in _FLUX_KINDS for part in ("name", "namespace")),
        *(RELEASE_NAME, RELEASE_NAMESPACE, HOOK),
    }
)
"""These are the labels and annotations that `manager_of` reads, which an outline must therefore keep."""


class ManagingSystem(StrEnum):
    """The systems that can manage an object. Each value is the name that reasons show."""

    ARGO_CD = "Argo CD"
    FLUX = "Flux"
    HELM = "Helm"


@dataclass(frozen=True)
class Manager:
    """The Application, Kustomization or release that an object belongs to.

    `manager_of` makes it, and the decision leaves the object to it unless the rule says `managed: true`.
    """

    system: ManagingSystem
    kind: str
    name: str
    namespace: str = ""
    certain: bool = True
    """This is False if the only sign is a label that Argo CD 2 sets, and that many authors also set by hand."""

    @property
    def recreates_by_itself(self) -> bool:
        """Whether the manager is known to recreate the object with no person's help. Helm waits for a command."""
        return self.certain and self.system is not ManagingSystem.HELM

    def __str__(self) -> str:
        name = f"{self.namespace}/{self.name}" if self.namespace else self.name
        doubt = "" if self.certain else f", to judge by its label {_INSTANCE}"
        return f"{self.system}'s {self.kind} {name:.200}{doubt}"


def manager_of(obj: Obj) -> Manager | None:
    """Read from the object's metadata who manages it. Flux comes before Helm, since Flux reinstalls a release."""
    return _argo_cd(obj) or _flux(obj) or _helm(obj) or _perhaps_argo_cd(obj)


def argo_cd_has_written(obj: Obj) -> bool:
    """Tell whether one of Argo CD's components is among the object's field managers."""
    return any(entry.get("manager", "").startswith("argocd") for entry in managed_fields(obj))


def flux_has_written(obj: Obj) -> bool:
    """Tell whether Flux's helm-controller is among the object's field managers."""
    return any(entry.get("manager") == FLUX_FIELD_MANAGER for entry in managed_fields(obj))


def release_recorded_by(obj: Obj) -> str | None:
    """Return the name of the Helm release if the object is one of that release's records."""
    name = obj["metadata"].get("name") or ""
    if name.startswith(RECORD_PREFIX) and type_of(obj) in (("", "Secret"), ("", "ConfigMap")):
        release, _, _revision = name.removeprefix(RECORD_PREFIX).rpartition(".v")
        return release
    return None


def installed_releases(objects: Iterable[Obj]) -> set[str]:
    """Name the Helm releases that have records among the objects of one namespace, and have not been uninstalled.

    `helm uninstall --keep-history` leaves superseded records and an uninstalled one. Superseded records alone are what
    remains of a running release once someone has deleted the record of a revision that was stuck.
    """
    statuses: dict[str, set[str]] = {}
    for obj in objects:
        if release := release_recorded_by(obj):
            statuses.setdefault(release, set()).add(status_of(obj))
    return {release for release, found in statuses.items() if found - {"superseded"} != {"uninstalled"}}


def _argo_cd(obj: Obj) -> Manager | None:
    """Find the Application by one of the three marks that prove that Argo CD tracks the object."""
    application = _tracking_application(obj) or labels(obj).get(_ARGO_INSTANCE)
    if not application and _INSTANCE in labels(obj) and argo_cd_has_written(obj):
        application = labels(obj)[_INSTANCE]
    return Manager(ManagingSystem.ARGO_CD, "Application", application) if application else None


def _tracking_application(obj: Obj) -> str | None:
    """Return the Application from Argo CD's annotation `APPLICATION:GROUP/KIND:NAMESPACE/NAME`.

    An annotation that names another object has been copied from that object, and means nothing here.
    """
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
            return Manager(ManagingSystem.FLUX, kind, name, labels(obj).get(f"{prefix}/namespace", ""))
    if is_release(obj) and flux_has_written(obj):
        return Manager(ManagingSystem.FLUX, "HelmRelease for", obj["metadata"]["name"])
    return None


def _helm(obj: Obj) -> Manager | None:
    """Find the Helm release whose manifest has the object.

    A hook is in no release's manifest. An object with a controller bears only a copy of that controller's annotation.
    """
    marks = annotations(obj)
    if RELEASE_NAME not in marks or HOOK in marks or controller(obj):
        return None
    namespace = marks.get(RELEASE_NAMESPACE) or obj["metadata"].get("namespace") or ""
    return Manager(ManagingSystem.HELM, "release", marks[RELEASE_NAME], namespace)


def _perhaps_argo_cd(obj: Obj) -> Manager | None:
    """Guess at an Application from the label that Argo CD 2 tracks by, which many authors also set by hand."""
    if _INSTANCE not in labels(obj) or HOOK in annotations(obj) or controller(obj):
        return None
    return Manager(ManagingSystem.ARGO_CD, "Application", labels(obj)[_INSTANCE], certain=False)
