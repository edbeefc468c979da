"""What senders and workers do to jobs."""

import math
import secrets
from collections.abc import Callable
from typing import Any

from deadhead.base.errors import ClaimLost
from deadhead.base.text import shorten
from deadhead.ledger.connection import Pipeline
from deadhead.ledger.queue.job import LEASE, WATCHER, Job, Origin, State, new_job
from deadhead.ledger.queue.storage import LIFETIME, Change, Edit, Storage
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.results import Findings, Reports
from deadhead.ledger.store import RELEASED, Store, key
from deadhead.ledger.stream import arrival_number
from deadhead.ledger.workers import Workers
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, Result, tally

Transition = Callable[[Job, float], list[tuple[str, dict[str, Any]]]]
"""Moves a job on at a given time. Returns the step and data of each job that is to start with that move."""


_NEED_A_PERSON = (Outcome.HELD, Outcome.BLOCKED, Outcome.STUCK, Outcome.FAILED)


class Jobs(Storage):
    def __init__(self, store: Store, reports: Reports, workers: Workers) -> None:
        super().__init__(store, reports)
        self._workers = workers

    def accept(self, event: Event, origin: Origin, entry_id: str = "") -> None:
        """Records an event that is not on the stream."""
        self.change_all([self.arrival(event, origin, entry_id)])

    def arrival(
        self, event: Event, origin: Origin, entry_id: str, also: Callable[[Pipeline], None] | None = None
    ) -> Edit[None]:
        """Records an event, and links `entry_id` to the report that will answer it."""
        request = event.spec.request
        new = new_job(event, entry_id if request else "", number=arrival_number(entry_id) if request else 0)

        def take_in(change: Change) -> None:
            if also:
                also(change.pipe)
            if request and change.job.passes:  # The entry was read twice; a request runs once.
                return
            report = change.job.on_event(origin, change.now)
            if report and entry_id:
                self._reports.link(change.pipe, entry_id, report)
            if request and not event.dry_run:
                latest = key("latest", change.job.target)
                change.pipe.zadd(latest, {"arrived": change.job.number}, gt=True).expire(latest, 2 * LIFETIME)

        return Edit(new.id, take_in, new)

    def child(self, parent: Job, origin: Origin, new: Job) -> Edit[None]:
        """Starts a job for a step of `parent`, or another pass if it exists. Its results count as the parent's."""

        def take_in(change: Change) -> None:
            if report := change.job.on_event(origin, change.now):
                self._reports.adopt(change.pipe, parent, report)
            change.job.data = change.job.data or new.data

        return Edit(new.id, take_in, new)

    def start_once(self, new: Job, sender: str) -> None:
        """Unless it has been started before."""

        def start(change: Change) -> None:
            if not change.job.passes:
                change.job.on_event(Origin(sender=sender), change.now)
                change.job.data = new.data

        self.change_all([Edit(new.id, start, new)])

    def keep_going(self, new: Job) -> None:
        """Starts it unless it is under way. One that is parked gets a pass after each cool-off, and each new policy."""

        def start(change: Change) -> None:
            job = change.job
            adopted = job.group != new.group and job.group and not job.claim  # Its command may have ended.
            if job.state is State.PARKED and job.policy != new.policy:
                job.restart(change.now)
            if adopted or not (job.state.active or job.due):
                job.on_event(Origin(sender=WATCHER, group=new.group), change.now)
                job.data = job.data or new.data

        self.change_all([Edit(new.id, start, new)])

    def accept_batch(self, parent: Job, step: str, data: dict[str, Any]) -> str:
        """Records a share of `parent`'s work, which starts at `step` with `data`. Returns its id."""

        def hand_over(change: Change) -> str:
            if change.job.claim != parent.claim:
                raise ClaimLost(parent.id)
            change.job.identity = change.job.identity or parent.identity
            batch = self._start_beside(change, parent.event, step, data, parent.asked, parent.policy)
            change.job.batches = [*change.job.batches, batch.id]
            for report in batch.reports:
                self._reports.adopt(change.pipe, change.job, report)
            return batch.id

        return self.change(parent.id, hand_over)

    def sleeper(self, event: Event, origin: Origin, until: float, result: Result, policy: str) -> Edit[None]:
        """Gives an object its due time without running a task for it."""

        def settle(change: Change) -> None:
            job = change.job
            job.asked = max(job.asked, origin.at)
            job.identity = origin.identity
            if job.state is State.SLEEPING and job.due:
                job.due, job.policy, job.group = min(job.due, until), policy, origin.group
            elif job.state.ended:
                job.rest(State.SLEEPING, until)
                job.sender, job.group, job.policy, job.reports = origin.sender, origin.group, policy, []
                job.outcome, job.reason, job.problem = result.outcome, result.reason, ""
            else:
                job.on_event(origin, change.now)

        new = new_job(event, group=origin.group)
        return Edit(new.id, settle, new)

    def begin(
        self,
        job: str,
        claim: str,
        at_this_step: Callable[[Job], bool],
        also: Callable[[Transaction], None] | None = None,
    ) -> Job:
        """Takes the step for this worker. A late or repeated message finds its claim spent."""

        def take(change: Change) -> Job:
            job = change.job
            if job.claim != claim or job.started or not at_this_step(job):
                raise ClaimLost(job.id)
            job.started, job.due = True, change.now + LEASE
            if also:
                also(change.pipe)
            return job

        return self.change_unread(job, take)

    def renew(self, job: str, claim: str) -> None:
        def extend(change: Change) -> None:
            if change.job.claim == claim and change.job.started:
                change.job.due = change.now + LEASE

        self.change(job, extend)

    def end_step(self, ran: Job, findings: Findings, transition: Transition) -> Job:
        """Stores what a step did to its copy of the job, what it found, and where the job goes next."""

        def conclude(change: Change) -> Job:
            job = change.job
            # If Redis's reply was lost, this runs a second time, and must not move the job on again.
            if (job.claim, job.started) != (ran.claim, ran.started):
                raise ClaimLost(job.id)
            job.data, job.uid, job.policy, job.batches = ran.data, ran.uid, ran.policy, ran.batches
            job.owner, job.notices, job.asked = ran.owner, dict(ran.notices), max(job.asked, ran.asked)
            job.identity = job.identity or ran.identity
            _summarise(job, list(findings.results.values()))
            for step, data in transition(job, change.now):
                self._start_beside(change, job.event.model_copy(update={"fingerprint": None}), step, data, ran.asked)
            job.updated = change.now
            if job.state is State.HELD:
                self._allow_for_a_release(change)
            self._reports.add(change.pipe, job, findings)
            self._workers.count(change.pipe, ran, job, findings)
            if job.again and not job.state.active:
                self._reports.show(change.pipe, job)
                job.go_again(change.now)
            return job

        return self.change_unread(ran.id, conclude)

    def _allow_for_a_release(self, change: Change) -> None:
        """One that came while the step ran has missed the job, which therefore looks again."""
        change.pipe.provided("GET", RELEASED, answers=(released := self._redis.get(RELEASED)))
        if released:
            change.job.due = min(change.job.due or math.inf, change.now + 1)

    def _start_beside(
        self, change: Change, event: Event, step: str, data: dict[str, Any], at: float, policy: str = ""
    ) -> Job:
        """Starts a new job in the transaction of the one that it comes from."""
        unborn = new_job(event, secrets.token_hex(8), start=step, policy=policy)
        job = unborn.model_copy()
        parent = change.job
        job.on_event(Origin(sender=parent.sender, group=parent.group, at=at, identity=parent.identity), change.now)
        job.data = data
        self._save(Change(job, change.pipe, change.now), unborn)
        return job


def _summarise(job: Job, results: list[Result]) -> None:
    if len(results) > 1:
        # The count, and the reason of the one that most needs a person.
        trouble = [each for each in results if each.outcome in _NEED_A_PERSON]
        job.outcome, job.reason = None, shorten("; ".join([tally(results), *(each.reason for each in trouble[:1])]))
    elif results and (job.outcome, results[0].outcome) != (Outcome.DELETED, Outcome.GONE):
        job.outcome, job.reason = results[0].outcome, shorten(results[0].reason)
