"""What senders and workers do to jobs."""

import hashlib
import secrets
from collections.abc import Callable
from typing import Any

from deadhead.errors import ClaimLost
from deadhead.events import Event
from deadhead.ledger.job import LEASE, Job, Origin, State, job_id
from deadhead.ledger.records import LIFETIME, Change, Edit, Records
from deadhead.ledger.reports import Findings, Reports
from deadhead.ledger.roster import Roster
from deadhead.ledger.store import FORMAT, Commands, Store, key
from deadhead.ledger.stream import arrival_number
from deadhead.outcomes import Outcome, Result, tally
from deadhead.text import shorten

Transition = Callable[[Job, float], list[tuple[str, dict[str, Any]]]]
"""Moves a job on at a given time. Returns the step and data of each job that is to start with that move."""


class Jobs(Records):
    def __init__(self, store: Store, reports: Reports, roster: Roster) -> None:
        super().__init__(store, reports)
        self._roster = roster

    def accept(self, event: Event, origin: Origin, entry_id: str = "") -> None:
        """Records an event that is not on the stream."""
        self.change_all([self.arrival(event, origin, entry_id)])

    def arrival(
        self, event: Event, origin: Origin, entry_id: str, also: Callable[[Commands], None] | None = None
    ) -> Edit[None]:
        """Records an event, and links `entry_id` to the report that will answer it."""
        request = event.spec.request
        new = self._new(event, entry_id if request else "", number=arrival_number(entry_id) if request else 0)

        def take_in(change: Change) -> None:
            if also:
                also(change.pipe)
            if request and change.job.passes:  # The entry was read twice; a request runs once.
                return
            report = change.job.hear(origin, change.now)
            if report and entry_id:
                self._reports.link(change.pipe, entry_id, report)
            if request and not event.dry_run:
                _raise_mark(change, "arrived")

        return Edit(new.id, take_in, new)

    def child(self, parent: Job, event: Event, origin: Origin) -> Edit[None]:
        """Records an event that a step of `parent` sends. Its results count as the parent's."""

        def take_in(change: Change) -> None:
            if report := change.job.hear(origin, change.now):
                self._reports.adopt(change.pipe, parent, report)

        new = self._new(event)
        return Edit(new.id, take_in, new)

    def follow_up(self, parent: Job, origin: Origin, step: str, data: dict[str, Any], stuck: Result) -> Edit[None]:
        """Gives a stuck object a job that starts at `step`. It has one, however often it is found."""

        def take_in(change: Change) -> None:
            if report := change.job.hear(origin, change.now):
                self._reports.adopt(change.pipe, parent, report)
            change.job.data, change.job.outcome = change.job.data or data, stuck.outcome

        event = parent.event
        if not event.spec.request:  # The rest of the event is about other objects too.
            event = Event(action=event.action, cluster=event.cluster, fingerprint=event.fingerprint)
        name = hashlib.sha256(f"stuck {parent.cluster} {stuck.uid}".encode()).hexdigest()[:20]
        return Edit(name, take_in, Job(format=FORMAT, id=name, event=event, start=step, reason=stuck.reason))

    def accept_batch(self, parent: Job, step: str, data: dict[str, Any]) -> str:
        """Records a share of `parent`'s work, which starts at `step` with `data`. Returns its id."""

        def hand_over(change: Change) -> str:
            if change.job.claim != parent.claim:
                raise ClaimLost(parent.id)
            batch = self._start_beside(change, parent.event, step, data, policy=parent.policy)
            change.job.batches = [*change.job.batches, batch.id]
            for report in batch.reports:
                self._reports.adopt(change.pipe, change.job, report)
            return batch.id

        return self.change(parent.id, hand_over)

    def sleeper(self, event: Event, origin: Origin, until: float, result: Result, policy: str) -> Edit[None]:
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

        new = self._new(event, crew=origin.crew)
        return Edit(new.id, settle, new)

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
            # If Redis's reply was lost, this runs a second time, and must not move the job on again.
            if (job.claim, job.started) != (ran.claim, ran.started):
                raise ClaimLost(job.id)
            job.data, job.uid, job.policy, job.batches = ran.data, ran.uid, ran.policy, ran.batches
            job.news = dict(ran.news)
            _summarise(job, list(findings.results.values()))
            for step, data in transition(job, change.now):
                self._start_beside(change, job.event.model_copy(update={"fingerprint": None}), step, data)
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

    def _start_beside(self, change: Change, event: Event, step: str, data: dict[str, Any], policy: str = "") -> Job:
        """Starts a new job in the transaction of the one that it comes from."""
        unborn = self._new(event, secrets.token_hex(8), start=step, policy=policy)
        job = unborn.model_copy()
        job.hear(Origin(sender=change.job.sender, crew=change.job.crew), change.now)
        job.data = data
        self._save(Change(job, change.pipe, change.now), unborn)
        return job

    def _new(self, event: Event, salt: str = "", **fields: Any) -> Job:
        stored = event.model_copy(update={"idempotency_key": None})
        return Job(format=FORMAT, id=job_id(event, salt), event=stored, **fields)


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
