"""Fixtures for the tests of object records, which say where each object stands."""

import json
from contextlib import ExitStack

import pytest

from deadhead import Client
from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import follow_policy
from producers.api.service import Service
from producers.api.tokens import Tokens
from tests.api import in_a_thread, token


@pytest.fixture
def records(client):
    """Give a function that returns the listed records by their objects' names. It filters as `client.objects` does."""

    def records(*states, **filters):
        return {record["name"]: record for record in client.objects(*states, **filters)}

    return records


@pytest.fixture
def states(records):
    """Give a function that returns the state of each listed record, such as `{"a": "warned"}`."""

    def states():
        return {name: record["state"] for name, record in records().items()}

    return states


@pytest.fixture
def person(system):
    """Give a function that returns a client for the sender of that name. Use it where it matters who acts."""

    def person(name):
        return Client(system.env["DEADHEAD_REDIS_URL"], sender=name)

    return person


@pytest.fixture
def api(system):
    """Give a function that serves the HTTP API, and returns an HTTP client with every right.

    Call it once the policy is written.
    """
    with ExitStack() as servers:

        def api():
            grant = {"name": "all", "token": "all-0123456789abcdef", "can": ["read", "postpone", "approve", "operate"]}
            tokens_file = system.folder / "tokens.json"
            tokens_file.write_text(json.dumps({"tokens": [grant]}))
            snapshots = follow_policy()
            tokens = Reloader(lambda _: Tokens(tokens_file, snapshots.current.policy))
            http = servers.enter_context(in_a_thread(Service(snapshots, system.ledger, tokens)))
            http.headers.update(token("all"))
            return http

        yield api
