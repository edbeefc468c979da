"""Runs one step under its claim, and turns however it ends into the job's next state."""

import ctypes
import random
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from multiprocessing.sharedctypes import RawValue
from typing import Any

import structlog

from deadhead.base.errors import (
    ClaimLost,
    DeadheadError,
    InvalidInput,
    NoAnswer,
    Permanent,
    Refused,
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
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import LEASE, MAX_CRASHES, UNDO, Job, State
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.results import Findings
from deadhead.ledger.store import WORKERS
from deadhead.ledger.upcoming import BLOCKED
from deadhead.safety.decider import Decider
from deadhead.schema.results import Outcome, tally
from workers.engine import notifications
from workers.engine.chain import Chains
from workers.engine.clusters import Clusters, Obstacle
from workers.engine.context import Context
from workers.engine.leases import renewing
from workers.engine.step import Continue, Done, Next, RequeueAfter, Step
from workers.guard import Guard, WriteDenied
from workers.guard.notices import LONGEST_BACKOFF

LONGEST_CELERY_RETRY = 3
"""A longer backoff is a due time: a short one is waited out in the task, which takes up a slot."""
OUT_OF_SERVICE_RECHECK = 10 * MINUTE


@dataclass(frozen=True)
class Runtime:
    """What a worker process has."""

    policy: Reloader[Snapshot]
    ledger: Ledger
    chains: Chains
    stopping: ctypes.c_bool = field(default_factory=lambda: RawValue(ctypes.c_bool))
    """In shared memory, since a prefork worker's children get no signal."""

    @cached_property
    def clusters(self) -> Clusters:
        return Clusters(Fleet(self.policy, self.ledger.clusters.book_turn), self.ledger)

    def after_fork(self) -> Clusters:
        """The parent's threads have not come along, and its connections are not ours to use."""
        self.policy.current = Snapshot.of(self.policy.current.policy)
        vars(self).pop("clusters", None)
        return self.clusters

    @property
    def snapshot(self) -> Snapshot:
        return self.clusters.fleet.current

    def interruption(self) -> str:
        return "the worker is stopping" if self.stopping.value else self.policy.problem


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


class Overruled(Enum):
    """The step did not run to its end, because of the policy, the fleet or the worker."""

    WAIT = auto()
    REWIND = auto()
    UNDO = auto()
    DROP = auto()


@dataclass(frozen=True)
class Ending:
    summary: str
    next_step: str | None = None
    """Set if the chain goes on under the same claim."""
    failure: Failure | None = None


def execute(runtime: Runtime, name: str, job_id: str, claim: str) -> Ending:
    """Raises ClaimLost if the job is not, or no longer, this message's to run."""
    ledger, jobs, snapshot = runtime.ledger, runtime.ledger.jobs, runtime.snapshot
    records, workers, blocked_lists = ledger.records(), list[str](), list[int]()

    def look_around(pipe: Transaction) -> None:
        records.read_with(pipe)
        pipe.read("EXISTS", BLOCKED, then=blocked_lists.append)
        pipe.read("HVALS", WORKERS, then=workers.extend)

    job = jobs.begin(job_id, claim, lambda job: runtime.chains.remaining(job, name)[0].name == name, look_around)
    policy, (step, *later) = snapshot.policy, runtime.chains.remaining(job, name)
    with structlog.contextvars.bound_contextvars(job=job.id, step=name), renewing(jobs, job):
        due_for = max(ledger.store.now() - job.fell_due, 0) if job.fell_due else 0
        decider = Decider(snapshot, records, ledger.store.now, job_cluster=job.cluster, due_for=due_for)
        with Guard(snapshot, ledger, job, decider, runtime.interruption) as guard:
            ctx = Context(snapshot, ledger, job, step.data, decider, guard)
            ctx.outlook.any_is_blocked = any(blocked_lists)
            in_doubt = runtime.interruption() or ledger.workers.dispute(policy.digest, workers)
            outcome = Overruled.WAIT if in_doubt else _attempt(runtime, ctx, step, later)
        if isinstance(outcome, Done):
            outcome = _concluded(runtime, ctx, outcome)
        job.data = ctx.data.stored()
        ctx.outlook.close(ctx.findings.results.values())
        ctx.lapses.flush()
        notifications.gather(ctx)

        def transition(stored: Job, now: float) -> list[tuple[str, dict[str, Any]]]:
            _move(stored, outcome, now)
            return notifications.deliveries(ledger, policy, stored)

        after = jobs.end_step(job, ctx.findings, transition)
        notifications.remember(ctx)
        failure = outcome if isinstance(outcome, Failure) else None
        ending = Ending(_summary(ctx.findings, failure), after.step if after.claim and not failure else None, failure)
        if failure and failure.hung_on:
            ledger.clusters.set_aside(failure.hung_on)
        if failure:
            log.warning("step failed", object=job.target, error=ending.summary, retry_in=failure.delay)
        elif ctx.findings.results or ctx.findings.errors:
            log.info("step done", object=job.target, result=ending.summary)
        return ending


def _concluded(runtime: Runtime, ctx: Context[Any], done: Done) -> Done | Overruled:
    """With `until` on the work queue's clock."""
    findings, now = ctx.findings, runtime.ledger.store.now()
    if done.result:
        findings.add(done.result)
    until = done.until and done.until + ctx.lag()
    if done.result and done.result.outcome is Outcome.HELD:
        if ctx.guard.interrupted:
            findings.results = {
                name: each for name, each in findings.results.items() if each.outcome is not Outcome.HELD
            }
            return Overruled.WAIT
        if ctx.guard.dry_run and not ctx.guard.ask_again_in:  # It has only foreseen a closed schedule.
            return Done()
        until = ctx.guard.ask_again_in and now + ctx.guard.ask_again_in
    elif done.result and done.result.outcome is Outcome.BLOCKED:
        if ctx.event.dry_run:  # Its sender has the answer.
            return Done()
        until = until or now + (ctx.guard.ask_again_in or LONGEST_BACKOFF)
    # A new policy wakes the resting jobs, and has missed this one.
    return Done(done.result, now if until and runtime.snapshot.policy is not ctx.policy else until)


def _attempt(
    runtime: Runtime, ctx: Context[Any], step: Step[Any], later: list[Step[Any]]
) -> Next | Overruled | Failure:
    try:
        if obstacle := runtime.clusters.obstacle(ctx.snapshot, ctx.job):
            return _obstructed(ctx, obstacle)
        return _overruled(ctx, step) or _work(ctx, step, later)
    except ClaimLost:
        raise
    except WriteDenied as denial:
        if denial.foreseen and denial.result.outcome is Outcome.HELD:
            ctx.findings.add(denial.result)
            return Done()
        return Done(denial.result, denial.due)
    except Refused as refusal:
        ctx.findings.details["refused"] = str(refusal)
        return ctx.done(Outcome.FAILED, str(refusal)) if ctx.guard.dry_run else Failure(refusal, None)
    except (Permanent, InvalidInput) as error:
        return Failure(error, None)
    except DeadheadError as error:
        failed = error
    except Exception as error:
        log.exception("unexpected error")
        failed = Transient(f"unexpected {type(error).__name__}; the worker's log has the details")
    delay = step.delay(ctx.policy, ctx.job.attempts + 1)
    if delay is not None:
        delay = max(delay * random.uniform(1, 1.1), getattr(failed, "retry_after", 0))
    return Failure(failed, delay)


def _obstructed(ctx: Context[Any], obstacle: Obstacle) -> Overruled | Next:
    if obstacle.what == "wait":
        return Overruled.WAIT
    if obstacle.what == "drop":
        ctx.findings.add(ctx.job.result(Outcome.KEPT, obstacle.reason))
        return Overruled.DROP
    ctx.guard.ask_again_in = OUT_OF_SERVICE_RECHECK
    return RequeueAfter(problem=obstacle.reason) if ctx.job.closing else ctx.done(Outcome.HELD, obstacle.reason)


def _overruled(ctx: Context[Any], step: Step[Any]) -> Overruled | Done | None:
    """The job may be older than this worker's policy, or come from someone who means another cluster."""
    job = ctx.job
    earlier_policy, job.policy = job.policy, ctx.policy.digest
    if job.crashes >= MAX_CRASHES:
        raise Permanent(job.problem)
    if job.step == UNDO or job.is_delivery:
        return None
    try:
        job.event.with_cluster(ctx.policy)
    except InvalidInput as error:
        ctx.findings.add(job.result(Outcome.KEPT, str(error)))
        return Overruled.UNDO if job.cluster in ctx.snapshot.clusters else Done()
    if earlier_policy != job.policy and job.step != job.start and not step.observes:
        return Overruled.REWIND
    if job.event.fingerprint and not ctx.cluster.has_fingerprint(job.event.fingerprint):
        problem = f"the worker's cluster {job.cluster} is not the one that the sender has under that name"
        raise Permanent(f"refused: {problem}")
    _bind_to_its_cluster(ctx)
    return None


def _bind_to_its_cluster(ctx: Context[Any]) -> None:
    """Refuse a job whose cluster is not the one that this worker has under that name, as after a change of context.

    A job whose sender named no identity takes that of its first worker. `Clusters` looks after discovered clusters.
    """
    job = ctx.job
    if job.cluster not in ctx.policy.named_clusters:
        return
    identity = ctx.cluster.identity()
    job.identity = job.identity or identity
    if not (same_cluster(job.identity, identity) or ctx.cluster.has_fingerprint(job.identity)):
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
        assert outcome.to in step.branches, f"{step.name} has not declared its branch to {outcome.to.name}"
        return outcome
    return next((Continue(each) for each in later if not each.skipped(ctx)), Done())


def _move(job: Job, outcome: Next | Overruled | Failure, now: float) -> None:
    if not isinstance(outcome, Failure) and not job.closing and outcome is not Overruled.WAIT:
        job.problem = ""
    match outcome:
        case Overruled.WAIT:
            job.wait(State.QUEUED, now + 1)
        case Overruled.DROP:
            job.drop(job.reason)
        case Failure(error, None):
            job.refused |= isinstance(error, Permanent)
            job.park(shorten(str(error)), now)
        case Failure(error, delay) if delay is not None:
            job.attempts, job.problem = job.attempts + 1, shorten(str(error))
            if outcome.in_celery:
                job.started, job.due = False, now + delay + LEASE
            else:
                job.wait(State.RETRYING, now + delay)
        case _ if job.closing and not isinstance(outcome, RequeueAfter):
            job.problem = job.reason if job.closing is State.PARKED else ""
            job.rest(job.closing)
        case Overruled.REWIND:
            job.rewind(now)
        case Overruled.UNDO:
            job.close(State.FINISHED, now, undo=True)
        case RequeueAfter(seconds, problem):
            pause = min(0.25 * 1.5 ** min(job.polls, 20), MINUTE) if seconds is None else seconds
            job.wait(State.WAITING, now + pause)
            job.polls, job.attempts, job.crashes, job.problem = job.polls + 1, 0, 0, problem
        case Continue(to) if to:
            job.advance(to.name, now)
        case Done(result, until) if result and result.outcome in (Outcome.HELD, Outcome.STUCK):
            job.rest(State(result.outcome), until)
        case Done(result, until) if result and result.outcome is Outcome.BLOCKED:
            job.rest(State.HELD, until)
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
