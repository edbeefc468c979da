"""Events for the tests of the work queue, and the part that a worker plays in a step."""

from deadhead.ledger.queue.job import WATCHER, Origin, State
from deadhead.ledger.results import Findings
from deadhead.schema.events import Event

FROM_WATCHER = Origin(sender=WATCHER)
FROM_A_SCRIPT = Origin(sender="ci")
"""A sender that follows its jobs, so that their results are kept."""


def event(name="dev-1", action="shoot.retire", cluster="garden", **fields):
    return Event(action=action, cluster=cluster, namespace="ns", name=name, **fields)


def request(digit):
    """Make a request for the environment `shop`. The hex digit stands for its manifests."""
    return Event(action="environment.apply", cluster="garden", name="shop", params={"manifests": digit * 64})


def finish(job, now):
    job.rest(State.FINISHED)


def back_off(job, now):
    job.wait(State.RETRYING, now + 100)


def begin_step(ledger, job):
    """Begin a leased job's step, and return the step's copy of the job."""
    return ledger.jobs.begin(job.id, job.lease.claim, at_this_step=lambda _: True)


def end_step(ledger, job, move=finish, findings=None):
    """End a job's step, and return the job as it is stored. `move(job, now)` says where the job goes next."""
    return ledger.jobs.end_step(job, findings or Findings(), lambda change: move(change.job, change.now))


def names(jobs):
    return [job.event.name for job in jobs]
