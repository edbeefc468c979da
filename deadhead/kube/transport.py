"""One HTTP request to an API server, with every failure classed."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

import orjson
import urllib3

from deadhead.base.clocks import RemoteClock
from deadhead.base.errors import Conflict, DeadheadError, Expired, Gone, NotServed, Permanent, Transient
from deadhead.base.text import shorten, without_credentials
from deadhead.kube.credentials import Credentials
from deadhead.kube.objects import Obj, dig

CONNECT_TIMEOUT = 5
READ_TIMEOUT = 30
JSON = "application/json"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"

Query = Mapping[str, str | int | None]


class Transport:
    def __init__(self, name: str, credentials: Credentials, rate: float | None = None, prefix: str = "") -> None:
        self.name, self.credentials, self._prefix = name, credentials, prefix
        self._interval = 1 / rate if rate else 0
        self.capped, self.clock = bool(rate), RemoteClock(resolution=1)
        self._next_slot = 0.0
        self._lock = threading.Lock()

    def wait_for_turn(self) -> None:
        """Keeps to the cluster's request rate. Apart from `request`, so that the guard can wait first."""
        if self._interval:
            with self._lock:
                slot = max(self._next_slot, time.monotonic())
                self._next_slot = slot + self._interval
            time.sleep(max(0, slot - time.monotonic()))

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
    ) -> Obj:
        headers = {"Accept": accept, "Content-Type": content_type}
        with self._network_errors():
            data = self._open(method, path, query, body, headers, timeout, whole=True).data
        return self._parse(data or b"")

    def stream(self, path: str, query: Query, *, accept: str, timeout: float) -> Iterator[Obj]:
        """The reply's JSON lines as they arrive. Silence for `timeout` is a failure."""
        with self._network_errors():
            response = self._open("GET", path, query, None, {"Accept": accept}, timeout, whole=False)
            try:
                unfinished = b""
                while chunk := response.read1(2**16):
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    yield from (self._parse(line) for line in lines if line.strip())
            finally:
                response.close()
                response.release_conn()

    def _open(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: object,
        headers: dict[str, str],
        timeout: float,
        *,
        whole: bool,
    ) -> urllib3.BaseHTTPResponse:
        if parameters := urlencode({key: value for key, value in (query or {}).items() if value is not None}):
            path += f"?{parameters}"
        for _ in range(2):
            login = self.credentials.login()
            try:
                response = login.pool.urlopen(
                    method,
                    login.root + self._prefix + path,
                    body=None if body is None else orjson.dumps(body),
                    headers={"Host": login.host, "User-Agent": "deadhead", **headers, **login.headers},
                    timeout=urllib3.Timeout(connect=min(CONNECT_TIMEOUT, timeout), read=timeout),
                    retries=False,
                    redirect=False,
                    assert_same_host=False,
                    preload_content=whole,
                )
            except urllib3.exceptions.SSLError:
                self.credentials.forget(login)  # A certificate may have been rotated.
                raise
            if moment := _http_date(response.headers.get("Date", "")):
                self.clock.observe(moment)
            if 200 <= response.status < 300:
                return response
            failure = self.failure(
                response.status, _status(response.data or b""), response.headers.get("Retry-After", "")
            )
            if response.status != 401:
                break
            self.credentials.forget(login)
        raise failure

    def failure(self, code: int, status: Obj, retry_after: str = "") -> DeadheadError:
        words = shorten(str(status.get("message") or "no message"))
        message = f"cluster {self.name} answered {code}: {words}"
        if code == 404:
            # Only a Status that names the object proves it gone; a proxy or a missing CRD says 404 too.
            return Gone(message) if dig(status, "details", "name") else NotServed(message, code)
        if code == 409:
            return Conflict(message)
        if code == 410:
            return Expired(message)
        if code in (401, 408, 429) or code >= 500 or "not yet ready to handle request" in words:
            return Transient(message, min(int(retry_after), 3600) if retry_after.isdecimal() else 0, code)
        return Permanent(message, code)

    def _parse(self, data: bytes) -> Obj:
        if not (parsed := _status(data)):
            raise Transient(f"cluster {self.name} answered with something that is not a JSON object")
        return parsed

    @contextmanager
    def _network_errors(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            server = without_credentials(self.credentials.login().server)
            raise Transient(f"cannot reach cluster {self.name} at {server}: {_cause(error)}") from None


@lru_cache(maxsize=8)
def _http_date(text: str) -> float | None:
    return mktime_tz(parts) if (parts := parsedate_tz(text)) else None


def _status(data: bytes) -> Obj:
    try:
        parsed: Any = orjson.loads(data)
    except orjson.JSONDecodeError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _cause(error: BaseException) -> str:
    if isinstance(error.__cause__, OSError) and error.__cause__.strerror:
        return error.__cause__.strerror
    return "no answer in time" if isinstance(error, urllib3.exceptions.TimeoutError) else str(error)
