"""The live watchers, who share the clusters out by this list, and when each cluster was last heard from."""

from collections.abc import Callable, Mapping

from pydantic import BaseModel

from deadhead.base.times import DAY
from deadhead.ledger.clocks import watched_key
from deadhead.ledger.store import Store, key
from deadhead.ledger.workers import SILENT_AFTER

_WATCHERS, _SYNCS = key("watchers"), key("syncs")

Syncs = Mapping[tuple[str, str], float]
"""When each cluster and resource was last heard from; 0 if never."""


class Peer(BaseModel, frozen=True):
    name: str
    policy: str
    only: tuple[str, ...] = ()
    """The clusters that it was told to watch."""
    sources: frozenset[str] = frozenset()
    """Those whose clusters it knows."""


class _Entry(BaseModel):
    peer: Peer
    seen: float


class Watchers:
    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis

    def report_in(self, peer: Peer) -> frozenset[Peer]:
        """Returns all that are alive."""
        entry = _Entry(peer=peer, seen=(now := self._store.now())).model_dump_json()
        pipe = self._redis.pipeline().hset(_WATCHERS, peer.name, entry).expire(_WATCHERS, DAY).hvals(_WATCHERS)
        entries = [_Entry.model_validate_json(each) for each in pipe.execute()[-1]]
        if silent := [each.peer.name for each in entries if each.seen < now - SILENT_AFTER]:
            self._redis.hdel(_WATCHERS, *silent)
        return frozenset(each.peer for each in entries if each.peer.name not in silent)

    def sign_off(self, name: str) -> None:
        self._redis.hdel(_WATCHERS, name)

    def note(self, syncs: Syncs, speaks_for: Callable[[str], bool]) -> None:
        """Forgets the other resources of the clusters that this watcher `speaks_for`."""
        stored, pipe = self.syncs(), self._redis.pipeline()
        if dropped := [" ".join(each) for each in stored.keys() - syncs.keys() if speaks_for(each[0])]:
            pipe.zrem(_SYNCS, *dropped)
        if newer := {" ".join(each): moment for each, moment in syncs.items() if moment > stored.get(each, -1)}:
            pipe.zadd(_SYNCS, dict(newer.items()), gt=True)
        pipe.zremrangebyscore(_SYNCS, "(0", self._store.now() - DAY).expire(_SYNCS, DAY).execute()

    def note_unbroken(self, since: Mapping[tuple[str, str], float]) -> None:
        """Say since when each subject has been watched on each cluster with no gap. That lapses unless renewed."""
        pipe = self._redis.pipeline(transaction=False)
        for (cluster, subject), moment in since.items():
            pipe.set(watched_key(cluster, subject), repr(moment), ex=SILENT_AFTER)
        pipe.execute()

    def syncs(self) -> Syncs:
        return {name.partition(" ")[::2]: at for name, at in self._redis.zrange(_SYNCS, 0, -1, withscores=True)}
