"""How much a scan's findings take, by cluster, namespace and kind."""

from collections import Counter, defaultdict

from deadhead.kube.objects import Obj
from deadhead.kube.sizes import held_by as requested_resources


class Totals:
    """Sums up objects and the storage, CPU and memory that they request. `scan` fills it, and the command prints it."""

    def __init__(self) -> None:
        self._sums = defaultdict[tuple[str, str, str], Counter[str]](Counter)

    def add(self, cluster: str, obj: Obj) -> None:
        group = (cluster, obj["metadata"].get("namespace", ""), obj["kind"])
        self._sums[group].update(objects=1, **requested_resources(obj))

    def rows(self) -> list[Obj]:
        """Return a row for each cluster, namespace and kind. The rows with the most objects come first."""
        rows = []
        for group in sorted(self._sums, key=lambda group: (-self._sums[group]["objects"], group)):
            cluster, namespace, kind = group
            rows.append({"cluster": cluster, "namespace": namespace or None, "kind": kind, **self._sums[group]})
        return rows
