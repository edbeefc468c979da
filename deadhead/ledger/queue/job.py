"""The record of one action on one object, and every way in which it changes. No Redis here."""

import hashlib
import random
import secrets
from enum import StrEnum
from typing import Any

import orjson
from pydantic import BaseModel, Field

from deadhead.base.text import printable, shorten
from deadhead.base.times import HOUR, MINUTE
from deadhead.ledger.store import FORMAT
from deadhead.safety.batch import Batch, Candidate
from deadhead.schema.events import Event
from deadhead.schema.results import About, Notice, Outcome, Result, result_for

WATCHER = "watcher"
UNDO = "undo"
WEBHOOK_STEP, ROUTE_STEP, EVENTS_STEP = "notify.webhook", "notify.route", "notify.events"
LEASE = 10
MAX_CRASHES = 4
LONGEST_COOL_OFF = 6 * HOUR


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


class Origin(BaseModel, frozen=True):
    """Who asked, and how they want it run."""

    sender: str
    group: str = ""
    """The worker group that is to run it: a command's temporary worker, or "" for the regular ones."""
    fresh: bool = False
    """A person is waiting, so a backoff is cut short."""
    inherited: bool = False
    """A sweep has found the object. Nobody has named it."""
    at: float = 0
    """When it was asked. Only for a discovered cluster, whose name may have meant another since."""
    identity: str = ""
    """The fingerprint of the cluster on which the sender saw the object, if the sender has access to it."""

    @property
    def followed(self) -> bool:
        return self.sender != WATCHER


def job_id(event: Event, salt: str = "") -> str:
    identity = event.model_dump(exclude={"version", "idempotency_key"}) | {"salt": salt}
    return hashlib.sha256(orjson.dumps(identity, option=orjson.OPT_SORT_KEYS)).hexdigest()[:20]


def route_job_id(destination: str) -> str:
    """Each destination has one job, so its messages leave one at a time."""
    return hashlib.sha256(f"{ROUTE_STEP} {destination}".encode()).hexdigest()[:20]


class Job(BaseModel, serialize_by_alias=True, validate_by_name=True):
    """A pass is one run through the chain. A job has many passes, one at a time."""

    format: int
    id: str
    event: Event
    sender: str = WATCHER
    group: str = Field(default="", alias="crew")
    number: int = 0
    """A request's place in the order of arrival."""
    asked: float = 0
    """The latest `Origin.at`."""
    identity: str = ""
    """The fingerprint of the cluster that it is for: its sender's, or else that of the first worker to run it."""
    start: str = ""
    """The step at which a batch starts. Other jobs start at the head of their chain."""

    state: State = State.FINISHED
    step: str = ""
    due: float | None = None
    """When it next needs a worker; while it runs, the end of its lease."""
    updated: float = 0
    passes: int = 0
    again: str = ""
    """The sender of an event that came too late for this pass."""
    closing: State | None = None
    """The state that follows the undo step."""

    claim: str = ""
    started: bool = False
    fell_due: float = 0
    """When the work under this claim did."""
    attempts: int = 0
    polls: int = 0
    crashes: int = 0
    parkings: int = 0
    lethal: bool = False
    """It was parked for killing its workers."""
    refused: bool = False
    """It was parked by a final refusal, and only sweeps have asked for it since."""

    uid: str | None = None
    owner: str | None = None
    policy: str = ""
    data: dict[str, Any] = Field(default_factory=dict)
    """What one step leaves for the next."""
    batches: list[str] = Field(default_factory=list)
    notices: dict[str, Notice] = Field(default_factory=dict, alias="news")
    """What is to be announced when the pass ends."""

    outcome: Outcome | None = None
    reason: str = ""
    problem: str = ""
    """The last error, until a step succeeds."""
    reports: list[str] = Field(default_factory=list)
    """Where this pass's results go, if a sender follows it."""
    next_report: str = ""

    @property
    def cluster(self) -> str:
        return self.event.cluster or "default"

    @property
    def target(self) -> str:
        event = self.event
        return "/".join(filter(None, (self.cluster, event.kind, event.namespace, event.name)))

    @property
    def label(self) -> str:
        """Its target, or the first objects of its batch, for Flower."""
        if not (named := self.named if (self.start or self.event.params) and not self.event.name else []):
            return self.target
        kinds = "+".join(dict.fromkeys(each.kind for each in named))
        names = ", ".join("/".join(filter(None, (each.namespace, each.name))) for each in named[:3])
        return printable(shorten(f"{self.cluster}/{kinds}/{names}", 200)) + f" and {len(named) - 3} more" * (
            len(named) > 3
        )

    @property
    def lane(self) -> str:
        return "|".join((self.group, self.cluster, self.event.action, self.start))

    @property
    def is_delivery(self) -> bool:
        return self.is_message or self.start == EVENTS_STEP

    @property
    def is_message(self) -> bool:
        """It tells people of what was done, or of the whole fleet, and needs no cluster."""
        return self.start in (WEBHOOK_STEP, ROUTE_STEP)

    def predates(self, moment: float) -> bool:
        """Whether it was meant for the cluster that had its cluster's name until then."""
        # A command names its cluster by fingerprint, and a sweep covers whatever was dropped.
        a_sweep = self.sender == WATCHER and not (self.event.name or self.start) and self.state.active
        return self.asked < moment and not (self.event.fingerprint or a_sweep or self.is_message)

    @property
    def objects(self) -> list[Candidate]:
        """Those of its batch that are not yet gone."""
        batch = Batch.model_validate(self.data)
        return batch.candidates + batch.leaving

    @property
    def named(self) -> list[About]:
        """Those of its batch or bundle, if it has one."""
        batch, params, cluster = Batch.model_validate(self.data), self.event.params, self.cluster
        if judged := batch.candidates + batch.leaving:
            return [result_for("", cluster, each.obj, Outcome.DONE, "", why=each.why) for each in judged]
        bundle = [each._asdict() for each in batch.addresses] or params.get("objects") or params.get("pods") or ()
        return [
            About(**{"cluster": cluster, "kind": self.event.kind, **each}) for each in bundle if not self.is_delivery
        ]

    def is_about(self, uid: str) -> bool:
        return uid in (self.uid, self.event.uid, *(each.uid for each in self.objects))

    def result(self, outcome: Outcome, reason: str) -> Result:
        """A result about the job's own target."""
        event = self.event
        return Result(
            action=event.action,
            cluster=self.cluster,
            kind=event.kind,
            namespace=event.namespace,
            name=event.name,
            uid=event.uid or self.uid,
            owner=self.owner,
            outcome=outcome,
            reason=reason,
        )

    def on_event(self, origin: Origin, now: float) -> str | None:
        """Takes in an event. Returns the report that will answer it, if its sender follows the job."""
        self.group, self.asked = origin.group, max(self.asked, origin.at)
        self.identity = origin.identity
        under_way = self.state.active and (self.started or self.step != self.start or self.polls > 0)
        # A batch or a request is done once. Any other job may have read too early for this event.
        once_more = under_way and not (self.start or self.number)
        answered_later = once_more and not (self.polls or self.problem)
        if once_more and (origin.followed or not self.again):
            self.again = origin.sender
        if origin.followed and not answered_later:
            self.sender = origin.sender
        if self.state.active:
            if self.state is State.WAITING or (origin.fresh and self.state is State.RETRYING):
                self.due = now
            if origin.fresh:
                self.attempts = 0
        elif self.state is State.PARKED and not origin.followed:
            # The watcher repeats itself, so it earns a parked job one more pass per cool-off.
            doublings = 20 if self.lethal else min(self.parkings - 1, 20)
            self.due = self.updated + min(MINUTE * 2**doublings, LONGEST_COOL_OFF)
        else:
            self.sender, self.refused = origin.sender, self.refused and origin.inherited
            self.restart(now)
        if not origin.followed:
            return None
        if answered_later:
            self.next_report = self.next_report or secrets.token_hex(10)
            return self.next_report
        self.reports = self.reports or [secrets.token_hex(10)]
        return self.reports[0]

    def restart(self, now: float) -> None:
        """Begins a pass. It starts at the first step, so whatever was held or parked is checked again."""
        if self.state.ended:
            self.reports = []
        if self.state.ended or self.state is State.SLEEPING:
            self.data, self.uid = {}, None
        self.state, self.step, self.due = State.QUEUED, self.start, now
        self.passes += 1
        self.attempts = self.polls = self.crashes = 0
        self.problem, self.again, self.closing, self.lethal = "", "", None, False

    def lease(self, now: float) -> bool:
        """Makes a due job ready to be sent. False if it must not be sent now after all."""
        if self.state is State.RUNNING and self.started:
            self.crashes += 1
            self.problem = f"its worker was lost in {self.step or 'the first step'} ({self.crashes} of {MAX_CRASHES})"
            # At the limit it is sent once more, for a worker to park it properly without running the step.
            if self.crashes > MAX_CRASHES:
                self.lethal = True
                self.rest(State.PARKED)
                return False
            if 1 < self.crashes < MAX_CRASHES:
                # Scatter the jobs that died together, so that only the culprit dies again.
                self.wait(State.RETRYING, now + random.uniform(0, LEASE))
                return False
        self.fell_due = self.due or now
        if not self.state.active:
            self.restart(now)
        self.state, self.due = State.RUNNING, now + LEASE
        self.claim, self.started = secrets.token_hex(8), False
        return True

    def advance(self, step: str, now: float) -> None:
        self.step, self.due, self.started = step, now + LEASE, False
        self.attempts = self.polls = self.crashes = 0

    def rewind(self, now: float) -> None:
        """Goes back to the first step, within this pass."""
        self.advance(self.start, now)
        self.wait(State.QUEUED, now)

    def wait(self, state: State, until: float) -> None:
        """Frees the worker, to go on at the same step."""
        self.state, self.due = state, until
        self.claim, self.started, self.fell_due = "", False, 0
        if self.next_report:  # This pass may take an hour, and a sender should see how it goes.
            self.reports, self.next_report = [*self.reports, self.next_report], ""

    def rest(self, state: State, until: float | None = None) -> None:
        """Ends the pass."""
        self.state, self.due, self.closing = state, until, None
        self.claim, self.started, self.fell_due = "", False, 0
        self.parkings = self.parkings + 1 if state is State.PARKED else 0
        self.refused &= state is State.PARKED
        if state.ended or state is State.SLEEPING:
            self.data = {}

    def park(self, problem: str, now: float) -> None:
        if self.closing:  # The undo step has failed as well.
            self.problem = f"{self.reason}; and what was done could not be taken back: {problem}"
            self.rest(State.PARKED)
        else:
            self.outcome, self.reason, self.problem = Outcome.FAILED, problem, problem
            self.lethal = self.crashes >= MAX_CRASHES
            self.close(State.PARKED, now, undo=self.step != self.start)

    def cancel(self, by: str, now: float) -> None:
        self.outcome, self.reason, self.problem, self.again = Outcome.KEPT, f"cancelled by {by}", "", ""
        # A write may be in the air, and the undo step should see it.
        self.close(State.CANCELLED, now + 1 if self.started else now, undo=True)

    def drop(self, reason: str) -> None:
        """Ends it with no undo step, since its cluster is no more."""
        self.outcome, self.reason, self.problem, self.notices = Outcome.KEPT, reason, "", {}
        self.rest(State.CANCELLED)

    def close(self, state: State, now: float, undo: bool) -> None:
        self.wait(State.QUEUED, now)
        if undo and self.event.spec.undoable and self.event.name and not self.start:
            self.step, self.closing = UNDO, state
            self.attempts = self.polls = self.crashes = 0
        else:
            self.rest(state)

    def go_again(self, now: float) -> None:
        """Answers the event that came during the pass that has just ended."""
        sender, next_report = self.again, self.next_report
        self.again = self.next_report = ""
        if self.state is State.PARKED and not next_report:
            self.on_event(Origin(sender=WATCHER, group=self.group, identity=self.identity), now)
        else:
            self.sender = sender
            self.restart(now)
            self.reports = [next_report] if next_report else self.reports


def new_job(event: Event, salt: str = "", **fields: Any) -> Job:
    stored = event.model_copy(update={"idempotency_key": None})
    return Job(format=FORMAT, id=job_id(event, salt), event=stored, **fields)
