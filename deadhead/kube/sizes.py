"""Works out how much storage, CPU and memory an object requests, so that a report can say what its deletion frees."""

import re

from deadhead.kube.objects import Obj, condition, dig

MEASURES = ("storageBytes", "cpuMillicores", "memoryBytes")
"""The keys of what `requested_resources` returns."""

_QUANTITY = re.compile(r"\+?(?P<number>[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]{1,2})?)(?P<suffix>[a-zA-Z]*)")
_FACTORS_BY_SUFFIX: dict[str, float] = {
    "n": 1e-9,
    "u": 1e-6,
    "m": 1e-3,
    "": 1,
    "k": 1e3,
    "K": 1e3,
    "M": 1e6,
    "G": 1e9,
    "T": 1e12,
    "P": 1e15,
    "E": 1e18,
    "Ki": 2**10,
    "Mi": 2**20,
    "Gi": 2**30,
    "Ti": 2**40,
    "Pi": 2**50,
    "Ei": 2**60,
}
_POD_COUNT_PATHS = {
    "Deployment": ("spec", "replicas"),
    "ReplicaSet": ("spec", "replicas"),
    "ReplicationController": ("spec", "replicas"),
    "StatefulSet": ("spec", "replicas"),
    "DaemonSet": ("status", "currentNumberScheduled"),
    "Job": ("spec", "parallelism"),
}
"""For each kind of workload, the field that says how many pods it runs from its template."""
_KINDS_WITH_A_SIZE = ("Pod", "PersistentVolume", "PersistentVolumeClaim", *_POD_COUNT_PATHS)


def has_a_size(api_version: str, kind: str) -> bool:
    return api_version in ("v1", "apps/v1", "batch/v1") and kind in _KINDS_WITH_A_SIZE


def parse_quantity(text: object) -> float:
    """Parse a Kubernetes quantity, such as `500m` or `2Gi`. Return 0 for anything else, and for a negative one.

    The `kubernetes` package has `parse_quantity`, but importing it costs each worker and command about 0.15 s and
    12 MiB. That function also accepts `NaN` and `Infinity`, which would spoil a sum.
    """
    match = _QUANTITY.fullmatch(str(text))
    if not match:
        return 0
    return float(match["number"]) * _FACTORS_BY_SUFFIX.get(match["suffix"], 0)


def requested_resources(obj: Obj) -> dict[str, int]:
    """Return the storage of a volume or a claim, and the CPU and memory that a pod's containers request."""
    spec = obj.get("spec") or {}
    # A bound claim has its size in its status, a volume has it in its spec, and a pending claim has only a request.
    capacity = dig(obj, "status", "capacity") or spec.get("capacity") or dig(spec, "resources", "requests") or {}
    all_requests = [dig(container, "resources", "requests") or {} for container in spec.get("containers") or ()]
    cores = sum(parse_quantity(requests.get("cpu")) for requests in all_requests)
    memory = sum(parse_quantity(requests.get("memory")) for requests in all_requests)
    return {
        "storageBytes": round(parse_quantity(capacity.get("storage"))),
        "cpuMillicores": round(1000 * cores),
        "memoryBytes": round(memory),
    }


def freed_by(obj: Obj) -> dict[str, int]:
    """Return what deleting an object frees, without the measures that are zero.

    A workload frees the requests of all its pods. A pod or Kubernetes Job that has finished frees nothing.
    """
    kind = obj["kind"]
    if not has_a_size(obj["apiVersion"], kind) or has_finished(obj):
        return {}
    if kind in _POD_COUNT_PATHS:
        count = dig(obj, *_POD_COUNT_PATHS[kind]) or 0
        per_pod = requested_resources(dig(obj, "spec", "template") or {})
        amounts = {measure: amount * count for measure, amount in per_pod.items()}
    else:
        amounts = requested_resources(obj)
    return {measure: amount for measure, amount in amounts.items() if amount}


def has_finished(obj: Obj) -> bool:
    """Tell whether the object is a pod or a Kubernetes Job that has succeeded or failed."""
    if obj["kind"] == "Job":
        return any(dig(condition(obj, ending), "status") == "True" for ending in ("Complete", "Failed"))
    return obj["kind"] == "Pod" and dig(obj, "status", "phase") in ("Succeeded", "Failed")
