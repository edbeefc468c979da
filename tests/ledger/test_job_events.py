"""What events and people do to a job: they merge into it, wake it, hold it, retry it and cancel it."""

import pytest

from deadhead.base.errors import LeaseLost
from deadhead.ledger.queue.job import JobKind, Memory, Origin, State, job_id, new_job
from deadhead.ledger.results import Findings
from tests.ledger.jobs import FROM_A_SCRIPT, FROM_WATCHER, back_off, begin_step, end_step, event, request


def test_duplicates_share_a_job_but_a_dry_run_or_other_params_do_not(ledger):
    duplicates = [event(), event(), event(idempotency_key="k")]
    others = [event(dry_run=True), event(uid="u", params={"now": True})]

    for sent in duplicates + others:
        ledger.jobs.accept(sent, FROM_WATCHER)

    assert ledger.jobs.counts()[State.QUEUED] == 1 + len(others)


def test_events_for_a_running_job_make_it_run_once_more(ledger, take):
    ledger.jobs.accept(event(), FROM_WATCHER)
    first_pass = begin_step(ledger, take()[0])

    for _ in range(3):
        ledger.jobs.accept(event(), FROM_WATCHER)

    assert not take()
    end_step(ledger, first_pass)
    second_pass = begin_step(ledger, take()[0])
    end_step(ledger, second_pass)
    assert not take()

    ledger.jobs.accept(event(), FROM_WATCHER)
    assert take(), "a finished job must not suppress a new event"


def test_an_event_wakes_a_sleeping_job_but_a_dry_run_does_not(ledger, take, clock):
    ledger.jobs.accept(event(), FROM_WATCHER)
    end_step(ledger, take()[0], lambda job, now: job.rest(State.SLEEPING, now + 100))

    ledger.jobs.accept(event(dry_run=True), FROM_A_SCRIPT)
    end_step(ledger, take()[0])
    assert ledger.jobs.get(job_id(event())).due == clock.now + 100

    ledger.jobs.accept(event(), FROM_WATCHER)
    assert [job.id for job in take()] == [job_id(event())]


def test_only_a_command_cuts_a_backoff_short(ledger, take):
    def fail_for_the_third_time(job, now):
        job.progress.attempts = 3
        back_off(job, now)

    ledger.jobs.accept(event(), FROM_WATCHER)
    end_step(ledger, take()[0], fail_for_the_third_time)

    ledger.jobs.accept(event(), FROM_WATCHER)
    ledger.jobs.accept(event(), FROM_A_SCRIPT)
    assert not take()
    assert ledger.jobs.get(job_id(event())).progress.attempts == 3

    ledger.jobs.accept(event(), Origin(sender="cli"), fresh=True)
    assert [job.progress.attempts for job in take()] == [0]


def test_the_watcher_revives_a_parked_job_after_a_cool_off_that_doubles(ledger, take, clock):
    ledger.jobs.accept(event(), FROM_WATCHER)
    for cool_off in (60, 120, 240):
        [job] = take()
        end_step(ledger, job, lambda job, now: job.park("refused", now))

        ledger.jobs.accept(event(), FROM_WATCHER)

        clock.now += cool_off - 1
        assert not take()
        clock.now += 1


def test_a_pause_shows_on_a_job_in_its_backoff_and_a_release_starts_it_at_once(ledger, take):
    ledger.jobs.accept(event(), FROM_A_SCRIPT, "1-0")
    end_step(ledger, take()[0], back_off)

    ledger.controls.hold_retries("garden", "paused")
    assert [(result.outcome, result.reason) for result in ledger.status("1-0").results] == [("held", "paused")]

    assert ledger.controls.wake([State.HELD]) == 1
    assert take()


@pytest.mark.parametrize("released", [False, True])
def test_a_job_that_is_held_just_after_a_release_runs_again_in_a_second(ledger, take, clock, released):
    ledger.jobs.accept(event(), FROM_WATCHER)
    running = begin_step(ledger, take()[0])
    if released:
        ledger.controls.release()

    end_step(ledger, running, lambda job, now: job.rest(State.HELD))

    clock.now += 1
    assert len(take()) == (1 if released else 0)


def test_a_cancelled_sweep_starts_nothing_more_and_takes_its_batches_with_it(ledger, take):
    ledger.jobs.accept(event(name=None, action="pods.collect"), FROM_A_SCRIPT, "1-0")
    sweep = begin_step(ledger, take()[0])
    batch_id = ledger.jobs.accept_subtask(sweep, "pods.delete", {})

    ledger.cancel("1-0", "a test")

    with pytest.raises(LeaseLost):
        ledger.jobs.accept_subtask(sweep, "pods.delete", {})
    with pytest.raises(LeaseLost):
        ledger.jobs.change_all([ledger.jobs.edit_to_start(new_job(event()), FROM_A_SCRIPT, sweep)], parent=sweep)
    assert ledger.jobs.get(batch_id).state is State.CANCELLED
    assert not take()


def test_a_request_that_is_retried_while_it_runs_still_runs_once(ledger, take):
    ledger.jobs.accept(request("a"), FROM_A_SCRIPT, "1-0")
    job = begin_step(ledger, take()[0])

    ledger.controls.retry(job.id, Origin(sender="cli"))

    assert end_step(ledger, job).state is State.FINISHED


def test_a_notification_is_not_held_by_a_pause_and_cancelling_it_undoes_nothing(ledger, take):
    def finish_and_notify(change):
        change.job.rest(State.FINISHED)
        ledger.jobs.start_beside(change, JobKind.SIDE_EFFECT, "notify.events", Memory())

    ledger.jobs.accept(event(), FROM_WATCHER)
    ledger.jobs.end_step(take()[0], Findings(), finish_and_notify)
    notification = end_step(ledger, take()[0], back_off)

    ledger.controls.hold_retries(None, "paused")
    assert ledger.jobs.get(notification.id).state is State.RETRYING

    # With an undo step to run first, the job would be queued.
    ledger.controls.cancel(notification.id, "a test")
    assert ledger.jobs.get(notification.id).state is State.CANCELLED
