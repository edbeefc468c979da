"""Runs `deadhead api` as a process, on a real Redis. The tests of one file share both."""

import json

import pytest

from deadhead.base.processes import Process, free_port, python
from deadhead.ledger import Ledger
from deadhead.sandbox.redis_server import RedisServer
from tests.api import TOKEN_SUFFIX, client_at, token, write_tokens_file
from tests.chains.api.callers import GRANTS, POLICY
from tests.harness import start_afresh


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def http(shared_redis, tmp_path_factory):
    """A client that calls as `root` by default. In the end, the API must stop cleanly and have logged no token."""
    folder = tmp_path_factory.mktemp("api")
    (folder / "policy.json").write_text(json.dumps(POLICY))
    env = {
        "DEADHEAD_REDIS_URL": shared_redis.url,
        "DEADHEAD_POLICY": str(folder / "policy.json"),
        "DEADHEAD_API_TOKENS_FILE": str(write_tokens_file(folder / "tokens.json", GRANTS)),
    }
    port = free_port()
    with Process("api", python("producers", "api", "--port", port), folder / "api.log", env) as process:
        process.wait_until(lambda: "api ready" in process.output())
        with client_at(port, headers=token("root")) as http:
            yield http
    assert process.exit_status == 0
    assert "Traceback" not in process.output()
    assert TOKEN_SUFFIX.removeprefix("-") not in process.output()


@pytest.fixture
def ledger(shared_redis):
    """The API's ledger, emptied for this test."""
    ledger = Ledger.open(shared_redis.url)
    start_afresh(ledger)
    return ledger
