"""Picks which due jobs run next.

Jobs wait in lanes, one for each cluster and action. In each round, a dispatcher reads the due jobs and the running jobs
in one round trip. It then leases jobs until its worker group has no free slot, always from the lane that has the fewest
running jobs. Further limits keep one cluster or one sweep from taking every slot: see `_Slots.has_room_for`.

Several dispatchers may pick the same job. Leasing is a transaction, so only one of them gets it.
"""

import math
import secrets
import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from deadhead.base.errors import LeaseLost, NewerFormat
from deadhead.base.logs import log
from deadhead.ledger import keys
from deadhead.ledger.lua import script
from deadhead.ledger.processes import Processes
from deadhead.ledger.queue.indexes import wake_dispatcher
from deadhead.ledger.queue.job import Job, State
from deadhead.ledger.queue.jobs import Jobs
from deadhead.ledger.queue.storage import Change, Edit
from deadhead.ledger.queue.turns import in_turns
from deadhead.ledger.store import FORMAT, Store
from deadhead.ledger.stream import Stream

TURN_RECHECK = 0.1
"""Seconds after which a job is tried again if another job had the turn on its target."""
BROKER_RECHECK = 0.25
"""Seconds after which a dispatcher asks again if Celery's queue was full."""
NEWER_FORMAT_RECHECK = 5
"""Seconds for which a job that a later version has written is left to that version's workers."""
ANSWER_WITHIN = 3
"""Seconds within which a live worker is expected to take a wake-up."""
PER_LANE = 16
"""The most jobs of one lane that are leased in one round."""
SLOTS_PER_SUBTASK = 4
"""The subtasks of one lane get one slot in this many, since each subtask may use several threads."""
CLUSTER_SHARE = 3
"""In a fleet, a cluster may use this many slots for each slot that is still free, so a slow cluster never has all."""
SLOTS_PER_FAILING = 8
"""All failing clusters together get one slot in this many. Those that have not answered lately share those slots."""


def celery_queue(group: str) -> str:
    """Name the Celery queue on which a worker group's steps travel."""
    return f"deadhead.steps.{group}" if group else "deadhead.steps"


@dataclass(frozen=True)
class Lane:
    """The parts of a lane's name that the scheduler goes by. `Job.lane` makes the name."""

    name: str
    group: str
    cluster: str
    has_subtasks: bool
    """Whether the lane's jobs start in the middle of their chain."""

    @staticmethod
    def parse(name: str) -> "Lane":
        group, cluster, _action, first_step = name.split("|")
        return Lane(name, group, cluster, has_subtasks=bool(first_step))


@dataclass(frozen=True)
class Round:
    """What `Scheduler.take` answers a dispatcher."""

    jobs: list[Job]
    """The jobs that were leased. Their leases are running, so they must be sent to Celery at once."""
    idle_for: float
    """The seconds for which there is no point in asking again, unless a wake-up comes."""
    unproven_clusters: Collection[str] = ()
    """The clusters whose due jobs wait only for a sign that the cluster answers."""
    worker_count: int = 1
    running_count: int = 0
    """How many jobs of the worker group have a lease, with those of this round."""


class _QueueView(NamedTuple):
    """The reply of lua/peek_at_queue.lua."""

    next_due: str
    """The earliest due time that lies ahead, or empty."""
    running: list[str]
    """`LANE JOB_ID` for each job that has a lease."""
    due_by_lane: list[tuple[str, list[str]]]
    undelivered: int
    """How many messages wait in the Celery queue."""
    failing_clusters: list[str]
    heartbeats: list[str]


@dataclass(frozen=True)
class _Slots:
    """A worker group's slots during one round. A slot runs one job at a time."""

    total: int
    used: Counter[Lane]
    failing_clusters: Collection[str]
    several_clusters: bool
    is_proven: Callable[[str], bool]
    waiting_for_proof: set[str] = field(default_factory=set)
    """The clusters that `has_room_for` has refused because they are not proven."""

    @property
    def free(self) -> int:
        return self.total - self.used.total()

    def has_room_for(self, lane: Lane) -> bool:
        """Tell whether the lane may have one more slot. A single cluster has no other to leave slots for."""
        if self.several_clusters:
            failing = self.failing_clusters
            if lane.cluster in failing and self._used_by(failing) >= self._one_in(SLOTS_PER_FAILING):
                return False
            if self._used_by([lane.cluster]) >= CLUSTER_SHARE * self.free:
                return False
            if lane.cluster not in failing and not self.is_proven(lane.cluster) and not self._can_risk_a_slot():
                self.waiting_for_proof.add(lane.cluster)
                return False
        if lane.has_subtasks:
            return self.used[lane] < self._one_in(SLOTS_PER_SUBTASK)
        return True

    def _can_risk_a_slot(self) -> bool:
        """Tell whether one more slot may go to a cluster that might hang. That saves a lone event a probe."""
        clusters = {lane.cluster for lane in self.used}
        doubtful = [cluster for cluster in clusters if cluster in self.failing_clusters or not self.is_proven(cluster)]
        return self._used_by(doubtful) < self.total // SLOTS_PER_FAILING

    def _used_by(self, clusters: Collection[str]) -> int:
        return sum(count for lane, count in self.used.items() if lane.cluster in clusters)

    def _one_in(self, slots: int) -> int:
        return max(1, self.total // slots)


class Scheduler:
    """The part of the ledger that each worker's dispatcher asks for jobs to send to Celery."""

    def __init__(self, store: Store, jobs: Jobs, stream: Stream, processes: Processes) -> None:
        self._store = store
        self._redis = store.redis
        self._jobs = jobs
        self._stream = stream
        self._processes = processes
        self._peek = script(store.redis, "peek_at_queue")

    def take(self, group: str, *, several_clusters: bool, is_proven: Callable[[str], bool] = lambda _: True) -> Round:
        """Lease as many due jobs as the group's live workers have free slots, if their Celery queue has room.

        `is_proven` tells whether a cluster has just shown that it answers.
        """
        now = self._store.now()
        queue = _QueueView(*self._peek(keys=[celery_queue(group)], args=[repr(now), PER_LANE]))
        workers = self._processes.workers(queue.heartbeats)
        live_groups = {worker.group for worker in workers}
        own_workers = [worker for worker in workers if worker.group == group]
        total_slots = sum(worker.slots for worker in own_workers)
        if 0 < total_slots <= queue.undelivered:
            # While no worker consumes, leases run out, and each job would be sent again and again.
            return Round(jobs=[], idle_for=BROKER_RECHECK)

        def is_for_this_group(lane: Lane) -> bool:
            # Regular workers inherit what a command's temporary worker has left behind.
            return lane.group == group or (not group and lane.group not in live_groups)

        running_lanes = (_parse_running(entry)[0] for entry in queue.running)
        used = Counter(filter(is_for_this_group, running_lanes))
        slots = _Slots(total_slots, used, set(queue.failing_clusters), several_clusters, is_proven)
        due_jobs = {}
        if slots.free > 0:
            for name, job_ids in queue.due_by_lane:
                lane = Lane.parse(name)
                if is_for_this_group(lane):
                    due_jobs[lane] = deque(job_ids)

        leased = []
        idle_for = float(queue.next_due) - now if queue.next_due else math.inf
        for lane, job_id in in_turns(due_jobs, slots.used, slots.has_room_for):
            # Even a job that cannot be leased gets a new due time, so what was read is out of date.
            idle_for = 0
            if job := self._lease(lane, job_id, group, live_groups):
                leased.append(job)
                slots.used[lane] += 1
            if slots.free <= 0:
                break
        return Round(leased, idle_for, slots.waiting_for_proof, len(own_workers), slots.used.total())

    def record_and_lease(self, edit: Edit[None]) -> list[Job] | None:
        """Record an event and lease its job to a regular worker, in one round trip. The caller has a slot for it.

        Return the job if it was leased, and no job if it was only recorded, as when it is under way already. Return
        None if nothing was recorded, because the job or the stored format is not as this process assumed.
        """

        def take_in_and_lease(change: Change) -> list[Job]:
            change.pipe.require("GET", keys.FORMAT, reply=str(FORMAT))
            edit.make(change)
            job = change.job
            # A request may have to wait for earlier ones that are still on the stream.
            may_start = job.state is State.QUEUED and job.due == change.now and not job.number
            return [job] if may_start and not self._jobs.groups_ahead(change) and job.take_lease(change.now) else []

        return self._jobs.try_without_reading(Edit(edit.job, take_in_and_lease, edit.new))

    def undelivered(self, queue: str) -> int:
        """Count the messages on a Celery queue that no worker has taken."""
        return int(self._redis.llen(queue))

    def running(self) -> dict[str, str]:
        """Return the cluster of each job that has a lease, by the job's id."""
        entries = self._redis.zrangebyscore(keys.RUNNING, self._store.now(), "+inf")
        return {job_id: lane.cluster for lane, job_id in map(_parse_running, entries)}

    def wait_for_wake_up(self, group: str, seconds: float) -> bool:
        """Block until a job of the group gets a due time or frees a slot. Return False after `seconds` without that."""
        # To Redis, a timeout of 0 means for ever.
        return bool(self._redis.blpop([keys.WAKE_UP.of(group)], timeout=max(seconds, 0.01)))

    def ping_workers(self) -> bool:
        """Tell whether a regular worker is there right now, by sending a wake-up and seeing it taken.

        A heartbeat alone would vouch for a worker that died seconds ago.
        """
        if not self._processes.has_regular_worker():
            return False
        token = secrets.token_hex(4)
        pipe = self._redis.pipeline()
        wake_dispatcher(pipe, group="", token=token)
        pipe.execute()
        deadline = time.monotonic() + ANSWER_WITHIN
        while self._redis.lindex(keys.WAKE_UP.of(""), 0) == token:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.01)
        return True

    def overdue(self, cluster: str | None = None) -> tuple[int, float | None]:
        """Return how many jobs, of one cluster or of all, are due and have no worker, and their earliest due time."""
        now = self._store.now()
        pipe = self._redis.pipeline(transaction=False)
        for lane in self._redis.zrangebyscore(keys.LANES, "-inf", now):
            if cluster not in (None, Lane.parse(lane).cluster):
                continue
            pipe.zcount(keys.DUE_IN_LANE.of(lane), "-inf", now)
            pipe.zrangebyscore(keys.DUE_IN_LANE.of(lane), "-inf", now, start=0, num=1, withscores=True)
        replies = pipe.execute()
        counts = replies[::2]
        lane_heads = replies[1::2]
        due_times = [due for head in lane_heads for _job_id, due in head]
        return sum(counts), min(due_times, default=None)

    def _lease(self, lane: Lane, job_id: str, group: str, live_groups: set[str]) -> Job | None:
        """Lease one job to the group. Return None if the job is no longer due, must wait its turn, or is unusable."""

        def lease(change: Change) -> Job | None:
            job = change.job
            if job.due is None or job.due > change.now:
                return None
            if self._must_wait_its_turn(change, group, live_groups):
                job.wait_for_its_turn(change.now + TURN_RECHECK, change.now)
                return None
            job.origin = job.origin.changed(group=group)
            return job if job.take_lease(change.now) else None

        try:
            return self._jobs.change_from_cache(job_id, lease)
        except LeaseLost:
            self._jobs.forget_due_time(lane.name, job_id)
        except NewerFormat as error:
            log.error(str(error))
            recheck_at = self._store.now() + NEWER_FORMAT_RECHECK
            self._redis.zadd(keys.DUE_IN_LANE.of(lane.name), {job_id: recheck_at}, xx=True)
        return None

    def _must_wait_its_turn(self, change: Change, group: str, live_groups: set[str]) -> bool:
        """Tell whether another job has to run on this job's target first."""
        job = change.job
        # A regular worker may still be recording a request that arrived before this one.
        if job.number and "" in live_groups and self._stream.has_request_before(job.number):
            return True
        groups_ahead = self._jobs.groups_ahead(change)
        if not group:
            return bool(groups_ahead)
        # A temporary worker inherits no jobs, so it would wait for ever behind a job that has no live worker.
        return any(other_group in live_groups for other_group in groups_ahead)


def _parse_running(entry: str) -> tuple[Lane, str]:
    """Split a member of `RUNNING` into its lane and its job's id."""
    lane_name, job_id = entry.split()
    return Lane.parse(lane_name), job_id
