"""`deadhead api` as a process, on a real Redis."""

import json

import pytest

from deadhead.base.processes import Process, free_port, python
from deadhead.ledger import Ledger
from deadhead.sandbox.redis_server import RedisServer
from tests.api import client_at, token
from tests.chains.api.callers import GRANTS, NARROW, POLICY
from tests.harness import start_afresh


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def http(shared_redis, tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    grants = [
        {"name": name, "token": f"{name}-0123456789abcdef", "actions": actions, "clusters": clusters}
        for name, (actions, clusters) in (GRANTS | NARROW).items()
    ]
    (folder / "tokens.json").write_text(json.dumps({"tokens": grants}))
    (folder / "policy.json").write_text(json.dumps(POLICY))
    env = {
        "DEADHEAD_REDIS_URL": shared_redis.url,
        "DEADHEAD_POLICY": str(folder / "policy.json"),
        "DEADHEAD_API_TOKENS_FILE": str(folder / "tokens.json"),
    }
    port = free_port()
    with Process("api", python("producers", "api", "--port", port), folder / "api.log", env) as process:
        process.wait_until(lambda: "api ready" in process.output())
        with client_at(port, headers=token("root")) as http:
            yield http
    assert process.exit_status == 0
    assert "Traceback" not in process.output() and "0123456789abcdef" not in process.output()


@pytest.fixture
def ledger(shared_redis):
    ledger = Ledger.open(shared_redis.url)
    start_afresh(ledger)
    return ledger
