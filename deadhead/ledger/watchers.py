"""What watchers have seen: when each cluster was last heard from, and since when a watch has missed nothing."""

from collections.abc import Callable, Mapping

from deadhead.base.times import DAY
from deadhead.ledger.keys import SYNCS, WATCHED_SINCE
from deadhead.ledger.processes import SILENT_AFTER
from deadhead.ledger.store import Store

Syncs = Mapping[tuple[str, str], float]
"""When each cluster and resource was last heard from; 0 if never."""


class Watchers:
    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis

    def note(self, syncs: Syncs, speaks_for: Callable[[str], bool]) -> None:
        """Forgets the other resources of the clusters that this watcher `speaks_for`."""
        stored, pipe = self.syncs(), self._redis.pipeline()
        if dropped := [" ".join(each) for each in stored.keys() - syncs.keys() if speaks_for(each[0])]:
            pipe.zrem(SYNCS, *dropped)
        if newer := {" ".join(each): moment for each, moment in syncs.items() if moment > stored.get(each, -1)}:
            pipe.zadd(SYNCS, dict(newer.items()), gt=True)
        pipe.zremrangebyscore(SYNCS, "(0", self._store.now() - DAY).expire(SYNCS, DAY).execute()

    def note_unbroken(self, since: Mapping[tuple[str, str], float]) -> None:
        """Say since when each subject has been watched on each cluster with no gap. That lapses unless renewed."""
        pipe = self._redis.pipeline(transaction=False)
        for (cluster, subject), moment in since.items():
            pipe.set(WATCHED_SINCE.of(cluster, subject), repr(moment), ex=SILENT_AFTER)
        pipe.execute()

    def unbroken_since(self, cluster: str, subject: str) -> float | None:
        stored = self._redis.get(WATCHED_SINCE.of(cluster, subject))
        return None if stored is None else float(stored)

    def syncs(self) -> Syncs:
        return {name.partition(" ")[::2]: at for name, at in self._redis.zrange(SYNCS, 0, -1, withscores=True)}
