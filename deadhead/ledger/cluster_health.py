"""Keeps what workers and watchers have found out about each cluster, for the processes that have no credentials.

There are two facts: whether a worker's check of the cluster has passed, and whether a watcher follows the cluster. They
are kept apart, because a dead watcher is not a dead cluster. Each counts only while it is recent.
"""

from collections.abc import Mapping
from typing import NamedTuple

import orjson

from deadhead.base.times import MINUTE
from deadhead.ledger import keys
from deadhead.ledger.store import Store

CHECK_COUNTS_FOR = 5 * MINUTE
"""Seconds for which a worker's check counts."""
FOLLOWER_COUNTS_FOR = 20
"""Seconds for which a watcher's report counts. A watcher reports every five seconds."""


class Observation(NamedTuple):
    """What one process has seen of one cluster."""

    at: float
    """When the process saw it, in Redis's time."""
    problem: str
    """Empty if nothing was wrong."""


class ClusterHealth:
    """Workers and watchers write these observations. The HTTP API, the console and the client read them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis

    def claim_check(self, cluster: str, interval: float) -> bool:
        """Tell whether the caller may check the cluster. In each `interval`, only the first one to ask may."""
        return bool(self._redis.set(keys.CLUSTER_CHECK_CLAIM.of(cluster), 1, nx=True, px=int(interval * 1000)))

    def note_checks(self, problems: Mapping[str, str]) -> None:
        """Record why each cluster cannot be worked on, or an empty string for one that can."""
        self._write(keys.CLUSTER_CHECKS, problems)

    def note_followed(self, complaints: Mapping[str, str]) -> None:
        """Record that a watcher follows these clusters, each with the error of a failing watch or an empty string."""
        self._write(keys.CLUSTER_FOLLOWERS, complaints)

    def checks(self) -> dict[str, Observation]:
        """Return the last check of each cluster that a worker has checked recently."""
        return self._read(keys.CLUSTER_CHECKS, CHECK_COUNTS_FOR)

    def followed(self) -> dict[str, Observation]:
        """Return the last report about each cluster that a watcher follows."""
        return self._read(keys.CLUSTER_FOLLOWERS, FOLLOWER_COUNTS_FOR)

    def forget_lapsed(self) -> None:
        """Remove the entries that no longer count, such as those of clusters that have left the fleet."""
        for key in (keys.CLUSTER_CHECKS, keys.CLUSTER_FOLLOWERS):
            lapsed = set(self._redis.hkeys(key)) - self._read(key, CHECK_COUNTS_FOR).keys()
            if lapsed:
                self._redis.hdel(key, *lapsed)

    def _write(self, key: str, problems: Mapping[str, str]) -> None:
        if not problems:
            return
        now = self._store.now()
        pipe = self._redis.pipeline()
        pipe.hset(key, mapping={cluster: orjson.dumps([now, problem]) for cluster, problem in problems.items()})
        pipe.expire(key, int(CHECK_COUNTS_FOR))
        pipe.execute()

    def _read(self, key: str, counts_for: float) -> dict[str, Observation]:
        oldest = self._store.now() - counts_for
        stored = {cluster: Observation(*orjson.loads(entry)) for cluster, entry in self._redis.hgetall(key).items()}
        return {cluster: observation for cluster, observation in stored.items() if observation.at > oldest}
