"""Runs one step under its claim, and turns the way in which it ends into the job's next state."""

import random
import threading
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import structlog

from deadhead.base.errors import (
    ClaimLost,
    DeadheadError,
    InvalidInput,
    NoAnswer,
    Permanent,
    Transient,
    retry_on_conflict,
)
from deadhead.base.logs import log
from deadhead.base.reloading import Reloader
from deadhead.base.text import shorten
from deadhead.base.times import MINUTE
from deadhead.fleet.membership import Fleet
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.identity import same_cluster
from deadhead.ledger import Ledger, keys
from deadhead.ledger.objects.record import ObjectState
from deadhead.ledger.queue.job import LEASE, MAX_CRASHES, UNDO, Job, State
from deadhead.ledger.queue.storage import Change
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.results import Findings
from deadhead.safety.decider import Decider
from deadhead.schema.results import Outcome, tally
from workers.engine.announcements import Announcements
from workers.engine.chain import Chains
from workers.engine.clusters import Clusters, Obstacle
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Held, Next, RequeueAfter
from workers.engine.leases import renewing
from workers.engine.step import Step
from workers.guard import Guard

LONGEST_CELERY_RETRY = 3
"""A longer backoff is a due time: a short one is waited out in the task, which takes up a slot."""
OUT_OF_SERVICE_RECHECK = 10 * MINUTE
ROLLOUT_RECHECK = MINUTE
ATTEMPTS_IF_FORBIDDEN = 4
"""A 401 or 403 can pass, as while roles are applied. So a job whose failure no sender would see tries this often."""


@dataclass(frozen=True)
class Runtime:
    """What a worker process has."""

    policy: Reloader[Snapshot]
    ledger: Ledger
    chains: Chains
    stopping: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def clusters(self) -> Clusters:
        return Clusters(Fleet(self.policy, self.ledger.clusters.book_turn), self.ledger)

    @property
    def snapshot(self) -> Snapshot:
        return self.clusters.fleet.current

    def interruption(self) -> str:
        return "the worker is stopping" if self.stopping.is_set() else self.policy.problem


@dataclass(frozen=True)
class Failure:
    error: DeadheadError
    delay: float | None
    """Until the next attempt; None if there will be none."""

    @property
    def in_celery(self) -> bool:
        return self.delay is not None and self.delay <= LONGEST_CELERY_RETRY and not self.hung_on

    @property
    def hung_on(self) -> str:
        """The cluster that has kept the step waiting in vain."""
        return self.error.cluster if isinstance(self.error, NoAnswer) and self.error.timed_out else ""


class NotRun(Enum):
    """Why the engine has not run a step at all, and what becomes of its job instead."""

    WAIT = auto()
    """The worker, its policy or its fleet is not ready."""
    REWIND = auto()
    """The policy has changed since the last step."""
    UNDO = auto()
    """The policy no longer allows the action."""
    DROP = auto()
    """The job's cluster is no more."""


@dataclass(frozen=True)
class Ending:
    summary: str
    next_step: str | None = None
    """Set if the chain goes on under the same claim."""
    failure: Failure | None = None


def execute(runtime: Runtime, name: str, job_id: str, claim: str) -> Ending:
    """Run a step. Raise ClaimLost if the job is not, or no longer, this message's to run."""
    ledger, snapshot = runtime.ledger, runtime.snapshot
    records = ledger.records()
    processes: list[str] = []

    def look_around(pipe: Transaction) -> None:
        records.read_with(pipe)
        pipe.read("HVALS", keys.PROCESSES, then=processes.extend)

    job = ledger.jobs.begin(job_id, claim, lambda job: runtime.chains.remaining(job)[0].name == name, look_around)
    step, *later = runtime.chains.remaining(job)
    with structlog.contextvars.bound_contextvars(job=job.id, step=name), renewing(ledger.jobs, job):
        # Run the step.
        due_for = max(ledger.store.now() - job.lease.fell_due, 0) if job.lease.fell_due else 0
        decider = Decider(snapshot, records, ledger.store.now, job_cluster=job.cluster, due_for=due_for)
        with Guard(snapshot, ledger, job, decider, runtime.interruption) as guard:
            ctx = Context(snapshot, ledger, job, step.data, decider, guard)
            in_doubt = runtime.interruption() or ledger.processes.dispute(snapshot.policy.digest, processes)
            outcome = NotRun.WAIT if in_doubt else _attempt(runtime, ctx, step, later)
        if isinstance(outcome, Held | Done):
            outcome = _concluded(runtime, ctx, outcome)
        failure = outcome if isinstance(outcome, Failure) else None
        job.memory.data = ctx.data.stored()

        # Record what it has found out about its objects.
        if failure and not (failure.in_celery or job.is_incidental):
            refused = isinstance(failure.error, Permanent) and not job.at_its_first_step
            ctx.recorder.has_failed(
                ObjectState.REFUSED if refused else ObjectState.BLOCKED, shorten(str(failure.error))
            )
        ctx.recorder.close(ctx.findings.results.values(), guard.dry_run)

        # Move the job on. Its results are counted and announced in the same transaction, and so only once.
        announcements = Announcements(
            ledger, ctx, repeats=isinstance(outcome, RequeueAfter) or bool(failure and failure.delay)
        )

        def move(change: Change) -> None:
            _move(change.job, outcome, change.now)
            announcements.add_to(change)

        after = ledger.jobs.end_step(job, ctx.findings, move)
        announcements.remember()

        next_step = after.progress.step if after.lease.claim and not failure else None
        ending = Ending(_summary(ctx.findings, failure), next_step, failure)
        if failure and failure.hung_on:
            ledger.clusters.set_aside(failure.hung_on)
        if failure:
            log.warning("step failed", object=job.target, error=ending.summary, retry_in=failure.delay)
        elif ctx.findings.results or ctx.findings.errors:
            log.info("step done", object=job.target, result=ending.summary)
        return ending


def _concluded(runtime: Runtime, ctx: Context[Any], ending: Held | Done) -> Held | Done:
    """Report the ending's result, and put its time on the work queue's clock."""
    if ending.result:
        ctx.findings.add(ending.result)
    if not ending.until:
        return ending
    if runtime.snapshot.policy is not ctx.policy:  # A new policy wakes the resting jobs, and has missed this one.
        return replace(ending, until=runtime.ledger.store.now())
    return replace(ending, until=ending.until + ctx.lag())


def _attempt(runtime: Runtime, ctx: Context[Any], step: Step[Any], later: list[Step[Any]]) -> Next | NotRun | Failure:
    attempt = ctx.job.progress.attempts + 1
    try:
        if obstacle := runtime.clusters.obstacle(ctx.snapshot, ctx.job):
            return _obstructed(ctx, obstacle)
        return _overruled(runtime.ledger, ctx, step) or _work(ctx, step, later)
    except ClaimLost:
        raise
    except (Permanent, InvalidInput) as error:
        if error.status not in (401, 403) or ctx.is_awaited or attempt >= ATTEMPTS_IF_FORBIDDEN:
            return Failure(error, None)
        failed: DeadheadError = error
    except DeadheadError as error:
        failed = error
    except Exception as error:
        log.exception("unexpected error")
        failed = Transient(f"unexpected {type(error).__name__}; the worker's log has the details")
    delay = step.delay(ctx.policy, attempt)
    if delay is not None:
        delay = max(delay * random.uniform(1, 1.1), getattr(failed, "retry_after", 0))
    return Failure(failed, delay)


def _obstructed(ctx: Context[Any], obstacle: Obstacle) -> NotRun | Next:
    if obstacle.what == "wait":
        return NotRun.WAIT
    if obstacle.what == "drop":
        ctx.findings.add(ctx.job.result(Outcome.KEPT, obstacle.reason))
        return NotRun.DROP
    if ctx.job.progress.closing:
        return RequeueAfter(problem=obstacle.reason)
    ctx.recorder.has_failed(ObjectState.HELD, obstacle.reason)
    return Held(ctx.job.result(Outcome.HELD, obstacle.reason), ctx.now() + OUT_OF_SERVICE_RECHECK)


def _overruled(ledger: Ledger, ctx: Context[Any], step: Step[Any]) -> NotRun | Held | Done | None:
    """Check the job against this worker's policy and cluster. It may be older than the one, or meant for another."""
    job = ctx.job
    earlier_policy, job.memory.policy = job.memory.policy, ctx.policy.digest
    if job.progress.crashes >= MAX_CRASHES:
        raise Permanent(job.summary.problem)
    if job.progress.step == UNDO or job.is_incidental:
        return None
    try:
        job.event.with_cluster(ctx.policy)
    except InvalidInput as error:
        if _waits_for_a_rollout(ledger, ctx):
            reason = f"a watcher has another policy than the workers, and under theirs {error}"
            return Held(job.result(Outcome.HELD, reason), ctx.now() + ROLLOUT_RECHECK)
        ctx.findings.add(job.result(Outcome.KEPT, str(error)))
        return NotRun.UNDO if job.cluster in ctx.snapshot.clusters else Done()
    if earlier_policy != job.memory.policy and not job.at_its_first_step and not step.observes:
        return NotRun.REWIND
    if job.event.fingerprint and not ctx.cluster.has_fingerprint(job.event.fingerprint):
        problem = f"the worker's cluster {job.cluster} is not the one that the sender has under that name"
        raise Permanent(f"refused: {problem}")
    _bind_to_its_cluster(ctx)
    return None


def _waits_for_a_rollout(ledger: Ledger, ctx: Context[Any]) -> bool:
    """Tell whether the job may come from a watcher that has got a new policy before the workers."""
    job = ctx.job
    if job.origin.followed or (job.event.spec.undoable and job.event.name):  # What it has set is taken back at once.
        return False
    return any(watcher.policy != ctx.policy.digest for watcher in ledger.processes.alive("watcher"))


def _bind_to_its_cluster(ctx: Context[Any]) -> None:
    """Refuse a job whose cluster is not the one that this worker has under that name, as after a change of context.

    A job whose sender named no identity takes that of its first worker. `Clusters` looks after discovered clusters.
    """
    job = ctx.job
    if job.cluster not in ctx.policy.named_clusters:
        return
    identity = ctx.cluster.identity()
    job.origin = job.origin.changed(identity=job.origin.identity or identity)
    if not (same_cluster(job.origin.identity, identity) or ctx.cluster.has_fingerprint(job.origin.identity)):
        raise Permanent(
            f"refused: the worker's cluster {job.cluster} is not the one that this work was meant for. "
            "Check that the watcher and every worker use the same kubeconfig context"
        )


def _work(ctx: Context[Any], step: Step[Any], later: list[Step[Any]]) -> Next:
    """A Continue that it returns names its step."""
    try:
        outcome = retry_on_conflict(lambda _: step.work(ctx))
    finally:
        ctx.children.flush()
    if not isinstance(outcome, Continue):
        return outcome
    if outcome.to:
        assert outcome.to.name in [branch.name for branch in step.branches], (
            f"{step.name} has not declared its branch to {outcome.to.name}"
        )
        return outcome
    return next((Continue(each) for each in later if not each.skipped(ctx)), Done())


def _move(job: Job, outcome: Next | NotRun | Failure, now: float) -> None:
    progress, summary = job.progress, job.summary
    if not isinstance(outcome, Failure) and not progress.closing and outcome is not NotRun.WAIT:
        summary.problem = ""
    match outcome:
        case NotRun.WAIT:
            job.wait(State.QUEUED, now + 1)
        case NotRun.DROP:
            job.drop(summary.reason)
        case Failure(error, None):
            progress.refused |= isinstance(error, Permanent)
            job.park(shorten(str(error)), now)
        case Failure(error, delay) if delay is not None:
            progress.attempts += 1
            summary.problem = shorten(str(error))
            if outcome.in_celery:
                job.lease.started = False
                job.due = now + delay + LEASE
            else:
                job.wait(State.RETRYING, now + delay)
        case RequeueAfter(seconds, problem):
            pause = min(0.25 * 1.5 ** min(progress.polls, 20), MINUTE) if seconds is None else seconds
            job.wait(State.WAITING, now + pause)
            progress.polls += 1
            progress.attempts = progress.crashes = 0
            summary.problem = problem
        case _ if progress.closing:
            summary.problem = summary.reason if progress.closing is State.PARKED else ""
            job.rest(progress.closing)
        case NotRun.REWIND:
            job.rewind(now)
        case NotRun.UNDO:
            job.close(State.FINISHED, now, undo=True)
        case Continue(to) if to:
            job.advance(to.name, now)
        case Held(result, until):
            job.rest(State.STUCK if result.outcome is Outcome.STUCK else State.HELD, until)
        case Done(_, until) if until and not job.event.dry_run:
            job.rest(State.SLEEPING, until)
        case _:
            job.rest(State.FINISHED)


def _summary(findings: Findings, failure: Failure | None) -> str:
    """One line, for the log and for Flower."""
    results = list(findings.results.values())
    if failure:
        return shorten(str(failure.error))
    if len(results) == 1:
        return shorten(f"{results[0].outcome}: {results[0].reason}")
    needing_a_person = Outcome.FAILED, Outcome.STUCK, Outcome.BLOCKED
    trouble = [each for outcome in needing_a_person for each in results if each.outcome is outcome]
    first = [f"{each.outcome}: {each.subject}: {shorten(each.reason, 200)}" for each in trouble[:2]]
    return shorten("; ".join(filter(None, [*first, *findings.errors, tally(results)]))) or "ok"
