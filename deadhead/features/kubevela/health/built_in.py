"""The health of Kubernetes' own kinds: KubeVela's rules, and Argo's where KubeVela only ever says Healthy."""

from collections.abc import Callable

import orjson

from deadhead.features.kubevela.health.codes import HEALTHY, Health, HealthCode, progressing, with_reason_from
from deadhead.kube.objects import Obj, annotations, condition, dig, true_condition

_AUTOSCALER_IDLE_REASONS = ("ScalingDisabled", "BackoffDownscale", "BackoffUpscale", "BackoffBoth")
"""Reasons for a False condition that are no fault. For one, a workload that is scaled to zero disables scaling."""
_AUTOSCALER_FAILURES = {
    "AbleToScale": ("FailedGetScale", "FailedUpdateScale"),
    "ScalingActive": ("FailedGetResourceMetric", "InvalidSelector"),
}
"""The conditions by which an autoscaler can fail, each with the reasons that mean failure whatever its status is."""
_AUTOSCALER_V1_CONDITIONS = "autoscaling.alpha.kubernetes.io/conditions"
"""The annotation that holds the conditions in `autoscaling/v1`, whose status has no field for them."""


def status_count(obj: Obj, field: str) -> int:
    """Return a number from the status. The API server leaves out a zero."""
    return int(dig(obj, "status", field) or 0)


def desired_replicas(obj: Obj) -> int:
    """Return `spec.replicas`, which defaults to 1."""
    replicas = dig(obj, "spec", "replicas")
    return 1 if replicas is None else int(replicas)


def _is_unobserved(obj: Obj) -> bool:
    return bool(obj["metadata"].get("generation", 0) > status_count(obj, "observedGeneration"))


def _waiting_for(obj: Obj, field: str, wanted: int, description: str) -> Health | None:
    """Return Progressing if a number in the status is below `wanted`."""
    actual = status_count(obj, field)
    if actual < wanted:
        return progressing(f"Waiting for rollout to finish: {actual} out of {wanted} {description}...")
    return None


_UNOBSERVED = progressing("Waiting for rollout to finish: the latest generation has not been observed")


def _pod(pod: Obj) -> Health:
    status = pod.get("status") or {}
    restart_policy = dig(pod, "spec", "restartPolicy")
    phase = status.get("phase")
    containers = status.get("containerStatuses") or ()

    # A pod that always restarts never reaches the phase Failed, so its trouble shows only in its containers.
    if restart_policy == "Always":
        for container in containers:
            reason = dig(container, "state", "waiting", "reason") or ""
            if reason.startswith("Err") or reason.endswith(("Error", "BackOff")):
                return with_reason_from(HealthCode.UNHEALTHY, container["state"]["waiting"])

    match phase, restart_policy:
        case "Succeeded", _:
            return with_reason_from(HealthCode.HEALTHY, status)
        case "Pending", _:
            return progressing(status.get("message"))
        case "Failed", _:
            return Health(HealthCode.UNHEALTHY, message=status.get("message") or _first_container_failure(status))
        case "Running", "Always" if true_condition(pod, "Ready"):
            return Health(HealthCode.HEALTHY, "all containers are ready")
        case "Running", "Always" if any(_has_ended_before(container) for container in containers):
            return with_reason_from(HealthCode.UNHEALTHY, status)
        case "Running", "Always" | "OnFailure" | "Never":
            return with_reason_from(HealthCode.PROGRESSING, status)
    return Health(HealthCode.UNKNOWN, phase, status.get("message"))


def _has_ended_before(container: Obj) -> bool:
    return dig(container, "lastState", "terminated") is not None


def _first_container_failure(status: Obj) -> str:
    init_containers = status.get("initContainerStatuses") or ()
    main_containers = status.get("containerStatuses") or ()
    for container in (*init_containers, *main_containers):
        ended = dig(container, "state", "terminated") or {}
        if ended.get("message") or ended.get("reason") == "OOMKilled":
            return str(ended.get("message") or ended["reason"])
        if ended.get("exitCode"):
            return f'container "{container.get("name")}" failed with exit code {ended["exitCode"]}'
    return ""


def _replica_set(obj: Obj) -> Health:
    if _is_unobserved(obj):
        # These are KubeVela's exact words, with its misspelling of "than".
        return progressing(
            "Waiting for rollout to finish: observed replica set generation less then desired generation"
        )
    if failure := true_condition(obj, "ReplicaFailure"):
        return with_reason_from(HealthCode.UNHEALTHY, failure)
    wanted = dig(obj, "spec", "replicas") or 0
    return _waiting_for(obj, "availableReplicas", wanted, "new replicas are available") or HEALTHY


def _deployment(obj: Obj) -> Health:
    if dig(obj, "spec", "paused"):
        return Health(HealthCode.PROGRESSING, "Suspended", "Deployment is paused")
    if _is_unobserved(obj):
        return _UNOBSERVED
    progress = condition(obj, "Progressing")
    if progress and progress.get("reason") == "ProgressDeadlineExceeded":
        return with_reason_from(HealthCode.UNHEALTHY, progress)
    if waiting := _waiting_for(obj, "updatedReplicas", desired_replicas(obj), "replicas are updated"):
        return waiting
    updated_count = status_count(obj, "updatedReplicas")
    old_count = status_count(obj, "replicas") - updated_count
    if old_count > 0:
        return progressing(f"Waiting for rollout to finish: {old_count} old replicas are still there...")
    return _waiting_for(obj, "availableReplicas", updated_count, "updated replicas are available") or HEALTHY


def _stateful_set(obj: Obj) -> Health:
    if _is_unobserved(obj) or not status_count(obj, "observedGeneration"):
        return _UNOBSERVED
    if waiting := _waiting_for(obj, "readyReplicas", desired_replicas(obj), "pods are ready"):
        return waiting

    strategy = dig(obj, "spec", "updateStrategy") or {}
    rolling_update = strategy.get("rollingUpdate")
    if strategy.get("type") == "RollingUpdate" and rolling_update is not None:
        # Only the pods from the partition upwards are updated.
        partition = rolling_update.get("partition")
        wanted = 0 if partition is None else desired_replicas(obj) - partition
        return _waiting_for(obj, "updatedReplicas", wanted, "pods are updated") or HEALTHY
    revision = dig(obj, "status", "updateRevision")
    if strategy.get("type") != "OnDelete" and revision != dig(obj, "status", "currentRevision"):
        return progressing(f"Waiting for rollout to finish: not every pod is at revision {revision}...")
    return HEALTHY


def _daemon_set(obj: Obj) -> Health:
    if _is_unobserved(obj):
        return _UNOBSERVED
    if dig(obj, "spec", "updateStrategy", "type") == "OnDelete":
        return HEALTHY
    wanted = status_count(obj, "desiredNumberScheduled")
    if waiting := _waiting_for(obj, "updatedNumberScheduled", wanted, "pods are updated"):
        return waiting
    return _waiting_for(obj, "numberAvailable", wanted, "pods are available") or HEALTHY


def _job(obj: Obj) -> Health:
    if failed := true_condition(obj, "Failed"):
        return with_reason_from(HealthCode.UNHEALTHY, failed)
    if suspended := true_condition(obj, "Suspended"):
        return Health(HealthCode.PROGRESSING, "Suspended", suspended.get("message"))
    return HEALTHY if true_condition(obj, "Complete") else Health(HealthCode.PROGRESSING)


def _load_balanced(obj: Obj) -> Health:
    """Judge an Ingress or a LoadBalancer Service, which is healthy once it has an address."""
    return HEALTHY if dig(obj, "status", "loadBalancer", "ingress") else Health(HealthCode.PROGRESSING)


def _service(obj: Obj) -> Health:
    return _load_balanced(obj) if dig(obj, "spec", "type") == "LoadBalancer" else HEALTHY


def _claim(obj: Obj) -> Health:
    codes = {"Bound": HealthCode.HEALTHY, "Pending": HealthCode.PROGRESSING, "Lost": HealthCode.UNHEALTHY}
    return Health(codes.get(dig(obj, "status", "phase"), HealthCode.UNKNOWN))


def _autoscaler(obj: Obj) -> Health:
    v1_conditions = annotations(obj).get(_AUTOSCALER_V1_CONDITIONS)
    conditions = dig(obj, "status", "conditions") or orjson.loads(v1_conditions or "[]")
    for entry in conditions:
        if _is_autoscaler_failure(entry):
            return with_reason_from(HealthCode.UNHEALTHY, entry)
    for entry in conditions:
        if entry.get("type") in ("AbleToScale", "ScalingLimited") and entry.get("status") == "True":
            return with_reason_from(HealthCode.HEALTHY, entry)
    return progressing("Waiting to autoscale")


def _is_autoscaler_failure(entry: Obj) -> bool:
    if entry.get("type") not in _AUTOSCALER_FAILURES:
        return False
    reason = entry.get("reason")
    if reason in _AUTOSCALER_FAILURES[entry["type"]]:
        return True
    return entry.get("status") == "False" and reason not in _AUTOSCALER_IDLE_REASONS


def _api_service(obj: Obj) -> Health:
    code = HealthCode.HEALTHY if true_condition(obj, "Available") else HealthCode.PROGRESSING
    return with_reason_from(code, condition(obj, "Available") or {})


def _disruption_budget(obj: Obj) -> Health:
    """Call a budget unhealthy if it has too few healthy pods. To have no pod to spare is no fault."""
    conditions = dig(obj, "status", "conditions") or ()
    sync_failures = [entry for entry in conditions if entry.get("reason") == "SyncFailed"]
    if sync_failures:
        return with_reason_from(HealthCode.UNHEALTHY, sync_failures[0])
    if status_count(obj, "currentHealthy") < status_count(obj, "desiredHealthy"):
        return with_reason_from(HealthCode.UNHEALTHY, condition(obj, "DisruptionAllowed") or {})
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
    ("networking.k8s.io", "Ingress"): _load_balanced,
    ("autoscaling", "HorizontalPodAutoscaler"): _autoscaler,
    ("apiregistration.k8s.io", "APIService"): _api_service,
    ("policy", "PodDisruptionBudget"): _disruption_budget,
}
"""The rule for each kind, by API group and kind."""
