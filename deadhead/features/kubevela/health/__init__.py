"""One object's health: by the rule for its kind or its project, or else by the conventions that statuses share."""

from collections.abc import Sequence

from deadhead.base.cel import EvaluationError
from deadhead.features.kubevela.health.built_in import BUILT_IN
from deadhead.features.kubevela.health.codes import HEALTHY, Code, Health, progressing
from deadhead.features.kubevela.health.conventions import unobserved
from deadhead.features.kubevela.health.projects import rule_for
from deadhead.kube.objects import RBAC_GROUP, Obj, group_of, terminating, type_of
from deadhead.kube.secrets import SECRET_KINDS
from deadhead.schema.policy.applications import HealthCheck, health_expression

_ARGO_HOOK = "argocd.argoproj.io/hook-finalizer"


def health_of(obj: Obj, checks: Sequence[HealthCheck] = ()) -> Health:
    if terminating(obj) and _ARGO_HOOK not in (obj["metadata"].get("finalizers") or ()):
        return progressing("Pending deletion")
    if check := check_for(type_of(obj), checks):
        return _by_check(obj, check)
    if not has_health(*(kind := type_of(obj))):
        return HEALTHY
    return (BUILT_IN.get(kind) or rule_for(*kind))(obj)


def has_health(group: str, kind: str) -> bool:
    """If not, its metadata is all that needs to be read."""
    custom = "." in group and group != RBAC_GROUP and SECRET_KINDS.get(kind) != group
    return custom or (group, kind) in BUILT_IN


def check_for(kind: tuple[str, str], checks: Sequence[HealthCheck]) -> HealthCheck | None:
    """In any version, as with Flux."""
    return next((each for each in checks if (group_of(each.api_version), each.kind) == kind), None)


def _by_check(obj: Obj, check: HealthCheck) -> Health:
    """In Flux's order. If none of the three holds, it is still under way."""
    if waiting := unobserved(obj):
        return waiting
    ordered = {"inProgress": check.in_progress, "failed": check.failed, "current": check.current}
    for (key, text), code in zip(ordered.items(), (Code.PROGRESSING, Code.UNHEALTHY, Code.HEALTHY), strict=True):
        try:
            if text and health_expression(text).holds(obj):
                return HEALTHY if code is Code.HEALTHY else Health(code, message=f"its health check's `{key}` holds")
        except EvaluationError as error:
            return Health(Code.UNKNOWN, "HealthCheckError", f"`{key}` fails on it: {error}")
    return progressing("its health check's `current` does not hold yet")
