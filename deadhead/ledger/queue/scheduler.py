"""Picks which due jobs run next. Jobs wait in lanes, one for each cluster and action, and lanes take turns."""

import secrets
import time
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass

from deadhead.base.errors import ClaimLost, NewerFormat
from deadhead.base.logs import log
from deadhead.ledger import keys
from deadhead.ledger.keys import LANES, RUNNING
from deadhead.ledger.lua import script
from deadhead.ledger.processes import Processes
from deadhead.ledger.queue.job import Job
from deadhead.ledger.queue.jobs import Jobs
from deadhead.ledger.queue.storage import Change
from deadhead.ledger.queue.turns import in_turns
from deadhead.ledger.store import Store
from deadhead.ledger.stream import Stream

TURN_RECHECK = 0.1
ANSWER_WITHIN = 3
PER_LANE = 16
"""So many of a lane's jobs are leased in one round, at most."""
SLOTS_PER_SUBTASK = 4
"""The subtasks of one lane get one slot in so many, since each may use several threads."""
CLUSTER_SHARE = 3
"""In a fleet, a cluster may use this many slots for each that is still free, so a slow one never has all."""
SLOTS_PER_FAILING = 8
"""All failing clusters together get one slot in so many."""


def celery_queue(group: str) -> str:
    """Name the Celery queue on which a worker group's steps travel."""
    return f"deadhead.steps.{group}" if group else "deadhead.steps"


@dataclass(frozen=True)
class Lane:
    name: str
    group: str
    cluster: str
    subtasks: bool

    @staticmethod
    def named(name: str) -> "Lane":
        group, cluster, _action, first_step = name.split("|")
        return Lane(name, group, cluster, bool(first_step))


@dataclass(frozen=True)
class Round:
    jobs: list[Job]
    """Leased, and to be sent at once."""
    idle_for: float
    """How long there is no point in asking again, unless a wake-up comes."""


class Scheduler:
    """Part of the ledger. Each worker's dispatcher asks it for jobs to send."""

    def __init__(self, store: Store, jobs: Jobs, stream: Stream, processes: Processes) -> None:
        self._store, self._jobs, self._stream, self._processes = store, jobs, stream, processes
        self._peek = script(store.redis, "peek_at_queue")

    def take(self, group: str, *, several_clusters: bool) -> Round:
        """Lease as many due jobs as the group's live workers have free slots, and their Celery queue has room."""
        now = self._store.now()
        later, running, waiting, undelivered, aside, stored = self._peek([celery_queue(group)], [repr(now), PER_LANE])
        workers = self._processes.workers(stored)
        slots = sum(worker.slots for worker in workers if worker.group == group)
        live = {worker.group for worker in workers}
        if undelivered >= slots > 0:  # Their leases run out while no worker consumes, and each would be sent again.
            return Round([], 0.25)

        def ours(lane: Lane) -> bool:
            # Regular workers inherit what a command's temporary worker has left behind.
            return lane.group == group or (not group and lane.group not in live)

        busy = Counter(filter(ours, (Lane.named(entry.split()[0]) for entry in running)))
        due = {Lane.named(name): deque(ids) for name, ids in waiting if ours(Lane.named(name))}
        failing = set(aside if several_clusters else ())

        def in_flight(clusters: Collection[str]) -> int:
            return sum(count for lane, count in busy.items() if lane.cluster in clusters)

        def has_room(lane: Lane) -> bool:
            if lane.cluster in failing and in_flight(failing) >= max(1, slots // SLOTS_PER_FAILING):
                return False
            if several_clusters and in_flight([lane.cluster]) >= CLUSTER_SHARE * (slots - busy.total()):
                return False
            return not lane.subtasks or busy[lane] < max(1, slots // SLOTS_PER_SUBTASK)

        leased, moved = [], False
        for lane, job_id in in_turns(due if busy.total() < slots else {}, busy, has_room):
            moved = True
            if job := self._lease(lane, job_id, group, live):
                leased.append(job)
                busy[lane] += 1
            if busy.total() >= slots:
                break
        return Round(leased, 0 if moved else float(later or "inf") - now)

    def undelivered(self, queue: str) -> int:
        """Count the messages on a Celery queue that no worker has taken."""
        return int(self._store.redis.llen(queue))

    def running(self) -> dict[str, str]:
        """The cluster of each job in flight."""
        entries = (each.split() for each in self._store.redis.zrangebyscore(RUNNING, self._store.now(), "+inf"))
        return {job: Lane.named(lane).cluster for lane, job in entries}

    def clusters_with_due_jobs(self) -> set[str]:
        return {Lane.named(each).cluster for each in self._store.redis.zrangebyscore(LANES, 0, self._store.now())}

    def wait_for_wake_up(self, group: str, seconds: float) -> None:
        self._store.redis.blpop([keys.WAKE_UP.of(group)], timeout=max(seconds, 0.01))

    def answers(self) -> bool:
        """Whether a regular worker is there right now. A heartbeat would vouch for one that died seconds ago."""
        if all(worker.group for worker in self._processes.workers()):
            return False
        redis, wake_up, token = self._store.redis, keys.WAKE_UP.of(""), secrets.token_hex(4)
        redis.pipeline().lpush(wake_up, token).ltrim(wake_up, 0, 0).expire(wake_up, 60).execute()
        deadline = time.monotonic() + ANSWER_WITHIN
        while (unheard := redis.lindex(wake_up, 0) == token) and time.monotonic() < deadline:
            time.sleep(0.01)
        return not unheard

    def overdue(self) -> tuple[int, float | None]:
        """How many jobs are due and have no worker, and since when the oldest has been."""
        redis, now = self._store.redis, self._store.now()
        pipe = redis.pipeline(transaction=False)
        for lane in redis.zrangebyscore(LANES, "-inf", now):
            pipe.zcount(keys.DUE_IN_LANE.of(lane), "-inf", now)
            pipe.zrangebyscore(keys.DUE_IN_LANE.of(lane), "-inf", now, start=0, num=1, withscores=True)
        replies = pipe.execute()
        return sum(replies[::2]), min((head[0][1] for head in replies[1::2] if head), default=None)

    def _lease(self, lane: Lane, job_id: str, group: str, live: set[str]) -> Job | None:
        def take(change: Change) -> Job | None:
            job = change.job
            if job.due is None or job.due > change.now:
                return None
            # Another worker may still be recording an earlier request.
            too_early = job.number and "" in live and self._stream.has_request_before(job.number)
            if too_early or any(not group or theirs in live for theirs in self._jobs.groups_ahead(change)):
                job.due = change.now + TURN_RECHECK
                return None
            job.origin = job.origin.changed(group=group)
            return job if job.take_lease(change.now) else None

        try:
            return self._jobs.change_unread(job_id, take)
        except ClaimLost:
            self._jobs.forget_due_time(lane.name, job_id)
        except NewerFormat as error:
            log.error(str(error))
            self._store.redis.zadd(keys.DUE_IN_LANE.of(lane.name), {job_id: self._store.now() + 5}, xx=True)
        return None
