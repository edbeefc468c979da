"""Picks which due jobs run next. Jobs wait in lanes, one for each cluster and action, and lanes take turns."""

import secrets
import time
from collections import Counter
from dataclasses import dataclass

from deadhead.base.errors import ClaimLost, NewerFormat
from deadhead.base.logs import log
from deadhead.ledger.queue.job import Job
from deadhead.ledger.queue.jobs import Jobs
from deadhead.ledger.queue.storage import Change
from deadhead.ledger.store import FAILING, LANES, RUNNING, WORKERS, Store, key
from deadhead.ledger.stream import Stream
from deadhead.ledger.workers import Workers

TURN_RECHECK = 0.1
ANSWER_WITHIN = 3
PER_LANE = 16
"""So many of a lane's jobs are leased in one round, at most."""
SLOTS_PER_BATCH = 4
CLUSTER_SHARE = 3
"""In a fleet, a cluster may use this many slots for each that is still free, so a slow one never has all."""
SLOTS_PER_FAILING = 8
"""All failing clusters together get one slot in so many."""

# Returns the next due time, the jobs in flight, each lane that has due jobs with the first of them, the number of
# messages, the failing clusters, and the workers.
_PEEK = """
local now, lanes = ARGV[1], {}
for _, lane in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now)) do
  local head = redis.call('ZRANGE', ARGV[3] .. lane, 0, 0, 'WITHSCORES')
  if #head == 0 then
    redis.call('ZREM', KEYS[1], lane)
  else
    redis.call('ZADD', KEYS[1], head[2], lane)
    lanes[#lanes + 1] = {lane, redis.call('ZRANGEBYSCORE', ARGV[3] .. lane, '-inf', now, 'LIMIT', 0, ARGV[2])}
  end
end
local later = redis.call('ZRANGEBYSCORE', KEYS[1], '(' .. now, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
local running = redis.call('ZRANGEBYSCORE', KEYS[2], '(' .. now, '+inf')
local failing = redis.call('ZRANGEBYSCORE', KEYS[4], now, '+inf')
return {later[2] or '', running, lanes, redis.call('LLEN', KEYS[3]), failing, redis.call('HVALS', KEYS[5])}
"""


def celery_queue(group: str) -> str:
    return f"deadhead.{group}" if group else "deadhead"


@dataclass(frozen=True)
class Lane:
    name: str
    group: str
    cluster: str
    batches: bool

    @staticmethod
    def named(name: str) -> "Lane":
        group, cluster, _action, batches = name.split("|")
        return Lane(name, group, cluster, bool(batches))


@dataclass(frozen=True)
class Round:
    jobs: list[Job]
    """Leased, and to be sent at once."""
    idle_for: float
    """How long there is no point in asking again, unless a wake-up comes."""


class Scheduler:
    def __init__(self, store: Store, jobs: Jobs, stream: Stream, workers: Workers) -> None:
        self._store, self._jobs, self._stream, self._workers = store, jobs, stream, workers
        self._peek = store.redis.register_script(_PEEK)

    def take(self, group: str, *, several_clusters: bool) -> Round:
        """Leases as many due jobs as the group's live workers have free slots, and their Celery queue has room."""
        now, keys = self._store.now(), [LANES, RUNNING, celery_queue(group), FAILING, WORKERS]
        later, running, waiting, undelivered, aside, records = self._peek(keys, [repr(now), PER_LANE, key("due", "")])
        workers = self._workers.alive_among(records)
        slots = sum(worker.slots for worker in workers if worker.group == group)
        live = {worker.group for worker in workers}

        def ours(lane: Lane) -> bool:
            # Regular workers inherit what a command's temporary worker has left behind.
            return lane.group == group or (not group and lane.group not in live)

        if undelivered >= slots > 0:  # Their leases run out while no worker consumes, and each would be sent again.
            return Round([], 0.25)
        busy = Counter(lane for each in running if ours(lane := Lane.named(each.split()[0])))
        due = {lane: ids for name, ids in waiting if ids and ours(lane := Lane.named(name))}
        leased, moved, failing = [], False, set(aside if several_clusters else ())
        while due and (free := slots - busy.total()) > 0:
            lane = min(due, key=busy.__getitem__)
            in_cluster = sum(count for each, count in busy.items() if each.cluster == lane.cluster)
            in_failing = sum(count for each, count in busy.items() if each.cluster in failing)
            if lane.cluster in failing and in_failing >= max(1, slots // SLOTS_PER_FAILING):
                due = {each: ids for each, ids in due.items() if each.cluster not in failing}
                continue
            if (several_clusters and in_cluster >= CLUSTER_SHARE * free) or (
                lane.batches and busy[lane] >= max(1, slots // SLOTS_PER_BATCH)
            ):
                del due[lane]
                continue
            moved = True
            if job := self._lease(lane, due[lane].pop(0), group, live):
                leased.append(job)
                busy[lane] += 1
            if not due[lane]:
                del due[lane]
        return Round(leased, 0 if moved else float(later or "inf") - now)

    def running(self) -> dict[str, str]:
        """The cluster of each job in flight."""
        entries = (each.split() for each in self._store.redis.zrangebyscore(RUNNING, self._store.now(), "+inf"))
        return {job: Lane.named(lane).cluster for lane, job in entries}

    def clusters_with_due_jobs(self) -> set[str]:
        return {Lane.named(each).cluster for each in self._store.redis.zrangebyscore(LANES, 0, self._store.now())}

    def wait_for_wake_up(self, group: str, seconds: float) -> None:
        self._store.redis.blpop([key("bell", group)], timeout=max(seconds, 0.01))

    def answers(self) -> bool:
        """Whether a regular worker is there right now. A heartbeat would vouch for one that died seconds ago."""
        if all(worker.group for worker in self._workers.alive()):
            return False
        redis, wake_up, token = self._store.redis, key("bell", ""), secrets.token_hex(4)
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
            pipe.zcount(key("due", lane), "-inf", now)
            pipe.zrangebyscore(key("due", lane), "-inf", now, start=0, num=1, withscores=True)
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
            job.group = group
            return job if job.lease(change.now) else None

        try:
            return self._jobs.change_unread(job_id, take)
        except ClaimLost:
            self._jobs.forget_due_time(lane.name, job_id)
        except NewerFormat as error:
            log.error(str(error))
            self._store.redis.zadd(key("due", lane.name), {job_id: self._store.now() + 5}, xx=True)
        return None
