"""Keeps a restore from mixing a Helm release's old records and objects with those of a later release of that name.

A release comes back as its objects and its records, each of which is restored like any other object. But Helm reads all
records of a name as one history. If the name has been installed again, an old revision 5 would hide the new revision 1.
"""

from functools import cache

from deadhead.kube.cluster import Cluster
from deadhead.kube.helm.reading import records_of
from deadhead.kube.helm.releases import is_release
from deadhead.kube.objects import cache_key
from deadhead.kube.provenance import managed_fields
from deadhead.safety.managers import release_recorded_by
from workers.chains.restore.plan import Item, Plan


class LaterReleases:
    """Finds the releases that stand in a restore's way. A `Creator` makes one."""

    def __init__(self, cluster: Cluster, plan: Plan) -> None:
        self._cluster = cluster
        self._plan = plan
        self._exists = cache(self._has_a_foreign_record)

    def in_the_way_of(self, item: Item) -> str | None:
        """Name the release that keeps an item from being restored, if there is one.

        That is so for a record, and for all of a release that is restored whole. One of its objects may come back
        alone.
        """
        namespace = item.saved.namespace
        name = release_recorded_by(item.saved.outline())
        root = item.root.object if item.root else None
        if root and is_release(root.outline()) and self._plan.has_uid(root.uid):
            namespace = root.namespace
            name = root.name
        return name if namespace and name and self._exists(namespace, name) else None

    def _has_a_foreign_record(self, namespace: str, name: str) -> bool:
        """Tell whether the release has a record that is neither left from before nor made by this restore."""
        for record in records_of(self._cluster, namespace, name):
            managers = {entry.get("manager") for entry in managed_fields(record)}
            if not self._plan.has_uid(cache_key(record)) and managers != {"deadhead"}:
                return True
        return False
