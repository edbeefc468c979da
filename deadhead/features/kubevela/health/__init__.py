"""One object's health: by the rule for its kind or its project, or else by the conventions that statuses share."""

from deadhead.features.kubevela.entries import type_of
from deadhead.features.kubevela.health.built_in import BUILT_IN
from deadhead.features.kubevela.health.codes import HEALTHY, Health, progressing
from deadhead.features.kubevela.health.projects import rule_for
from deadhead.fleet.backups import SECRET_KINDS
from deadhead.kube.objects import Obj, terminating

_ARGO_HOOK = "argocd.argoproj.io/hook-finalizer"


def health_of(obj: Obj) -> Health:
    if terminating(obj) and _ARGO_HOOK not in (obj["metadata"].get("finalizers") or ()):
        return progressing("Pending deletion")
    if not has_health(*(kind := type_of(obj))):
        return HEALTHY
    return (BUILT_IN.get(kind) or rule_for(*kind))(obj)


def has_health(group: str, kind: str) -> bool:
    """If not, its metadata is all that needs to be read."""
    custom = "." in group and group != "rbac.authorization.k8s.io" and SECRET_KINDS.get(kind) != group
    return custom or (group, kind) in BUILT_IN
