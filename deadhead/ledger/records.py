"""Stores job records. Each change is one transaction over the record and every index that names it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import orjson
from pydantic import ValidationError

from deadhead.errors import ClaimLost, NewerFormat
from deadhead.ledger.job import Job, State
from deadhead.ledger.reports import Reports
from deadhead.ledger.store import CLAIMS, FORMAT, LANES, RUNNING, Commands, Store, key
from deadhead.times import DAY, HOUR

LIFETIME = 30 * DAY
"""Of a job that has not ended, counted from its due time or its last change."""
ENDED_LIFETIME = HOUR
FOLLOWED_LIFETIME = DAY

T = TypeVar("T")


@dataclass
class Change:
    """A job inside its transaction. Commands given to `pipe` take effect with it, or not at all."""

    job: Job
    pipe: Commands
    now: float
    line: list[tuple[str, float]] = field(default_factory=list)


class Records:
    def __init__(self, store: Store, reports: Reports) -> None:
        self._store, self._redis, self._reports = store, store.redis, reports

    def get(self, job: str) -> Job | None:
        raw = self._redis.get(key("job", job))
        return _decode(raw) if raw else None

    def having(self, *states: State) -> Iterator[Job]:
        for state in states:
            ids = iter(self._redis.zrange(key("jobs", state), 0, -1))
            while chunk := list(islice(ids, 500)):
                found = (_decode(raw) for raw in self._redis.mget([key("job", each) for each in chunk]) if raw)
                yield from (job for job in found if job.state is state)

    def counts(self) -> dict[State, int]:
        pipe = self._redis.pipeline(transaction=False)
        for state in State:
            pipe.zcount(key("jobs", state), self._store.now(), "+inf")
        return dict(zip(State, pipe.execute(), strict=True))

    def change(
        self,
        job: str,
        edit: Callable[[Change], T],
        new: Job | None = None,
        *,
        line_of: str | None = None,
        parent: Job | None = None,
    ) -> T:
        """Runs `edit` on the stored job, or on `new`, again and again until no one else has interfered.

        `line_of` names a target whose line `edit` needs. With a `parent`, nothing happens unless its claim holds.
        """
        watched = [key("job", job), *([key("line", line_of)] if line_of else [])]
        watched += [key("job", parent.id)] if parent else []

        def attempt(pipe: Commands) -> T:
            if parent and pipe.hget(CLAIMS, parent.id) != parent.claim:
                raise ClaimLost(parent.id)
            raw = pipe.get(watched[0])
            record = _decode(raw) if raw else new and new.model_copy(deep=True)
            if record is None:
                raise ClaimLost(f"there is no job {job}")
            line = pipe.zrange(watched[1], 0, -1, withscores=True) if line_of else []
            before = record.model_copy()
            pipe.multi()
            change = Change(record, pipe, self._store.now(), line)
            answer = edit(change)
            if _encode(record) != raw:
                self._save(change, before)
            return answer

        result: T = self._redis.transaction(attempt, *watched, value_from_callable=True)
        return result

    def _save(self, change: Change, before: Job) -> None:
        job, pipe, now = change.job, change.pipe, change.now
        if job.state is not before.state:
            job.updated = now
            pipe.zrem(key("jobs", before.state), job.id)
        if job.state.ended:
            lifetime = FOLLOWED_LIFETIME if job.reports else ENDED_LIFETIME
        else:
            lifetime = LIFETIME + int(max(0, (job.due or now) - now))
        pipe.set(key("job", job.id), _encode(job), ex=lifetime)
        pipe.zadd(key("jobs", job.state), {job.id: now + lifetime})
        if job.state is not before.state:
            pipe.zremrangebyscore(key("jobs", job.state), "-inf", now)
        _index_due_time(pipe, job, before)
        _index_claim(pipe, job, before)
        _index_line(pipe, job, before)
        if job.passes != before.passes:
            self._reports.clear(pipe, job)
        self._reports.show(pipe, job)


def _index_due_time(pipe: Commands, job: Job, before: Job) -> None:
    if before.due is not None and (job.due is None or job.lane != before.lane):
        pipe.zrem(key("due", before.lane), job.id)
    if job.due is not None:
        pipe.zadd(key("due", job.lane), {job.id: job.due})
        pipe.zadd(LANES, {job.lane: job.due}, lt=True)
        if job.crew:  # Where only commands run, no worker ever comes to empty the lane.
            pipe.expire(key("due", job.lane), LIFETIME)
    if job.state is not State.RUNNING and (job.due is not None or before.state is State.RUNNING):
        # Wakes one dispatcher: there is a new due time, or a free slot.
        bell = key("bell", job.crew)
        pipe.lpush(bell, 1).ltrim(bell, 0, 0).expire(bell, 60)


def _index_claim(pipe: Commands, job: Job, before: Job) -> None:
    if before.claim and (not job.claim or job.lane != before.lane):
        pipe.hdel(CLAIMS, job.id).zrem(RUNNING, f"{before.lane} {job.id}")
    if job.claim:
        pipe.hset(CLAIMS, job.id, job.claim).zadd(RUNNING, {f"{job.lane} {job.id}": job.due})


def _place_in_line(job: Job) -> tuple[str, int] | None:
    """A running job is at the head of its target's line, and waiting requests follow in their order."""
    if job.event.name and not job.start and (job.claim or (job.number and job.state.active)):
        return f"{job.crew}|{job.id}", 0 if job.claim else job.number
    return None


def _index_line(pipe: Commands, job: Job, before: Job) -> None:
    was, place = _place_in_line(before), _place_in_line(job)
    if was and was != place:
        pipe.zrem(key("line", job.target), was[0])
    if place and was != place:
        pipe.zadd(key("line", job.target), dict([place])).expire(key("line", job.target), LIFETIME)


def _encode(job: Job) -> str:
    return job.model_dump_json(exclude_defaults=True)


def _decode(raw: str) -> Job:
    try:
        job = Job.model_validate_json(raw)
        if job.format == FORMAT:
            return job
    except ValidationError:
        pass
    raise NewerFormat(f"job {orjson.loads(raw).get('id')} was written by a later version: upgrade Deadhead")
