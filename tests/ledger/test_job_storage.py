"""How job records are stored: in few round trips, safely beside other processes, and not for ever."""

from unittest.mock import patch

import pytest

from deadhead.base.errors import NewerFormat
from deadhead.ledger.queue.job import State, job_id
from deadhead.ledger.queue.storage import Edit
from deadhead.ledger.results import Findings
from deadhead.schema.results import Outcome
from tests.ledger.jobs import FROM_A_SCRIPT, FROM_WATCHER, begin_step, end_step, event, names, request

JOB_KEY = f"deadhead:queue:job:{job_id(event())}"


def test_a_hundred_events_are_recorded_in_two_round_trips(ledger, redis):
    ledger.jobs.accept(event("warm-up"), FROM_WATCHER)  # This loads the script into Redis.

    with patch.object(redis, "execute_command", wraps=redis.execute_command) as execute_command:
        # Two events for each of 50 shoots.
        edits = [
            ledger.jobs.edit_for_event(event(f"s{number % 50}"), FROM_A_SCRIPT, f"{number}-0") for number in range(100)
        ]
        ledger.jobs.change_all(edits)

    assert [call.args[0] for call in execute_command.call_args_list] == ["MGET", "EVALSHA"]
    assert ledger.jobs.counts()[State.QUEUED] == 51
    assert ledger.status("3-0").job == ledger.status("53-0").job == job_id(event("s3"))


def test_an_edit_that_another_overtakes_is_made_again_and_the_others_once(ledger, redis):
    for name in "abc":
        ledger.jobs.accept(event(name), FROM_WATCHER)
    job_ids = [job_id(event(name)) for name in "abc"]
    first, contested, last = job_ids
    rivals_left = 3

    def count(change):
        """Count the edit in the job's record, and beside it in the same transaction."""
        change.job.progress.polls += 1
        change.pipe.incr(f"made:{change.job.id}")

    def count_after_a_rival(change):
        nonlocal rivals_left
        if rivals_left:
            rivals_left -= 1
            ledger.jobs.change(contested, count)
        count(change)

    ledger.jobs.change_all([Edit(first, count), Edit(contested, count_after_a_rival), Edit(last, count)])

    assert [ledger.jobs.get(job).progress.polls for job in job_ids] == [1, 4, 1]
    assert redis.mget([f"made:{job}" for job in job_ids]) == ["1", "4", "1"]


def test_a_listing_misses_no_job_that_moves_to_a_state_already_read(ledger, take):
    ledger.jobs.accept(event("moves"), FROM_WATCHER)
    [running] = take()
    ledger.jobs.accept(event("stays"), FROM_WATCHER)
    listing = ledger.jobs.in_states(State.QUEUED, State.RUNNING)
    first = next(listing)

    end_step(ledger, begin_step(ledger, running), lambda job, now: job.wait(State.QUEUED, now))

    assert names([first, *listing]) == ["stays", "moves"]


def test_a_listing_goes_on_from_any_position_though_many_jobs_have_the_same_time(ledger, clock):
    # One read takes 128 jobs, so each time is shared across several reads.
    for wave in "ab":
        ledger.jobs.change_all(
            [ledger.jobs.edit_for_event(event(f"{wave}{number}"), FROM_WATCHER) for number in range(150)]
        )
        clock.now += 1

    positions = [position for position, _job in ledger.jobs.in_order([State.QUEUED])]

    assert len(positions) == len(set(positions)) == 300
    for seen in (1, 140, 150, 299):
        rest = ledger.jobs.in_order([State.QUEUED], after=positions[seen - 1])
        assert [position for position, _job in rest] == positions[seen:]


@pytest.mark.parametrize("recreated", [False, True])
def test_a_due_time_goes_with_its_lost_record_unless_the_job_is_recreated(ledger, redis, take, recreated):
    ledger.jobs.accept(event(), FROM_WATCHER)
    redis.delete(JOB_KEY)
    real_change = ledger.jobs.change_from_cache

    def change_and_then_recreate(job, make):
        """Let an event arrive just after the scheduler has found that the record is lost."""
        try:
            return real_change(job, make)
        finally:
            if recreated:
                ledger.jobs.accept(event(), FROM_WATCHER)

    with patch.object(ledger.jobs, "change_from_cache", change_and_then_recreate):
        assert take() == []

    expected = 1 if recreated else 0
    due_jobs, _since = ledger.scheduler.overdue()
    assert due_jobs == expected
    assert len(take()) == expected


def test_a_job_in_a_newer_format_is_left_whole(ledger, redis, take):
    ledger.jobs.accept(event(), FROM_WATCHER)
    newer_record = redis.get(JOB_KEY).replace('"format":2', '"format":3')
    redis.set(JOB_KEY, newer_record)

    assert not take()
    with pytest.raises(NewerFormat):
        ledger.jobs.accept(event(), FROM_WATCHER)

    assert redis.get(JOB_KEY) == newer_record
    assert redis.zcard("deadhead:queue:due:|garden|shoot.retire|") == 1


def test_nothing_about_an_ended_job_is_kept_for_ever(ledger, redis, take):
    ledger.jobs.accept(request("a"), FROM_A_SCRIPT, "1-0")
    job = begin_step(ledger, take()[0])

    end_step(ledger, job, findings=Findings.of(job.result(Outcome.DONE, "applied")))
    take()  # The next round removes the empty lane.

    without_expiry = {key for key in redis.scan_iter() if redis.ttl(key) < 0}
    assert without_expiry == {"deadhead:queue:state:finished"}  # This index is pruned by its scores.
