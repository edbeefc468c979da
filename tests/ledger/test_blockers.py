"""How long a cause has blocked deletions, which sets the wait until its objects are looked at again."""

from deadhead.base.times import MINUTE


def test_a_cause_that_lasts_grows_older_however_seldom_it_is_met(ledger, clock):
    began = ledger.blockers.note("default", "slow-evidence").since

    for _ in range(15):
        clock.now += max((clock.now - began) / 2, 5)
        assert ledger.blockers.note("default", "slow-evidence").since == began


def test_a_cause_that_returns_after_a_lull_is_young_again_and_is_not_announced_again(ledger, clock):
    assert ledger.blockers.note("default", "slow-evidence", "first-job").to_announce
    ledger.blockers.note_announced("default", "slow-evidence")
    clock.now += 2 * MINUTE

    known = ledger.blockers.note("default", "slow-evidence", "second-job")

    assert (known.since, known.to_announce) == (clock.now, False)
