"""The notices that wait for each destination, and which warnings have reached their owners.

A destination has two hashes, one for what a person can still act on and one for the rest. A later notice of a topic
about an object replaces the earlier, so posting twice is harmless.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import orjson

from deadhead.base.times import DAY, MINUTE
from deadhead.ledger.store import Store, key
from deadhead.schema.policy.notify import Notify
from deadhead.schema.results import Notice

LIFETIME = 60 * DAY
MAX_WAITING = 10_000
"""For each destination, of the notices that no one can act on. Further ones are left to the audit log."""
_IN_USE = key("outboxes")

_POST = """
for at = 3, #ARGV, 5 do
  local destination, box, name, notice, receipt = unpack(ARGV, at, at + 4)
  if string.sub(box, -4) ~= 'rest' or redis.call('HLEN', box) < tonumber(ARGV[2]) then
    redis.call('HSET', box, name, notice)
    redis.call('EXPIRE', box, ARGV[1])
    redis.call('SADD', KEYS[1], destination)
  end
  if receipt ~= '' then
    redis.call('HSET', receipt, destination, '', 'owner', cjson.encode({cjson.decode(notice).owner}))
    redis.call('EXPIRE', receipt, ARGV[1])
  end
end
"""
# A notice that was replaced meanwhile stays. `when` is blank for one that leaves without having been delivered.
_SETTLE = """
local in_use, urgent, rest = unpack(KEYS)
local destination, when = ARGV[1], ARGV[2]
for at = 3, #ARGV, 4 do
  local box, name, notice, receipt = unpack(ARGV, at, at + 3)
  if redis.call('HGET', box, name) == notice then
    redis.call('HDEL', box, name)
    if receipt ~= '' and redis.call('HGET', receipt, destination) == '' then
      redis.call('HDEL', receipt, destination)
      if when ~= '' then redis.call('HSET', receipt, destination, when) end
    end
  end
end
if redis.call('EXISTS', urgent, rest) == 0 then redis.call('SREM', in_use, destination) end
"""


class Waiting(NamedTuple):
    name: str
    stored: str
    notice: Notice


class Receipt(NamedTuple):
    """Of the latest warning about an object."""

    owner: str | None
    delivered: dict[str, float]
    """When it reached each destination: 0 while it waits."""


class Outbox:
    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis
        self._post, self._settle = map(store.redis.register_script, (_POST, _SETTLE))

    def post(self, notify: Notify, notices: Iterable[Notice]) -> None:
        """To the destination of each route that takes them, unless they have been posted there."""

        def posts(notice: Notice) -> Iterator[tuple[str, Notice, bool]]:
            destinations = notify.destinations_of(notice)
            routed = notice.model_copy(update={"routed": sorted(destinations)})
            for each in destinations.difference(notice.routed):
                yield each, routed, notice.promised and each in notify.must_be_warned(notice)

        self._put(post for each in notices for post in posts(each))

    def post_to(self, destination: str, notices: Iterable[Notice]) -> None:
        self._put((destination, each, False) for each in notices)

    def in_use(self) -> set[str]:
        return set(self._redis.smembers(_IN_USE))

    def take(self, destination: str, urgent: int, others: int) -> list[Waiting]:
        """At most so many of either sort. They stay until they are settled."""
        sorts = zip(_boxes(destination), (urgent, others), strict=True)
        pairs = (pair for box, most in sorts for pair in islice(self._redis.hscan_iter(box, count=most), most))
        return [
            Waiting(name, stored, Notice.model_validate_json(stored)) for name, stored in sorted(dict(pairs).items())
        ]

    def take_again(self, destination: str, names: Sequence[str]) -> list[Waiting]:
        found = (zip(names, self._redis.hmget(box, names), strict=True) for box in _boxes(destination) if names)
        pairs = sorted((name, stored) for each in found for name, stored in each if stored)
        return [Waiting(name, stored, Notice.model_validate_json(stored)) for name, stored in pairs]

    def settle(self, destination: str, taken: Sequence[Waiting], *, delivered: bool = True) -> None:
        words = (
            word
            for name, stored, notice in taken
            for word in (_box(destination, notice), name, stored, _receipt(notice.uid) if notice.promised else "")
        )
        when = repr(self._store.now()) if delivered else ""
        self._settle([_IN_USE, *_boxes(destination)], [destination, when, *words])

    def wait_for_turn(self, url: str, interval: float) -> float:
        """0 if a message may go to this URL now, which then counts as sent."""
        name = key("pace", hashlib.sha256(url.encode()).hexdigest()[:20])
        return 0 if self._redis.set(name, 1, px=math.ceil(interval * 1000), nx=True) else self._left(name)

    def begin_digest(self, day: str) -> bool:
        """True for one worker, and for another if that one has not ended it in time."""
        return bool(self._redis.set(key("digest", day), 1, ex=5 * MINUTE, nx=True))

    def end_digest(self, day: str) -> None:
        self._redis.set(key("digest", day), 1, ex=3 * DAY)

    def receipt(self, uid: str) -> Receipt | None:
        fields = self._redis.hgetall(_receipt(uid))
        if not (owner := fields.pop("owner", None)) or not fields:
            return None
        return Receipt(orjson.loads(owner)[0], {destination: float(when or 0) for destination, when in fields.items()})

    def drop_receipt(self, *uids: str) -> None:
        self._redis.delete(*map(_receipt, uids))

    def _put(self, posts: Iterable[tuple[str, Notice, bool]]) -> None:
        at, waiting = self._store.now(), iter(posts)
        while share := list(islice(waiting, 200)):
            words = (
                word
                for destination, each, promised in share
                for word in (
                    destination,
                    _box(destination, each),
                    f"{each.topic} {each.cluster} {each.subject} {each.uid or ''}",
                    each.model_copy(update={"posted": at}).model_dump_json(),
                    _receipt(each.uid) if promised else "",
                )
            )
            self._post([_IN_USE], [LIFETIME, MAX_WAITING, *words])

    def _left(self, name: str) -> float:
        return max(int(self._redis.pttl(name)), 1) / 1000


def _boxes(destination: str) -> tuple[str, str]:
    return key("outbox", destination, "urgent"), key("outbox", destination, "rest")


def _box(destination: str, notice: Notice) -> str:
    return _boxes(destination)[notice.topic in ("deleted", "failed")]


def _receipt(uid: str | None) -> str:
    return key("warning-receipt", uid or "")
