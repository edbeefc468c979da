"""What a watcher tells the ledger about its watches and its clusters, for the metrics, the commands and the workers.

Each class here reads the reflectors when it is made, which must happen on the event loop. Its `store` then blocks on
Redis, and must be called on a thread.
"""

import math
import time
from collections.abc import Mapping

from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from producers.watcher.cluster import ClusterWatcher
from producers.watcher.reflector import Reflector


class WatchStatus:
    """When each watched resource was last heard from, and since when the witnessing watches have had no gap.

    A watch that has never synced is reported with the time 0, so that it shows in the metrics. A watch that is no
    longer wanted is removed from the ledger.
    """

    def __init__(self, snapshot: Snapshot, watchers: Mapping[str, ClusterWatcher]) -> None:
        self._snapshot = snapshot
        self._watched_clusters = set(watchers)
        self._last_heard: dict[tuple[str, str], float] = {}
        """By cluster and resource, in `time.monotonic` seconds. Of several watches, the longest silent one counts."""
        self._unbroken_since: dict[tuple[str, str], float] = {}
        """By cluster and the name that the watches report under, in Redis's time."""

        for cluster, watcher in watchers.items():
            for reflector in filter(_is_reported, watcher.reflectors):
                key = (cluster, str(reflector.watch.resource))
                self._last_heard[key] = min(reflector.last_heard, self._last_heard.get(key, math.inf))
            for subject, since in watcher.unbroken_since().items():
                self._unbroken_since[cluster, subject] = since

    def store(self, ledger: Ledger) -> None:
        """Write the status to the ledger, with its times converted to whole seconds of Redis's time."""
        ledger.watchers.note_unbroken(self._unbroken_since)
        offset = ledger.store.now() - time.monotonic()
        last_heard = {key: int(moment + offset) + 1 if moment else moment for key, moment in self._last_heard.items()}
        ledger.watchers.note(last_heard, self._is_responsible_for)

    def _is_responsible_for(self, cluster: str) -> bool:
        """Tell whether this watcher may remove the cluster's other entries: it watches the cluster, or nobody can."""
        snapshot = self._snapshot
        has_left_or_sleeps = snapshot.policy.source_of(cluster) in snapshot.listed and cluster not in snapshot.clusters
        return has_left_or_sleeps or cluster in self._watched_clusters


class ClusterStatus:
    """Which clusters this watcher follows, and which of them are proved healthy by their working watches."""

    def __init__(self, watchers: Mapping[str, ClusterWatcher]) -> None:
        self._errors = {name: watcher.first_error for name, watcher in watchers.items()}
        self._working = {name for name, watcher in watchers.items() if watcher.is_working}
        self.in_doubt = [
            name for name, watcher in watchers.items() if name not in self._working and not watcher.is_starting
        ]
        """The clusters whose watches prove nothing, and which need a check of their own."""

    def store(self, ledger: Ledger) -> None:
        """Write the status to the ledger. A cluster whose watches work counts as checked, with no problem."""
        ledger.cluster_health.note_followed(self._errors)
        ledger.cluster_health.note_checks(dict.fromkeys(self._working, ""))


def _is_reported(reflector: Reflector) -> bool:
    """Tell whether the reflector's silence would mean that its cluster is not being watched."""
    if reflector.readiness_problem:
        return True
    # An optional kind that we may not watch must not make its whole cluster look silent. Nor must a watch that is
    # renewed only seldom.
    return not reflector.problem and not reflector.watch.is_one_of_many
