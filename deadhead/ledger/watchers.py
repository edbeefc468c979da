"""What watchers have seen: when each cluster was last heard from, and since when a watch has missed nothing."""

from collections.abc import Callable, Mapping

from deadhead.base.times import DAY
from deadhead.ledger import keys
from deadhead.ledger.processes import SILENT_AFTER
from deadhead.ledger.store import Store

Syncs = Mapping[tuple[str, str], float]
"""When each watch was last heard from, by cluster and resource. The time is 0 if it never was."""


class Watchers:
    """The part of the ledger in which watchers report on their watches, for the metrics and the workers to read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis

    def note(self, syncs: Syncs, speaks_for: Callable[[str], bool]) -> None:
        """Store the times of a watcher's watches, and forget the other watches of the clusters that it `speaks_for`."""
        stored = self.syncs()
        pipe = self._redis.pipeline()

        no_longer_watched = [
            f"{cluster} {resource}" for cluster, resource in stored.keys() - syncs.keys() if speaks_for(cluster)
        ]
        if no_longer_watched:
            pipe.zrem(keys.SYNCS, *no_longer_watched)

        newer: dict[str | bytes, float] = {
            f"{cluster} {resource}": heard_at
            for (cluster, resource), heard_at in syncs.items()
            if heard_at > stored.get((cluster, resource), -1)
        }
        if newer:
            pipe.zadd(keys.SYNCS, newer, gt=True)

        # Forget the watches that have been silent for a day, but not those that were never heard from.
        pipe.zremrangebyscore(keys.SYNCS, "(0", self._store.now() - DAY)
        pipe.expire(keys.SYNCS, DAY)
        pipe.execute()

    def note_unbroken(self, since: Mapping[tuple[str, str], float]) -> None:
        """Store since when each subject has been watched with no gap, by cluster and subject.

        The times expire unless they are renewed, because a watcher that has died misses changes.
        """
        pipe = self._redis.pipeline(transaction=False)
        for (cluster, subject), watched_since in since.items():
            pipe.set(keys.WATCHED_SINCE.of(cluster, subject), repr(watched_since), ex=SILENT_AFTER)
        pipe.execute()

    def unbroken_since(self, cluster: str, subject: str) -> float | None:
        """Return since when a watcher has missed no change of the subject, or None if no watcher vouches for it."""
        stored = self._redis.get(keys.WATCHED_SINCE.of(cluster, subject))
        return None if stored is None else float(stored)

    def syncs(self) -> Syncs:
        syncs = {}
        for member, heard_at in self._redis.zrange(keys.SYNCS, 0, -1, withscores=True):
            cluster, _, resource = member.partition(" ")
            syncs[cluster, resource] = heard_at
        return syncs
