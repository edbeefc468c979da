"""The health rules for projects whose custom resources mean more, or something else, than the conventions say."""

from collections.abc import Callable
from dataclasses import replace

from deadhead.features.kubevela.health.built_in import desired_replicas, status_count
from deadhead.features.kubevela.health.codes import (
    HEALTHY,
    Health,
    HealthCode,
    progressing,
    true_condition,
    with_reason_from,
)
from deadhead.features.kubevela.health.conventions import by_convention, progressing_if_unobserved
from deadhead.kube.objects import Obj, condition, dig

HealthRule = Callable[[Obj], Health]

_SUSPENDED = Health(HealthCode.PROGRESSING, "Suspended")
_SETTINGS_KINDS = ("Config", "ConfigUsage", "Composition", "CompositionRevision", "Authentication", "Alert", "Provider")
"""The endings of the kinds that only hold settings, and that no controller reports on."""
_ARGO_RUN_PHASES = {
    "Pending": HealthCode.PROGRESSING,
    "Running": HealthCode.PROGRESSING,
    "Failed": HealthCode.UNHEALTHY,
    "Error": HealthCode.UNHEALTHY,
    "Succeeded": HealthCode.HEALTHY,
    "Successful": HealthCode.HEALTHY,
}


def rule_for(group: str, kind: str) -> HealthRule:
    """Return the rule for the kind, or else for the domain that its API group is in, or else the conventions."""
    if rule := _RULES_BY_KIND.get((group, kind)):
        return rule
    for domain, rule in _RULES_BY_DOMAIN.items():
        if group == domain or group.endswith(f".{domain}"):
            return rule
    return by_convention


def _expects_conditions(obj: Obj) -> Health:
    """Judge an object whose controller always writes conditions. Such an object is not ready before it has some."""
    if dig(obj, "status", "conditions") or dig(obj, "status", "conditionedStatus"):
        return by_convention(obj)
    # Crossplane's Provider is a package that gets installed, while Flux's Provider only holds settings.
    is_crossplane_package = obj["apiVersion"].startswith("pkg.") and obj["kind"] == "Provider"
    if obj["kind"].endswith(_SETTINGS_KINDS) and not is_crossplane_package:
        return HEALTHY
    return by_convention(obj) if dig(obj, "status", "state") else progressing("its controller has not reported yet")


def _flux(obj: Obj) -> Health:
    return _SUSPENDED if dig(obj, "spec", "suspend") else _expects_conditions(obj)


def _helm_repository(obj: Obj) -> Health:
    ready = condition(obj, "Ready")
    if not ready:
        # Flux does not reconcile an OCI repository, so that never gets a condition.
        return HEALTHY if dig(obj, "spec", "type") == "oci" else Health(HealthCode.UNKNOWN)
    codes = {"True": HealthCode.HEALTHY, "Unknown": HealthCode.PROGRESSING}
    health = Health(codes.get(ready.get("status", ""), HealthCode.UNHEALTHY), message=ready.get("message"))
    if health.code is HealthCode.UNHEALTHY:
        return health
    return progressing_if_unobserved(obj) or health


def _helm_release(obj: Obj) -> Health:
    """Judge a HelmRelease like a HelmRepository. As in KubeVela, a healthy one has no message."""
    health = _helm_repository(obj)
    return replace(health, message=None) if health.code is HealthCode.HEALTHY else health


def _keda(obj: Obj) -> Health:
    """Call a scaler unhealthy while it falls back to a fixed number of replicas."""
    fallback = true_condition(obj, "Fallback")
    return with_reason_from(HealthCode.UNHEALTHY, fallback) if fallback else _expects_conditions(obj)


def _cluster_external_secret(obj: Obj) -> Health:
    """Judge by the last condition alone, since this kind's conditions are a history of its states."""
    conditions = dig(obj, "status", "conditions") or []
    return _expects_conditions(obj | {"status": {"conditions": conditions[-1:]}})


def _rollout(obj: Obj) -> Health:
    if unobserved := progressing_if_unobserved(obj):
        return unobserved
    if phase := dig(obj, "status", "phase"):
        codes = {"Healthy": HealthCode.HEALTHY, "Degraded": HealthCode.UNHEALTHY}
        reason = "Suspended" if phase == "Paused" else None
        return Health(codes.get(phase, HealthCode.PROGRESSING), reason, dig(obj, "status", "message"))

    # Before Argo Rollouts v1.0 there is no phase.
    health = by_convention(obj)
    if health.code is HealthCode.UNHEALTHY:
        return health
    if dig(obj, "spec", "paused") or dig(obj, "status", "pauseConditions"):
        return _SUSPENDED
    counts = {status_count(obj, field) for field in ("replicas", "updatedReplicas", "availableReplicas")}
    is_rolled_out = counts == {desired_replicas(obj)}
    return health if is_rolled_out else progressing("Waiting for rollout to finish")


def _argo_run(obj: Obj) -> Health:
    """Judge one of Argo's kinds that run to an end. Unlike in the conventions, Running is not yet success."""
    phase = dig(obj, "status", "phase") or "Pending"
    return Health(_ARGO_RUN_PHASES.get(phase, HealthCode.UNKNOWN), message=dig(obj, "status", "message"))


_RULES_BY_KIND: dict[tuple[str, str], HealthRule] = {
    ("argoproj.io", "Rollout"): _rollout,
    ("argoproj.io", "Workflow"): _argo_run,
    ("argoproj.io", "AnalysisRun"): _argo_run,
    ("argoproj.io", "Experiment"): _argo_run,
    ("helm.toolkit.fluxcd.io", "HelmRelease"): _helm_release,
    ("source.toolkit.fluxcd.io", "HelmRepository"): _helm_repository,
    ("external-secrets.io", "ClusterExternalSecret"): _cluster_external_secret,
}
_RULES_BY_DOMAIN: dict[str, HealthRule] = {
    "toolkit.fluxcd.io": _flux,
    "keda.sh": _keda,
    "generators.external-secrets.io": by_convention,
    "cert-manager.io": _expects_conditions,
    "crossplane.io": _expects_conditions,
    "upbound.io": _expects_conditions,
    "knative.dev": _expects_conditions,
    "external-secrets.io": _expects_conditions,
}
"""The first domain that matches decides, so a subdomain must come before its parent."""
