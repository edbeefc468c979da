"""The ledger's client gets its writes through a Redis that has reached `maxmemory`. fakeredis has no such limit."""

import pytest
from redis import OutOfMemoryError, Redis

from deadhead.ledger import Ledger
from deadhead.ledger.connection import connect
from deadhead.ledger.queue.job import State
from deadhead.ledger.store import Store
from tests.ledger.jobs import FROM_A_SCRIPT, event

pytestmark = pytest.mark.real_redis


@pytest.fixture
def full_redis(redis_server):
    """The ledger's client, on a server that refuses any other client's writes."""
    with Redis.from_url(redis_server.url) as plain_client:
        plain_client.config_set("maxmemory", 1)
        with pytest.raises(OutOfMemoryError):
            plain_client.set("refused", 1)
    return connect(redis_server.url)


def test_a_command_runs_once_and_has_its_usual_reply(full_redis):
    assert full_redis.set("count", 1) is True
    assert full_redis.incr("count") == 2
    assert full_redis.xgroup_create("stream", "group", mkstream=True) is True  # This command's name has two words.


def test_a_transaction_runs_once_and_has_its_usual_replies(full_redis):
    pipe = full_redis.pipeline()
    pipe.hincrby("counts", "a", 1)
    pipe.hgetall("counts")

    assert pipe.execute() == [1, {"a": "1"}]


def test_a_script_runs_once(full_redis):
    add = full_redis.register_script("return redis.call('INCRBY', KEYS[1], ARGV[1])")

    assert add(keys=["count"], args=[5]) == 5


def test_a_sender_can_still_read_the_status_of_its_event(full_redis):
    """The status is read in a transaction. Redis 7 refuses even one that only reads, and Redis 8 does not."""
    ledger = Ledger(Store(full_redis))
    ledger.jobs.accept(event(), FROM_A_SCRIPT, "1-0")

    assert ledger.status("1-0").state is State.QUEUED
