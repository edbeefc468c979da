"""Turns the way in which a step has ended into its job's next state. Nothing here touches Redis.

A step has either returned one of the values in `endings`, or raised an error (`Failure`), or not run at all (`NotRun`).
"""

from dataclasses import dataclass
from enum import Enum, auto

from deadhead.base.errors import DeadheadError, NoAnswer, Permanent
from deadhead.base.text import shorten
from deadhead.base.times import MINUTE
from deadhead.ledger.queue.job import LEASE, Job, State
from deadhead.schema.results import Outcome
from workers.engine.endings import Continue, Done, Held, Next, RequeueAfter

LONGEST_CELERY_RETRY = 3
"""A backoff of up to this many seconds is slept in the task, which takes up a slot. A longer one is a due time."""
NOT_READY_RECHECK = 1
"""The seconds after which a job is sent again if its worker was not ready to run it."""


@dataclass(frozen=True)
class Failure:
    """An error that a step has raised. `execute` makes it, and the Celery task retries by it."""

    error: DeadheadError
    delay: float | None
    """The seconds until the next attempt, or None if there will be none."""

    @property
    def is_retried_by_celery(self) -> bool:
        """Whether the Celery task itself retries, under the same lease. Otherwise the work queue does, or nobody."""
        return self.delay is not None and self.delay <= LONGEST_CELERY_RETRY and not self.timed_out_cluster

    @property
    def timed_out_cluster(self) -> str:
        """The name of the cluster whose request has timed out, or an empty string after any other error."""
        if isinstance(self.error, NoAnswer) and self.error.timed_out:
            return self.error.cluster
        return ""


class NotRun(Enum):
    """What becomes of a job whose step the engine has refused to run."""

    WAIT = auto()
    """The job is sent again shortly, because the worker, its policy or its fleet is not ready."""
    REWIND = auto()
    """The job goes back to its first step, because the policy has changed since the last step."""
    UNDO = auto()
    """The job ends after its undo step, if it has one, because the policy no longer allows the action."""
    DROP = auto()
    """The job ends at once, because its cluster has left the fleet or has been recreated."""


Ending = Next | NotRun | Failure
"""Every way in which the attempt to run a step can end."""


def move_job(job: Job, ending: Ending, now: float) -> None:
    """Change the job as the ending of its step demands. All times are Redis's."""
    # The last error stays on show until a step has run without one.
    if not isinstance(ending, Failure) and not job.progress.closing and ending is not NotRun.WAIT:
        job.summary.problem = ""

    match ending:
        case NotRun.WAIT:
            job.wait(State.QUEUED, now + NOT_READY_RECHECK)
        case NotRun.DROP:
            job.drop(job.summary.reason)
        case Failure():
            _retry_or_park(job, ending, now)
        case RequeueAfter():
            _requeue(job, ending, now)
        case _ if job.progress.closing:
            # The undo step has ended, so the job takes the state for which it was being closed.
            job.summary.problem = job.summary.reason if job.progress.closing is State.PARKED else ""
            job.rest(job.progress.closing)
        case NotRun.REWIND:
            job.rewind(now)
        case NotRun.UNDO:
            job.close(State.FINISHED, now, undo=True)
        case Continue(next_step) if next_step:
            job.advance(next_step.name, now)
        case Held(result, until):
            job.rest(State.STUCK if result.outcome is Outcome.STUCK else State.HELD, until)
        case Done(_, until) if until and not job.event.dry_run:
            job.rest(State.SLEEPING, until)
        case _:
            job.rest(State.FINISHED)


def _retry_or_park(job: Job, failure: Failure, now: float) -> None:
    problem = shorten(str(failure.error))
    job.memory.interrupted = True
    if failure.delay is None:
        if isinstance(failure.error, Permanent):
            job.progress.refused = True
        job.park(problem, now)
        return

    job.progress.attempts += 1
    job.summary.problem = problem
    if failure.is_retried_by_celery:
        # The lease stays, and is extended to cover the backoff and the next attempt.
        job.lease.started = False
        job.due = now + failure.delay + LEASE
    else:
        job.wait(State.RETRYING, now + failure.delay)


def _requeue(job: Job, requeue: RequeueAfter, now: float) -> None:
    progress = job.progress
    seconds = _poll_interval(progress.polls) if requeue.seconds is None else requeue.seconds
    job.wait(State.WAITING, now + seconds)
    progress.polls += 1
    progress.attempts = 0
    progress.crashes = 0
    job.summary.problem = requeue.problem


def _poll_interval(polls: int) -> float:
    """Return the default wait after that many polls: 0.25 s, and half as much again each time, up to a minute."""
    return min(0.25 * 1.5 ** min(polls, 20), MINUTE)
