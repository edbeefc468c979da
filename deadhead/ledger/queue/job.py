"""The record of one job, and every way in which it changes. Nothing here touches Redis.

A pass is one run through a job's chain of steps. A job can have many passes, one at a time.
"""

import hashlib
import random
import secrets
from copy import copy
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

import orjson
from pydantic import BaseModel, Field

from deadhead.base.times import HOUR, MINUTE
from deadhead.ledger.store import FORMAT
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, Result

WATCHER = "watcher"
UNDO = "undo"
LEASE = 10
MAX_CRASHES = 4
LONGEST_COOL_OFF = 6 * HOUR


class Kind(StrEnum):
    """How a job comes about, and how it is run."""

    RECONCILE = "reconcile"
    """It looks at its target as that is now. Events about the target merge into it, and each earns a new pass."""
    REQUEST = "request"
    """It carries a desired state. It is never merged with another, and runs in the order of arrival."""
    SUBTASK = "subtask"
    """It does a share of some larger work, from a step and with data that it was given."""
    SIDE_EFFECT = "side-effect"
    """It follows from what another job has done on a cluster, so no later policy calls it off."""
    BACKGROUND = "background"
    """It is about no cluster."""


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    RETRYING = "retrying"
    WAITING = "waiting"
    """Half-way, until it is time to look again."""
    SLEEPING = "sleeping"
    """Nothing to do before an age or a period is reached."""
    HELD = "held"
    STUCK = "stuck"
    PARKED = "parked"
    """Failed for good, or out of attempts."""
    FINISHED = "finished"
    CANCELLED = "cancelled"

    @property
    def active(self) -> bool:
        return self in (State.QUEUED, State.RUNNING, State.RETRYING, State.WAITING)

    @property
    def ended(self) -> bool:
        return self in (State.FINISHED, State.CANCELLED)


@dataclass(frozen=True)
class Origin:
    """Who has asked for a job, and where it is to run. Whoever hands the queue an event makes one."""

    sender: str = WATCHER
    group: str = ""
    """The worker group that is to run it: a command's temporary worker, or "" for the regular ones."""
    at: float = 0
    """When it was asked. Only for a discovered cluster, whose name may have meant another since."""
    identity: str = ""
    """The fingerprint of the cluster that it is for: its sender's, or else that of the first worker to run it."""

    @property
    def followed(self) -> bool:
        """Whether the sender can ask for the results."""
        return self.sender != WATCHER

    def changed(self, **fields: Any) -> "Origin":
        return Origin(**vars(self) | fields)


@dataclass
class Lease:
    """A worker's hold on a job. It ends at the job's due time, unless the worker renews it."""

    claim: str = ""
    """A random word that each Celery message of this lease carries."""
    started: bool = False
    """Whether a worker has begun the present step."""
    fell_due: float = 0


@dataclass
class Progress:
    """How far a job has come, and what has gone wrong on the way."""

    step: str = ""
    """Empty at the head of the chain."""
    passes: int = 0
    attempts: int = 0
    polls: int = 0
    crashes: int = 0
    parkings: int = 0
    lethal: bool = False
    """It was parked for killing its workers."""
    refused: bool = False
    """It was parked by a final refusal, and only sweeps have asked for it since."""
    closing: State | None = None
    """The state that follows the undo step."""
    rerun_requested_by: str = ""
    """The sender of an event that came too late for this pass."""

    def reset_tries(self) -> None:
        self.attempts = self.polls = self.crashes = 0


@dataclass
class Memory:
    """What one step leaves for the next. Steps replace its values, and change none in place."""

    data: dict[str, Any] = field(default_factory=dict)
    uid: str | None = None
    """That of the target, once this pass has read it."""
    owner: str | None = None
    policy: str = ""
    """The digest of the policy under which the last step ran."""
    subtasks: list[str] = field(default_factory=list)


@dataclass
class Summary:
    """What people are shown of a job."""

    outcome: Outcome | None = None
    reason: str = ""
    problem: str = ""
    """The last error, until a step succeeds."""


def job_id(event: Event, salt: str = "") -> str:
    identity = event.model_dump(exclude={"version", "idempotency_key"}) | {"salt": salt}
    return hashlib.sha256(orjson.dumps(identity, option=orjson.OPT_SORT_KEYS)).hexdigest()[:20]


class Job(BaseModel):
    """One action on one target. Intake and steps make jobs, and `Storage` changes them only inside a transaction."""

    format: int
    id: str
    kind: Kind
    event: Event
    number: int = 0
    """A request's place in the order of arrival."""
    first_step: str = ""
    """The step at which each pass starts. Empty for the head of the chain."""
    origin: Origin = Origin()
    state: State = State.FINISHED
    due: float | None = None
    """When it next needs a worker. While it runs, this is the end of its lease."""
    updated: float = 0
    lease: Lease = Field(default_factory=Lease)
    progress: Progress = Field(default_factory=Progress)
    memory: Memory = Field(default_factory=Memory)
    summary: Summary = Field(default_factory=Summary)
    reports: list[str] = Field(default_factory=list)
    """Where this pass's results go, if a sender follows it."""
    next_report: str = ""
    """Where the next pass's results go, for a sender whose event came too late for this one."""

    @property
    def cluster(self) -> str:
        return self.event.cluster or "default"

    @property
    def target(self) -> str:
        event = self.event
        return "/".join(filter(None, (self.cluster, event.kind, event.namespace, event.name)))

    @property
    def lane(self) -> str:
        return "|".join((self.origin.group, self.cluster, self.event.action, self.first_step))

    @property
    def at_its_first_step(self) -> bool:
        return self.progress.step == self.first_step

    @property
    def is_incidental(self) -> bool:
        """Whether it does none of its action's own work."""
        return self.kind in (Kind.SIDE_EFFECT, Kind.BACKGROUND)

    def draft(self) -> Self:
        """Return a copy that can be changed without changing this job."""
        return self.model_copy(update={part: copy(getattr(self, part)) for part in _MUTABLE_PARTS})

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
        """Take in an event. Return the report that will answer it, if its sender follows the job.

        With `fresh`, a person is waiting, so a backoff is cut short. With `inherited`, a sweep has found the target,
        and nobody has named it.
        """
        progress, sender = self.progress, self.origin.sender
        under_way = self.state.active and (self.lease.started or not self.at_its_first_step or progress.polls > 0)
        # A pass that is under way may have read its target too early for this event.
        once_more = under_way and self.kind is Kind.RECONCILE
        answered_later = once_more and not (progress.polls or self.summary.problem)
        if once_more and (origin.followed or not progress.rerun_requested_by):
            progress.rerun_requested_by = origin.sender
        if origin.followed and not answered_later:
            sender = origin.sender

        if self.state.active:
            if self.state is State.WAITING or (fresh and self.state is State.RETRYING):
                self.due = now
            if fresh:
                progress.attempts = 0
        elif self.state is State.PARKED and not origin.followed:
            # The watcher repeats itself, so it earns a parked job one more pass per cool-off.
            doublings = 20 if progress.lethal else min(progress.parkings - 1, 20)
            self.due = self.updated + min(MINUTE * 2**doublings, LONGEST_COOL_OFF)
        else:
            sender = origin.sender
            progress.refused &= inherited
            self.restart(now)
        self.origin = origin.changed(sender=sender, at=max(self.origin.at, origin.at))

        if not origin.followed:
            return None
        if answered_later:
            self.next_report = self.next_report or secrets.token_hex(10)
            return self.next_report
        self.reports = self.reports or [secrets.token_hex(10)]
        return self.reports[0]

    def restart(self, now: float) -> None:
        """Begin a pass. It starts at the first step, so whatever was held or parked is checked again."""
        if self.state.ended:
            self.reports = []
        if self.state.ended or self.state is State.SLEEPING:
            self.memory.data = {}
            self.memory.uid = None
        self.state = State.QUEUED
        self.due = now
        earlier = self.progress
        self.progress = Progress(
            self.first_step, earlier.passes + 1, parkings=earlier.parkings, refused=earlier.refused
        )
        self.summary.problem = ""

    def take_lease(self, now: float) -> bool:
        """Make a due job ready to be sent. Return False if it must not be sent now after all."""
        if self.state is State.RUNNING and self.lease.started and not self._survives_a_crash(now):
            return False
        fell_due = self.due or now
        if not self.state.active:
            self.restart(now)
        self.state = State.RUNNING
        self.due = now + LEASE
        self.lease = Lease(secrets.token_hex(8), fell_due=fell_due)
        return True

    def advance(self, step: str, now: float) -> None:
        """Go on to another step under the same claim."""
        self.progress.step = step
        self.progress.reset_tries()
        self.lease.started = False
        self.due = now + LEASE

    def rewind(self, now: float) -> None:
        """Go back to the first step, within this pass."""
        self.advance(self.first_step, now)
        self.wait(State.QUEUED, now)

    def wait(self, state: State, until: float) -> None:
        """Free the worker, to go on later at the same step."""
        self.state = state
        self.due = until
        self.lease = Lease()
        if self.next_report:  # This pass may take an hour, and a sender should see how it goes.
            self.reports = [*self.reports, self.next_report]
            self.next_report = ""

    def rest(self, state: State, until: float | None = None) -> None:
        """End the pass."""
        self.state = state
        self.due = until
        self.lease = Lease()
        self.progress.closing = None
        self.progress.parkings = self.progress.parkings + 1 if state is State.PARKED else 0
        self.progress.refused &= state is State.PARKED
        if state.ended or state is State.SLEEPING:
            self.memory.data = {}

    def park(self, problem: str, now: float) -> None:
        if self.progress.closing:  # The undo step has failed as well.
            self.summary.problem = f"{self.summary.reason}; and what was done could not be taken back: {problem}"
            self.rest(State.PARKED)
        else:
            self.summary = Summary(Outcome.FAILED, problem, problem)
            self.progress.lethal = self.progress.crashes >= MAX_CRASHES
            self.close(State.PARKED, now, undo=not self.at_its_first_step)

    def cancel(self, by: str, now: float) -> None:
        self.summary = Summary(Outcome.KEPT, f"cancelled by {by}")
        self.progress.rerun_requested_by = ""
        # A write may be in the air, and the undo step should see it.
        self.close(State.CANCELLED, now + 1 if self.lease.started else now, undo=True)

    def drop(self, reason: str) -> None:
        """End it with no undo step, since its cluster is no more."""
        self.summary = Summary(Outcome.KEPT, reason)
        self.rest(State.CANCELLED)

    def close(self, state: State, now: float, undo: bool) -> None:
        """End the pass in `state`. With `undo`, first run the step that takes back half-done work, if it has one."""
        self.wait(State.QUEUED, now)
        if undo and self.kind is Kind.RECONCILE and self.event.spec.undoable and self.event.name:
            self.progress.step = UNDO
            self.progress.closing = state
            self.progress.reset_tries()
        else:
            self.rest(state)

    def rerun(self, now: float) -> None:
        """Answer the event that came during the pass that has just ended."""
        sender, next_report = self.progress.rerun_requested_by, self.next_report
        self.progress.rerun_requested_by = self.next_report = ""
        if self.state is State.PARKED and not next_report:
            self.on_event(self.origin.changed(sender=WATCHER), now)
        else:
            self.origin = self.origin.changed(sender=sender)
            self.restart(now)
            self.reports = [next_report] if next_report else self.reports

    def _survives_a_crash(self, now: float) -> bool:
        """Count a worker that was lost in mid-step, and tell whether the job may be sent again at once."""
        progress = self.progress
        progress.crashes += 1
        step = progress.step or "the first step"
        self.summary.problem = f"its worker was lost in {step} ({progress.crashes} of {MAX_CRASHES})"
        # At the limit it is sent once more, for a worker to park it properly without running the step.
        if progress.crashes > MAX_CRASHES:
            progress.lethal = True
            self.rest(State.PARKED)
            return False
        if 1 < progress.crashes < MAX_CRASHES:
            # Scatter the jobs that died together, so that only the culprit dies again.
            self.wait(State.RETRYING, now + random.uniform(0, LEASE))
            return False
        return True


_MUTABLE_PARTS = "lease", "progress", "memory", "summary"


def new_job(event: Event, kind: Kind = Kind.RECONCILE, salt: str = "", **fields: Any) -> Job:
    """Make a job that has had no pass yet. Jobs with the same event and `salt` are the same job."""
    stored = event.model_copy(update={"idempotency_key": None})
    return Job(format=FORMAT, id=job_id(event, salt), kind=kind, event=stored, **fields)
