"""Remembers since when each cause has blocked deletions on a cluster, and which job is to announce it."""

from dataclasses import dataclass

from deadhead.base.times import HOUR
from deadhead.ledger import keys
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store

FORGOTTEN_AFTER = HOUR
"""A cause that has blocked nothing for this long counts as new when it returns."""


@dataclass(frozen=True)
class KnownCause:
    """What the ledger answers a step that has met a cause."""

    since: float
    to_announce: bool


class Blockers:
    """Part of the ledger. A step notes each cause once, however many of its objects that cause blocks."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._note = script(store.redis, "note_blocker")

    def note(self, cluster: str, cause: str, announcer: str = "") -> KnownCause:
        """Note that the cause blocks an object. The first job to offer itself as `announcer` gets that task."""
        arguments = [repr(self._store.now()), announcer, FORGOTTEN_AFTER]
        since, chosen = self._note([keys.BLOCKER.of(cluster, cause)], arguments)
        return KnownCause(float(since), to_announce=chosen == announcer)

    def note_announced(self, cluster: str, cause: str) -> None:
        name = keys.BLOCKER.of(cluster, cause)
        self._store.redis.pipeline().hset(name, "announcer", "-").expire(name, FORGOTTEN_AFTER).execute()
