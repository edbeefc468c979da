from deadhead.ledger import Ledger
from deadhead.ledger.job import State
from deadhead.ledger.timetable import HORIZON, Timetable
from deadhead.surveys import ttl_alarm

NOW = 2_000_000_000


def test_one_job_sleeps_until_the_earliest_time_and_no_entry_is_lost(redis_server):
    clock = [NOW]
    ledger = Ledger.open(redis_server.url, lambda: clock[0])
    timetable = Timetable(ledger, ttl_alarm("default"))
    timetable.enter({"a": NOW + 20, "b": NOW + 20, "c": NOW + 90, "far": NOW + 9 * HORIZON}, "policy")
    timetable.enter({"a": NOW + 50, "c": NOW + 10}, "policy")
    assert [job.due for job in ledger.jobs.having(*State)] == [NOW + 10]
    assert list(timetable.take(2)) == []

    clock[0] += 20
    assert next(timetable.take(2)) == ["a", "c"]  # Its taker dies here.
    timetable.enter({"a": NOW + 50}, "policy")
    assert list(timetable.take(2)) == [["a", "c"], ["b"]]
    assert timetable.first() == NOW + 50

    clock[0] = NOW + HORIZON
    assert list(timetable.take(9)) == [["a", "far"]]
    assert ledger.store.redis.keys("deadhead:timetable*") == []
