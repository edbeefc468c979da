"""What senders and workers do to jobs."""

import math
import secrets
from collections.abc import Callable
from typing import Any

from deadhead.base.errors import ClaimLost
from deadhead.base.text import shorten
from deadhead.ledger import keys
from deadhead.ledger.connection import Pipeline
from deadhead.ledger.queue.job import LEASE, Job, Kind, Memory, Origin, State, Summary, new_job
from deadhead.ledger.queue.storage import LIFETIME, Change, Edit, Storage
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.results import Findings
from deadhead.ledger.stream import arrival_number
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, Result, tally

RELEASE_MEMORY = 10
_NEED_A_PERSON = (Outcome.HELD, Outcome.BLOCKED, Outcome.STUCK, Outcome.FAILED)


class Jobs(Storage):
    """Part of the ledger. A method that returns an `Edit` changes nothing until that is given to `change_all`."""

    def accept(self, event: Event, origin: Origin, entry_id: str = "", *, fresh: bool = False) -> None:
        """Record an event that is not on the stream."""
        self.change_all([self.arrival(event, origin, entry_id, fresh=fresh)])

    def arrival(
        self,
        event: Event,
        origin: Origin,
        entry_id: str = "",
        also: Callable[[Pipeline], None] | None = None,
        *,
        fresh: bool = False,
    ) -> Edit[None]:
        """Record an event, and link `entry_id` to the report that will answer it."""
        request = event.spec.request
        new = new_job(event, Kind.REQUEST, entry_id, number=arrival_number(entry_id)) if request else new_job(event)

        def take_in(change: Change) -> None:
            if also:
                also(change.pipe)
            if request and change.job.progress.passes:  # The entry was read twice, and a request runs once.
                return
            report = change.job.on_event(origin, change.now, fresh=fresh)
            if report and entry_id:
                self._reports.link(change.pipe, entry_id, report)
            if request and not event.dry_run:
                latest = keys.LATEST_REQUEST.of(change.job.target)
                change.pipe.zadd(latest, {"arrived": change.job.number}, gt=True).expire(latest, 2 * LIFETIME)

        return Edit(new.id, take_in, new)

    def found(self, new: Job, origin: Origin, parent: Job | None = None) -> Edit[None]:
        """Start a job that nobody has named, or another pass if it exists. Its results count as those of `parent`."""

        def take_in(change: Change) -> None:
            fresh = bool(parent and parent.event.fingerprint)  # Only a command gives a fingerprint.
            report = change.job.on_event(origin, change.now, fresh=fresh, inherited=True)
            if report and parent:
                self._reports.adopt(change.pipe, parent, report)
            change.job.memory.data = change.job.memory.data or new.memory.data

        return Edit(new.id, take_in, new)

    def keep_going(self, new: Job) -> None:
        """Start it unless it is under way. One that is parked gets a pass after each cool-off, and each new policy."""

        def start(change: Change) -> None:
            job = change.job
            # The command that had it may have ended.
            adopted = job.origin.group not in ("", new.origin.group) and not job.lease.claim
            if job.state is State.PARKED and job.memory.policy != new.memory.policy:
                job.restart(change.now)
            if adopted or not (job.state.active or job.due):
                job.on_event(new.origin, change.now)
                job.memory.data = job.memory.data or new.memory.data

        self.change_all([Edit(new.id, start, new)])

    def accept_subtask(self, parent: Job, step: str, data: dict[str, Any]) -> str:
        """Record a share of `parent`'s work, which starts at `step` with `data`. Return its id."""

        def hand_over(change: Change) -> str:
            job = change.job
            if job.lease.claim != parent.lease.claim:
                raise ClaimLost(parent.id)
            _take_over_what_the_step_has_learnt(job, parent)
            subtask = self.start_beside(change, Kind.SUBTASK, step, Memory(data, policy=parent.memory.policy))
            job.memory.subtasks = [*job.memory.subtasks, subtask.id]
            for report in subtask.reports:
                self._reports.adopt(change.pipe, job, report)
            return subtask.id

        return self.change(parent.id, hand_over)

    def start_beside(self, change: Change, kind: Kind, step: str, memory: Memory) -> Job:
        """Start a new job in the transaction of the one that it comes from."""
        event = change.job.event
        if kind is not Kind.SUBTASK:
            event = event.model_copy(update={"fingerprint": None})
        unborn = new_job(event, kind, secrets.token_hex(8), first_step=step)
        job = unborn.draft()
        job.on_event(change.job.origin, change.now)
        job.memory = memory
        self.save(Change(job, change.pipe, change.now), unborn)
        return job

    def sleeper(self, event: Event, origin: Origin, until: float, result: Result, policy: str) -> Edit[None]:
        """Give an event's job a due time without running a task for it."""

        def settle(change: Change) -> None:
            job = change.job
            latest = origin.changed(at=max(job.origin.at, origin.at))
            if job.state is State.SLEEPING and job.due:
                job.due = min(job.due, until)
                job.origin = latest.changed(sender=job.origin.sender)
                job.memory.policy = policy
            elif job.state.ended:
                job.rest(State.SLEEPING, until)
                job.origin = latest
                job.memory.policy = policy
                job.reports = []
                job.summary = Summary(result.outcome, result.reason)
            else:
                job.on_event(origin, change.now, inherited=True)

        new = new_job(event, origin=origin)
        return Edit(new.id, settle, new)

    def begin(
        self,
        job: str,
        claim: str,
        at_this_step: Callable[[Job], bool],
        also: Callable[[Transaction], None] | None = None,
    ) -> Job:
        """Take the step for this worker. A late or repeated message finds its claim spent."""

        def take(change: Change) -> Job:
            job = change.job
            if job.lease.claim != claim or job.lease.started or not at_this_step(job):
                raise ClaimLost(job.id)
            job.lease.started = True
            job.due = change.now + LEASE
            if also:
                also(change.pipe)
            return job

        return self.change_unread(job, take)

    def renew(self, job: str, claim: str) -> None:
        def extend(change: Change) -> None:
            if change.job.lease.claim == claim and change.job.lease.started:
                change.job.due = change.now + LEASE

        self.change(job, extend)

    def end_step(self, ran: Job, findings: Findings, move: Callable[[Change], None]) -> Job:
        """Store what a step has left in its copy of the job and what it has found. `move` says where the job goes."""

        def conclude(change: Change) -> Job:
            job = change.job
            # If Redis's reply was lost, this runs a second time, and must not move the job on again.
            if (job.lease.claim, job.lease.started) != (ran.lease.claim, ran.lease.started):
                raise ClaimLost(job.id)
            job.memory = Memory(**vars(ran.memory))
            _take_over_what_the_step_has_learnt(job, ran)
            _summarise(job.summary, list(findings.results.values()))
            move(change)
            job.updated = change.now
            if job.state is State.HELD:
                self._allow_for_a_release(change)
            self._reports.add(change.pipe, job, findings)
            if job.progress.rerun_requested_by and not job.state.active:
                self._reports.show(change.pipe, job)
                job.rerun(change.now)
            return job

        return self.change_unread(ran.id, conclude)

    def note_release(self) -> None:
        """Call this before held jobs are woken. It is for the jobs that are about to be stored as held."""
        self._redis.set(keys.RELEASED, 1, ex=RELEASE_MEMORY)

    def _allow_for_a_release(self, change: Change) -> None:
        """Recheck the held job in one second if a resume or an approval arrived during this step."""
        released = self._redis.get(keys.RELEASED)
        change.pipe.provided("GET", keys.RELEASED, answers=released)
        if released:
            change.job.due = min(change.job.due or math.inf, change.now + 1)


def _take_over_what_the_step_has_learnt(job: Job, ran: Job) -> None:
    """Bind the stored job to the cluster that the running step has met."""
    origin = job.origin
    job.origin = origin.changed(at=max(origin.at, ran.origin.at), identity=origin.identity or ran.origin.identity)


def _summarise(summary: Summary, results: list[Result]) -> None:
    if len(results) > 1:
        trouble = [result.reason for result in results if result.outcome in _NEED_A_PERSON]
        summary.outcome = None
        summary.reason = shorten("; ".join([tally(results), *trouble[:1]]))
    elif results and (summary.outcome, results[0].outcome) != (Outcome.DELETED, Outcome.GONE):
        summary.outcome = results[0].outcome
        summary.reason = shorten(results[0].reason)
