"""Lets a step start other jobs, and ask about the jobs that do the same work as its own.

A new job inherits its parent's `origin`, which says who has asked for the work, when, and for which cluster. Three of
its details matter here:

- `origin.group` is set only for a job that runs on a command's temporary worker. Such a worker takes only its own
  command's jobs, so it must itself deal with what earlier commands have left behind.
- `origin.identity` and `event.fingerprint` both identify a cluster, whatever its name. They keep work from reaching
  another cluster that has that name later.
- `origin.at` is when the work was asked for.

Starting a job that exists already wakes that job, and makes no second one.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress

from deadhead.base.errors import Transient
from deadhead.base.processes import wait_for
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import WATCHER, Job, JobKind, Memory, State, Summary, new_job
from deadhead.ledger.queue.storage import Edit
from deadhead.ledger.store import TIGHT
from deadhead.schema.events import Event
from deadhead.schema.fields import StepData
from deadhead.schema.results import Result
from workers.engine.endings import NamedStep

RECORDED_TOGETHER = 100
"""How many new jobs are stored in one transaction."""
LONGEST_WAIT_FOR_ROOM = 10
"""The seconds after which a step starts its jobs even though Redis is still short of memory."""


class Children:
    """Starts jobs for one step, which has it as `ctx.children`. The step's own job is their parent.

    A batch is stored at once. Other new jobs are stored a hundred at a time, and the rest when the step ends.
    """

    def __init__(self, ledger: Ledger, parent: Job, lag: Callable[[], float]) -> None:
        """Start with no new jobs. `lag` returns how far the step's time is behind Redis's."""
        self._ledger = ledger
        self._jobs = ledger.jobs
        self._parent = parent
        self._lag = lag
        self._buffered_edits: list[Edit[None]] = []

    def start(self, event: Event) -> None:
        """Start the job for an event. Its results count as the parent's, and it is a dry run if the parent is."""
        parent = self._parent
        job = new_job(event.model_copy(update={"dry_run": parent.event.dry_run}))
        origin = parent.origin
        if job.cluster != parent.cluster:
            # When the work was asked for, and of which cluster, holds for the parent's cluster only.
            origin = origin.changed(at=self._ledger.store.now(), identity="")
        self._buffer(self._jobs.edit_to_start(job, origin, parent))

    def start_detached(self, event: Event) -> None:
        """Start the job for an event as a watcher would, so that no sender follows its results."""
        self._buffer(self._jobs.edit_to_start(new_job(event), self._parent.origin.changed(sender=WATCHER)))

    def start_later(self, event: Event, due: float, result: Result) -> None:
        """Let the event's job sleep until `due`, and show `result` meanwhile. A sender's dry run starts no such job."""
        parent = self._parent
        if not parent.event.dry_run:
            # `due` goes by the step's time, which is capped at the API server's. The queue goes by Redis's time.
            due_in_queue = due + self._lag()
            self._buffer(self._jobs.edit_to_sleep(event, parent.origin, due_in_queue, result, parent.memory.policy))

    def start_batch(self, step: NamedStep, data: StepData) -> None:
        """Hand a share of the work to a job of its own, which starts at `step` with `data`."""
        self._wait_for_room()
        memory = self._parent.memory
        memory.subtasks = [*memory.subtasks, self._jobs.accept_subtask(self._parent, step.name, data.stored())]

    def hand_over(self, event: Event, first_step: NamedStep, data: StepData) -> None:
        """Leave the event's object to a job that starts at `first_step`. Its results count as the parent's.

        Handing one object over twice makes one job.
        """
        event = event.model_copy(update={"fingerprint": self._parent.event.fingerprint})
        memory = Memory(data.stored())
        self._start_as_child(
            new_job(event, JobKind.SUBTASK, first_step.name, first_step=first_step.name, memory=memory)
        )

    def follow_up(self, result: Result, data: StepData, first_step: NamedStep | None = None) -> None:
        """Give a deleted object that is still there a job of its own, which follows it until it is gone.

        `result` is the object's last result. The job starts at `first_step`, or by default at the present step.
        """
        event = self._parent.event
        step_name = first_step.name if first_step else self._parent.progress.step
        # Only `data` names the object. The parent's name and params may be about other objects too, so they are
        # dropped. A request keeps its whole event.
        if not event.spec.request:
            event = Event(
                action=event.action, cluster=event.cluster, dry_run=event.dry_run, fingerprint=event.fingerprint
            )
        summary = Summary(result.outcome, result.reason)
        job = new_job(event, JobKind.SUBTASK, first_step=step_name, memory=Memory(data.stored()), summary=summary)
        # The id comes from the object, so that the object never has two such jobs.
        id_source = f"{result.cluster} {result.uid} {event.action} {event.dry_run}"
        job.id = hashlib.sha256(id_source.encode()).hexdigest()[:20]
        self._start_as_child(job)

    def restart_stuck_follow_ups(self) -> None:
        """In a command's sweep, look again at the objects that an earlier command has left stuck.

        Where only commands run, no regular worker would ever come back to those jobs.
        """
        parent = self._parent
        if not parent.origin.group or parent.event.dry_run:
            return
        for job in self.siblings(State.STUCK):
            if job.kind is JobKind.SUBTASK and job.event.fingerprint == parent.event.fingerprint:
                self._start_as_child(job)

    def siblings(self, *states: State) -> Iterator[Job]:
        """Return the jobs in those states that have the parent's action and cluster, and are no dry runs."""
        action = self._parent.event.action
        cluster = self._parent.cluster
        return (
            job
            for job in self._jobs.in_states(*states)
            if job.event.action == action and job.cluster == cluster and not job.event.dry_run
        )

    def settle_earlier_batches(self) -> bool:
        """Deal with the batches of the parent's earlier sweeps, so that batches for one object do not pile up.

        If one is making progress, change nothing and return False, as the sweep must then wait. Otherwise cancel those
        that are between passes (sleeping, held, stuck or parked), keep those that are polling or retrying, and return
        True.
        """
        parent = self._parent
        stored_batches = [self._jobs.get(batch_id) for batch_id in parent.memory.subtasks]
        batches = [batch for batch in stored_batches if batch and not batch.state.ended]
        if parent.origin.group and batches:
            # A command's worker takes no other command's batch, so a batch that was left behind would never end.
            # Such a batch counts as parked here. Only this copy of it is changed.
            live_groups = {worker.group for worker in self._ledger.processes.workers()}
            for batch in batches:
                if batch.origin.group not in live_groups:
                    batch.state = State.PARKED

        if any(_is_making_progress(batch) for batch in batches):
            return False
        for batch in batches:
            if not batch.state.active:
                self._ledger.controls.cancel(batch.id, "a later sweep, which looks at its objects again")
        parent.memory.subtasks = [batch.id for batch in batches if batch.state.active]
        return True

    def flush(self) -> None:
        """Store the buffered jobs."""
        edits, self._buffered_edits = self._buffered_edits, []
        self._jobs.change_all(edits, parent=self._parent)

    def _start_as_child(self, job: Job) -> None:
        self._buffer(self._jobs.edit_to_start(job, self._parent.origin, self._parent))

    def _buffer(self, edit: Edit[None]) -> None:
        self._buffered_edits.append(edit)
        if len(self._buffered_edits) == RECORDED_TOGETHER:
            self._wait_for_room()
            self.flush()

    def _wait_for_room(self) -> None:
        """When Redis is short of memory, start jobs no faster than they are run.

        The wait is limited, because this step may hold the only slot in which those jobs could run.
        """

        def has_room() -> bool:
            if self._ledger.store.server().fullness < TIGHT:
                return True
            overdue_jobs, _ = self._ledger.scheduler.overdue()
            return not overdue_jobs

        with suppress(Transient):
            wait_for(has_room, "room", LONGEST_WAIT_FOR_ROOM)


def _is_making_progress(batch: Job) -> bool:
    """Tell whether a batch is running or about to run, and is neither polling nor failing."""
    return batch.state in (State.QUEUED, State.RUNNING) and not batch.progress.polls and not batch.summary.problem
