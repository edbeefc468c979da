"""Where the API listens, and whom it answers at all."""

import socket

import pytest

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.processes import free_port, python
from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from producers.api.server import serve
from producers.api.service import Service
from producers.api.tokens import GeneratedToken
from tests.api import client_at, in_a_thread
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


def test_without_a_tokens_file_only_the_generated_token_is_served_and_it_lasts(system, tmp_path):
    system.policy(**POLICY)
    file = tmp_path / "deadhead" / "api-token"
    tokens = []
    for _start in range(2):
        port = free_port()
        command = python("producers", "api", "--port", port)
        with system.start("api", command, {"XDG_STATE_HOME": str(tmp_path)}) as api, client_at(port) as http:
            api.wait_until(lambda api=api: "api ready" in api.output())
            tokens.append(file.read_text().strip())
            paths = http.get("/openapi.json").json()["paths"]
            routes = [(method, path) for path in paths for method in paths[path]]
            open_paths = {path for method, path in routes if http.request(method, path, json=PODS).status_code != 401}
            assert open_paths == {"/healthz", "/metrics"}
            assert "Sign in" in http.get("/history", follow_redirects=True).text

            assert http.post("/v1/pause", json={}, headers={"Authorization": f"Bearer {tokens[0]}"}).is_success
            assert "History" in http.post("/sign-in", data={"token": tokens[0]}, follow_redirects=True).text
        assert str(file) in api.output() and tokens[0] not in api.output()
    assert tokens[0] == tokens[1]
    assert {record.sender for record in system.audit()} == {"http"}


def test_it_answers_503_while_redis_is_away(redis_server):
    policy = Reloader(lambda _: Snapshot.of(validate(Policy, POLICY, "policy")))
    service = Service(policy, Ledger.open(redis_server.url), Reloader(lambda _: GeneratedToken("0123456789abcdef")))
    with in_a_thread(service) as http:
        http.headers["Authorization"] = "Bearer 0123456789abcdef"
        location = http.post("/v1/events", json=PODS).headers["Location"]

        redis_server.stop()
        for reply in (http.get("/healthz"), http.get(location), http.post("/v1/events", json=PODS)):
            assert (reply.status_code, reply.headers["Retry-After"]) == (503, "5")
        redis_server.start()
        assert (http.get("/healthz").status_code, http.get(location).json()["state"]) == (200, "queued")


def test_it_says_why_it_does_not_listen(shared_redis, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match="without a tokens file: set DEADHEAD_API_TOKENS_FILE"):
        serve("0.0.0.0", free_port())  # No Redis is named, so it could not listen even if this check were broken.
    monkeypatch.setenv("DEADHEAD_REDIS_URL", shared_redis.url)
    with (
        socket.create_server(("127.0.0.1", 0)) as other_owner,
        pytest.raises(DeadheadError, match="cannot listen on 127"),
    ):
        serve(*other_owner.getsockname())
