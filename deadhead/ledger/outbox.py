"""The notices that wait for each destination.

A step posts notices in the transaction that ends it. Each destination has one job, which reads some notices, sends them
as one message, and only then settles them. So a crash may repeat a message, but loses none.

A destination has two hashes, here called boxes. The urgent box has the notices that a person can still act on, such as
warnings. The other has deletions and failures, and is limited in size. A later notice of one topic about one object
replaces the earlier notice, so posting twice is harmless.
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
"""Seconds after the last posting at which a destination's notices expire."""
MAX_WAITING = 10_000
"""The most deletions and failures that wait for one destination. Further ones are left to the audit log."""

_NOT_URGENT = ("deleted", "failed")


class WaitingNotice(NamedTuple):
    """A notice that was read from the outbox. The job that sends it hands it back to `Outbox.settle`."""

    name: str
    """The notice's field in its box."""
    stored: str
    """The JSON that was read. It shows whether the notice has been replaced since."""
    notice: Notice


class _Boxes(NamedTuple):
    """The Redis keys of one destination."""

    urgent: str
    rest: str


def delivery_job_id(destination: str) -> str:
    """Return the id of a destination's job. It has only one, so its messages leave one at a time."""
    return hashlib.sha256(f"notify.route {destination}".encode()).hexdigest()[:20]


class Outbox:
    """The part of the ledger that has the waiting notices. Steps post to it, and each destination's job empties it."""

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
                shows_labels = notify.destinations[destination][0].format == "json"
                by_destination.setdefault(destination, []).append(routed if shows_labels else routed.without_labels())
        for destination, routed_notices in by_destination.items():
            self.post_to(destination, routed_notices, pipe)

    def post_to(self, destination: str, notices: Iterable[Notice], pipe: Pipeline | None = None) -> None:
        """Post notices to one destination, whatever the routes say. With `pipe`, do so in that transaction."""
        commands = self._redis.pipeline() if pipe is None else pipe
        boxes = _boxes(destination)
        room = MAX_WAITING - self._redis.hlen(boxes.rest)
        now = self._store.now()
        for notice in notices:
            if notice.topic not in _NOT_URGENT:
                box = boxes.urgent
            elif room > 0:
                box = boxes.rest
                room -= 1
            else:
                continue
            stored = notice.model_copy(update={"posted": notice.posted or now}).model_dump_json()
            commands.hset(box, _field_name(notice.topic, notice), stored)
            commands.sadd(keys.OUTBOXES, destination)
        for box in boxes:
            commands.expire(box, LIFETIME)
        if pipe is None:
            commands.execute()

    def in_use(self) -> set[str]:
        """Return the destinations for which notices wait."""
        return set(self._redis.smembers(keys.OUTBOXES))

    def take(self, destination: str, urgent: int, others: int) -> list[WaitingNotice]:
        """Read at most `urgent` urgent notices and `others` of the rest. They stay until they are settled."""
        boxes = _boxes(destination)
        stored: dict[str, str] = {}
        for box, limit in ((boxes.urgent, urgent), (boxes.rest, others)):
            stored.update(islice(self._redis.hscan_iter(box, count=limit), limit))
        return _parse_sorted(stored)

    def take_again(self, destination: str, names: Sequence[str]) -> list[WaitingNotice]:
        """Read those of the named notices that still wait, so that a retry sends the same message."""
        if not names:
            return []
        stored: dict[str, str] = {}
        for box in _boxes(destination):
            values = self._redis.hmget(box, names)
            stored |= {name: value for name, value in zip(names, values, strict=True) if value}
        return _parse_sorted(stored)

    def settle(self, destination: str, taken: Sequence[WaitingNotice]) -> None:
        """Remove notices that have been sent. A notice that was replaced in the meantime stays."""
        arguments = [destination]
        for waiting in taken:
            arguments += [waiting.name, waiting.stored]
        self._settle(keys=_boxes(destination), args=arguments)

    def waiting_warnings(self, about: About, destinations: Iterable[str]) -> dict[str, Notice]:
        """Return the warning about an object that waits for each of the destinations, where one does."""
        destinations = list(destinations)
        pipe = self._redis.pipeline(transaction=False)
        for destination in destinations:
            pipe.hget(_boxes(destination).urgent, _field_name("warned", about))
        found = zip(destinations, pipe.execute(), strict=True)
        return {destination: Notice.model_validate_json(stored) for destination, stored in found if stored}

    def wait_for_turn(self, url: str, interval: float) -> float:
        """Return the seconds until a message may go to this URL. With 0 it may go now, and counts as sent."""
        # The URL is a secret, so the key has only its hash.
        key = keys.PACE.of(hashlib.sha256(url.encode()).hexdigest()[:20])
        if self._redis.set(key, 1, px=math.ceil(interval * 1000), nx=True):
            return 0
        milliseconds_left = int(self._redis.pttl(key))
        return max(milliseconds_left, 1) / 1000

    def begin_announcing(self, occasion: str) -> bool:
        """Tell whether the caller is the one worker to announce an occasion, such as a day's report.

        If that worker does not call `end_announcing` within five minutes, another worker is chosen.
        """
        return bool(self._redis.set(keys.ANNOUNCEMENT.of(occasion), 1, ex=5 * MINUTE, nx=True))

    def end_announcing(self, occasion: str) -> None:
        """Note that the occasion has been announced, so that no worker does so again."""
        self._redis.set(keys.ANNOUNCEMENT.of(occasion), 1, ex=3 * DAY)


def _boxes(destination: str) -> _Boxes:
    return _Boxes(urgent=keys.OUTBOX.of(destination, "urgent"), rest=keys.OUTBOX.of(destination, "rest"))


def _field_name(topic: Topic, about: About) -> str:
    return f"{topic} {about.cluster} {about.subject} {about.uid or ''}"


def _parse_sorted(stored: dict[str, str]) -> list[WaitingNotice]:
    return [WaitingNotice(name, text, Notice.model_validate_json(text)) for name, text in sorted(stored.items())]
