"""A step runs once under its lease token, and a job outlives lost messages, lost replies and dead workers."""

import pytest

from deadhead.base.errors import LeaseLost
from deadhead.base.times import HOUR, MINUTE
from deadhead.ledger.queue.job import LEASE, MAX_CRASHES, State
from deadhead.ledger.queue.transaction import Transaction
from tests.ledger.jobs import FROM_WATCHER, begin_step, end_step, event


def test_a_lease_token_begins_a_step_once_and_a_lost_message_leaves_the_job_due(ledger, take, clock):
    ledger.jobs.accept(event(), FROM_WATCHER)
    [lost] = take()
    clock.now += LEASE + 1

    [resent] = take()
    begin_step(ledger, resent)

    for late_or_repeated in (lost, resent):
        with pytest.raises(LeaseLost):
            begin_step(ledger, late_or_repeated)
    with pytest.raises(LeaseLost):
        end_step(ledger, lost)
    assert resent.progress.crashes == 0


def test_a_job_whose_lease_is_renewed_is_not_leased_again(ledger, take, clock):
    ledger.jobs.accept(event(), FROM_WATCHER)
    job = begin_step(ledger, take()[0])

    for _ in range(3):
        clock.now += LEASE - 1
        ledger.jobs.renew(job.id, job.lease.claim)
        assert not take()


def test_a_job_that_kills_every_worker_is_parked_and_the_watcher_revives_it_only_hours_later(ledger, take, clock):
    ledger.jobs.accept(event(), FROM_WATCHER)

    # Each step that begins never ends, while the watcher keeps repeating its event.
    steps_begun = 0
    for _ in range(20):
        for job in take():
            begin_step(ledger, job)
            steps_begun += 1
        ledger.jobs.accept(event(), FROM_WATCHER)
        clock.now += 10 * MINUTE

    [parked] = ledger.jobs.in_states(State.PARKED)
    assert steps_begun == MAX_CRASHES + 1
    assert "its worker was lost" in parked.summary.problem
    clock.now += 6 * HOUR
    assert take()


def test_a_steps_end_whose_reply_is_lost_moves_the_job_on_once(ledger, take, clock, monkeypatch):
    real_commit = Transaction.commit

    def commit_twice(transaction, script):
        """Repeat the command, as redis-py does when it has lost a reply."""
        return real_commit(transaction, script) and real_commit(transaction, script)

    def advance(job, now):
        job.advance(job.progress.step + "next", now)

    ledger.jobs.accept(event(), FROM_WATCHER)
    running = begin_step(ledger, take()[0])

    with monkeypatch.context() as patch, pytest.raises(LeaseLost):
        patch.setattr(Transaction, "commit", commit_twice)
        end_step(ledger, running, advance)

    clock.now += LEASE + 1
    assert [(job.progress.step, job.progress.crashes) for job in take()] == [("next", 0)]
