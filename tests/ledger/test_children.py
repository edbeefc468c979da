"""Specifies what the jobs that a step starts take over from their parent."""

import pytest

from deadhead.ledger.queue.job import JobKind, State
from deadhead.schema.fields import StepData
from deadhead.schema.results import Outcome
from tests.ledger.jobs import FROM_A_SCRIPT, begin_step, event
from workers.chains.pods import verify
from workers.engine.children import Children


@pytest.mark.parametrize("dry_run", [True, False])
def test_the_job_that_follows_an_object_up_is_a_dry_run_if_its_parent_is(ledger, take, dry_run):
    ledger.jobs.accept(event("web", "pods.collect", dry_run=dry_run), FROM_A_SCRIPT)
    [leased] = take()
    parent = begin_step(ledger, leased)
    children = Children(ledger, parent, lag=lambda: 0)

    children.follow_up(parent.result(Outcome.STUCK, "a finalizer holds it"), StepData(), first_step=verify)
    children.flush()

    [follow_up] = [job for job in ledger.jobs.in_states(State.QUEUED) if job.kind is JobKind.SUBTASK]
    assert follow_up.event.dry_run is dry_run
