"""Works out what one object holds of the things that a cloud bills: disks, requests, load balancers and machines.

Amounts are mappings from the keys below to whole numbers, and leave out what is zero. `deadhead.safety.savings` says
which of them a deletion really frees.
"""

import re
from collections import Counter
from collections.abc import Mapping

from deadhead.kube.mark_keys import ALREADY_HIBERNATED, HIBERNATED_AT
from deadhead.kube.objects import Obj, annotations, dig, true_condition

STORAGE = "storageBytes"
CPU = "cpuMillicores"
MEMORY = "memoryBytes"
LOAD_BALANCERS = "loadBalancers"
MEASURES = (STORAGE, CPU, MEMORY, LOAD_BALANCERS)
"""The keys of amounts, apart from those for machines."""
_MACHINES = "machines/"
"""The key for a number of machines is this, followed by their type."""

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
_READY_PODS_FIELDS = {
    "Deployment": "readyReplicas",
    "ReplicaSet": "readyReplicas",
    "ReplicationController": "readyReplicas",
    "StatefulSet": "readyReplicas",
    "DaemonSet": "numberReady",
    "Job": "ready",
}
"""For each kind of workload, the field of its status that counts the pods which are ready."""
_KINDS_WITH_A_SIZE = ("Pod", "Service", "PersistentVolume", *_READY_PODS_FIELDS)


def has_a_size(api_version: str, kind: str) -> bool:
    """Tell whether the objects of a kind say in their own spec and status what they hold."""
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


def capacity_of(volume_or_claim: Obj) -> int:
    """Return the bytes of a volume, or of the volume that a claim is bound to. A claim that is Pending has none."""
    capacity = dig(volume_or_claim, "spec", "capacity") or dig(volume_or_claim, "status", "capacity")
    return round(parse_quantity(dig(capacity, "storage")))


def requests_of(pod: Obj) -> Counter[str]:
    """Return the CPU and memory that a pod or a pod template asks for while it runs, with its sidecars."""
    spec = pod.get("spec") or {}
    sidecars = [container for container in spec.get("initContainers") or () if container.get("restartPolicy")]
    containers = [*(spec.get("containers") or ()), *sidecars]

    def requested(resource: str) -> float:
        # A request of the pod as a whole replaces those of its containers.
        if of_the_pod := dig(spec, "resources", "requests", resource):
            return parse_quantity(of_the_pod)
        return sum(parse_quantity(dig(container, "resources", "requests", resource)) for container in containers)

    return +Counter({CPU: round(1000 * requested("cpu")), MEMORY: round(requested("memory"))})


def held_by(obj: Obj) -> Counter[str]:
    """Return what a running pod, a workload's ready pods or a Service hold, going by that object alone."""
    kind = obj["kind"]
    if not has_a_size(obj["apiVersion"], kind):
        return Counter()
    if kind == "Pod" and dig(obj, "status", "phase") == "Running":
        return requests_of(obj)
    if kind == "Service" and dig(obj, "spec", "type") == "LoadBalancer":
        return Counter({LOAD_BALANCERS: 1})
    if kind in _READY_PODS_FIELDS and (ready := dig(obj, "status", _READY_PODS_FIELDS[kind])):
        per_pod = requests_of(dig(obj, "spec", "template") or {})
        return Counter({measure: amount * ready for measure, amount in per_pod.items()})
    return Counter()


def machines_of(shoot: Obj) -> Counter[str]:
    """Count a shoot's machines by the minimum of each worker pool, as the shoot does not say how many more there are.

    A hibernated shoot has none, unless Deadhead has hibernated it on the way to its deletion.
    """
    marks = annotations(shoot)
    was_hibernated_by_deadhead = HIBERNATED_AT in marks and ALREADY_HIBERNATED not in marks
    is_hibernated = dig(shoot, "status", "hibernated") or dig(shoot, "spec", "hibernation", "enabled")
    if is_hibernated and not was_hibernated_by_deadhead:
        return Counter()

    machines = Counter[str]()
    for pool in dig(shoot, "spec", "provider", "workers") or ():
        machine_type = dig(pool, "machine", "type")
        minimum = dig(pool, "minimum")
        if isinstance(machine_type, str) and isinstance(minimum, int):
            machines[_MACHINES + machine_type] += minimum
    return +machines


def machines_in(amounts: Mapping[str, float]) -> dict[str, int]:
    """Pick the numbers of machines out of some amounts, by their type."""
    return {key.removeprefix(_MACHINES): int(count) for key, count in amounts.items() if key.startswith(_MACHINES)}


def has_finished(obj: Obj) -> bool:
    """Tell whether the object is a pod or a Kubernetes Job that has succeeded or failed."""
    if obj["kind"] == "Job":
        return any(true_condition(obj, ending) for ending in ("Complete", "Failed"))
    return obj["kind"] == "Pod" and dig(obj, "status", "phase") in ("Succeeded", "Failed")
