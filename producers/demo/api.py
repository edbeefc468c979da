"""Runs the HTTP API for a scene, and calls it as a CI job would."""

import secrets
from collections.abc import Mapping
from typing import Any, Self

import orjson

from deadhead.base.http import HttpClient, Response
from deadhead.base.processes import Process, free_port, python
from producers.demo.stage import EVENT_TIMEOUT, DemoStage


class DemoApi:
    """An API process with one token, called `ci`. A scene makes it, and it stops when the scene's `with` block ends."""

    def __init__(self, stage: DemoStage, **limits: list[str]) -> None:
        """Start the process without waiting for it. `limits` are the token's keys, such as `actions`."""
        self._token = secrets.token_hex(16)
        port = free_port()
        tokens_file = stage.folder / f"tokens-{port}.json"
        tokens_file.write_bytes(orjson.dumps({"tokens": [{"name": "ci", "token": self._token, **limits}]}))
        env = stage.env | {"DEADHEAD_API_TOKENS_FILE": str(tokens_file)}
        command = python("producers", "api", "--port", port)
        self._process = Process("the API", command, stage.folder / f"api-{port}.log", env)
        self._http = HttpClient(f"http://127.0.0.1:{port}")

    def post_event(self, event: Mapping[str, Any], idempotency_key: str = "") -> Response:
        headers = {"Content-Type": "application/json"}
        if idempotency_key:
            headers["Idempotency-Key"] = idempotency_key
        return self._request("POST", "/v1/events", headers, orjson.dumps(event))

    def job(self, event_id: str) -> Any:
        """Return the status of an event's work, as JSON."""
        return self._request("GET", f"/v1/jobs/{event_id}", {}, None).json()

    def _request(self, method: str, path: str, headers: dict[str, str], body: bytes | None) -> Response:
        self._process.wait_until(lambda: "api ready" in self._process.output())
        headers = headers | {"Authorization": f"Bearer {self._token}"}
        return self._http.request(method, path, headers.items(), body, timeout=EVENT_TIMEOUT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.stop()
