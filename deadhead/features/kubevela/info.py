"""A node's `additionalInfo`: the columns that `kubectl get` shows for the kind."""

from deadhead.base.times import DAY, HOUR, MINUTE, parse_time
from deadhead.features.kubevela.health.built_in import count, desired_replicas
from deadhead.features.kubevela.health.codes import true_condition
from deadhead.kube.objects import Obj, dig, terminating, type_of

YEAR = 365 * DAY

_SECONDS_IN = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "y": YEAR}
_UNITS_BELOW = {
    2 * MINUTE: "s",
    10 * MINUTE: "ms",
    3 * HOUR: "m",
    8 * HOUR: "hm",
    2 * DAY: "h",
    8 * DAY: "dh",
    2 * YEAR: "d",
    8 * YEAR: "yd",
}


def additional_info(obj: Obj, now: float) -> Obj:
    match type_of(obj):
        case "", "Pod":
            return _pod(obj) | {"Age": age(obj, now)}
        case "apps", "Deployment":
            counts = {"Update": count(obj, "updatedReplicas"), "Available": count(obj, "availableReplicas")}
            return {"Ready": _ready_replicas(obj), **counts, "Age": age(obj, now)}
        case "apps", "StatefulSet":
            return {"Ready": _ready_replicas(obj), "Age": age(obj, now)}
        case "", "Service" if dig(obj, "spec", "type") == "LoadBalancer":
            points = dig(obj, "status", "loadBalancer", "ingress") or ()
            addresses = (point.get(key) for key in ("ip", "hostname") for point in reversed(points))
            return {"EIP": next(filter(None, addresses), "pending")}
    return {}


def age(obj: Obj, now: float) -> str:
    if (created := parse_time(obj["metadata"].get("creationTimestamp"))) is None:
        return "<unknown>"
    if (rest := int(now - created)) <= 0:
        return "0s" if rest > -2 else "<invalid>"
    text = ""
    for unit in next((units for limit, units in _UNITS_BELOW.items() if rest < limit), "y"):
        amount, rest = divmod(rest, _SECONDS_IN[unit])
        text += f"{amount}{unit}" if amount else ""
    return text


def _ready_replicas(obj: Obj) -> str:
    return f"{count(obj, 'readyReplicas')}/{desired_replicas(obj)}"


def _pod(pod: Obj) -> Obj:
    status, inits = pod.get("status") or {}, dig(pod, "spec", "initContainers") or ()
    sidecars = {each["name"] for each in inits if each.get("restartPolicy") == "Always"}
    init_statuses = status.get("initContainerStatuses") or []
    beside = [each for each in init_statuses if each.get("name") in sidecars]
    # Once the pod is initialised, a sidecar that has ended or is restarting holds up nothing.
    passed = [each for each in beside if each.get("started") or true_condition(pod, "Initialized")]
    unfinished = (each for each in init_statuses if dig(each, "state", "terminated", "exitCode") != 0)
    if blocking := next((each for each in unfinished if each not in passed), None):
        position, word = init_statuses.index(blocking), _container_word(blocking)
        word = f"Init:{word}" if word not in ("", "PodInitializing") else f"Init:{position}/{len(inits)}"
        counted, ready = init_statuses[: position + 1], _count_ready(beside)
    else:
        main = status.get("containerStatuses") or []
        word = next(filter(None, map(_container_word, main)), status.get("reason") or status.get("phase") or "")
        if word == "Completed" and _count_ready(main):
            word = "Running" if true_condition(pod, "Ready") else "NotReady"
        counted = [*main, *beside]
        ready = _count_ready(counted)
    if terminating(pod):
        word = "Unknown" if status.get("reason") == "NodeLost" else "Terminating"
    total = len(dig(pod, "spec", "containers") or ()) + len(sidecars)
    restarts = sum(each.get("restartCount", 0) for each in counted)
    return {"Ready": f"{ready}/{total}", "Status": word, "Restarts": restarts}


def _count_ready(containers: list[Obj]) -> int:
    return sum(bool(each.get("ready")) and dig(each, "state", "running") is not None for each in containers)


def _container_word(container: Obj) -> str:
    """Why it is not running, if it says."""
    if (ended := dig(container, "state", "terminated")) is None:
        return dig(container, "state", "waiting", "reason") or ""
    by_number = f"Signal:{ended['signal']}" if ended.get("signal") else f"ExitCode:{ended.get('exitCode', 0)}"
    return ended.get("reason") or by_number
