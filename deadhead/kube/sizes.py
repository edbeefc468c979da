"""How much storage, CPU and memory an object asks for."""

import re

from deadhead.kube.objects import Obj, condition, dig

MEASURES = ("storageBytes", "cpuMillicores", "memoryBytes")
_FACTORS = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3} | {
    f"{letter}{binary}": (1024.0 if binary else 1000.0) ** power
    for power, letter in enumerate("KMGTPE", 1)
    for binary in ("", "i")
}
_COPIES = {
    **dict.fromkeys(("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"), ("spec", "replicas")),
    "DaemonSet": ("status", "currentNumberScheduled"),
    "Job": ("spec", "parallelism"),
}
_VOLUMES = ("PersistentVolume", "PersistentVolumeClaim")


def has_a_size(api_version: str, kind: str) -> bool:
    return api_version in ("v1", "apps/v1", "batch/v1") and kind in ("Pod", *_COPIES, *_VOLUMES)


def quantity(text: object) -> float:
    """0 if there is none."""
    found = re.fullmatch(r"\+?([0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]{1,2})?)([a-zA-Z]*)", str(text))
    return float(found[1]) * _FACTORS.get(found[2], 0) if found else 0


def requested(obj: Obj) -> dict[str, int]:
    """By a volume, a claim or a pod's containers."""
    spec = obj.get("spec") or {}
    storage = dig(obj, "status", "capacity") or spec.get("capacity") or dig(spec, "resources", "requests") or {}
    requests = [dig(each, "resources", "requests") or {} for each in spec.get("containers") or ()]
    cpu, memory = (sum(quantity(each.get(name)) for each in requests) for name in ("cpu", "memory"))
    return dict(zip(MEASURES, map(round, (quantity(storage.get("storage")), 1000 * cpu, memory)), strict=True))


def freed_by(obj: Obj) -> dict[str, int]:
    """What its deletion gives back, without the zeros. What has finished holds no CPU or memory."""
    if not has_a_size(obj["apiVersion"], kind := obj["kind"]) or has_finished(obj):
        return {}
    copies = dig(obj, *_COPIES[kind]) or 0 if kind in _COPIES else 1
    each = requested(dig(obj, "spec", "template") or {} if kind in _COPIES else obj)
    return {name: amount * copies for name, amount in each.items() if amount * copies}


def has_finished(obj: Obj) -> bool:
    if obj["kind"] == "Job":
        return any(dig(condition(obj, each), "status") == "True" for each in ("Complete", "Failed"))
    return obj["kind"] == "Pod" and dig(obj, "status", "phase") in ("Succeeded", "Failed")
