"""The jobs that a step starts, and the others that it may ask about."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from deadhead.base.errors import Transient
from deadhead.base.processes import wait_for
from deadhead.ledger import Ledger
from deadhead.ledger.queue.due_times import DueTimes
from deadhead.ledger.queue.job import Job, Origin, State, new_job
from deadhead.ledger.queue.storage import Edit
from deadhead.ledger.store import TIGHT
from deadhead.schema.events import Event
from deadhead.schema.fields import StepData
from deadhead.schema.results import Result
from workers.engine.step import Step

RECORDED_TOGETHER = 100


class Children:
    def __init__(self, ledger: Ledger, parent: Job, lag: Callable[[], float]) -> None:
        self._ledger, self._jobs, self._parent, self._lag = ledger, ledger.jobs, parent, lag
        self._unrecorded: list[Edit[None]] = []

    @cached_property
    def _origin(self) -> Origin:
        parent = self._parent
        fresh = bool(parent.event.fingerprint)
        return Origin(
            sender=parent.sender,
            group=parent.group,
            fresh=fresh,
            inherited=True,
            at=parent.asked,
            identity=parent.identity,
        )

    def start(self, event: Event) -> None:
        """Starts another job, whose results count as this one's."""
        job, origin = new_job(event.model_copy(update={"dry_run": self._parent.event.dry_run})), self._origin
        if job.cluster != self._parent.cluster:
            origin = origin.model_copy(update={"at": self._ledger.store.now(), "identity": ""})
        self._record(self._jobs.child(self._parent, origin, job))

    def start_later(self, event: Event, due: float, result: Result) -> None:
        """Lets the event's job sleep until then, showing `result`."""
        if not self._parent.event.dry_run:
            self._record(self._jobs.sleeper(event, self._origin, due + self._lag(), result, self._parent.policy))

    def start_batch(self, step: Step[Any], data: StepData) -> None:
        """Hands a share of the work to a job of its own, which starts at `step`."""
        self._await_room()
        self._parent.batches.append(self._jobs.accept_batch(self._parent, step.name, data.stored()))

    def follow_up(self, stuck: Result, data: StepData, at: Step[Any] | None = None) -> None:
        """Gives a stuck object a job that starts at the present step, or `at` another. It has only ever one."""
        event, step = self._parent.event, at.name if at else self._parent.step
        if not event.spec.request:  # The rest of the event is about other objects too.
            event = Event(action=event.action, cluster=event.cluster, fingerprint=event.fingerprint)
        job = new_job(event, start=step, data=data.stored(), outcome=stuck.outcome, reason=stuck.reason)
        job.id = hashlib.sha256(f"{stuck.cluster} {stuck.uid} {event.action} {event.dry_run}".encode()).hexdigest()[:20]
        self._adopt(job)

    def follow_up_again(self) -> None:
        """Where only commands run, no worker comes back to what an earlier one left stuck. So each sweep does."""
        for job in self.siblings(State.STUCK) if self._parent.group and not self._parent.event.dry_run else ():
            if job.start and job.event.fingerprint == self._parent.event.fingerprint:
                self._adopt(job)

    def due_times(self, event: Event) -> DueTimes:
        return DueTimes(self._ledger, event, self._parent.asked, self._parent.identity)

    def siblings(self, *states: State) -> Iterator[Job]:
        """The jobs of this action and cluster that are no dry runs."""
        ours = self._parent.event.action, self._parent.cluster, False
        return (job for job in self._jobs.having(*states) if (job.event.action, job.cluster, job.event.dry_run) == ours)

    def settle_earlier_batches(self) -> bool:
        """Keeps repeated sweeps from piling up batches for the same objects. False while one is still at work."""
        parent = self._parent
        earlier = [batch for batch in map(self._jobs.get, parent.batches) if batch and not batch.state.ended]
        if parent.group and earlier:
            # A command's worker takes no other command's batch, so one that was left behind would never end.
            live = {worker.group for worker in self._ledger.workers.alive()}
            for batch in earlier:
                batch.state = batch.state if batch.group in live else State.PARKED
        if any(
            batch.state in (State.QUEUED, State.RUNNING) and not (batch.polls or batch.problem) for batch in earlier
        ):
            return False
        for batch in earlier:
            if not batch.state.active:
                self._ledger.controls.cancel(batch.id, "a later sweep, which looks at its objects again")
        parent.batches = [batch.id for batch in earlier if batch.state.active]
        return True

    def flush(self) -> None:
        edits, self._unrecorded = self._unrecorded, []
        self._jobs.change_all(edits, parent=self._parent)

    def _adopt(self, job: Job) -> None:
        self._record(self._jobs.child(self._parent, self._origin, job))

    def _record(self, edit: Edit[None]) -> None:
        self._unrecorded.append(edit)
        if len(self._unrecorded) == RECORDED_TOGETHER:
            self._await_room()
            self.flush()

    def _await_room(self) -> None:
        """Where memory is short, a sweep starts jobs no faster than they are run, if there is a slot to run them."""
        with suppress(Transient):
            ledger = self._ledger
            wait_for(lambda: ledger.store.server().fullness < TIGHT or not ledger.scheduler.overdue()[0], "room", 10)
