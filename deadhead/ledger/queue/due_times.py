"""A due time for each of very many objects. One job sleeps until the first, and wakes all that are due together."""

from collections.abc import Iterator, Mapping

from deadhead.base.times import DAY
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import WATCHER, Origin
from deadhead.ledger.store import key
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, Result

HORIZON = 30 * DAY
"""No entry lies further ahead than this, so those of objects that were deleted meanwhile drain away."""

# What is taken waits in a second set until a job has it. It may be entered again meanwhile.
_TAKE = """
if redis.call('EXISTS', KEYS[2]) == 0 then
  local due = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, ARGV[2])
  if #due == 0 then return due end
  redis.call('ZREM', KEYS[1], unpack(due))
  redis.call('SADD', KEYS[2], unpack(due))
  redis.call('EXPIRE', KEYS[2], ARGV[3])
end
return redis.call('SMEMBERS', KEYS[2])
"""


class DueTimes:
    def __init__(self, ledger: Ledger, event: Event, asked: float = 0, identity: str = "") -> None:
        """`event` is that of the job that calls `take`."""
        self._origin = Origin(sender=WATCHER, at=asked, identity=identity)
        self._ledger, self._redis, self._event = ledger, ledger.store.redis, event
        self._key = key("timetable", event.action, event.cluster or "")
        self._taken = key("timetable-taken", event.action, event.cluster or "")

    def enter(self, times: Mapping[str, float], policy: str) -> None:
        """The earlier time wins: a look that comes too soon costs one read, and one that comes late is late."""
        now = self._ledger.store.now()
        scores: dict[str | bytes, float] = {name: min(due, now + HORIZON) for name, due in times.items()}
        pipe = self._redis.pipeline().zadd(self._key, scores, lt=True)
        pipe.zremrangebyscore(self._key, "-inf", now - HORIZON).expire(self._key, 2 * HORIZON).execute()
        event = self._event
        asleep = Result(
            action=event.action,
            cluster=event.cluster or "",
            kind=event.kind,
            outcome=Outcome.KEPT,
            reason="waiting for the next object to be due",
        )
        jobs = self._ledger.jobs
        jobs.change_all([jobs.sleeper(event, self._origin, self.first() or now, asleep, policy)])

    def take(self, size: int) -> Iterator[list[str]]:
        """What is due, in shares. A share is given out again unless the caller comes back for the next."""
        now = self._ledger.store.now()
        while names := self._redis.eval(_TAKE, 2, self._key, self._taken, repr(now), size, HORIZON):
            yield sorted(names)
            self._redis.srem(self._taken, *names)

    def first(self) -> float | None:
        return next((due for _, due in self._redis.zrange(self._key, 0, 0, withscores=True)), None)

    def count(self) -> int:
        return int(self._redis.zcard(self._key))
