"""Runs one step under its claim, and turns however it ends into the job's next state."""

import random
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import structlog

from deadhead.errors import ClaimLost, Conflict, DeadheadError, Gone, InvalidInput, Permanent, Transient
from deadhead.guard import Withheld
from deadhead.ledger.job import LEASE, MAX_CRASHES, UNDO, Job, State
from deadhead.outcomes import Outcome, tally
from deadhead.text import shorten
from deadhead.times import MINUTE
from workers import news
from workers.chain import Next, Poll, Proceed, Rest, Step, remaining_steps
from workers.leases import renewing
from workers.run import Run, Runtime

log = structlog.get_logger()

CONFLICT_REREADS = 5
LONGEST_CELERY_RETRY = 3
"""A longer backoff is a due time: a countdown sits in one worker's memory and takes up a slot."""


@dataclass(frozen=True)
class Failure:
    error: DeadheadError
    delay: float | None
    """Until the next attempt; None if there will be none."""

    @property
    def in_celery(self) -> bool:
        return self.delay is not None and self.delay <= LONGEST_CELERY_RETRY


@dataclass(frozen=True)
class Dropped:
    """The policy no longer covers the job."""

    undo: bool


@dataclass(frozen=True)
class Ending:
    summary: str
    next_step: str | None = None
    """Set if the chain goes on under the same claim."""
    failure: Failure | None = None


def execute(runtime: Runtime, step: Step, job_id: str, claim: str) -> Ending:
    """Raises ClaimLost if the job is not, or no longer, this message's to run."""
    jobs = runtime.ledger.jobs
    job = jobs.begin(job_id, claim, lambda job: remaining_steps(job)[0] is step)
    run = Run(runtime, job)
    with structlog.contextvars.bound_contextvars(job=job.id, step=step.name), renewing(jobs, job):
        with run.guard:
            outcome = _attempt(run, step)
        if isinstance(outcome, Rest) and outcome.state is State.HELD and runtime.ledger.brakes.just_released():
            outcome = Rest(State.HELD, run.now() + 1)
        news.gather(run)

        def transition(stored: Job, now: float) -> list[tuple[str, dict[str, Any]]]:
            _move(stored, outcome, now)
            return news.deliveries(runtime.policy, stored)

        after = jobs.end_step(job, run.findings, transition)
        news.remember(run)
        failure = outcome if isinstance(outcome, Failure) else None
        ending = Ending(_summary(run, outcome), after.step if after.claim and not failure else None, failure)
        if failure:
            log.warning("step failed", object=job.target, error=ending.summary, retry_in=failure.delay)
        elif run.findings.results or run.findings.errors:
            log.info("step done", object=job.target, result=ending.summary)
        return ending


def _attempt(run: Run, step: Step) -> Next | Dropped | Failure:
    try:
        return _work(run, step)
    except ClaimLost:
        raise
    except Withheld as stop:
        run.findings.add(stop.result)
        if stop.result.outcome is Outcome.HELD:
            return Rest(State.HELD)
        return Rest(State.SLEEPING, stop.due) if stop.due else Rest()
    except (Permanent, InvalidInput) as error:
        return Failure(error, None)
    except DeadheadError as error:
        failed = error
    except Exception as error:
        log.exception("unexpected error")
        failed = Transient(f"unexpected {type(error).__name__}; the worker's log has the details")
    delay = step.delay(run.policy, run.job.attempts + 1)
    if delay is not None:
        delay = max(delay * random.uniform(1, 1.1), getattr(failed, "retry_after", 0))
    return Failure(failed, delay)


def _work(run: Run, step: Step) -> Next | Dropped:
    if run.job.crashes >= MAX_CRASHES:
        raise Permanent(run.job.problem)
    if run.job.step != UNDO and (dropped := _out_of_scope(run)):
        return dropped
    try:
        for _ in range(CONFLICT_REREADS):
            with suppress(Conflict, Gone):  # Each step reads before it writes, so it decides again.
                return step.work(run)
        return step.work(run)
    finally:
        run.flush()


def _out_of_scope(run: Run) -> Dropped | None:
    """The job may be older than this worker's policy, or come from someone who means another cluster."""
    try:
        run.event.placed(run.policy)
    except InvalidInput as error:
        run.conclude(Outcome.KEPT, str(error))
        return Dropped(undo=run.job.cluster in run.fleet)
    if run.event.fingerprint and not run.cluster.has_fingerprint(run.event.fingerprint):
        raise Permanent(
            f"refused: the worker's cluster {run.job.cluster} is not the one that the sender has under that name"
        )
    return None


def _move(job: Job, outcome: Next | Dropped | Failure, now: float) -> None:
    if not isinstance(outcome, Failure) and not job.closing:
        job.problem = ""
    match outcome:
        case Failure(error, None):
            job.park(shorten(str(error)), now)
        case Failure(error, delay) if delay is not None:
            job.attempts, job.problem = job.attempts + 1, shorten(str(error))
            if outcome.in_celery:
                job.started, job.due = False, now + delay + LEASE
            else:
                job.wait(State.RETRYING, now + delay)
        case _ if job.closing:
            job.problem = job.reason if job.closing is State.PARKED else ""
            job.rest(job.closing)
        case Dropped(undo):
            job.close(State.FINISHED, now, undo)
        case Poll(after):
            job.wait(State.WAITING, now + (min(0.25 * 1.5 ** min(job.polls, 20), MINUTE) if after is None else after))
            job.polls, job.attempts, job.crashes = job.polls + 1, 0, 0
        case Proceed(to) if following := to or next(iter(remaining_steps(job)[1:]), None):
            job.advance(following.name, now)
        case Rest(state, until) if state is not State.SLEEPING or not job.event.dry_run:
            job.rest(state, until)
        case _:
            job.rest(State.FINISHED)


def _summary(run: Run, outcome: Next | Dropped | Failure) -> str:
    """One line, for the log and for Flower."""
    results = list(run.findings.results.values())
    if isinstance(outcome, Failure):
        return shorten(str(outcome.error))
    if len(results) == 1:
        return shorten(f"{results[0].outcome}: {results[0].reason}")
    return shorten("; ".join(filter(None, [tally(results), *run.findings.errors]))) or "ok"
