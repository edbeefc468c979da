import json

import pytest

from deadhead import Client
from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import follow_policy
from producers.api.service import Service
from producers.api.tokens import Tokens
from tests.api import in_a_thread, token


@pytest.fixture
def records(client):
    """Returns the listed records by their objects' names."""
    return lambda *states, **filters: {entry["name"]: entry for entry in client.objects(*states, **filters)}


@pytest.fixture
def states(records):
    return lambda: {name: entry["state"] for name, entry in records().items()}


@pytest.fixture
def person(system):
    """Makes a client for the sender of that name."""
    return lambda name: Client(system.env["DEADHEAD_REDIS_URL"], sender=name)


@pytest.fixture
def api(system, request):
    """Serves the HTTP API under the present policy, for a caller with every right."""

    def api():
        grant = {"name": "all", "token": "all-0123456789abcdef", "can": ["read", "postpone", "approve", "operate"]}
        (path := system.folder / "tokens.json").write_text(json.dumps({"tokens": [grant]}))
        local = follow_policy()
        server = in_a_thread(Service(local, system.ledger, Reloader(lambda _: Tokens(path, local.current.policy))))
        http = server.__enter__()
        request.addfinalizer(lambda: server.__exit__(None, None, None))
        http.headers.update(token("all"))
        return http

    return api
