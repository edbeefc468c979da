"""Several processes notice a loss of data, and a person has to accept it only once."""

from deadhead.ledger import Ledger
from deadhead.ledger.store import Store


def test_a_process_that_was_away_when_a_loss_was_accepted_does_not_hold_work_again(redis):
    # Both go by Redis's own time, which tells what happened before the acceptance and what after.
    present = Ledger(Store(redis))
    away = Ledger(Store(redis))
    away.continuity.check()
    present.continuity.check()
    redis.flushall()
    present.continuity.check()
    assert present.continuity.accept_loss()

    away.continuity.check()
    assert not present.continuity.lost()

    # It still notices the next loss.
    redis.flushall()
    away.continuity.check()
    assert present.continuity.lost()
