"""Reads the keys of format 1 a share at a time, and removes each share once its reader has come back for the next."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from deadhead.ledger.connection import Redis

SHARE = 200

T = TypeVar("T")


def old(*parts: str) -> str:
    return ":".join(("deadhead", *parts))


class OldKeys:
    """The migration makes one. Names are given to it without the prefix `deadhead:`."""

    def __init__(self, redis: Redis, before_each_share: Callable[[], None]) -> None:
        self._redis = redis
        self._before_each_share = before_each_share

    def names(self, pattern: str) -> Iterator[list[str]]:
        """Yield the whole names of the keys that fit a pattern."""
        cursor = None
        while cursor != 0:
            self._before_each_share()
            cursor, found = self._redis.scan(cursor or 0, old(pattern), count=25 * SHARE)
            yield from self._in_shares(found)

    def remove_all(self, pattern: str) -> None:
        for names in self.names(pattern):
            self._redis.unlink(*names)

    def drain_strings(self, family: str) -> Iterator[dict[str, str]]:
        """Yield the values of a family of keys, by the last part of their names."""
        for names in self.names(f"{family}:*"):
            values = zip(names, self._redis.mget(names), strict=True)
            if share := {name.removeprefix(old(family, "")): value for name, value in values if value}:
                yield share
            self._redis.unlink(*names)

    def drain_hash(self, name: str) -> Iterator[dict[str, str]]:
        for share in self._in_shares(self._redis.hscan_iter(old(name), count=SHARE)):
            yield dict(share)
            self._redis.hdel(old(name), *dict(share))

    def drain_members(self, name: str) -> Iterator[list[str]]:
        """Yield the members of a set or of a sorted set."""
        if self._redis.type(old(name)) == "set":
            members, remove = self._redis.sscan_iter(old(name), count=SHARE), self._redis.srem
        else:
            members, remove = (member for member, _ in self._redis.zscan_iter(old(name), count=SHARE)), self._redis.zrem
        for share in self._in_shares(members):
            yield share
            remove(old(name), *share)

    def _in_shares(self, items: Iterable[T]) -> Iterator[list[T]]:
        rest = iter(items)
        while share := list(islice(rest, SHARE)):
            self._before_each_share()
            yield share
