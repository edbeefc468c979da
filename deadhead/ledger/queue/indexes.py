"""The keys by which the scheduler finds jobs without reading their records.

`Storage.save` calls `update_indexes` in the transaction that stores a job, so the indexes always agree with the record.

| Key | Answers |
|---|---|
| `DUE_IN_LANE`, `LANES` | Which jobs are due, and in which lanes? |
| `CLAIMS`, `RUNNING` | Which lease token is valid for a job, and how many slots does each lane use? |
| `TARGET_QUEUE` | Whose turn is it on an object? |
| `WAKE_UP` | Is there news for a dispatcher that is idle? |
"""

from typing import NamedTuple

from deadhead.base.times import MINUTE
from deadhead.ledger import keys
from deadhead.ledger.connection import Pipeline
from deadhead.ledger.queue.job import OPEN_LIFETIME, Job, State


class _QueueEntry(NamedTuple):
    """A job's entry in the sorted set of its target."""

    member: str
    """`GROUP|JOB_ID`, which `Storage.groups_ahead` parses."""
    score: int


def update_indexes(pipe: Pipeline, job: Job, before: Job) -> None:
    """Add the commands that bring the indexes from the job as it was `before` to the job as it is."""
    _index_due_time(pipe, job, before)
    _index_lease(pipe, job, before)
    _index_target_queue(pipe, job, before)


def wake_dispatcher(pipe: Pipeline, group: str, token: str | int = 1) -> None:
    """Add the commands that wake one idle dispatcher of a worker group. Wake-ups do not pile up."""
    wake_up = keys.WAKE_UP.of(group)
    pipe.lpush(wake_up, token)
    pipe.ltrim(wake_up, 0, 0)
    pipe.expire(wake_up, MINUTE)


def _index_due_time(pipe: Pipeline, job: Job, before: Job) -> None:
    if before.due is not None and (job.due is None or job.lane != before.lane):
        pipe.zrem(keys.DUE_IN_LANE.of(before.lane), job.id)
    if job.due is not None:
        pipe.zadd(keys.DUE_IN_LANE.of(job.lane), {job.id: job.due})
        # A lane's time is only ever brought forward here. lua/peek_at_queue.lua corrects a time that is too early.
        pipe.zadd(keys.LANES, {job.lane: job.due}, lt=True)
        if job.origin.group:
            # Where only commands run, no regular worker ever comes to empty the lane of a command that has ended.
            pipe.expire(keys.DUE_IN_LANE.of(job.lane), OPEN_LIFETIME)

    has_due_time = job.due is not None
    frees_a_slot = before.state is State.RUNNING
    if job.state is not State.RUNNING and (has_due_time or frees_a_slot):
        wake_dispatcher(pipe, job.origin.group)


def _index_lease(pipe: Pipeline, job: Job, before: Job) -> None:
    if before.lease.claim and (not job.lease.claim or job.lane != before.lane):
        pipe.hdel(keys.CLAIMS, job.id)
        pipe.zrem(keys.RUNNING, f"{before.lane} {job.id}")
    if job.lease.claim and job.due:
        pipe.hset(keys.CLAIMS, job.id, job.lease.claim)
        pipe.zadd(keys.RUNNING, {f"{job.lane} {job.id}": job.due})


def _index_target_queue(pipe: Pipeline, job: Job, before: Job) -> None:
    old_entry = _queue_entry(before)
    new_entry = _queue_entry(job)
    if old_entry == new_entry:
        return
    queue = keys.TARGET_QUEUE.of(job.target)
    if old_entry:
        pipe.zrem(queue, old_entry.member)
    if new_entry:
        pipe.zadd(queue, {new_entry.member: new_entry.score})
        pipe.expire(queue, OPEN_LIFETIME)


def _queue_entry(job: Job) -> _QueueEntry | None:
    """Return the job's entry in its target's queue. A leased job is at the head, and active requests follow in order.

    A job that names no object, or that starts in the middle of its chain, has no entry.
    """
    if not job.event.name or job.first_step:
        return None
    member = f"{job.origin.group}|{job.id}"
    if job.lease.claim:
        return _QueueEntry(member, score=0)
    if job.number and job.state.active:
        return _QueueEntry(member, score=job.number)
    return None
