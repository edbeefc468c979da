"""What processes agree on about clusters: which cluster a name means, how fast each is asked, and which are failing."""

from deadhead.base.times import DAY, MINUTE
from deadhead.ledger import keys
from deadhead.ledger.lua import script
from deadhead.ledger.queue.indexes import wake_dispatcher
from deadhead.ledger.store import Store

SET_ASIDE_FOR = MINUTE
"""Seconds for which a cluster counts as failing after its last failure."""
CATCHING_UP = 30
"""Seconds after a cluster was recreated in which a process that still sees the old cluster is taken to lag."""
IDENTITY_LIFETIME = 90 * DAY
"""Seconds after its last use at which the identity behind a name is forgotten."""


class Clusters:
    """The part of the ledger through which workers share what they know of the clusters that they work on."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis
        self._note_incarnation = script(store.redis, "note_incarnation")
        self._book_turn = script(store.redis, "book_turn")

    def recreated_at(self, name: str, fingerprint: str) -> float | None:
        """Note which cluster has a name, and return when that cluster replaced an earlier one of the same name.

        Return 0 if there was no earlier cluster. Return None if the caller's cluster has itself just been replaced.
        """
        since = self._note_incarnation(
            keys=[keys.CLUSTER.of(name)], args=[fingerprint, repr(self._store.now()), CATCHING_UP, IDENTITY_LIFETIME]
        )
        return None if since is None else float(since)

    def book_turn(self, name: str, interval: float) -> float:
        """Return the seconds to wait before an HTTP request, so that those of all processes are `interval` apart."""
        return float(self._book_turn(keys=[keys.CLUSTER_TURN.of(name)], args=[repr(interval)]))

    def set_aside(self, name: str) -> None:
        """Mark a cluster as failing. For a minute, its jobs share a few slots with those of other failing clusters."""
        now = self._store.now()
        pipe = self._redis.pipeline()
        pipe.zadd(keys.FAILING, {name: now + SET_ASIDE_FOR})
        pipe.zremrangebyscore(keys.FAILING, 0, now)
        pipe.execute()

    def bring_back(self, name: str) -> None:
        """Mark a cluster as working again, and wake a dispatcher for the jobs that have waited for a slot."""
        pipe = self._redis.pipeline()
        pipe.zrem(keys.FAILING, name)
        wake_dispatcher(pipe, group="")
        pipe.execute()

    def failing(self) -> list[str]:
        """Return the names of the clusters that are set aside."""
        return list(self._redis.zrangebyscore(keys.FAILING, self._store.now(), "+inf"))
