"""Computes a node's `additionalInfo`: the columns that `kubectl get` shows for the object's kind."""

from deadhead.base.times import DAY, HOUR, MINUTE, parse_time
from deadhead.features.kubevela.health.built_in import desired_replicas, status_count
from deadhead.kube.objects import Obj, dig, terminating, true_condition, type_of

YEAR = 365 * DAY

_SECONDS_IN = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "y": YEAR}
_UNITS_BELOW = {
    2 * MINUTE: ("s",),
    10 * MINUTE: ("m", "s"),
    3 * HOUR: ("m",),
    8 * HOUR: ("h", "m"),
    2 * DAY: ("h",),
    8 * DAY: ("d", "h"),
    2 * YEAR: ("d",),
    8 * YEAR: ("y", "d"),
}
"""The units in which kubectl writes an age below each of these limits. An older age is written in years alone."""


def additional_info(obj: Obj, now: float) -> Obj:
    """Return the columns by their titles. Most kinds have none."""
    match type_of(obj):
        case "", "Pod":
            return _pod_columns(obj) | {"Age": age(obj, now)}
        case "apps", "Deployment":
            return {
                "Ready": _ready_replicas(obj),
                "Update": status_count(obj, "updatedReplicas"),
                "Available": status_count(obj, "availableReplicas"),
                "Age": age(obj, now),
            }
        case "apps", "StatefulSet":
            return {"Ready": _ready_replicas(obj), "Age": age(obj, now)}
        case "", "Service" if dig(obj, "spec", "type") == "LoadBalancer":
            return {"EIP": _external_address(obj)}
    return {}


def age(obj: Obj, now: float) -> str:
    """Write the object's age as kubectl does, such as `3h5m`."""
    created_at = parse_time(obj["metadata"].get("creationTimestamp"))
    if created_at is None:
        return "<unknown>"
    seconds = int(now - created_at)
    # Less than two seconds in the future is put down to the skew between system clocks.
    if seconds <= -2:
        return "<invalid>"
    if seconds <= 0:
        return "0s"

    units = next((units for limit, units in _UNITS_BELOW.items() if seconds < limit), ("y",))
    text = ""
    for unit in units:
        amount, seconds = divmod(seconds, _SECONDS_IN[unit])
        if amount:
            text += f"{amount}{unit}"
    return text


def _external_address(service: Obj) -> str:
    """Return the load balancer's last IP address, or else its last hostname."""
    ingress_points = dig(service, "status", "loadBalancer", "ingress") or ()
    addresses = (point.get(key) for key in ("ip", "hostname") for point in reversed(ingress_points))
    return next(filter(None, addresses), "pending")


def _ready_replicas(obj: Obj) -> str:
    return f"{status_count(obj, 'readyReplicas')}/{desired_replicas(obj)}"


def _pod_columns(pod: Obj) -> Obj:
    """Compute Ready, Status and Restarts. A sidecar is an init container that keeps running beside the others."""
    status = pod.get("status") or {}
    init_containers = dig(pod, "spec", "initContainers") or ()
    sidecar_names = {container["name"] for container in init_containers if container.get("restartPolicy") == "Always"}
    init_statuses = status.get("initContainerStatuses") or []
    sidecar_statuses = [container for container in init_statuses if container.get("name") in sidecar_names]

    if blocking := _blocking_init_container(pod, init_statuses, sidecar_statuses):
        position = init_statuses.index(blocking)
        reason = _why_not_running(blocking)
        summary = f"Init:{position}/{len(init_containers)}" if reason in ("", "PodInitializing") else f"Init:{reason}"
        counted_for_restarts = init_statuses[: position + 1]
        ready_count = _count_ready(sidecar_statuses)
    else:
        main_statuses = status.get("containerStatuses") or []
        summary = _summary_after_init(pod, status, main_statuses)
        counted_for_restarts = [*main_statuses, *sidecar_statuses]
        ready_count = _count_ready(counted_for_restarts)

    if terminating(pod):
        summary = "Unknown" if status.get("reason") == "NodeLost" else "Terminating"
    total = len(dig(pod, "spec", "containers") or ()) + len(sidecar_names)
    restarts = sum(container.get("restartCount", 0) for container in counted_for_restarts)
    return {"Ready": f"{ready_count}/{total}", "Status": summary, "Restarts": restarts}


def _blocking_init_container(pod: Obj, init_statuses: list[Obj], sidecar_statuses: list[Obj]) -> Obj | None:
    """Return the status of the first init container that the pod still waits for, if there is one."""
    # Once the pod is initialised, a sidecar that has ended or is restarting holds up nothing.
    started_sidecars = [
        sidecar for sidecar in sidecar_statuses if sidecar.get("started") or true_condition(pod, "Initialized")
    ]
    for container in init_statuses:
        has_succeeded = dig(container, "state", "terminated", "exitCode") == 0
        if not has_succeeded and container not in started_sidecars:
            return container
    return None


def _summary_after_init(pod: Obj, status: Obj, containers: list[Obj]) -> str:
    """Return why the first container that gives a reason is not running, or else the pod's own reason or phase."""
    container_reasons = filter(None, map(_why_not_running, containers))
    summary = next(container_reasons, status.get("reason") or status.get("phase") or "")
    # One container that has completed does not make the pod complete while another is still running.
    if summary == "Completed" and _count_ready(containers):
        return "Running" if true_condition(pod, "Ready") else "NotReady"
    return summary


def _count_ready(containers: list[Obj]) -> int:
    return sum(1 for container in containers if container.get("ready") and _is_running(container))


def _is_running(container: Obj) -> bool:
    return dig(container, "state", "running") is not None


def _why_not_running(container: Obj) -> str:
    """Return the reason that a waiting or terminated container gives, or an empty string."""
    ended = dig(container, "state", "terminated")
    if ended is None:
        return dig(container, "state", "waiting", "reason") or ""
    by_number = f"Signal:{ended['signal']}" if ended.get("signal") else f"ExitCode:{ended.get('exitCode', 0)}"
    return ended.get("reason") or by_number
