"""The notices that wait for each destination.

A destination has two hashes, one for what a person can still act on and one for the rest. A later notice of a topic
about an object replaces the earlier, so posting twice is harmless.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from deadhead.base.times import DAY, MINUTE
from deadhead.ledger import keys
from deadhead.ledger.connection import Pipeline
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store
from deadhead.schema.policy.notify import Notify
from deadhead.schema.results import About, Notice, Topic

LIFETIME = 60 * DAY
MAX_WAITING = 10_000
"""For each destination, of the notices that no one can act on. Further ones are left to the audit log."""


class Waiting(NamedTuple):
    name: str
    stored: str
    notice: Notice


def sender_of(destination: str) -> str:
    """Return the id of a destination's job. It has only one, so its messages leave one at a time."""
    return hashlib.sha256(f"notify.route {destination}".encode()).hexdigest()[:20]


class Outbox:
    """Part of the ledger. Steps post to it, and each destination's job empties it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis
        self._settle = script(store.redis, "settle_notices")

    def post(self, notify: Notify, notices: Iterable[Notice], pipe: Pipeline | None = None) -> None:
        """Post notices to the destination of each route that takes them, unless they have been posted there.

        With `pipe`, they are posted in that transaction.
        """
        by_destination: dict[str, list[Notice]] = {}
        for notice in notices:
            destinations = notify.destinations_of(notice)
            routed = notice.model_copy(update={"routed": sorted(destinations)})
            for destination in destinations.difference(notice.routed):
                by_destination.setdefault(destination, []).append(routed)
        for destination, its_notices in by_destination.items():
            self.post_to(destination, its_notices, pipe)

    def post_to(self, destination: str, notices: Iterable[Notice], pipe: Pipeline | None = None) -> None:
        commands = self._redis.pipeline() if pipe is None else pipe
        urgent, rest = _boxes(destination)
        room, now = MAX_WAITING - self._redis.hlen(rest), self._store.now()
        for notice in notices:
            box = rest if notice.topic in ("deleted", "failed") else urgent
            if box == rest and (room := room - 1) < 0:
                continue
            stored = notice.model_copy(update={"posted": notice.posted or now}).model_dump_json()
            commands.hset(box, _name(notice.topic, notice), stored)
            commands.sadd(keys.OUTBOXES, destination)
        commands.expire(urgent, LIFETIME).expire(rest, LIFETIME)
        if pipe is None:
            commands.execute()

    def in_use(self) -> set[str]:
        return set(self._redis.smembers(keys.OUTBOXES))

    def take(self, destination: str, urgent: int, others: int) -> list[Waiting]:
        """Return at most so many notices of either sort. They stay until they are settled."""
        sorts = zip(_boxes(destination), (urgent, others), strict=True)
        pairs = (pair for box, most in sorts for pair in islice(self._redis.hscan_iter(box, count=most), most))
        return [
            Waiting(name, stored, Notice.model_validate_json(stored)) for name, stored in sorted(dict(pairs).items())
        ]

    def take_again(self, destination: str, names: Sequence[str]) -> list[Waiting]:
        found = (zip(names, self._redis.hmget(box, names), strict=True) for box in _boxes(destination) if names)
        pairs = sorted((name, stored) for in_box in found for name, stored in in_box if stored)
        return [Waiting(name, stored, Notice.model_validate_json(stored)) for name, stored in pairs]

    def settle(self, destination: str, taken: Sequence[Waiting]) -> None:
        self._settle(_boxes(destination), [destination, *(word for one in taken for word in (one.name, one.stored))])

    def waiting_warnings(self, about: About, destinations: Iterable[str]) -> dict[str, Notice]:
        """Return the warning about an object that waits for each of the destinations, where one does."""
        destinations = list(destinations)
        pipe = self._redis.pipeline(transaction=False)
        for destination in destinations:
            pipe.hget(_boxes(destination)[0], _name("warned", about))
        found = zip(destinations, pipe.execute(), strict=True)
        return {destination: Notice.model_validate_json(stored) for destination, stored in found if stored}

    def wait_for_turn(self, url: str, interval: float) -> float:
        """Return the seconds until a message may go to this URL. With 0 it may go now, and counts as sent."""
        name = keys.PACE.of(hashlib.sha256(url.encode()).hexdigest()[:20])
        if self._redis.set(name, 1, px=math.ceil(interval * 1000), nx=True):
            return 0
        return max(int(self._redis.pttl(name)), 1) / 1000

    def begin_announcing(self, what: str) -> bool:
        """Answer True to one worker, and to another if that one has not ended in time."""
        return bool(self._redis.set(keys.ANNOUNCEMENT.of(what), 1, ex=5 * MINUTE, nx=True))

    def end_announcing(self, what: str) -> None:
        self._redis.set(keys.ANNOUNCEMENT.of(what), 1, ex=3 * DAY)


def _boxes(destination: str) -> list[str]:
    return [keys.OUTBOX.of(destination, "urgent"), keys.OUTBOX.of(destination, "rest")]


def _name(topic: Topic, about: About) -> str:
    return f"{topic} {about.cluster} {about.subject} {about.uid or ''}"
