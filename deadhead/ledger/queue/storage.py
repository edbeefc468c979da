"""Stores job records. Each change is one transaction over the record and every index that names it."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Generic, TypeVar

import orjson
from pydantic import ValidationError

from deadhead.base.errors import ClaimLost, NewerFormat
from deadhead.base.times import DAY, HOUR
from deadhead.ledger import keys
from deadhead.ledger.keys import CLAIMS, LANES, RUNNING
from deadhead.ledger.lua import script
from deadhead.ledger.queue.job import Job, State
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.results import Reports
from deadhead.ledger.store import FORMAT, Store

LIFETIME = 30 * DAY
"""Of a job that has not ended, counted from its due time or its last change."""
ENDED_LIFETIME = HOUR
FOLLOWED_LIFETIME = DAY
LEAST_LIFETIME = 5
"""Even where memory is short, a sender that waits gets to read its results."""
REMEMBERED, LONGEST_REMEMBERED = 1000, 8000
"""How many of the records that it wrote a process keeps, and up to which length."""

T = TypeVar("T")
Records = dict[str, str | None]


@dataclass
class Change:
    """A job inside its transaction. Commands given to `pipe` take effect with it, or not at all."""

    job: Job
    pipe: Transaction
    now: float
    guessed: bool = False
    """Nothing was read for it. The commit fails if a guess was wrong."""


@dataclass(frozen=True)
class Edit(Generic[T]):
    job: str
    make: Callable[[Change], T]
    """May run more than once. It may change the job's parts, but no list or mapping in place."""
    new: Job | None = None
    """What it is made on if there is no such job yet."""


class Storage:
    def __init__(self, store: Store, reports: Reports) -> None:
        self._store, self._redis, self._reports = store, store.redis, reports
        self._commit = script(store.redis, "manifests", "commit")
        self._written: dict[str, str] = {}

    def get(self, job: str) -> Job | None:
        raw = self._redis.get(keys.JOB.of(job))
        return _decode(raw) if raw else None

    def get_all(self, jobs: Collection[str]) -> dict[str, Job]:
        """Return those of the jobs that exist, by their ids."""
        stored = self._redis.mget([keys.JOB.of(job) for job in jobs]) if jobs else []
        return {job.id: job for job in map(_decode, filter(None, stored))}

    def having(self, *states: State) -> Iterator[Job]:
        """The indexes are read together, so a job that moves from one of `states` to another is not missed."""
        pipe = self._redis.pipeline(transaction=False)  # A full Redis refuses MULTI.
        for state in states:
            pipe.zrange(keys.JOBS_IN_STATE.of(state), 0, -1)
        ids = chain.from_iterable(pipe.execute())
        while chunk := list(islice(ids, 500)):
            found = (_decode(raw) for raw in self._redis.mget([keys.JOB.of(each) for each in chunk]) if raw)
            yield from (job for job in found if job.state in states)

    def in_order(self, states: Sequence[State], after: str = "") -> Iterator[tuple[str, Job]]:
        """Read as they are asked for, each with its position. They go on past the position `after`."""
        past_state, past_score, past_id = after.split(":") if after else (states[0], "-inf", "")
        for state in states[[*map(str, states)].index(past_state) :]:
            past, ties = (float(past_score), past_id) if state == past_state else (-math.inf, ""), 0
            while page := self._redis.zrangebyscore(
                keys.JOBS_IN_STATE.of(state), past[0], "+inf", ties, 128, withscores=True
            ):
                records = self._redis.mget([keys.JOB.of(name) for name, _ in page])
                for (name, score), raw in zip(page, records, strict=True):
                    if raw and (score, name) > past and (job := _decode(raw)).state is state:
                        yield f"{state}:{score!r}:{name}", job
                ties = sum(score == page[-1][1] for _, score in page) + ties * (page[-1][1] == past[0])
                past = max(past, page[-1][::-1])

    def counts(self) -> dict[State, int]:
        pipe = self._redis.pipeline(transaction=False)
        for state in State:
            pipe.zcount(keys.JOBS_IN_STATE.of(state), self._store.now(), "+inf")
        return dict(zip(State, pipe.execute(), strict=True))

    def forget_ended(self, count: int) -> int:
        """Frees memory by dropping ended jobs and their results early, the watcher's first. Returns how many."""
        pipe, forgotten = Transaction(), 0
        for index in (keys.JOBS_IN_STATE.of(state) for state in State if state.ended):
            names = self._redis.zrange(index, 0, count - 1)
            records = self._redis.mget([keys.JOB.of(each) for each in names]) if names else []
            for name, raw in zip(names, records, strict=True):
                job = _decode(raw) if raw else None
                if not job or (job.state.ended and job.updated < self._store.now() - LEAST_LIFETIME):
                    pipe.provided("GET", keys.JOB.of(name), answers=raw)
                    pipe.delete(keys.JOB.of(name)).zrem(index, name)
                    for report in job.reports if job else ():
                        self._reports.forget(pipe, report)
                    forgotten += 1
        return forgotten if pipe.commit(self._commit) else 0

    def forget_due_time(self, lane: str, job: str) -> None:
        """Of a job whose record is lost. One that has been made again meanwhile would never run without it."""
        pipe = Transaction()
        pipe.provided("GET", keys.JOB.of(job), answers=None)
        pipe.zrem(keys.DUE_IN_LANE.of(lane), job)
        pipe.commit(self._commit)

    def change(self, job: str, make: Callable[[Change], T]) -> T:
        return self.change_all([Edit(job, make)])[0]

    def change_unread(self, job: str, make: Callable[[Change], T]) -> T:
        """First tries the record as this process last wrote it, which is seldom out of date for a job under way."""
        if raw := self._written.get(job):
            pipe, stored = Transaction(), Records({job: raw})
            with suppress(ClaimLost):
                [answer] = self._draft(pipe, [Edit(job, make)], stored, guessed=True)
                if pipe.writes and self._commit_draft(pipe, stored):
                    return answer
        return self.change(job, make)

    def change_all(self, edits: Sequence[Edit[T]], parent: Job | None = None) -> list[T]:
        """Makes the edits in order, again and again until no one has interfered. A `parent`'s claim must hold."""
        while edits:
            pipe, ids = Transaction(), list({edit.job for edit in edits})
            stored = dict(zip(ids, self._redis.mget([keys.JOB.of(each) for each in ids]), strict=True))
            answers = self._draft(pipe, edits, stored)
            if parent:
                pipe.provided("HGET", CLAIMS, parent.id, answers=parent.lease.claim)
            if self._commit_draft(pipe, stored):
                return answers
            if parent and self._redis.hget(CLAIMS, parent.id) != parent.lease.claim:
                raise ClaimLost(parent.id)
            if half := len(edits) // 2:  # So that one busy job cannot hold up the others.
                return self.change_all(edits[:half], parent) + self.change_all(edits[half:], parent)
        return []

    def groups_ahead(self, change: Change) -> list[str]:
        """The worker group of each job before this one in its target's queue."""
        job = change.job
        names = self._members(change, keys.TARGET_QUEUE.of(job.target), below=job.number or 1)
        return [group for group, other in (name.split("|") for name in names) if other != job.id]

    def _members(self, change: Change, name: str, below: int) -> list[str]:
        """Of a sorted set. The change takes effect only if they are still the same."""
        query = "ZRANGEBYSCORE", name, "-inf", f"({below}"
        members: list[str] = [] if change.guessed else self._redis.execute_command(*query)
        change.pipe.provided(*query, answers=members)
        return members

    def _keep_manifests(self, change: Change, digest: str, lifetime: int) -> None:
        """Keep a request's manifests for as long as its job lasts, and release them when the job ends."""
        job, pipe = change.job, change.pipe
        manifests, users = keys.MANIFESTS.of(digest), keys.MANIFEST_JOBS.of(digest)
        if not job.state.ended:
            pipe.zadd(users, {job.id: 0}).expire(users, lifetime).expire(manifests, lifetime, gt=True)
            return
        pipe.zrem(users, job.id)
        pipe.release_manifests(digest)

    def _commit_draft(self, pipe: Transaction, records: Records) -> bool:
        if not pipe.commit(self._commit):
            return False
        if len(self._written) > REMEMBERED:
            self._written = {}
        self._written.update(
            {job: raw if raw and len(raw) < LONGEST_REMEMBERED else "" for job, raw in records.items()}
        )
        return True

    def _draft(self, pipe: Transaction, edits: Sequence[Edit[T]], stored: Records, guessed: bool = False) -> list[T]:
        """Replaces each of the `stored` records with what the edits make of it."""
        for job, raw in stored.items():
            pipe.provided("GET", keys.JOB.of(job), answers=raw)
        answers = []
        for edit in edits:
            if not (before := _decode(raw) if (raw := stored[edit.job]) else edit.new):
                raise ClaimLost(f"there is no job {edit.job}")
            change = Change(before.draft(), pipe, self._store.now(), guessed)
            answers.append(edit.make(change))
            if not raw or vars(change.job) != vars(before):
                stored[edit.job] = self.save(change, before)
        return answers

    def save(self, change: Change, before: Job) -> str:
        """Add the writes for a changed job to its transaction, and return the record as it will be stored."""
        job, pipe, now = change.job, change.pipe, change.now
        if job.state is not before.state:
            job.updated = now
            pipe.zrem(keys.JOBS_IN_STATE.of(before.state), job.id)
        if job.state.ended:
            lifetime = FOLLOWED_LIFETIME if job.reports else ENDED_LIFETIME
        else:
            lifetime = LIFETIME + int(max(0, (job.due or now) - now))
        raw = job.model_dump_json(exclude_defaults=True)
        pipe.set(keys.JOB.of(job.id), raw, ex=lifetime)
        pipe.zadd(keys.JOBS_IN_STATE.of(job.state), {job.id: now + lifetime})
        if job.state is not before.state:
            pipe.zremrangebyscore(keys.JOBS_IN_STATE.of(job.state), "-inf", now)
        _index_due_time(pipe, job, before)
        _index_claim(pipe, job, before)
        _index_queue(pipe, job, before)
        if job.number and "manifests" in job.event.params:
            self._keep_manifests(change, job.event.params["manifests"], lifetime)
        if job.progress.passes != before.progress.passes:
            self._reports.clear(pipe, job)
        self._reports.show(pipe, job)
        return raw


def _index_due_time(pipe: Transaction, job: Job, before: Job) -> None:
    if before.due is not None and (job.due is None or job.lane != before.lane):
        pipe.zrem(keys.DUE_IN_LANE.of(before.lane), job.id)
    if job.due is not None:
        pipe.zadd(keys.DUE_IN_LANE.of(job.lane), {job.id: job.due})
        pipe.zadd(LANES, {job.lane: job.due}, lt=True)
        if job.origin.group:  # Where only commands run, no worker ever comes to empty the lane.
            pipe.expire(keys.DUE_IN_LANE.of(job.lane), LIFETIME)
    if job.state is not State.RUNNING and (job.due is not None or before.state is State.RUNNING):
        # Wakes one dispatcher: there is a new due time, or a free slot.
        wake_up = keys.WAKE_UP.of(job.origin.group)
        pipe.lpush(wake_up, 1).ltrim(wake_up, 0, 0).expire(wake_up, 60)


def _index_claim(pipe: Transaction, job: Job, before: Job) -> None:
    if before.lease.claim and (not job.lease.claim or job.lane != before.lane):
        pipe.hdel(CLAIMS, job.id).zrem(RUNNING, f"{before.lane} {job.id}")
    if job.lease.claim and job.due:
        pipe.hset(CLAIMS, job.id, job.lease.claim).zadd(RUNNING, {f"{job.lane} {job.id}": job.due})


def _place_in_queue(job: Job) -> tuple[str, int] | None:
    """A running job is at the head of its target's queue, and waiting requests follow in their order."""
    if job.event.name and not job.first_step and (job.lease.claim or (job.number and job.state.active)):
        return f"{job.origin.group}|{job.id}", 0 if job.lease.claim else job.number
    return None


def _index_queue(pipe: Transaction, job: Job, before: Job) -> None:
    was, place = _place_in_queue(before), _place_in_queue(job)
    if was and was != place:
        pipe.zrem(keys.TARGET_QUEUE.of(job.target), was[0])
    if place and was != place:
        pipe.zadd(keys.TARGET_QUEUE.of(job.target), dict([place])).expire(keys.TARGET_QUEUE.of(job.target), LIFETIME)


def _decode(raw: str) -> Job:
    try:
        job = Job.model_validate_json(raw)
        if job.format == FORMAT:
            return job
    except ValidationError:
        pass
    raise NewerFormat(f"job {orjson.loads(raw).get('id')} was written by a later version: upgrade Deadhead")
