"""A lock for chores that any process may do, and that only one should do at a time."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from deadhead.base.errors import DeadheadError
from deadhead.ledger.connection import Redis
from deadhead.ledger.lua import script

LIFETIME_MS = 5000
"""Milliseconds for which a lock lasts unless it is renewed. A dead holder delays the chore by this much."""
_GIVE_UP = 0
"""The lifetime by which lua/hold_lock.lua is told to give the lock up."""


class Lock:
    """One process's handle on a lock, as for a migration or for starting the jobs of due records.

    The lock runs out if its holder dies or stalls, so the chore must be harmless to repeat.
    """

    def __init__(self, redis: Redis, key: str) -> None:
        self._key = key
        self._name = secrets.token_hex(8)
        self._hold = script(redis, "hold_lock")

    def take(self) -> bool:
        """Take the lock, or renew it. Return False if another process has it."""
        return bool(self._hold(keys=[self._key], args=[self._name, LIFETIME_MS]))

    @contextmanager
    def taken(self) -> Iterator[bool]:
        """Yield whether the lock was taken, and give it up afterwards."""
        try:
            yield self.take()
        finally:
            with suppress(DeadheadError):
                self._hold(keys=[self._key], args=[self._name, _GIVE_UP])
