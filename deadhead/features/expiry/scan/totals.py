"""How much a scan's findings take, by cluster, namespace and kind."""

import re
from collections import Counter, defaultdict

from deadhead.kube.objects import Obj, dig

_FACTORS = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3} | {
    f"{letter}{binary}": (1024.0 if binary else 1000.0) ** power
    for power, letter in enumerate("KMGTPE", 1)
    for binary in ("", "i")
}


def quantity(text: object) -> float:
    """0 if there is none."""
    found = re.fullmatch(r"\+?([0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]{1,2})?)([a-zA-Z]*)", str(text))
    return float(found[1]) * _FACTORS.get(found[2], 0) if found else 0


class Totals:
    def __init__(self) -> None:
        self._sums = defaultdict[tuple[str, str, str], Counter[str]](Counter)

    def add(self, cluster: str, obj: Obj) -> None:
        spec = obj.get("spec") or {}
        storage = dig(obj, "status", "capacity") or spec.get("capacity") or dig(spec, "resources", "requests") or {}
        requests = [dig(each, "resources", "requests") or {} for each in spec.get("containers") or ()]
        self._sums[cluster, obj["metadata"].get("namespace", ""), obj["kind"]].update(
            objects=1,
            storageBytes=round(quantity(storage.get("storage"))),
            cpuMillicores=round(1000 * sum(quantity(each.get("cpu")) for each in requests)),
            memoryBytes=round(sum(quantity(each.get("memory")) for each in requests)),
        )

    def rows(self) -> list[Obj]:
        """Those with the most objects first."""
        ordered = sorted(self._sums.items(), key=lambda each: (-each[1]["objects"], each[0]))
        return [
            {"cluster": cluster, "namespace": namespace or None, "kind": kind, **sums}
            for (cluster, namespace, kind), sums in ordered
        ]
