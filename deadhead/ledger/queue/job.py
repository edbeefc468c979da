"""The record of one job, and every way in which it changes. Nothing here touches Redis.

A pass is one run through a job's chain of steps. A job can have many passes, one at a time. While a pass is under way
the job is active. Between passes it rests, and after its last pass it has ended.

A sender follows a job if it can ask for the results, as every sender but the watcher can. The results of a followed
pass go into a report (see `deadhead.ledger.results`).
"""

import hashlib
import random
import secrets
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

import orjson
from pydantic import BaseModel, Field

from deadhead.base.times import DAY, HOUR, MINUTE
from deadhead.ledger.store import FORMAT
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, Result

WATCHER = "watcher"
"""The sender of the watcher's events, and of any other job whose results nobody follows."""
UNDO = "undo"
"""Stands for the step that takes back half-done work, whatever the job's chain calls that step."""
LEASE = 10
"""Seconds for which a lease lasts unless it is renewed. A dead worker delays its jobs by this much."""
MAX_CRASHES = 4
"""A job is parked once this many workers have died in one of its steps, as the job itself may be killing them."""
LONGEST_COOL_OFF = 6 * HOUR
"""The most seconds for which a parked job ignores the watcher's events."""
OPEN_LIFETIME = 30 * DAY
"""Seconds for which a job that has not ended is kept, counted from its due time or its last change.

Its report, and an index that nobody may come to empty, last as long after their last change.
"""
FOLLOWED_LIFETIME = DAY
"""Seconds for which an ended job is kept if a sender follows it. Its report lasts as long."""

_MOST_DOUBLINGS = 20
"""A minute that is doubled this often is far past `LONGEST_COOL_OFF`."""
_MUTABLE_PARTS = ("lease", "progress", "memory", "summary")


class JobKind(StrEnum):
    """How a job comes about, and how it is run."""

    RECONCILE = "reconcile"
    """The job looks at its target as that is now. Events about the target merge into it, and each earns a new pass."""
    REQUEST = "request"
    """The job carries a desired state. It is never merged with another, and runs in the order of arrival."""
    SUBTASK = "subtask"
    """The job does a share of some larger work, from a step and with data that it was given."""
    SIDE_EFFECT = "side-effect"
    """The job follows from what another job has done on a cluster, so no later policy calls it off."""
    BACKGROUND = "background"
    """The job is about no cluster."""


class State(StrEnum):
    """Where a job stands."""

    QUEUED = "queued"
    RUNNING = "running"
    RETRYING = "retrying"
    """A step has failed, and is tried again after a backoff."""
    WAITING = "waiting"
    """A step waits for the cluster, and runs again when it is time to check."""
    SLEEPING = "sleeping"
    """There is nothing to do before an age or a period is reached."""
    HELD = "held"
    STUCK = "stuck"
    PARKED = "parked"
    """The job has failed for good, or is out of attempts."""
    FINISHED = "finished"
    CANCELLED = "cancelled"

    @property
    def active(self) -> bool:
        """Whether a pass is under way, or about to begin."""
        return self in (State.QUEUED, State.RUNNING, State.RETRYING, State.WAITING)

    @property
    def ended(self) -> bool:
        """Whether only a new event can make the job run again."""
        return self in (State.FINISHED, State.CANCELLED)


@dataclass(frozen=True)
class Origin:
    """Who has asked for a job, and where it is to run. Whoever hands the queue an event makes one."""

    sender: str = WATCHER
    group: str = ""
    """The worker group that is to run the job: a command's temporary worker, or "" for the regular workers."""
    at: float = 0
    """When the job was asked for. It is set where the cluster or the object may have been recreated since."""
    identity: str = ""
    """The fingerprint of the job's cluster, as the sender saw it, or else as the first worker to run the job did."""

    @property
    def followed(self) -> bool:
        """Whether the sender can ask for the results."""
        return self.sender != WATCHER

    def changed(self, **fields: Any) -> "Origin":
        """Return a copy that has these fields replaced."""
        return Origin(**vars(self) | fields)


@dataclass
class Lease:
    """A worker's right to run a job. The scheduler grants it, and it ends at the job's due time unless renewed."""

    claim: str = ""
    """The lease token: a random word that each Celery message of this lease carries. Empty if there is no lease."""
    started: bool = False
    """Whether a worker has begun the present step."""
    fell_due: float = 0
    """When the job became due. This shows how long it has waited for a worker."""


@dataclass
class Progress:
    """How far a job has come, and what has gone wrong on the way. The queue and the workers' engine keep it."""

    step: str = ""
    """The step that runs now or next. Empty stands for the head of the chain."""
    passes: int = 0
    """How many passes have begun."""
    attempts: int = 0
    """How often the present step has failed."""
    polls: int = 0
    """How often the present step has asked to be run again later."""
    crashes: int = 0
    """How many workers were lost in the present step."""
    parkings: int = 0
    """How many passes in a row have ended with the job parked. Each doubles the cool-off."""
    lethal: bool = False
    """Whether the job was parked for killing its workers."""
    refused: bool = False
    """Whether the job was parked by a final refusal, and only sweeps have asked for it since."""
    closing: State | None = None
    """While the undo step is to run: the state that the job takes afterwards."""
    rerun_requested_by: str = ""
    """The sender of an event that came too late for this pass."""

    def reset_tries(self) -> None:
        """Reset the counters that are about one step."""
        self.attempts = 0
        self.polls = 0
        self.crashes = 0


@dataclass
class Memory:
    """What one step leaves for the next. Steps replace its values, and change none in place."""

    data: dict[str, Any] = field(default_factory=dict)
    """The step data, whose shape only the job's chain knows."""
    uid: str | None = None
    """The UID of the target, once this pass has read the target."""
    owner: str | None = None
    labels: dict[str, str] | None = None
    """The target's labels, if a webhook will be told of the target. They outlast the target, as `owner` does."""
    policy: str = ""
    """The digest of the policy under which the last step ran."""
    traits: str = ""
    """The digest of the cluster's traits at that step, if the policy goes by a discovered cluster's labels."""
    subtasks: list[str] = field(default_factory=list)
    """The ids of the jobs to which this job has handed shares of its work."""
    interrupted: bool = False
    """Whether a step has failed or lost its worker, and so may have made a write that `data` does not show.

    The counters in `Progress` start again with each step and each wait. This lasts as long as `data` does.
    """


@dataclass
class Summary:
    """What people are shown of a job, as in `deadhead jobs`. The end of each step updates it."""

    outcome: Outcome | None = None
    reason: str = ""
    problem: str = ""
    """The last error, until a step succeeds."""


def job_id(event: Event, salt: str = "") -> str:
    """Return the id of the event's job. Events that ask for the same thing get the same id, unless `salt` differs."""
    identity = event.model_dump(exclude={"version", "idempotency_key"}) | {"salt": salt}
    return hashlib.sha256(orjson.dumps(identity, option=orjson.OPT_SORT_KEYS)).hexdigest()[:20]


class Job(BaseModel):
    """One action on one target. Intake and steps make jobs, and `Storage` changes them only inside a transaction."""

    format: int
    """The format of the stored data in which this record was written."""
    id: str
    event: Event
    kind: JobKind = JobKind.RECONCILE
    number: int = 0
    """A request's place in the order of arrival. It is 0 for every other kind of job."""
    first_step: str = ""
    """The step at which each pass starts. Empty stands for the head of the chain."""
    origin: Origin = Origin()
    state: State = State.FINISHED
    """A job that has had no pass yet counts as finished, so its first event starts it as any later event would."""
    due: float | None = None
    """When the job next needs a worker, or None if only a wake-up starts it. While it runs, the end of its lease."""
    updated: float = 0
    """When the state last changed, or a step last ended."""
    lease: Lease = Field(default_factory=Lease)
    progress: Progress = Field(default_factory=Progress)
    memory: Memory = Field(default_factory=Memory)
    summary: Summary = Field(default_factory=Summary)
    reports: list[str] = Field(default_factory=list)
    """The ids of the reports that get this pass's results. There are none unless a sender follows the job."""
    next_report: str = ""
    """The id of the report that gets the next pass's results, for a sender whose event came too late for this pass."""

    @property
    def cluster(self) -> str:
        return self.event.cluster or "default"

    @property
    def target(self) -> str:
        """What the job is about, as `CLUSTER/KIND/NAMESPACE/NAME` without the parts that its event lacks."""
        event = self.event
        parts = (self.cluster, event.kind, event.namespace, event.name)
        return "/".join(filter(None, parts))

    @property
    def lane(self) -> str:
        """The name of the lane in which the job waits. `scheduler.Lane` parses it."""
        return "|".join((self.origin.group, self.cluster, self.event.action, self.first_step))

    @property
    def at_its_first_step(self) -> bool:
        return self.progress.step == self.first_step

    @property
    def is_incidental(self) -> bool:
        """Whether the job does none of its action's own work, as when it only sends messages."""
        return self.kind in (JobKind.SIDE_EFFECT, JobKind.BACKGROUND)

    def draft(self) -> Self:
        """Return a copy that can be changed without changing this job. The copy shares its lists and mappings."""
        parts = {name: getattr(self, name) for name in _MUTABLE_PARTS}
        return self.model_copy(update={name: type(part)(**vars(part)) for name, part in parts.items()})

    def result(self, outcome: Outcome, reason: str) -> Result:
        """Make a result about the job's own target."""
        event = self.event
        return Result(
            action=event.action,
            cluster=self.cluster,
            kind=event.kind,
            namespace=event.namespace,
            name=event.name,
            uid=event.uid or self.memory.uid,
            owner=self.memory.owner,
            outcome=outcome,
            reason=reason,
        )

    def on_event(self, origin: Origin, now: float, *, fresh: bool = False, inherited: bool = False) -> str | None:
        """Take in an event. Return the id of the report that will answer it, if its sender follows the job.

        With `fresh`, a person is waiting, so a backoff is cut short. With `inherited`, a sweep has found the target,
        and nobody has named it.
        """
        progress = self.progress
        sender = self.origin.sender

        # A pass that is under way may have read its target too early for this event, so another pass must follow.
        has_begun = self.lease.started or not self.at_its_first_step or progress.polls > 0
        needs_another_pass = self.state.active and has_begun and self.kind is JobKind.RECONCILE
        if needs_another_pass and (origin.followed or not progress.rerun_requested_by):
            progress.rerun_requested_by = origin.sender

        # A pass that is polling or failing may last long, so the sender is shown that pass instead of the next one.
        may_last_long = progress.polls or self.summary.problem
        answered_by_next_pass = needs_another_pass and not may_last_long
        if origin.followed and not answered_by_next_pass:
            sender = origin.sender

        if self.state.active:
            self._hurry(now, fresh=fresh)
        elif self.state is State.PARKED and not origin.followed:
            # The watcher repeats itself, so it earns a parked job only one more pass per cool-off.
            self.due = self.updated + self._cool_off()
        else:
            sender = origin.sender
            if not inherited:
                progress.refused = False
            self.restart(now)
        self.origin = origin.changed(sender=sender, at=max(self.origin.at, origin.at))

        if not origin.followed:
            return None
        if answered_by_next_pass:
            self.next_report = self.next_report or _new_report_id()
            return self.next_report
        self.reports = self.reports or [_new_report_id()]
        return self.reports[0]

    def restart(self, now: float) -> None:
        """Begin a pass. It starts at the first step, so whatever was held or parked is checked again."""
        if self.state.ended:
            self.reports = []
        if self.state.ended or self.state is State.SLEEPING:
            self.memory.data = {}
            self.memory.uid = None
            self.memory.interrupted = False
        self.state = State.QUEUED
        self.due = now
        earlier = self.progress
        self.progress = Progress(
            step=self.first_step, passes=earlier.passes + 1, parkings=earlier.parkings, refused=earlier.refused
        )
        self.summary.problem = ""

    def take_lease(self, now: float) -> bool:
        """Give a due job a new lease. Return False if the job must not be sent to Celery now after all."""
        lost_its_worker = self.state is State.RUNNING and self.lease.started
        if lost_its_worker:
            may_be_sent = self._count_crash(now)
            if not may_be_sent:
                return False
        fell_due = self.due or now
        if not self.state.active:
            self.restart(now)
        self.state = State.RUNNING
        self.due = now + LEASE
        self.lease = Lease(claim=secrets.token_hex(8), fell_due=fell_due)
        return True

    def wait_for_its_turn(self, until: float, now: float) -> None:
        """Put a due job off, because another job has to run on its target first.

        A job whose lease has run out gives that lease up. The lease would keep it at the head of its target's queue, so
        the other job would be waiting for this one too, and neither would ever run.
        """
        if self.state is not State.RUNNING:
            self.due = until
            return
        if self.lease.started:
            may_go_on = self._count_crash(now)
            if not may_go_on:
                return
        self.wait(State.QUEUED, until)

    def advance(self, step: str, now: float) -> None:
        """Go on to another step under the same lease token."""
        self.progress.step = step
        self.progress.reset_tries()
        self.lease.started = False
        self.due = now + LEASE

    def rewind(self, now: float) -> None:
        """Go back to the first step, within this pass.

        A crash stays counted, so that the steps know that the lost worker may have left work half done.
        """
        crashes = self.progress.crashes
        self.advance(self.first_step, now)
        self.progress.crashes = crashes
        self.wait(State.QUEUED, now)

    def wait(self, state: State, until: float) -> None:
        """Give up the lease, to go on at the same step once `until` has come."""
        self.state = state
        self.due = until
        self.lease = Lease()
        if self.next_report:
            # This pass may take an hour, and a sender who waits for the next pass should see how this one goes.
            self.reports = [*self.reports, self.next_report]
            self.next_report = ""

    def rest(self, state: State, until: float | None = None) -> None:
        """End the pass in `state`. With `until`, the next pass starts by itself at that time."""
        self.state = state
        self.due = until
        self.lease = Lease()
        self.progress.closing = None
        if state is State.PARKED:
            self.progress.parkings += 1
        else:
            self.progress.parkings = 0
            self.progress.refused = False
        if state.ended or state is State.SLEEPING:
            self.memory.data = {}

    def park(self, problem: str, now: float) -> None:
        """End the pass as failed. A job that is past its first step runs its undo step first, if it has one."""
        undo_has_failed = self.progress.closing is not None
        if undo_has_failed:
            self.summary.problem = f"{self.summary.reason}; and what was done could not be taken back: {problem}"
            self.rest(State.PARKED)
        else:
            self.summary = Summary(Outcome.FAILED, reason=problem, problem=problem)
            self.progress.lethal = self.progress.crashes >= MAX_CRASHES
            self.close(State.PARKED, now, undo=not self.at_its_first_step)

    def cancel(self, by: str, now: float) -> None:
        """End the job on a person's word. A step that is running loses its lease, and so gets no further permit."""
        self.summary = Summary(Outcome.KEPT, f"cancelled by {by}")
        self.progress.rerun_requested_by = ""
        # A running step may have just sent a write, and the undo step should see that write.
        undo_at = now + 1 if self.lease.started else now
        self.close(State.CANCELLED, undo_at, undo=True)

    def drop(self, reason: str) -> None:
        """Cancel the job with no undo step, because its cluster no longer exists."""
        self.summary = Summary(Outcome.KEPT, reason)
        self.rest(State.CANCELLED)

    def close(self, state: State, now: float, undo: bool) -> None:
        """End the pass in `state`. With `undo`, first run the step that takes back half-done work, if there is one."""
        self.wait(State.QUEUED, now)
        if undo and self.kind is JobKind.RECONCILE and self.event.spec.undoable and self.event.name:
            self.progress.step = UNDO
            self.progress.closing = state
            self.progress.reset_tries()
        else:
            self.rest(state)

    def rerun(self, now: float) -> None:
        """Answer the event that came during the pass that has just ended."""
        sender = self.progress.rerun_requested_by
        next_report = self.next_report
        self.progress.rerun_requested_by = ""
        self.next_report = ""
        if self.state is State.PARKED and not next_report:
            # No sender waits for another pass, so that pass comes only after the cool-off.
            self.on_event(self.origin.changed(sender=WATCHER), now)
            return
        self.origin = self.origin.changed(sender=sender)
        self.restart(now)
        if next_report:
            self.reports = [next_report]

    def _hurry(self, now: float, *, fresh: bool) -> None:
        """Make an active job that is polling due now. With `fresh`, end a backoff too, and reset the attempts."""
        if self.state is State.WAITING or (fresh and self.state is State.RETRYING):
            self.due = now
        if fresh:
            self.progress.attempts = 0

    def _cool_off(self) -> float:
        """Return the seconds between a parking and the next pass: a minute, doubled for each earlier parking."""
        if self.progress.lethal:
            return LONGEST_COOL_OFF
        doublings = min(self.progress.parkings - 1, _MOST_DOUBLINGS)
        return min(MINUTE * 2.0**doublings, LONGEST_COOL_OFF)

    def _count_crash(self, now: float) -> bool:
        """Count a worker that was lost in mid-step, and tell whether the job may be sent again at once."""
        progress = self.progress
        progress.crashes += 1
        self.memory.interrupted = True
        step = progress.step or "the first step"
        self.summary.problem = f"its worker was lost in {step} ({progress.crashes} of {MAX_CRASHES})"
        # At the limit the job is sent once more, for a worker to park it properly without running the step.
        # If even that worker is lost, the job is parked here.
        if progress.crashes > MAX_CRASHES:
            progress.lethal = True
            self.rest(State.PARKED)
            return False
        if 1 < progress.crashes < MAX_CRASHES:
            # Scatter the jobs that died together, so that only the culprit dies again.
            self.wait(State.RETRYING, now + random.uniform(0, LEASE))
            return False
        return True


def new_job(event: Event, kind: JobKind = JobKind.RECONCILE, salt: str = "", **fields: Any) -> Job:
    """Make a job that has had no pass yet. Jobs with the same event and `salt` are the same job."""
    stored_event = event.model_copy(update={"idempotency_key": None})
    return Job(format=FORMAT, id=job_id(event, salt), kind=kind, event=stored_event, **fields)


def _new_report_id() -> str:
    return secrets.token_hex(10)
