"""The jobs that a step starts, and the others that it may ask about."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress

from deadhead.base.errors import Transient
from deadhead.base.processes import wait_for
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import WATCHER, Job, Kind, Memory, State, Summary, new_job
from deadhead.ledger.queue.storage import Edit
from deadhead.ledger.store import TIGHT
from deadhead.schema.events import Event
from deadhead.schema.fields import StepData
from deadhead.schema.results import Result
from workers.engine.endings import NamedStep

RECORDED_TOGETHER = 100


class Children:
    """Starts jobs for one step. Its context makes it, and the engine flushes it."""

    def __init__(self, ledger: Ledger, parent: Job, lag: Callable[[], float]) -> None:
        self._ledger, self._jobs, self._parent, self._lag = ledger, ledger.jobs, parent, lag
        self._unrecorded: list[Edit[None]] = []

    def start(self, event: Event) -> None:
        """Start another job, whose results count as this one's."""
        job, origin = new_job(event.model_copy(update={"dry_run": self._parent.event.dry_run})), self._parent.origin
        if job.cluster != self._parent.cluster:
            origin = origin.changed(at=self._ledger.store.now(), identity="")
        self._record(self._jobs.found(job, origin, self._parent))

    def start_apart(self, event: Event) -> None:
        """Start another job, whose results no one follows."""
        self._record(self._jobs.found(new_job(event), self._parent.origin.changed(sender=WATCHER)))

    def start_later(self, event: Event, due: float, result: Result) -> None:
        """Let the event's job sleep until then, showing `result`."""
        parent = self._parent
        if not parent.event.dry_run:
            self._record(self._jobs.sleeper(event, parent.origin, due + self._lag(), result, parent.memory.policy))

    def start_batch(self, step: NamedStep, data: StepData) -> None:
        """Hand a share of the work to a job of its own, which starts at `step`."""
        self._await_room()
        memory = self._parent.memory
        memory.subtasks = [*memory.subtasks, self._jobs.accept_subtask(self._parent, step.name, data.stored())]

    def follow_up(self, stuck: Result, data: StepData, at: NamedStep | None = None) -> None:
        """Give a stuck object a job that starts at the present step, or `at` another. It has only ever one."""
        event, step = self._parent.event, at.name if at else self._parent.progress.step
        if not event.spec.request:  # The rest of the event is about other objects too.
            event = Event(action=event.action, cluster=event.cluster, fingerprint=event.fingerprint)
        summary = Summary(stuck.outcome, stuck.reason)
        job = new_job(event, Kind.SUBTASK, first_step=step, memory=Memory(data.stored()), summary=summary)
        job.id = hashlib.sha256(f"{stuck.cluster} {stuck.uid} {event.action} {event.dry_run}".encode()).hexdigest()[:20]
        self._adopt(job)

    def follow_up_again(self) -> None:
        """Where only commands run, no worker comes back to what an earlier one left stuck. So each sweep does."""
        if self._parent.origin.group and not self._parent.event.dry_run:
            for job in self.siblings(State.STUCK):
                if job.kind is Kind.SUBTASK and job.event.fingerprint == self._parent.event.fingerprint:
                    self._adopt(job)

    def siblings(self, *states: State) -> Iterator[Job]:
        """The jobs of this action and cluster that are no dry runs."""
        ours = self._parent.event.action, self._parent.cluster, False
        return (job for job in self._jobs.having(*states) if (job.event.action, job.cluster, job.event.dry_run) == ours)

    def settle_earlier_batches(self) -> bool:
        """Keeps repeated sweeps from piling up batches for the same objects. False while one is still at work."""
        parent = self._parent
        earlier = [batch for batch in map(self._jobs.get, parent.memory.subtasks) if batch and not batch.state.ended]
        if parent.origin.group and earlier:
            # A command's worker takes no other command's batch, so one that was left behind would never end.
            live = {worker.group for worker in self._ledger.processes.workers()}
            for batch in earlier:
                batch.state = batch.state if batch.origin.group in live else State.PARKED
        if any(
            batch.state in (State.QUEUED, State.RUNNING) and not (batch.progress.polls or batch.summary.problem)
            for batch in earlier
        ):
            return False
        for batch in earlier:
            if not batch.state.active:
                self._ledger.controls.cancel(batch.id, "a later sweep, which looks at its objects again")
        parent.memory.subtasks = [batch.id for batch in earlier if batch.state.active]
        return True

    def flush(self) -> None:
        edits, self._unrecorded = self._unrecorded, []
        self._jobs.change_all(edits, parent=self._parent)

    def _adopt(self, job: Job) -> None:
        self._record(self._jobs.found(job, self._parent.origin, self._parent))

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
