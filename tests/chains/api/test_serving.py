"""Where the API listens, and whom it answers at all."""

import socket
import threading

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
from tests.chains.api.callers import COLLECT_IN_EU, POLICY

BAD_AUTHORIZATIONS = (b"", b"Bearer", b"Bearer wrong", b"Basic root-0123456789abcdef", b"Bearer \xff")


def described_routes(http):
    """Return what OpenAPI says of each route, by the route's method and path."""
    paths = http.get("/openapi.json").json()["paths"]
    return {(method, path): route for path, routes in paths.items() for method, route in routes.items()}


def test_every_route_under_v1_needs_a_token_and_is_described_so(http, ledger):
    routes = {
        (method, path): route for (method, path), route in described_routes(http).items() if path.startswith("/v1")
    }
    assert ("post", "/v1/events") in routes

    for (method, path), route in routes.items():
        assert route["security"]
        assert "401" in route["responses"]
        for header in BAD_AUTHORIZATIONS:
            reply = http.request(method, path, json=COLLECT_IN_EU, headers={"Authorization": header})
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert ledger.stream.backlog() == 0


def test_the_body_of_an_event_is_described(http, ledger):
    route = described_routes(http)["post", "/v1/events"]

    schema = route["requestBody"]["content"]["application/json"]["schema"]
    assert {"action", "manifests"} < schema["properties"].keys()


def test_a_trailing_slash_is_not_redirected(http, ledger):
    assert http.get("/v1/audit/").status_code == 404


def test_health_and_metrics_need_no_token(http, ledger):
    no_token = {"Authorization": ""}

    assert http.get("/healthz", headers=no_token).status_code == 200
    assert "deadhead_redis_up 1" in http.get("/metrics", headers=no_token).text


def test_without_a_tokens_file_only_the_generated_token_is_served_and_it_outlasts_a_restart(system, tmp_path):
    system.policy(**POLICY)
    token_file = tmp_path / "deadhead" / "api-token"
    token_of_each_start = []

    for _ in range(2):
        port = free_port()
        command = python("producers", "api", "--port", port)
        with system.start("api", command, {"XDG_STATE_HOME": str(tmp_path)}) as api, client_at(port) as http:
            api.wait_until(lambda api=api: "api ready" in api.output())
            token_of_each_start.append(token_file.read_text().strip())
            first_token = token_of_each_start[0]

            open_paths = {
                path
                for method, path in described_routes(http)
                if http.request(method, path, json=COLLECT_IN_EU).status_code != 401
            }
            assert open_paths == {"/healthz", "/metrics"}
            assert "Sign in" in http.get("/history", follow_redirects=True).text

            assert http.post("/v1/pause", json={}, headers={"Authorization": f"Bearer {first_token}"}).is_success
            assert "History" in http.post("/sign-in", data={"token": first_token}, follow_redirects=True).text
        assert str(token_file) in api.output()
        assert first_token not in api.output()

    assert len(set(token_of_each_start)) == 1
    assert {record.sender for record in system.audit()} == {"http"}


def test_the_api_answers_503_while_redis_is_away_and_recovers(redis_server):
    policy = Reloader(lambda _: Snapshot.of(validate(Policy, POLICY, "policy")))
    tokens = Reloader(lambda _: GeneratedToken("0123456789abcdef"))
    with in_a_thread(Service(policy, Ledger.open(redis_server.url), tokens)) as http:
        http.headers["Authorization"] = "Bearer 0123456789abcdef"
        location = http.post("/v1/events", json=COLLECT_IN_EU).headers["Location"]

        redis_server.stop()
        for reply in (http.get("/healthz"), http.get(location), http.post("/v1/events", json=COLLECT_IN_EU)):
            assert (reply.status_code, reply.headers["Retry-After"]) == (503, "5")

        redis_server.start()
        assert http.get("/healthz").status_code == 200
        assert http.get(location).json()["state"] == "queued"


def test_without_a_tokens_file_the_api_refuses_to_listen_beyond_loopback(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # With no Redis named, the API could not get as far as listening even if this check were broken.
    monkeypatch.delenv("DEADHEAD_REDIS_URL", raising=False)

    with pytest.raises(InvalidInput, match="without a tokens file: set DEADHEAD_API_TOKENS_FILE"):
        serve("0.0.0.0", free_port())


def test_the_api_says_so_when_its_port_is_taken(shared_redis, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEADHEAD_REDIS_URL", shared_redis.url)

    with socket.create_server(("127.0.0.1", 0)) as other_server:
        host, port = other_server.getsockname()
        with pytest.raises(DeadheadError, match="cannot listen on 127"):
            serve(host, port)

    assert "heartbeat" not in [thread.name for thread in threading.enumerate()], "it must not report itself as running"
