"""The health of Kubernetes' own kinds: KubeVela's rules, and Argo's where KubeVela only ever says Healthy."""

from collections.abc import Callable

import orjson

from deadhead.features.kubevela.health.codes import HEALTHY, Code, Health, as_stated, progressing, true_condition
from deadhead.kube.objects import Obj, annotations, condition, dig

_AUTOSCALER_RESTS = ("ScalingDisabled", "BackoffDownscale", "BackoffUpscale", "BackoffBoth")
_AUTOSCALER_FAILURES = {
    "AbleToScale": ("FailedGetScale", "FailedUpdateScale"),
    "ScalingActive": ("FailedGetResourceMetric", "InvalidSelector"),
}


def count(obj: Obj, field: str) -> int:
    return int(dig(obj, "status", field) or 0)


def desired_replicas(obj: Obj) -> int:
    replicas = dig(obj, "spec", "replicas")
    return 1 if replicas is None else int(replicas)


def _unobserved(obj: Obj) -> bool:
    return bool(obj["metadata"].get("generation", 0) > count(obj, "observedGeneration"))


def _short_of(obj: Obj, wanted: int, **fields: str) -> Health | None:
    """Progressing, by the first of the status `fields` that is below `wanted`."""
    for field, what in fields.items():
        if count(obj, field) < wanted:
            return progressing(f"Waiting for rollout to finish: {count(obj, field)} out of {wanted} {what}...")
    return None


_UNOBSERVED = progressing("Waiting for rollout to finish: the latest generation has not been observed")


def _pod(pod: Obj) -> Health:
    status, restarts = pod.get("status") or {}, dig(pod, "spec", "restartPolicy")
    phase, containers = status.get("phase"), status.get("containerStatuses") or ()
    for container in containers if restarts == "Always" else ():
        reason = dig(container, "state", "waiting", "reason") or ""
        if reason.startswith("Err") or reason.endswith(("Error", "BackOff")):
            return as_stated(Code.UNHEALTHY, container["state"]["waiting"])
    match phase, restarts:
        case "Succeeded", _:
            return as_stated(Code.HEALTHY, status)
        case "Pending", _:
            return progressing(status.get("message"))
        case "Failed", _:
            return Health(Code.UNHEALTHY, message=status.get("message") or _why_it_failed(status))
        case "Running", "Always" if true_condition(pod, "Ready"):
            return Health(Code.HEALTHY, "all containers are ready")
        case "Running", "Always" if any(dig(each, "lastState", "terminated") is not None for each in containers):
            return as_stated(Code.UNHEALTHY, status)
        case "Running", "Always" | "OnFailure" | "Never":
            return as_stated(Code.PROGRESSING, status)
    return Health(Code.UNKNOWN, phase, status.get("message"))


def _why_it_failed(status: Obj) -> str:
    for container in (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())):
        ended = dig(container, "state", "terminated") or {}
        if ended.get("message") or ended.get("reason") == "OOMKilled":
            return str(ended.get("message") or ended["reason"])
        if ended.get("exitCode"):
            return f'container "{container.get("name")}" failed with exit code {ended["exitCode"]}'
    return ""


def _replica_set(obj: Obj) -> Health:
    if _unobserved(obj):
        return progressing(  # Upstream's words, slip and all.
            "Waiting for rollout to finish: observed replica set generation less then desired generation"
        )
    if failure := true_condition(obj, "ReplicaFailure"):
        return as_stated(Code.UNHEALTHY, failure)
    wanted = dig(obj, "spec", "replicas") or 0
    return _short_of(obj, wanted, availableReplicas="new replicas are available") or HEALTHY


def _deployment(obj: Obj) -> Health:
    if dig(obj, "spec", "paused"):
        return Health(Code.PROGRESSING, "Suspended", "Deployment is paused")
    if _unobserved(obj):
        return _UNOBSERVED
    if (progress := condition(obj, "Progressing")) and progress.get("reason") == "ProgressDeadlineExceeded":
        return as_stated(Code.UNHEALTHY, progress)
    if waiting := _short_of(obj, desired_replicas(obj), updatedReplicas="replicas are updated"):
        return waiting
    updated = count(obj, "updatedReplicas")
    if (old := count(obj, "replicas") - updated) > 0:
        return progressing(f"Waiting for rollout to finish: {old} old replicas are still there...")
    return _short_of(obj, updated, availableReplicas="updated replicas are available") or HEALTHY


def _stateful_set(obj: Obj) -> Health:
    if _unobserved(obj) or not count(obj, "observedGeneration"):
        return _UNOBSERVED
    if waiting := _short_of(obj, desired_replicas(obj), readyReplicas="pods are ready"):
        return waiting
    strategy = dig(obj, "spec", "updateStrategy") or {}
    if strategy.get("type") == "RollingUpdate" and (rolling := strategy.get("rollingUpdate")) is not None:
        wanted = 0 if rolling.get("partition") is None else desired_replicas(obj) - rolling["partition"]
        return _short_of(obj, wanted, updatedReplicas="pods are updated") or HEALTHY
    revision = dig(obj, "status", "updateRevision")
    if strategy.get("type") != "OnDelete" and revision != dig(obj, "status", "currentRevision"):
        return progressing(f"Waiting for rollout to finish: not every pod is at revision {revision}...")
    return HEALTHY


def _daemon_set(obj: Obj) -> Health:
    if _unobserved(obj):
        return _UNOBSERVED
    if dig(obj, "spec", "updateStrategy", "type") == "OnDelete":
        return HEALTHY
    wanted = count(obj, "desiredNumberScheduled")
    fields = {"updatedNumberScheduled": "pods are updated", "numberAvailable": "pods are available"}
    return _short_of(obj, wanted, **fields) or HEALTHY


def _job(obj: Obj) -> Health:
    if failed := true_condition(obj, "Failed"):
        return as_stated(Code.UNHEALTHY, failed)
    if suspended := true_condition(obj, "Suspended"):
        return Health(Code.PROGRESSING, "Suspended", suspended.get("message"))
    return HEALTHY if true_condition(obj, "Complete") else Health(Code.PROGRESSING)


def _has_address(obj: Obj) -> Health:
    return HEALTHY if dig(obj, "status", "loadBalancer", "ingress") else Health(Code.PROGRESSING)


def _service(obj: Obj) -> Health:
    return _has_address(obj) if dig(obj, "spec", "type") == "LoadBalancer" else HEALTHY


def _claim(obj: Obj) -> Health:
    codes = {"Bound": Code.HEALTHY, "Pending": Code.PROGRESSING, "Lost": Code.UNHEALTHY}
    return Health(codes.get(dig(obj, "status", "phase"), Code.UNKNOWN))


def _autoscaler(obj: Obj) -> Health:
    in_v1 = annotations(obj).get("autoscaling.alpha.kubernetes.io/conditions")
    conditions = dig(obj, "status", "conditions") or orjson.loads(in_v1 or "[]")
    for each in conditions:
        # A workload that is scaled to zero switches its autoscaler off, which is no fault.
        failing = each.get("status") == "False" and each.get("reason") not in _AUTOSCALER_RESTS
        if each.get("type") in _AUTOSCALER_FAILURES and (
            failing or each.get("reason") in _AUTOSCALER_FAILURES[each["type"]]
        ):
            return as_stated(Code.UNHEALTHY, each)
    for each in conditions:
        if each.get("type") in ("AbleToScale", "ScalingLimited") and each.get("status") == "True":
            return as_stated(Code.HEALTHY, each)
    return progressing("Waiting to autoscale")


def _api_service(obj: Obj) -> Health:
    code = Code.HEALTHY if true_condition(obj, "Available") else Code.PROGRESSING
    return as_stated(code, condition(obj, "Available") or {})


def _disruption_budget(obj: Obj) -> Health:
    """Having no pod to spare is no fault. Having too few is."""
    failed = [each for each in dig(obj, "status", "conditions") or () if each.get("reason") == "SyncFailed"]
    if failed or count(obj, "currentHealthy") < count(obj, "desiredHealthy"):
        return as_stated(Code.UNHEALTHY, failed[0] if failed else condition(obj, "DisruptionAllowed") or {})
    return HEALTHY


BUILT_IN: dict[tuple[str, str], Callable[[Obj], Health]] = {
    ("", "Pod"): _pod,
    ("", "Service"): _service,
    ("", "PersistentVolumeClaim"): _claim,
    ("apps", "ReplicaSet"): _replica_set,
    ("apps", "Deployment"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("batch", "Job"): _job,
    ("networking.k8s.io", "Ingress"): _has_address,
    ("autoscaling", "HorizontalPodAutoscaler"): _autoscaler,
    ("apiregistration.k8s.io", "APIService"): _api_service,
    ("policy", "PodDisruptionBudget"): _disruption_budget,
}
