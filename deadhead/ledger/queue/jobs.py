"""What senders and workers do to jobs: record events, start further jobs, and begin and end steps.

Each method wraps its change in a small function, which `Storage` calls with the job's present record. That function
runs again whenever another process has changed the record first, so it writes only through its `Change`.
"""

import math
import secrets
from collections.abc import Callable
from typing import Any

from deadhead.base.errors import LeaseLost
from deadhead.base.text import shorten
from deadhead.ledger import keys
from deadhead.ledger.connection import Pipeline
from deadhead.ledger.queue.job import LEASE, OPEN_LIFETIME, Job, JobKind, Memory, Origin, State, Summary, new_job
from deadhead.ledger.queue.storage import Change, Edit, Storage
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.results import Findings
from deadhead.ledger.stream import arrival_number
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, Result, tally

RELEASE_MEMORY = 10
"""Seconds for which the lifting of a hold is remembered, for the steps that met the hold and have not ended yet."""
_NEED_A_PERSON = (Outcome.HELD, Outcome.BLOCKED, Outcome.STUCK, Outcome.FAILED)


class Jobs(Storage):
    """The ledger's jobs, as intake and the workers' engine use them.

    A method that returns an `Edit` changes nothing until that edit is given to `change_all`. This lets a caller record
    many jobs in the same two round trips.
    """

    def accept(self, event: Event, origin: Origin, entry_id: str = "", *, fresh: bool = False) -> None:
        """Record an event that is not on the stream."""
        self.change_all([self.edit_for_event(event, origin, entry_id, fresh=fresh)])

    def edit_for_event(
        self,
        event: Event,
        origin: Origin,
        entry_id: str = "",
        also: Callable[[Pipeline], None] | None = None,
        *,
        fresh: bool = False,
    ) -> Edit[None]:
        """Return the edit that records an event, and links `entry_id` to the report that will answer the event.

        `also` can add commands to the same transaction. Intake acknowledges the stream's entry that way.
        """
        is_request = event.spec.request
        if is_request:
            # The salt gives each request a job of its own.
            new = new_job(event, JobKind.REQUEST, salt=entry_id, number=arrival_number(entry_id))
        else:
            new = new_job(event)

        def take_in(change: Change) -> None:
            if also:
                also(change.pipe)
            if is_request and change.job.progress.passes:
                # The entry was read twice, and a request runs once.
                return
            report = change.job.on_event(origin, change.now, fresh=fresh)
            if report and entry_id:
                self._reports.link(change.pipe, entry_id, report)
            if is_request and not event.dry_run:
                latest = keys.LATEST_REQUEST.of(change.job.target)
                change.pipe.zadd(latest, {"arrived": change.job.number}, gt=True)
                change.pipe.expire(latest, 2 * OPEN_LIFETIME)

        return Edit(new.id, take_in, new)

    def edit_to_start(self, new: Job, origin: Origin, parent: Job | None = None) -> Edit[None]:
        """Return the edit that starts a job for a target that no sender has named, such as one that a sweep found.

        If the job exists, it gets another pass. Its results count as those of `parent`.
        """

        def take_in(change: Change) -> None:
            # Only a command's job has a fingerprint in its event, as intake takes a watcher's out. So a person is
            # waiting.
            fresh = bool(parent and parent.event.fingerprint)
            report = change.job.on_event(origin, change.now, fresh=fresh, inherited=True)
            if report and parent:
                self._reports.add_child(change.pipe, parent, report)
            change.job.memory.data = change.job.memory.data or new.memory.data

        return Edit(new.id, take_in, new)

    def ensure_started(self, new: Job) -> None:
        """Start a job unless it is under way or has a due time.

        A parked job gets a pass after each cool-off, and at once under a new policy.
        """

        def start(change: Change) -> None:
            job = change.job
            # A command's temporary worker had the job last, and that command may have ended.
            may_be_abandoned = job.origin.group not in ("", new.origin.group) and not job.lease.claim
            if job.state is State.PARKED and job.memory.policy != new.memory.policy:
                job.restart(change.now)
            will_run = job.state.active or job.due
            if may_be_abandoned or not will_run:
                job.on_event(new.origin, change.now)
                job.memory.data = job.memory.data or new.memory.data

        self.change_all([Edit(new.id, start, new)])

    def accept_subtask(self, parent: Job, step: str, data: dict[str, Any]) -> str:
        """Record a share of `parent`'s work as a job that starts at `step` with `data`. Return that job's id.

        Raises LeaseLost if `parent` has lost its lease, so a cancelled sweep starts nothing more.
        """

        def hand_over(change: Change) -> str:
            job = change.job
            if job.lease.claim != parent.lease.claim:
                raise LeaseLost(parent.id)
            _bind_to_cluster(job, parent)
            subtask = self.start_beside(change, JobKind.SUBTASK, step, Memory(data, policy=parent.memory.policy))
            job.memory.subtasks = [*job.memory.subtasks, subtask.id]
            for report in subtask.reports:
                self._reports.add_child(change.pipe, job, report)
            return subtask.id

        return self.change(parent.id, hand_over)

    def start_beside(self, change: Change, kind: JobKind, step: str, memory: Memory) -> Job:
        """Start a new job with the event of `change.job`, in that job's transaction."""
        event = change.job.event
        if kind is not JobKind.SUBTASK:
            event = event.model_copy(update={"fingerprint": None})
        unstarted = new_job(event, kind, salt=secrets.token_hex(8), first_step=step)
        job = unstarted.draft()
        job.on_event(change.job.origin, change.now)
        job.memory = memory
        self.save(Change(job, change.pipe, change.now), before=unstarted)
        return job

    def edit_to_sleep(self, event: Event, origin: Origin, until: float, result: Result, policy: str) -> Edit[None]:
        """Return the edit that lets an event's job sleep until a time and show `result`, without running a step.

        A job that sleeps already wakes at the earlier of its two times. A job that has work left just gets the event.
        """

        def put_to_sleep(change: Change) -> None:
            job = change.job
            latest_origin = origin.changed(at=max(job.origin.at, origin.at))
            if job.state is State.SLEEPING and job.due:
                job.due = min(job.due, until)
                job.origin = latest_origin.changed(sender=job.origin.sender)
                job.memory.policy = policy
            elif job.state.ended:
                job.rest(State.SLEEPING, until)
                job.origin = latest_origin
                job.memory.policy = policy
                job.reports = []
                job.summary = Summary(result.outcome, result.reason)
            else:
                job.on_event(origin, change.now, inherited=True)

        new = new_job(event, origin=origin)
        return Edit(new.id, put_to_sleep, new)

    def begin(
        self,
        job: str,
        claim: str,
        at_this_step: Callable[[Job], bool],
        also: Callable[[Transaction], None] | None = None,
    ) -> Job:
        """Mark the job's present step as started by this worker, and return the job.

        `claim` is the lease token from the Celery message. A late or repeated message raises LeaseLost: its token is
        no longer the job's, or its step has been started already. `also` can add reads to the same round trip.
        """

        def start_step(change: Change) -> Job:
            job = change.job
            if job.lease.claim != claim or job.lease.started or not at_this_step(job):
                raise LeaseLost(job.id)
            job.lease.started = True
            job.due = change.now + LEASE
            if also:
                also(change.pipe)
            return job

        return self.change_from_cache(job, start_step)

    def renew(self, job: str, claim: str) -> None:
        """Extend the lease of a job whose step is running, if `claim` is still its lease token."""

        def extend(change: Change) -> None:
            if change.job.lease.claim == claim and change.job.lease.started:
                change.job.due = change.now + LEASE

        self.change(job, extend)

    def write_under_lease(self, running: Job, write: Callable[[Transaction], None]) -> None:
        """Make a step's writes, and extend its lease. If that lease has ended, write nothing and raise LeaseLost."""

        def write_if_leased(change: Change) -> None:
            if change.job.lease.claim != running.lease.claim:
                raise LeaseLost(running.id)
            change.job.due = change.now + LEASE
            write(change.pipe)

        self.change_from_cache(running.id, write_if_leased)

    def end_step(self, ran: Job, findings: Findings, move: Callable[[Change], None]) -> Job:
        """Store the outcome of a step, and return the job as it is afterwards.

        `ran` is the step's own copy of the job, with the memory that the step has left. The stored record may have
        taken in events since that copy was made. `move` sends the job to its next step or state.
        """

        def conclude(change: Change) -> Job:
            job = change.job
            # If Redis's reply was lost, this runs a second time, and must not move the job on again.
            if job.lease.claim != ran.lease.claim or job.lease.started != ran.lease.started:
                raise LeaseLost(job.id)

            job.memory = Memory(**vars(ran.memory))
            _bind_to_cluster(job, ran)
            _summarise(job.summary, list(findings.results.values()))
            move(change)
            job.updated = change.now
            if job.state is State.HELD:
                self._recheck_if_released(change)
            self._reports.add(change.pipe, job, findings)

            if job.progress.rerun_requested_by and not job.state.active:
                # The senders of the pass that has ended get its final state before the next pass begins.
                self._reports.write_state(change.pipe, job)
                job.rerun(change.now)
            return job

        return self.change_from_cache(ran.id, conclude)

    def note_release(self) -> None:
        """Note that a hold has been lifted. Call this before the held jobs are woken.

        A step that has just met the hold is not stored as held yet, so the waking would miss its job.
        """
        self._redis.set(keys.RELEASED, 1, ex=RELEASE_MEMORY)

    def _recheck_if_released(self, change: Change) -> None:
        """Recheck the held job in one second if a resume or an approval arrived during this step."""
        released = self._redis.get(keys.RELEASED)
        change.pipe.require("GET", keys.RELEASED, reply=released)
        if released:
            change.job.due = min(change.job.due or math.inf, change.now + 1)


def _bind_to_cluster(job: Job, ran: Job) -> None:
    """Bind the stored job to the cluster that the running step has met, as noted in the step's copy `ran`."""
    asked_at = max(job.origin.at, ran.origin.at)
    identity = job.origin.identity or ran.origin.identity
    job.origin = job.origin.changed(at=asked_at, identity=identity)


def _summarise(summary: Summary, results: list[Result]) -> None:
    """Show a step's only result in the summary, or else a tally and the first reason that needs a person."""
    if len(results) > 1:
        troubles = [result.reason for result in results if result.outcome in _NEED_A_PERSON]
        summary.outcome = None
        summary.reason = shorten("; ".join([tally(results), *troubles[:1]]))
    elif results:
        [result] = results
        # To find an object gone says less than that this job has deleted it.
        only_confirms_deletion = summary.outcome == Outcome.DELETED and result.outcome == Outcome.GONE
        if not only_confirms_deletion:
            summary.outcome = result.outcome
            summary.reason = shorten(result.reason)
