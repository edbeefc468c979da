"""Stores job records. Each change is one transaction over the record and every index that names it.

A change takes two round trips, however many jobs it covers. The first reads the records. The edits are then made on
copies, and their writes are collected in a `Transaction`. The second round trip commits the writes, provided that each
record is still as it was read. If one is not, the records are read and the edits are made again.

A worker usually changes a job that it has itself written a moment ago. `change_from_cache` therefore skips the first
round trip. That is safe, because the commit fails if the cached record is out of date.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar

import orjson
from pydantic import ValidationError

from deadhead.base.errors import LeaseLost, NewerFormat
from deadhead.base.iterators import batched
from deadhead.base.times import HOUR
from deadhead.ledger import keys
from deadhead.ledger.lua import script
from deadhead.ledger.queue.indexes import update_indexes
from deadhead.ledger.queue.job import FOLLOWED_LIFETIME, OPEN_LIFETIME, Job, State
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.results import Reports
from deadhead.ledger.store import FORMAT, Store

ENDED_LIFETIME = HOUR
"""Seconds for which an ended job is kept if no sender follows it."""
LEAST_LIFETIME = 5
"""Seconds for which an ended job is kept even where memory is short, so that a waiting sender gets its results."""

_MOST_CACHED_RECORDS = 1000
_MOST_PARSED_JOBS = 100
_LONGEST_CACHED_RECORD = 8000
"""In characters. These limits bound the memory that the cache takes."""

T = TypeVar("T")
RawRecords = dict[str, str | None]
"""The JSON of jobs by their ids. None stands for a job that does not exist."""


@dataclass
class Change:
    """A job inside its transaction. `Storage` hands one to an edit, which changes `job` in place."""

    job: Job
    pipe: Transaction
    """Commands that are given to it take effect together with the change of the job, or not at all."""
    now: float
    from_cache: bool = False
    """Whether nothing was read from Redis for this change. The commit fails if an assumption was wrong."""


@dataclass(frozen=True)
class Edit(Generic[T]):
    """A change to one job that is yet to be made. `Jobs` makes edits, and `Storage.change_all` carries them out."""

    job: str
    """The job's id."""
    make: Callable[[Change], T]
    """Makes the change, and may run more than once. It may change the job's parts, but no list or mapping in place."""
    new: Job | None = None
    """The job to start from if none is stored under that id. Without it, a missing job raises LeaseLost."""


class Storage:
    """Reads and changes job records. It is the base of `Jobs`, which has the changes themselves."""

    def __init__(self, store: Store, reports: Reports) -> None:
        self._store = store
        self._redis = store.redis
        self._reports = reports
        self._commit_script = script(store.redis, "manifests", "series", "commit")
        # The records that this process wrote last, by job id. An empty one was too long to keep.
        self._cache: dict[str, str] = {}
        # Leased jobs by the records that this process made of them. Their next change comes soon, and need not parse.
        self._parsed: dict[str, Job] = {}

    def get(self, job: str) -> Job | None:
        raw = self._redis.get(keys.JOB.of(job))
        return _decode(raw) if raw else None

    def get_all(self, jobs: Collection[str]) -> dict[str, Job]:
        """Return those of the jobs that exist, by their ids."""
        return {job.id: job for job in _decode_all(self._read_raw(jobs))}

    def in_states(self, *states: State) -> Iterator[Job]:
        """Yield the jobs that are in any of the states.

        The states' indexes are read together, so a job that moves from one of the states to another is not missed.
        """
        pipe = self._redis.pipeline(transaction=False)  # A full Redis 7 refuses even a transaction that only reads.
        for state in states:
            pipe.zrange(keys.JOBS_IN_STATE.of(state), 0, -1)
        job_ids = chain.from_iterable(pipe.execute())
        for chunk in batched(job_ids, 500):
            for job in _decode_all(self._read_raw(chunk)):
                if job.state in states:
                    yield job

    def in_order(self, states: Sequence[State], after: str = "") -> Iterator[tuple[str, Job]]:
        """Yield the jobs of each state in turn, each with its position. They are read as they are asked for.

        A position is `STATE:SCORE:ID`. To get the next page of a listing, pass the last position as `after`.
        """
        after_state, after_score, after_id = after.split(":") if after else (states[0], "-inf", "")
        first_state = [str(state) for state in states].index(after_state)
        for state in states[first_state:]:
            if state == after_state:
                yield from self._in_state_after(state, float(after_score), after_id)
            else:
                yield from self._in_state_after(state, -math.inf, "")

    def counts(self) -> dict[State, int]:
        """Count the jobs in each state. An entry's score is its job's expiry, so expired jobs are left out."""
        pipe = self._redis.pipeline(transaction=False)
        for state in State:
            pipe.zcount(keys.JOBS_IN_STATE.of(state), self._store.now(), "+inf")
        return dict(zip(State, pipe.execute(), strict=True))

    def forget_ended(self, count: int) -> int:
        """Free memory by dropping up to `count` jobs of each ended state, with their results. Return how many went.

        The jobs that would expire soonest go first, and those are the watcher's.
        """
        pipe = Transaction()
        forgotten = 0
        for state in (State.FINISHED, State.CANCELLED):
            index = keys.JOBS_IN_STATE.of(state)
            job_ids = self._redis.zrange(index, 0, count - 1)
            for job_id, raw in zip(job_ids, self._read_raw(job_ids), strict=True):
                job = _decode(raw) if raw else None
                if job and not self._may_be_forgotten(job):
                    continue
                pipe.require("GET", keys.JOB.of(job_id), reply=raw)
                pipe.delete(keys.JOB.of(job_id))
                pipe.zrem(index, job_id)
                if job:
                    for report in job.reports:
                        self._reports.forget(pipe, report)
                forgotten += 1
        return forgotten if pipe.commit(self._commit_script) else 0

    def forget_due_time(self, lane: str, job_id: str) -> None:
        """Remove the due time of a job whose record is lost.

        If the job has been recreated meanwhile, the due time stays, as the job would never run without it.
        """
        pipe = Transaction()
        pipe.require("GET", keys.JOB.of(job_id), reply=None)
        pipe.zrem(keys.DUE_IN_LANE.of(lane), job_id)
        pipe.commit(self._commit_script)

    def change(self, job_id: str, make: Callable[[Change], T]) -> T:
        """Change one job, and return what `make` returns. Raises LeaseLost if there is no such job."""
        [answer] = self.change_all([Edit(job_id, make)])
        return answer

    def change_from_cache(self, job_id: str, make: Callable[[Change], T]) -> T:
        """Change one job as `change` does, but first try the record as this process last wrote it.

        That record is seldom out of date for a job that is under way, so this usually saves a round trip.
        """
        if cached := self._cache.get(job_id):
            pipe = Transaction()
            records: RawRecords = {job_id: cached}
            # Only a commit proves the cached record right. So neither LeaseLost nor an edit that writes nothing counts.
            with suppress(LeaseLost):
                [answer] = self._apply_edits(pipe, [Edit(job_id, make)], records, from_cache=True)
                if pipe.writes and self._commit_and_cache(pipe, records):
                    return answer
        return self.change(job_id, make)

    def try_without_reading(self, edit: Edit[T]) -> T | None:
        """Make an edit in one round trip, if the job is as this process last wrote it, or else does not exist.

        Return what the edit returns, or None if that assumption was wrong and nothing has been written.
        """
        pipe = Transaction()
        records: RawRecords = {edit.job: self._cache.get(edit.job) or None}
        [answer] = self._apply_edits(pipe, [edit], records, from_cache=True)
        return answer if self._commit_and_cache(pipe, records) else None

    def change_all(self, edits: Sequence[Edit[T]], parent: Job | None = None) -> list[T]:
        """Make the edits in order, retrying until no other process has interfered. Return what each edit returns.

        With `parent`, the edits are made only while that job keeps its lease token, and LeaseLost is raised otherwise.
        """
        if not edits:
            return []
        job_ids = list({edit.job for edit in edits})
        while True:
            pipe = Transaction()
            records = dict(zip(job_ids, self._read_raw(job_ids), strict=True))
            answers = self._apply_edits(pipe, edits, records)
            if parent:
                pipe.require("HGET", keys.CLAIMS, parent.id, reply=parent.lease.claim)
            if self._commit_and_cache(pipe, records):
                return answers

            if parent and self._redis.hget(keys.CLAIMS, parent.id) != parent.lease.claim:
                raise LeaseLost(parent.id)
            if len(edits) > 1:
                # Retry in halves, so that one busy job cannot hold up the others.
                half = len(edits) // 2
                return self.change_all(edits[:half], parent) + self.change_all(edits[half:], parent)

    def groups_ahead(self, change: Change) -> list[str]:
        """Return the worker group of each job that is before this one in its target's queue.

        The change then takes effect only if those jobs are still the same.
        """
        job = change.job
        # A leased job has the score 0. That is all that can be ahead of a job which is no request.
        own_score = job.number or 1
        query = ("ZRANGEBYSCORE", keys.TARGET_QUEUE.of(job.target), "-inf", f"({own_score}")
        # A change from the cache reads nothing, and assumes that no job is ahead.
        members: list[str] = [] if change.from_cache else self._redis.execute_command(*query)
        change.pipe.require(*query, reply=members)
        entries = (member.split("|") for member in members)
        return [group for group, job_id in entries if job_id != job.id]

    def save(self, change: Change, before: Job) -> str:
        """Add the writes for a changed job to its transaction, and return the record as it will be stored."""
        job = change.job
        pipe = change.pipe
        now = change.now

        # Store the record, and list it under its state until it expires.
        has_new_state = job.state is not before.state
        if has_new_state:
            job.updated = now
            pipe.zrem(keys.JOBS_IN_STATE.of(before.state), job.id)
        lifetime = _lifetime_of(job, now)
        raw = job.model_dump_json(exclude_defaults=True)
        pipe.set(keys.JOB.of(job.id), raw, ex=lifetime)
        pipe.zadd(keys.JOBS_IN_STATE.of(job.state), {job.id: now + lifetime})
        if has_new_state:
            pipe.zremrangebyscore(keys.JOBS_IN_STATE.of(job.state), "-inf", now)

        update_indexes(pipe, job, before)
        if job.number and "manifests" in job.event.params:
            _keep_or_release_manifests(pipe, job, lifetime)

        # Tell the senders that follow the job.
        if job.progress.passes != before.progress.passes:
            self._reports.clear_findings(pipe, job)
        self._reports.write_state(pipe, job)
        return raw

    def _read_raw(self, job_ids: Collection[str]) -> list[str | None]:
        if not job_ids:
            return []
        return self._redis.mget([keys.JOB.of(job_id) for job_id in job_ids])

    def _in_state_after(self, state: State, after_score: float, after_id: str) -> Iterator[tuple[str, Job]]:
        """Yield the jobs of one state that come after a score and an id, each with its position.

        Each page starts at the last score that was seen, because an offset alone would shift as jobs come and go. Many
        jobs can share that score, so the page skips as many entries as have been read with it.
        """
        index = keys.JOBS_IN_STATE.of(state)
        read_with_that_score = 0
        while page := self._redis.zrangebyscore(
            index, after_score, "+inf", start=read_with_that_score, num=128, withscores=True
        ):
            records = self._read_raw([job_id for job_id, _ in page])
            for (job_id, score), raw in zip(page, records, strict=True):
                if raw and (score, job_id) > (after_score, after_id):
                    job = _decode(raw)
                    if job.state is state:
                        yield f"{state}:{score!r}:{job_id}", job

            last_id, last_score = page[-1]
            if last_score != after_score:
                read_with_that_score = 0
            read_with_that_score += sum(score == last_score for _, score in page)
            after_score, after_id = max((after_score, after_id), (last_score, last_id))

    def _may_be_forgotten(self, job: Job) -> bool:
        return job.state.ended and job.updated < self._store.now() - LEAST_LIFETIME

    def _apply_edits(
        self, pipe: Transaction, edits: Sequence[Edit[T]], records: RawRecords, *, from_cache: bool = False
    ) -> list[T]:
        """Add the edits' writes to `pipe`, and replace each of the `records` with what the edits make of it."""
        for job_id, raw in records.items():
            pipe.require("GET", keys.JOB.of(job_id), reply=raw)
        answers = []
        for edit in edits:
            raw = records[edit.job]
            before = (self._parsed.pop(raw, None) or _decode(raw)) if raw else edit.new
            if not before:
                raise LeaseLost(f"there is no job {edit.job}")
            change = Change(before.draft(), pipe, self._store.now(), from_cache)
            answers.append(edit.make(change))
            if not raw or vars(change.job) != vars(before):
                raw = records[edit.job] = self.save(change, before)
                if change.job.lease.claim and len(raw) < _LONGEST_CACHED_RECORD:
                    self._parsed[raw] = change.job.draft()
        return answers

    def _commit_and_cache(self, pipe: Transaction, records: RawRecords) -> bool:
        if not pipe.commit(self._commit_script):
            return False
        if len(self._cache) > _MOST_CACHED_RECORDS:
            self._cache = {}
        if len(self._parsed) > _MOST_PARSED_JOBS:
            self._parsed = {}
        for job_id, raw in records.items():
            self._cache[job_id] = raw if raw and len(raw) < _LONGEST_CACHED_RECORD else ""
        return True


def _lifetime_of(job: Job, now: float) -> int:
    """Return the seconds from now for which the job's record is kept."""
    if job.state.ended:
        return FOLLOWED_LIFETIME if job.reports else ENDED_LIFETIME
    until_due = max(0, (job.due or now) - now)
    return OPEN_LIFETIME + int(until_due)


def _keep_or_release_manifests(pipe: Transaction, job: Job, lifetime: int) -> None:
    """Keep a request's manifests for as long as its job lasts, and release them when the job ends."""
    digest = job.event.params["manifests"]
    jobs_using_them = keys.MANIFEST_JOBS.of(digest)
    if job.state.ended:
        pipe.zrem(jobs_using_them, job.id)
        pipe.release_manifests(digest)
    else:
        pipe.zadd(jobs_using_them, {job.id: 0})
        pipe.expire(jobs_using_them, lifetime)
        pipe.expire(keys.MANIFESTS.of(digest), lifetime, gt=True)


def _decode_all(records: Iterable[str | None]) -> Iterator[Job]:
    return (_decode(raw) for raw in records if raw)


def _decode(raw: str) -> Job:
    """Parse a job's record. Raises NewerFormat for a record that this version cannot be sure to understand."""
    with suppress(ValidationError):
        job = Job.model_validate_json(raw)
        if job.format == FORMAT:
            return job
    job_id = orjson.loads(raw).get("id")
    raise NewerFormat(f"job {job_id} was written by a later version: upgrade Deadhead")
