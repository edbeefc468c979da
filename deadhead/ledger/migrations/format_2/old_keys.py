"""Reads the keys of format 1 in chunks, and removes each chunk once it has been migrated.

The `drain_` methods are generators. They remove a chunk only when the caller's loop comes back for the next one, and by
then the loop's body has stored the chunk anew. So a migration that is killed loses nothing, and repeats one chunk.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar

from deadhead.base.iterators import batched
from deadhead.ledger.connection import Redis

CHUNK_SIZE = 200
"""The most entries in one chunk. A chunk must be migrated well within the lifetime of the migration's lock."""

T = TypeVar("T")


def old(*parts: str) -> str:
    """Return the full name of a key of format 1."""
    return ":".join(("deadhead", *parts))


def without_prefix(key: str) -> str:
    """Turn a key's full name into the name that `OldKeys` takes."""
    return key.removeprefix(old(""))


class OldKeys:
    """The data of format 1, as the migration reads it. Names are given to it without the prefix `deadhead:`."""

    def __init__(self, redis: Redis, before_each_chunk: Callable[[], None]) -> None:
        self._redis = redis
        self._before_each_chunk = before_each_chunk

    def scan_in_chunks(self, pattern: str) -> Iterator[list[str]]:
        """Yield the full names of the keys that match a pattern, in chunks."""
        cursor = 0
        while True:
            # A scan may find nothing for a long time, and the lock must be renewed meanwhile.
            self._before_each_chunk()
            cursor, found = self._redis.scan(cursor, old(pattern), count=25 * CHUNK_SIZE)
            yield from self._in_chunks(found)
            if cursor == 0:
                return

    def scan(self, pattern: str) -> Iterator[str]:
        """Yield the full name of each key that matches a pattern."""
        return chain.from_iterable(self.scan_in_chunks(pattern))

    def remove_all(self, pattern: str) -> None:
        for keys in self.scan_in_chunks(pattern):
            self._redis.unlink(*keys)

    def drain_strings(self, family: str) -> Iterator[dict[str, str]]:
        """Yield the values of a family of keys, by the last part of their names."""
        prefix = old(family, "")
        for keys in self.scan_in_chunks(f"{family}:*"):
            values = self._redis.mget(keys)
            chunk = {key.removeprefix(prefix): value for key, value in zip(keys, values, strict=True) if value}
            if chunk:
                yield chunk
            self._redis.unlink(*keys)

    def drain_hash(self, name: str) -> Iterator[dict[str, str]]:
        """Yield the fields of a hash with their values."""
        key = old(name)
        for pairs in self._in_chunks(self._redis.hscan_iter(key, count=CHUNK_SIZE)):
            yield dict(pairs)
            self._redis.hdel(key, *(field for field, _ in pairs))

    def drain_members(self, name: str) -> Iterator[list[str]]:
        """Yield the members of a set or of a sorted set."""
        key = old(name)
        if self._redis.type(key) == "set":
            members = self._redis.sscan_iter(key, count=CHUNK_SIZE)
            remove = self._redis.srem
        else:
            members = (member for member, _score in self._redis.zscan_iter(key, count=CHUNK_SIZE))
            remove = self._redis.zrem
        for chunk in self._in_chunks(members):
            yield chunk
            remove(key, *chunk)

    def _in_chunks(self, items: Iterable[T]) -> Iterator[list[T]]:
        for chunk in batched(items, CHUNK_SIZE):
            self._before_each_chunk()
            yield chunk
