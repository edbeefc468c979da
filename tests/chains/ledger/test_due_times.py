from deadhead.features.expiry.scopes import due_event
from deadhead.ledger import Ledger
from deadhead.ledger.queue.due_times import HORIZON, DueTimes
from deadhead.ledger.queue.job import State

NOW = 2_000_000_000


def test_one_job_sleeps_until_the_earliest_time_and_no_entry_is_lost(redis_server):
    clock = [NOW]
    ledger = Ledger.open(redis_server.url, lambda: clock[0])
    due_times = DueTimes(ledger, due_event("default"))
    due_times.enter({"a": NOW + 20, "b": NOW + 20, "c": NOW + 90, "far": NOW + 9 * HORIZON}, "policy")
    due_times.enter({"a": NOW + 50, "c": NOW + 10}, "policy")
    assert [job.due for job in ledger.jobs.having(*State)] == [NOW + 10]
    assert list(due_times.take(2)) == []

    clock[0] += 20
    assert next(due_times.take(2)) == ["a", "c"]  # Its taker dies here.
    due_times.enter({"a": NOW + 50}, "policy")
    assert list(due_times.take(2)) == [["a", "c"], ["b"]]
    assert due_times.first() == NOW + 50

    clock[0] = NOW + HORIZON
    assert list(due_times.take(9)) == [["a", "far"]]
    assert ledger.store.redis.keys("deadhead:timetable*") == []
