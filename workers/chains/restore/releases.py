"""Keeps a restore from mixing a Helm release's old records and objects with those of a later release of that name.

A release comes back as its objects and its records, each of which is restored like any other object. But Helm reads all
records of a name as one history. If the name has been installed again, an old revision 5 would hide the new revision 1.
"""

from functools import cache

from deadhead.kube.cluster import Cluster
from deadhead.kube.helm.reading import records_of
from deadhead.kube.helm.releases import RELEASE_NAME, RELEASE_NAMESPACE, is_release
from deadhead.kube.objects import Obj, annotations, cache_key
from deadhead.kube.provenance import restored_from
from deadhead.safety.managers import release_recorded_by
from workers.chains.restore.plan import Item, Plan


class LaterReleases:
    """Finds the releases that stand in a restore's way. A `Creator` makes one."""

    def __init__(self, cluster: Cluster, plan: Plan) -> None:
        self._cluster = cluster
        self._plan = plan
        self._being_restored = {
            (item.saved.namespace, release_recorded_by(item.saved.outline())) for item in plan.items
        }
        """The namespace and the name of each release of which the restore has a record."""
        self._exists = cache(self._has_a_foreign_record)

    def in_the_way_of(self, item: Item, saved: Obj) -> str | None:
        """Name the release that keeps an item from being restored, if there is one.

        That is so for all of a release whose records the restore has. Any other object may come back alone.
        """
        root = item.root.object if item.root else None
        if root and is_release(root.outline()) and self._plan.has_uid(root.uid):
            release = (root.namespace, root.name)
        elif name := release_recorded_by(saved):
            release = (item.saved.namespace, name)
        else:
            release = (annotations(saved).get(RELEASE_NAMESPACE), annotations(saved).get(RELEASE_NAME, ""))
        return release[1] if release in self._being_restored and self._exists(*release) else None

    def _has_a_foreign_record(self, namespace: str, name: str) -> bool:
        """Tell whether the release has a record that is neither one of the restore's, nor was restored from one."""
        for record in records_of(self._cluster, namespace, name):
            former = restored_from(record)
            if not (self._plan.has_uid(cache_key(record)) or (former and self._plan.has_uid(former.uid))):
                return True
        return False
