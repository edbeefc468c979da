import fakeredis
import pytest

from deadhead.ledger import Ledger
from deadhead.ledger.connection import connect
from deadhead.ledger.store import Store
from tests.clock import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["fakeredis", "redis"])
def ledger(request, clock):
    if request.param == "fakeredis":
        return Ledger(Store(fakeredis.FakeRedis(decode_responses=True), clock))
    return Ledger(Store(connect(request.getfixturevalue("redis_server").url), clock))
