"""Remembers since when each cause has blocked deletions on a cluster, and which job is to announce it.

One cause, such as an API that does not answer, can block thousands of objects in many jobs. People are told once.
"""

from dataclasses import dataclass

from deadhead.base.times import HOUR
from deadhead.ledger import keys
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store

FORGOTTEN_AFTER = HOUR
"""A cause that has blocked nothing for this many seconds counts as new when it returns."""
_ANNOUNCED = "-"
"""Takes the place of the announcer once the cause has been announced. No job has this id."""


@dataclass(frozen=True)
class KnownCause:
    """What the ledger answers a step that has met a cause."""

    since: float
    """When the cause first blocked an object."""
    to_announce: bool
    """Whether the caller's job is the one to announce the cause."""


class Blockers:
    """The part of the ledger that has the causes. A step notes each cause once, however many objects it blocks."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._note = script(store.redis, "note_blocker")

    def note(self, cluster: str, cause: str, announcer: str = "") -> KnownCause:
        """Note that the cause blocks an object. The first job to offer itself as `announcer` gets that task."""
        arguments = [repr(self._store.now()), announcer, FORGOTTEN_AFTER]
        since, chosen = self._note(keys=[keys.BLOCKER.of(cluster, cause)], args=arguments)
        return KnownCause(float(since), to_announce=chosen == announcer)

    def note_announced(self, cluster: str, cause: str) -> None:
        """Note that people have been told of the cause, so that no job announces it again."""
        key = keys.BLOCKER.of(cluster, cause)
        pipe = self._store.redis.pipeline()
        pipe.hset(key, "announcer", _ANNOUNCED)
        pipe.expire(key, FORGOTTEN_AFTER)
        pipe.execute()
