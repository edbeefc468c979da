"""One HTTP request to an API server, with every failure classed."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from urllib.parse import unquote, urlencode

import orjson

from deadhead.base.clocks import RemoteClock
from deadhead.base.errors import Conflict, DeadheadError, Expired, Gone, NoAnswer, NotServed, Permanent, Transient
from deadhead.base.http import Response, Unreachable
from deadhead.base.text import shorten, without_credentials
from deadhead.base.times import HOUR
from deadhead.kube.credentials import Credentials, Login
from deadhead.kube.objects import RBAC_GROUP, Obj, dig
from deadhead.kube.server_warnings import pass_on
from deadhead.kube.well_known import plural_of

READ_TIMEOUT = 30
JSON = "application/json"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"

Parse = Callable[[bytes], Obj]
Query = Mapping[str, str | int | None]
Turns = Callable[[str, float], float]
"""Books a cluster's next turn among all processes, given the time between two. Returns how long to wait for it."""


class Transport:
    def __init__(self, name: str, credentials: Credentials, rate: float | None = None, prefix: str = "") -> None:
        self.name, self.credentials, self._prefix = name, credentials, prefix
        self._interval = 1 / rate if rate else 0
        self.capped, self.clock = bool(rate), RemoteClock(resolution=1)
        self._next_slot = 0.0
        self._lock = threading.Lock()
        self.turns: Turns | None = None

    def wait_for_turn(self) -> None:
        """Keeps to the cluster's request rate. Apart from `request`, so that the guard can wait first."""
        if self._interval:
            time.sleep(self.book_turn())

    def book_turn(self) -> float:
        """How long to wait. While Redis is away, each process keeps to the rate by itself."""
        with suppress(Transient):
            if self.turns:
                return self.turns(self.name, self._interval)
        with self._lock:
            slot = max(self._next_slot, time.monotonic())
            self._next_slot = slot + self._interval
        return max(0, slot - time.monotonic())

    def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: object = None,
        *,
        accept: str = JSON,
        content_type: str = JSON,
        timeout: float = READ_TIMEOUT,
        parse: Parse | None = None,
    ) -> Obj:
        """`body` goes as JSON, unless it is bytes."""
        target, headers = self.target(path, query), [("Accept", accept), ("Content-Type", content_type)]
        content = body if body is None or isinstance(body, bytes) else orjson.dumps(body)
        response = self._send(
            path, lambda login: login.http.request(method, target, headers + login.headers, content, timeout=timeout)
        )
        return (parse or self.parse)(response.body)

    def stream(self, path: str, query: Query, *, accept: str, timeout: float) -> Iterator[Obj]:
        """The reply's JSON lines as they arrive. It must end within `timeout`."""
        target, chunks = self.target(path, query), iter(list[bytes]())

        def begin(login: Login) -> Response:
            nonlocal chunks
            response, chunks = login.http.stream(target, [("Accept", accept), *login.headers], timeout=timeout)
            if not response.ok:
                response.body = b"".join(chunks)
            return response

        self._send(path, begin)
        unfinished = b""
        try:
            for chunk in chunks:
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                yield from (self.parse(line) for line in lines if line.strip())
        except Unreachable as error:
            raise self.unreachable(self.credentials.login(), error) from None

    def failure(self, code: int, status: Obj, retry_after: float = 0, path: str = "") -> DeadheadError:
        words = shorten(str(status.get("message") or "no message"))
        message = f"cluster {self.name} answered {code}: {words}"
        if code == 404:
            if not dig(status, "details", "name"):  # A proxy or a missing CRD answers like this.
                return NotServed(message, code)
            if _names_an_object_in(path, status["details"]):
                return Gone(message)
            if dig(status, "details", "group") == RBAC_GROUP:  # It refuses a binding whose role is missing like this.
                return Permanent(message, code)
            # A gateway in front of the cluster is speaking of an object of its own.
            return Transient(message, status=code)
        if code == 409:
            return Conflict(message)
        if code == 410:
            return Expired(message)
        if code in (401, 408, 429) or code >= 500 or "not yet ready to handle request" in words:
            asked = dig(status, "details", "retryAfterSeconds")
            return Transient(message, retry_after or (min(asked, HOUR) if isinstance(asked, int) else 0), code)
        return Permanent(message, code)

    def target(self, path: str, query: Query | None) -> str:
        parameters = urlencode({key: value for key, value in query.items() if value is not None}) if query else ""
        return f"{self._prefix}{path}?{parameters}" if parameters else self._prefix + path

    def _send(self, path: str, send: Callable[[Login], Response]) -> Response:
        for last in (False, True):
            try:
                response = send(login := self.credentials.login())
            except Unreachable as error:
                raise self.unreachable(login, error) from None
            if self.accepts(login, response, last, path):
                break
        return response

    def accepts(self, login: Login, response: Response, last: bool, path: str) -> bool:
        """Raises a refusal. False after a first 401: the caller asks once more, with credentials read anew."""
        self._take_note(response)
        if response.status == 401:
            self.credentials.forget(login)
        if not response.ok and (last or response.status != 401):
            raise self.failure(response.status, _status(response), response.retry_after, path)
        return response.ok

    def _take_note(self, response: Response) -> None:
        if moment := response.date:
            self.clock.observe(moment)
        for header in response.headers.get("warning", ()):
            pass_on(self.name, header)

    def unreachable(self, login: Login, error: Unreachable) -> Transient:
        if error.in_tls:
            self.credentials.forget(login)  # A certificate may have been rotated.
        place = f"cluster {self.name} at {without_credentials(login.server)}"
        return NoAnswer(f"cannot reach {place}: {error}", self.name, error.timed_out)

    def parse(self, data: bytes) -> Obj:
        if not isinstance(parsed := Response(body=data).json(), dict) or not parsed:
            raise Transient(f"cluster {self.name} answered with something that is not a JSON object")
        return parsed


def _names_an_object_in(path: str, details: Obj) -> bool:
    """Tell whether the details of a 404 name the object that `path` addresses, or the namespace that it is in."""
    segments = [unquote(segment) for segment in path.split("/")]
    # Servers give either the resource or the kind here, and some give neither.
    kind = str(details.get("kind") or "").lower()
    return any(
        name == details["name"] and (not kind or plural in (kind, plural_of(kind)))
        for plural, name in pairwise(segments)
    )


def _status(response: Response) -> Obj:
    """The server's Status, or one with the words of whatever answered in its place."""
    if 300 <= response.status < 400:
        target = without_credentials(response.header("location"))
        return {"message": f"a redirect to {target or 'nowhere'}, which is not followed: check the kubeconfig's server"}
    if isinstance(status := response.json(), dict) and status.get("message"):
        return status
    text = re.sub(r"<[^<>]*>", " ", response.body[:4096].decode(errors="replace"))
    return (status if isinstance(status, dict) else {}) | {"message": shorten(" ".join(text.split()), 300)}
