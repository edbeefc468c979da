"""What processes agree on about clusters: who each is, whose turn it is to ask it, and which are failing."""

from deadhead.base.times import DAY, MINUTE
from deadhead.ledger import keys
from deadhead.ledger.keys import FAILING
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store

SET_ASIDE_FOR = MINUTE
CATCHING_UP = 30
"""For so long after a cluster was made again, a process that still sees the old one is taken to lag."""


class Clusters:
    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis
        self._incarnation = script(store.redis, "note_incarnation")
        self._turn = script(store.redis, "book_turn")

    def made_again(self, name: str, fingerprint: str) -> float | None:
        """Since when the name has meant this cluster and no earlier one: 0 if always. None if it means a later one."""
        since = self._incarnation(
            [keys.CLUSTER.of(name)], [fingerprint, repr(self._store.now()), CATCHING_UP, int(90 * DAY)]
        )
        return None if since is None else float(since)

    def book_turn(self, name: str, interval: float) -> float:
        """How long to wait before a request, so that those of all processes are `interval` apart."""
        return float(self._turn([keys.CLUSTER_TURN.of(name)], [repr(interval)]))

    def set_aside(self, name: str) -> None:
        """For a minute, the cluster's jobs share a few slots with those of other failing clusters."""
        now = self._store.now()
        self._redis.pipeline().zadd(FAILING, {name: now + SET_ASIDE_FOR}).zremrangebyscore(FAILING, 0, now).execute()

    def bring_back(self, name: str) -> None:
        wake_up = keys.WAKE_UP.of("")
        self._redis.pipeline().zrem(FAILING, name).lpush(wake_up, 1).ltrim(wake_up, 0, 0).expire(wake_up, 60).execute()

    def failing(self) -> list[str]:
        return list(self._redis.zrangebyscore(FAILING, self._store.now(), "+inf"))
