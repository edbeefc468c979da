"""How much a scan's findings take, by cluster, namespace and kind."""

from collections import Counter, defaultdict

from deadhead.kube.objects import Obj
from deadhead.kube.sizes import requested


class Totals:
    def __init__(self) -> None:
        self._sums = defaultdict[tuple[str, str, str], Counter[str]](Counter)

    def add(self, cluster: str, obj: Obj) -> None:
        self._sums[cluster, obj["metadata"].get("namespace", ""), obj["kind"]].update(objects=1, **requested(obj))

    def rows(self) -> list[Obj]:
        """Those with the most objects first."""
        ordered = sorted(self._sums.items(), key=lambda each: (-each[1]["objects"], each[0]))
        return [
            {"cluster": cluster, "namespace": namespace or None, "kind": kind, **sums}
            for (cluster, namespace, kind), sums in ordered
        ]
