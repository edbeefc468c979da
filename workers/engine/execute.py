"""Runs one step of one job. Each step's Celery task is a thin wrapper around `execute`.

A run has four parts:

1. Begin the step in the job's record. This fails if the message's lease token or step is not the job's present one.
2. Run the `prechecks`, and then the step's function. Every error becomes a `Failure`, with or without a retry.
3. Write the records of the objects that the step has seen.
4. Store the job's next state, the results and the notices in one transaction, so that they are stored once only.

If the worker dies before the last part, the lease ends, and the step runs again.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import structlog

from deadhead.base.errors import DeadheadError, InvalidInput, LeaseLost, Permanent, Transient, retry_on_conflict
from deadhead.base.logs import log
from deadhead.base.text import shorten
from deadhead.ledger import Ledger, keys
from deadhead.ledger.objects.record import ObjectState
from deadhead.ledger.queue.job import Job
from deadhead.ledger.queue.storage import Change
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.results import Findings
from deadhead.safety.decider import Decider
from deadhead.safety.protection import EXPIRE
from deadhead.schema.results import Outcome, Result, tally
from workers.engine.announcements import Announcements
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Held, Next, RequeueAfter
from workers.engine.leases import renewing_lease
from workers.engine.next_state import Ending, Failure, NotRun, move_job
from workers.engine.prechecks import precheck
from workers.engine.runtime import Runtime
from workers.engine.step import Step
from workers.guard import Guard

ATTEMPTS_IF_FORBIDDEN = 4
"""How often a job that no sender awaits is tried after a 401 or 403, which may pass, as while roles are applied."""


@dataclass(frozen=True)
class StepReport:
    """How one run of a step went. `execute` returns it, and the Celery task tells Celery how to go on."""

    summary: str
    """One line, for the log and for Flower."""
    next_step: str | None = None
    """The step with which the chain goes on under the same lease. None if the Celery chain ends or retries here."""
    failure: Failure | None = None


def execute(runtime: Runtime, step_name: str, job_id: str, lease_token: str) -> StepReport:
    """Run a step. Raise LeaseLost if the message has no right to run the job, or loses that right on the way."""
    ledger = runtime.ledger
    snapshot = runtime.snapshot

    # Begin the step. The same round trip reads what decisions need from the ledger, and the processes' heartbeats.
    records = ledger.records()
    heartbeats: list[str] = []

    def is_at_this_step(job: Job) -> bool:
        return runtime.chains.remaining(job)[0].name == step_name

    def add_reads(pipe: Transaction) -> None:
        records.read_with(pipe)
        pipe.read("HVALS", keys.PROCESSES, then=heartbeats.extend)

    job = ledger.jobs.begin(job_id, lease_token, is_at_this_step, add_reads)
    step, *later_steps = runtime.chains.remaining(job)

    with structlog.contextvars.bound_contextvars(job=job.id, step=step_name), renewing_lease(ledger.jobs, job):
        # Run the step, unless this worker is stopping or the workers do not agree on the policy.
        due_for = max(ledger.store.now() - job.lease.fell_due, 0) if job.lease.fell_due else 0
        decider = Decider(snapshot, records, ledger.store.now, job_cluster=job.cluster, due_for=due_for)
        interruption = partial(runtime.interruption, snapshot, job)
        with Guard(snapshot, ledger, job, decider, interruption) as guard:
            ctx = Context(snapshot, ledger, job, step.data, decider, guard)
            must_wait = interruption() or ledger.processes.policy_mismatch(snapshot.policy.digest, heartbeats)
            with _announcing_deletions_if_the_lease_is_lost(ledger, ctx):
                ending = NotRun.WAIT if must_wait else _attempt(runtime, ctx, step, later_steps)
        if isinstance(ending, Held | Done):
            if ending.result:
                ctx.findings.add(ending.result)
            ending = _with_due_time_for_the_queue(runtime, ctx, ending)
        failure = ending if isinstance(ending, Failure) else None
        job.memory.data = ctx.data.stored()

        # Store what the step has found out, and move the job on.
        with _announcing_deletions_if_the_lease_is_lost(ledger, ctx):
            _write_object_records(ctx, failure)
            _note_deleted_names(ledger, ctx)
            moved_job = _end_step(ledger, ctx, ending)

        # A cluster that hangs must not take up the slots that other clusters' jobs need.
        if failure and failure.timed_out_cluster:
            ledger.clusters.set_aside(failure.timed_out_cluster)

        if failure:
            summary = shorten(str(failure.error))
            log.warning("step failed", object=job.target, error=summary, retry_in=failure.delay)
            return StepReport(summary, failure=failure)
        summary = _summarize(ctx.findings)
        if ctx.findings.results or ctx.findings.errors:
            log.info("step done", object=job.target, result=summary)
        keeps_its_lease = bool(moved_job.lease.claim)
        return StepReport(summary, next_step=moved_job.progress.step if keeps_its_lease else None)


@contextmanager
def _announcing_deletions_if_the_lease_is_lost(ledger: Ledger, ctx: Context[Any]) -> Iterator[None]:
    """Count and announce what the step has deleted, even if its job was taken from it meanwhile.

    A job that was cancelled, or whose cluster has left the fleet, has no later step that could do so.
    """
    try:
        yield
    except LeaseLost:
        if any(result.outcome is Outcome.DELETED for result in ctx.findings.results.values()):
            announcements = Announcements(ledger, ctx, step_runs_again=False)
            ledger.jobs.change(ctx.job.id, announcements.add_deletions_to)
        raise


def _attempt(runtime: Runtime, ctx: Context[Any], step: Step[Any], later_steps: list[Step[Any]]) -> Ending:
    """Run the prechecks and the step. Turn any error but LeaseLost into a Failure."""
    attempt = ctx.job.progress.attempts + 1
    try:
        return precheck(runtime, ctx, step) or _run_step(ctx, step, later_steps)
    except LeaseLost:
        raise
    except (Permanent, InvalidInput) as error:
        may_pass = error.status in (401, 403) and not ctx.is_awaited and attempt < ATTEMPTS_IF_FORBIDDEN
        if not may_pass:
            return Failure(error, delay=None)
        retried_error: DeadheadError = error
    except DeadheadError as error:
        retried_error = error
    except Exception as error:
        log.exception("unexpected error")
        retried_error = Transient(f"unexpected {type(error).__name__}; the worker's log has the details")

    delay = step.retry_delay(ctx.policy, failures=attempt)
    if delay is not None:
        # Add jitter, and wait at least as long as the server has asked for.
        delay = max(delay * random.uniform(1, 1.1), getattr(retried_error, "retry_after", 0))
    return Failure(retried_error, delay)


def _run_step(ctx: Context[Any], step: Step[Any], later_steps: list[Step[Any]]) -> Next:
    """Call the step's function. Replace a bare `Continue()` by one that names the next step, or by `Done()`."""
    try:
        ending = retry_on_conflict(lambda _: step.work(ctx))
    finally:
        ctx.children.flush()
    if not isinstance(ending, Continue):
        return ending

    if ending.to:
        declared_names = [branch.name for branch in step.branches]
        assert ending.to.name in declared_names, f"{step.name} has not declared its branch to {ending.to.name}"
        return ending
    for later_step in later_steps:
        if not later_step.is_skipped(ctx):
            return Continue(later_step)
    return Done()


def _with_due_time_for_the_queue(runtime: Runtime, ctx: Context[Any], ending: Held | Done) -> Held | Done:
    """Convert the ending's `until` from the step's time into Redis's, which the work queue goes by."""
    if not ending.until:
        return ending
    # A new policy wakes the resting jobs. If it came during this step, it has missed this job, which is due at once.
    if runtime.snapshot.policy.version_on(ctx.job.cluster) != ctx.policy.version_on(ctx.job.cluster):
        return replace(ending, until=runtime.ledger.store.now())
    return replace(ending, until=ending.until + ctx.lag())


def _write_object_records(ctx: Context[Any], failure: Failure | None) -> None:
    """Write what the step has found out about its objects. A failure is recorded unless its retry is imminent."""
    job = ctx.job
    if failure and not failure.is_retried_by_celery and not job.is_incidental:
        is_refused = isinstance(failure.error, Permanent) and not job.at_its_first_step
        state = ObjectState.REFUSED if is_refused else ObjectState.BLOCKED
        ctx.recorder.job_failed(state, shorten(str(failure.error)))
    ctx.recorder.close(ctx.findings.results.values(), ctx.guard.dry_run)


def _note_deleted_names(ledger: Ledger, ctx: Context[Any]) -> None:
    """Note what TTLs and rules have deleted unasked, so that a name which keeps coming back is noticed.

    Other actions are left out. A StatefulSet's dead pod, for one, must go however often its name returns.
    """
    if ctx.event.action == EXPIRE and not ctx.event.params.get("now"):
        ledger.comebacks.note([result for result in ctx.findings.results.values() if result.outcome is Outcome.DELETED])


def _end_step(ledger: Ledger, ctx: Context[Any], ending: Ending) -> Job:
    """Store the job's next state, and return the job as it then is.

    The results are counted and announced in the same transaction, and so only once.
    """
    is_retried = isinstance(ending, Failure) and bool(ending.delay)
    announcements = Announcements(ledger, ctx, step_runs_again=is_retried or isinstance(ending, RequeueAfter))

    def move_and_announce(change: Change) -> None:
        move_job(change.job, ending, change.now)
        announcements.add_to(change)

    moved_job = ledger.jobs.end_step(ctx.job, ctx.findings, move_and_announce)
    announcements.mark_as_announced()
    return moved_job


def _summarize(findings: Findings) -> str:
    """Sum up a step's results in one line. Of many results, the first two that need a person are spelt out."""
    results = list(findings.results.values())
    if len(results) == 1:
        [result] = results
        return shorten(f"{result.outcome}: {result.reason}")

    needing_a_person: list[Result] = []
    for outcome in (Outcome.FAILED, Outcome.STUCK, Outcome.BLOCKED):
        needing_a_person += [result for result in results if result.outcome is outcome]
    examples = [f"{result.outcome}: {result.subject}: {shorten(result.reason, 200)}" for result in needing_a_person[:2]]
    parts = [*examples, *findings.errors, tally(results)]
    return shorten("; ".join(filter(None, parts))) or "ok"
