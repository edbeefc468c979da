"""Where a project's custom resources mean more, or something else, than the conventions say."""

from collections.abc import Callable
from dataclasses import replace

from deadhead.features.kubevela.health.built_in import count, desired_replicas
from deadhead.features.kubevela.health.codes import HEALTHY, Code, Health, as_stated, progressing, true_condition
from deadhead.features.kubevela.health.conventions import by_convention, unobserved
from deadhead.kube.objects import Obj, condition, dig

Rule = Callable[[Obj], Health]

_SUSPENDED = Health(Code.PROGRESSING, "Suspended")
_ONLY_SETTINGS = ("Config", "ConfigUsage", "Composition", "CompositionRevision", "Authentication", "Alert", "Provider")
"""The endings of kinds that no controller reports on."""


def rule_for(group: str, kind: str) -> Rule:
    by_domain = (rule for domain, rule in _DOMAINS.items() if f".{group}".endswith(f".{domain}"))
    return _KINDS.get((group, kind)) or next(by_domain, by_convention)


def _reconciled(obj: Obj) -> Health:
    """Its controller always writes conditions, so it is not ready before it has some."""
    if dig(obj, "status", "conditions") or dig(obj, "status", "conditionedStatus"):
        return by_convention(obj)
    package = obj["apiVersion"].startswith("pkg.") and obj["kind"] == "Provider"
    if obj["kind"].endswith(_ONLY_SETTINGS) and not package:
        return HEALTHY
    return by_convention(obj) if dig(obj, "status", "state") else progressing("its controller has not reported yet")


def _flux(obj: Obj) -> Health:
    return _SUSPENDED if dig(obj, "spec", "suspend") else _reconciled(obj)


def _helm_repository(obj: Obj) -> Health:
    if not (ready := condition(obj, "Ready")):  # Flux does not reconcile an OCI repository.
        return HEALTHY if dig(obj, "spec", "type") == "oci" else Health(Code.UNKNOWN)
    codes = {"True": Code.HEALTHY, "Unknown": Code.PROGRESSING}
    found = Health(codes.get(ready.get("status", ""), Code.UNHEALTHY), message=ready.get("message"))
    return found if found.code is Code.UNHEALTHY else unobserved(obj) or found


def _helm_release(obj: Obj) -> Health:
    found = _helm_repository(obj)
    return replace(found, message=None) if found.code is Code.HEALTHY else found


def _keda(obj: Obj) -> Health:
    fallback = true_condition(obj, "Fallback")
    return as_stated(Code.UNHEALTHY, fallback) if fallback else _reconciled(obj)


def _cluster_external_secret(obj: Obj) -> Health:
    """Its conditions are a history of states."""
    return _reconciled(obj | {"status": {"conditions": (dig(obj, "status", "conditions") or [])[-1:]}})


def _rollout(obj: Obj) -> Health:
    phase, message = dig(obj, "status", "phase"), dig(obj, "status", "message")
    if (waiting := unobserved(obj)) or phase:
        codes = {"Healthy": Code.HEALTHY, "Degraded": Code.UNHEALTHY}
        return waiting or Health(
            codes.get(phase, Code.PROGRESSING), "Suspended" if phase == "Paused" else None, message
        )
    # Before v1.0 there is no phase.
    if (found := by_convention(obj)).code is Code.UNHEALTHY:
        return found
    if dig(obj, "spec", "paused") or dig(obj, "status", "pauseConditions"):
        return _SUSPENDED
    counts = {count(obj, each) for each in ("replicas", "updatedReplicas", "availableReplicas")}
    return found if counts == {desired_replicas(obj)} else progressing("Waiting for rollout to finish")


def _argo_run(obj: Obj) -> Health:
    """Here Running is not yet success."""
    codes = dict.fromkeys(("Pending", "Running"), Code.PROGRESSING) | dict.fromkeys(("Failed", "Error"), Code.UNHEALTHY)
    codes |= dict.fromkeys(("Succeeded", "Successful"), Code.HEALTHY)
    phase = dig(obj, "status", "phase") or "Pending"
    return Health(codes.get(phase, Code.UNKNOWN), message=dig(obj, "status", "message"))


_KINDS: dict[tuple[str, str], Rule] = {
    ("argoproj.io", "Rollout"): _rollout,
    ("argoproj.io", "Workflow"): _argo_run,
    ("argoproj.io", "AnalysisRun"): _argo_run,
    ("argoproj.io", "Experiment"): _argo_run,
    ("helm.toolkit.fluxcd.io", "HelmRelease"): _helm_release,
    ("source.toolkit.fluxcd.io", "HelmRepository"): _helm_repository,
    ("external-secrets.io", "ClusterExternalSecret"): _cluster_external_secret,
}
_DOMAINS: dict[str, Rule] = {
    "toolkit.fluxcd.io": _flux,
    "keda.sh": _keda,
    "generators.external-secrets.io": by_convention,
} | dict.fromkeys(("cert-manager.io", "crossplane.io", "upbound.io", "knative.dev", "external-secrets.io"), _reconciled)
