"""Stores job records. Each change is one transaction over the record and every index that names it."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

import orjson
from pydantic import ValidationError

from deadhead.errors import ClaimLost, InvalidInput, NewerFormat
from deadhead.events import Event
from deadhead.ledger.job import LEASE, Job, Origin, State, job_id
from deadhead.ledger.reports import Findings, Reports
from deadhead.ledger.roster import Roster
from deadhead.ledger.store import CLAIMS, FORMAT, LANES, RUNNING, Commands, Store, key
from deadhead.ledger.stream import arrival_number
from deadhead.outcomes import Outcome, Result, tally
from deadhead.text import shorten
from deadhead.times import DAY, HOUR

LIFETIME = 30 * DAY
"""Of a job that has not ended, counted from its due time or its last change."""
ENDED_LIFETIME = HOUR
FOLLOWED_LIFETIME = DAY

T = TypeVar("T")

Transition = Callable[[Job, float], list[tuple[str, dict[str, Any]]]]
"""Moves a job on at a given time. Returns the step and data of each job that is to start with that move."""


@dataclass
class Change:
    """A job inside its transaction. Commands given to `pipe` take effect with it, or not at all."""

    job: Job
    pipe: Commands
    now: float
    line: list[tuple[str, float]] = field(default_factory=list)


class Jobs:
    def __init__(self, store: Store, reports: Reports, roster: Roster) -> None:
        self._store, self._redis, self._reports, self._roster = store, store.redis, reports, roster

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

    def accept(
        self, event: Event, origin: Origin, entry_id: str = "", also: Callable[[Commands], None] | None = None
    ) -> str | None:
        """Records an event. Returns the report that will answer it, if its sender follows the job."""
        request = event.spec.request
        new = self._new(event, entry_id if request else "", number=arrival_number(entry_id) if request else 0)

        def take_in(change: Change) -> str | None:
            if also:
                also(change.pipe)
            if request and change.job.passes:  # The entry was read twice; a request runs once.
                return None
            report = change.job.hear(origin, change.now)
            if report and entry_id:
                self._reports.link(change.pipe, entry_id, report)
            if request and not event.dry_run:
                _raise_mark(change, "arrived")
            return report

        return self.change(new.id, take_in, new)

    def accept_batch(self, parent: Job, step: str, data: dict[str, Any]) -> Job:
        """Records a share of `parent`'s work, which starts at `step` with `data`."""
        new = self._new(parent.event, secrets.token_hex(8), start=step)

        def take_in(change: Change) -> Job:
            change.job.hear(Origin(sender=parent.sender, crew=parent.crew), change.now)
            change.job.data, change.job.policy = data, parent.policy
            return change.job

        return self.change(new.id, take_in, new)

    def put_to_sleep(self, event: Event, origin: Origin, until: float, result: Result, policy: str) -> None:
        """Gives an object its due time without running a task for it."""

        def settle(change: Change) -> None:
            job = change.job
            if job.state is State.SLEEPING and job.due:
                job.due, job.policy, job.crew = min(job.due, until), policy, origin.crew
            elif job.state.ended:
                job.rest(State.SLEEPING, until)
                job.sender, job.crew, job.policy, job.reports = origin.sender, origin.crew, policy, []
                job.outcome, job.reason, job.problem = result.outcome, result.reason, ""
            else:
                job.hear(origin, change.now)

        new = self._new(event)
        self.change(new.id, settle, new)

    def begin(self, job: str, claim: str, at_this_step: Callable[[Job], bool]) -> Job:
        """Takes the step for this worker. A late or repeated message finds its claim spent."""

        def take(change: Change) -> Job:
            job = change.job
            if job.claim != claim or job.started or not at_this_step(job):
                raise ClaimLost(job.id)
            job.started, job.due = True, change.now + LEASE
            if job.number and not job.event.dry_run:
                _raise_mark(change, "started")
            return job

        return self.change(job, take)

    def renew(self, job: str, claim: str) -> None:
        def extend(change: Change) -> None:
            if change.job.claim == claim and change.job.started:
                change.job.due = change.now + LEASE

        self.change(job, extend)

    def end_step(self, ran: Job, findings: Findings, transition: Transition) -> Job:
        """Stores what a step did to its copy of the job, what it found, and where the job goes next."""

        def conclude(change: Change) -> Job:
            job = change.job
            if job.claim != ran.claim:
                raise ClaimLost(job.id)
            job.data, job.uid, job.policy, job.batches = ran.data, ran.uid, ran.policy, ran.batches
            job.news = dict(ran.news)
            _summarise(job, list(findings.results.values()))
            for step, data in transition(job, change.now):
                event = job.event.model_copy(update={"fingerprint": None})
                sequel = self._new(event, secrets.token_hex(8), start=step, sender=job.sender, crew=job.crew)
                unborn = sequel.model_copy()
                sequel.restart(change.now)
                sequel.data = data
                self._save(Change(sequel, change.pipe, change.now), unborn)
            job.updated = change.now
            self._reports.add(change.pipe, job, findings)
            self._roster.count(change.pipe, ran, job, findings)
            if job.again and not job.state.active:
                self._reports.show(change.pipe, job)
                job.go_again(change.now)
            return job

        return self.change(ran.id, conclude)

    def newer_request(self, job: Job, mark: str) -> bool:
        """Whether a later request for the same target has `arrived`, or has `started`."""
        return bool((self._redis.zscore(key("latest", job.target), mark) or 0) > job.number)

    def wake(self, states: Sequence[State], wanted: Callable[[Job], bool] = lambda _: True) -> int:
        """Starts a new pass of the resting jobs in `states` that are `wanted`. Returns how many."""

        def restart(change: Change) -> bool:
            if resting := change.job.state in states:
                change.job.restart(change.now)
            return resting

        return sum(self._if_present(job.id, restart) for job in self.having(*states) if wanted(job))

    def hold_retries(self, cluster: str | None, reason: str) -> None:
        """Shows a pause on the jobs that are in a backoff; others meet it at their next write."""

        def hold(change: Change) -> bool:
            job = change.job
            if job.state is State.RETRYING and not job.closing:
                job.rest(State.HELD)
                job.outcome, job.reason, job.problem = Outcome.HELD, reason, ""
                self._reports.add(change.pipe, job, Findings.of(job.result(Outcome.HELD, reason)))
            return True

        for job in self.having(State.RETRYING):
            if cluster in (None, job.cluster):
                self._if_present(job.id, hold)

    def retry(self, job: str, origin: Origin) -> str | None:
        def again(change: Change) -> str | None:
            if change.job.state.ended:
                raise InvalidInput(f"job {job} is {change.job.state}: submit its event again")
            return change.job.hear(origin, change.now)

        return self.change(job, again)

    def cancel(self, job: str, by: str) -> bool:
        """False if the job had ended already. Its batches are cancelled with it."""

        def stop(change: Change) -> bool:
            job = change.job
            if job.state.ended or job.closing is State.CANCELLED:
                return False
            job.cancel(by, change.now)
            self._reports.add(change.pipe, job, Findings.of(job.result(Outcome.KEPT, job.reason)))
            return True

        stopped = self._if_present(job, stop)
        record = self.get(job)
        return any([stopped, *(self.cancel(batch, by) for batch in (record.batches if record else ()))])

    def change(self, job: str, edit: Callable[[Change], T], new: Job | None = None, line_of: str | None = None) -> T:
        """Runs `edit` on the stored job, or on `new`, again and again until no one else has interfered."""
        watched = [key("job", job), *([key("line", line_of)] if line_of else [])]

        def attempt(pipe: Commands) -> T:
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

    def _if_present(self, job: str, edit: Callable[[Change], bool]) -> bool:
        try:
            return self.change(job, edit)
        except ClaimLost:
            return False

    def _new(self, event: Event, salt: str = "", **fields: Any) -> Job:
        stored = event.model_copy(update={"idempotency_key": None})
        return Job(format=FORMAT, id=job_id(event, salt), event=stored, **fields)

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


def _raise_mark(change: Change, mark: str) -> None:
    latest = key("latest", change.job.target)
    change.pipe.zadd(latest, {mark: change.job.number}, gt=True).expire(latest, 2 * LIFETIME)


def _summarise(job: Job, results: list[Result]) -> None:
    if len(results) > 1:
        # The count, and the reason of the one that most needs a person.
        trouble = [each for each in results if each.outcome in (Outcome.HELD, Outcome.STUCK, Outcome.FAILED)]
        job.outcome, job.reason = None, shorten("; ".join([tally(results), *(each.reason for each in trouble[:1])]))
    elif results and (job.outcome, results[0].outcome) != (Outcome.DELETED, Outcome.GONE):
        job.outcome, job.reason = results[0].outcome, shorten(results[0].reason)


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
