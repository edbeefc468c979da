"""A lock for chores that any process may do, and that only one should do at a time."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from deadhead.base.errors import DeadheadError
from deadhead.ledger.connection import Redis
from deadhead.ledger.lua import script

LIFETIME_MS = 5000


class Lock:
    """One process's hold on a chore. It runs out if that process dies, so the chore must be harmless to repeat."""

    def __init__(self, redis: Redis, key: str) -> None:
        self._key = key
        self._name = secrets.token_hex(8)
        self._hold = script(redis, "hold_lock")

    def take(self) -> bool:
        """Take the lock, or renew it. Return False if another process has it."""
        return bool(self._hold([self._key], [self._name, LIFETIME_MS]))

    @contextmanager
    def taken(self) -> Iterator[bool]:
        """Yield whether the lock was taken, and give it up afterwards."""
        try:
            yield self.take()
        finally:
            with suppress(DeadheadError):
                self._hold([self._key], [self._name, 0])
