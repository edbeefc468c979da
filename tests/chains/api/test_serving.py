"""Where the API listens, and whom it answers at all."""

import json
import socket

import pytest

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.processes import free_port
from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from deadhead.ledger.store import EVENTS
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from producers.api.server import serve
from producers.api.service import Service
from tests.api import in_a_thread
from tests.chains.api.callers import PODS, POLICY


def test_every_route_under_v1_needs_a_token_and_is_described(http, ledger):
    paths = http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths if path.startswith("/v1") for method in paths[path]]
    assert ("post", "/v1/events") in routes
    for method, path in routes:
        assert paths[path][method]["security"] and "401" in paths[path][method]["responses"]
        for header in (b"", b"Bearer", b"Bearer wrong", b"Basic root-0123456789abcdef", b"Bearer \xff"):
            reply = http.request(method, path, json=PODS, headers={"Authorization": header})
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    body = paths["/v1/events"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert {"action", "manifests"} < body["properties"].keys()
    assert http.get("/v1/audit/").status_code == 404, "and no redirect"
    assert http.get("/healthz", headers={"Authorization": ""}).status_code == 200
    assert "deadhead_redis_up 1" in http.get("/metrics", headers={"Authorization": ""}).text
    assert ledger.stream.backlog() == 0


def test_without_tokens_programs_are_served_and_web_pages_are_not(redis_server):
    pages = [{"Host": "rebound.example:80"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}]
    service = Service(
        Reloader(lambda _: Snapshot.of(validate(Policy, POLICY, "policy"))), Ledger.open(redis_server.url), tokens=None
    )
    with in_a_thread(service) as http:
        for host in ("localhost:1", "[::1]:1", "127.0.0.1"):
            accepted = http.post("/v1/events", json=PODS, headers={"Host": host, "Idempotency-Key": "k"})
            assert accepted.status_code == 202
        location = accepted.headers["Location"]
        for headers in pages:
            assert http.post("/v1/events", json=PODS, headers=headers).status_code == 403
            assert http.post(f"{location}/cancel", headers=headers).status_code == 403
            assert http.get("/v1/audit", headers=headers).status_code == 403
        [(_, fields)] = service.ledger.store.redis.xrange(EVENTS)
        assert (fields["sender"], json.loads(fields["json"])["idempotencyKey"]) == ("http", "k")

        redis_server.stop()
        for reply in (http.get("/healthz"), http.get(location), http.post("/v1/events", json=PODS)):
            assert (reply.status_code, reply.headers["Retry-After"]) == (503, "5")
        redis_server.start()
        assert (http.get("/healthz").status_code, http.get(location).json()["state"]) == (200, "queued")


def test_it_says_why_it_does_not_listen(shared_redis, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match="without tokens: set DEADHEAD_API_TOKENS_FILE"):
        serve("0.0.0.0", free_port())  # No Redis is named, so it could not listen even if this check were broken.
    monkeypatch.setenv("DEADHEAD_REDIS_URL", shared_redis.url)
    with (
        socket.create_server(("127.0.0.1", 0)) as other_owner,
        pytest.raises(DeadheadError, match="cannot listen on 127"),
    ):
        serve(*other_owner.getsockname())
