"""The one HTTP client, on libcurl: for Kubernetes, Kyma, Snow devices and webhooks.

Each request has a total deadline. None is repeated and no redirect is followed: the caller decides that. Keys stay in
memory. No error quotes a URL or a header, since either may be a secret.
"""

import io
import math
import os
import select
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import orjson
import pycurl

from deadhead.base.errors import InvalidInput, Permanent, Transient
from deadhead.base.times import HOUR

CONNECT_TIMEOUT = 5
IDLE_CONNECTIONS = 128
"""For the whole process, however many servers it speaks to."""
DEAD_PEER = 10
"""Seconds after which a connection whose packets go unanswered is given up."""

Headers = Iterable[tuple[str, str]]

_CAUSES = {
    pycurl.E_OPERATION_TIMEDOUT: "no answer in time",
    pycurl.E_COULDNT_CONNECT: "the connection was refused, or there is no route",
    pycurl.E_COULDNT_RESOLVE_HOST: "its name does not resolve",
    pycurl.E_COULDNT_RESOLVE_PROXY: "the proxy's name does not resolve",
    pycurl.E_UNSUPPORTED_PROTOCOL: "the reply is not HTTP",
    pycurl.E_FTP_WEIRD_SERVER_REPLY: "the reply is not HTTP",  # Not FTP's alone, in spite of its name.
    pycurl.E_URL_MALFORMAT: "the URL is malformed",
} | dict.fromkeys(
    (pycurl.E_GOT_NOTHING, pycurl.E_PARTIAL_FILE, pycurl.E_ABORTED_BY_CALLBACK),
    "the connection was closed before the reply was complete",
)
_TLS_FAILURES = (pycurl.E_SSL_CONNECT_ERROR, pycurl.E_SSL_CERTPROBLEM, pycurl.E_SSL_CACERT_BADFILE)


class Unreachable(Transient):
    """No whole reply came. The message is only the cause, and the caller says whom it called."""

    def __init__(self, code: int, detail: str) -> None:
        super().__init__(_CAUSES.get(code, detail))
        self.timed_out = code == pycurl.E_OPERATION_TIMEDOUT
        self.untrusted = code == pycurl.E_PEER_FAILED_VERIFICATION
        self.in_tls = self.untrusted or code in _TLS_FAILURES or "SSL" in detail


@dataclass(frozen=True)
class Tls:
    authorities: bytes = field(default=b"", repr=False)
    """In PEM, and trusted in place of the system's. An intermediate will do."""
    certificate: bytes = field(default=b"", repr=False)
    key: bytes = field(default=b"", repr=False)
    server_name: str = ""
    insecure: bool = False

    @staticmethod
    def also_trusting(file: Path | None) -> "Tls":
        """The system's authorities, and those in `file`."""
        if not file:
            return Tls()
        try:
            own = file.read_bytes()
        except OSError as error:
            raise Permanent(f"cannot read the CA file {file}: {error.strerror}") from None
        if b"-----BEGIN CERTIFICATE-----" not in own:
            raise Permanent(f"the CA file {file} holds no PEM certificate")
        system = ssl.get_default_verify_paths().cafile
        return Tls(own + b"\n" + (Path(system).read_bytes() if system else b""))


@dataclass
class Response:
    status: int = 0
    headers: dict[str, list[str]] = field(default_factory=dict)
    """With lower-case names."""
    body: bytes = b""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def header(self, name: str) -> str:
        return self.headers.get(name, ("",))[-1]

    def json(self) -> Any:
        """None if the body is not JSON."""
        try:
            return orjson.loads(self.body)
        except orjson.JSONDecodeError:
            return None

    @property
    def date(self) -> float | None:
        return _moment(self.header("date"))

    @property
    def retry_after(self) -> float:
        """Seconds, from a number or a date, and at most an hour."""
        asked = self.header("retry-after")
        wait = float(asked) if asked.isdecimal() else (_moment(asked) or 0) - (self.date or time.time())
        return min(max(wait, 0), HOUR)

    def read_head(self, status: int, head: bytes) -> None:
        if b"\n\r\n" not in head and b"\n\n" not in head:  # libcurl takes half a head for a reply.
            raise Unreachable(pycurl.E_GOT_NOTHING, "")
        self.status = status
        # A proxy's answer to CONNECT, or a 100 Continue, may come first.
        for line in head.rpartition(b"\nHTTP/")[2].decode(errors="replace").split("\n")[1:]:
            name, _, value = line.partition(":")
            self.headers.setdefault(name.lower(), []).append(value.strip())


class HttpClient:
    """Requests to one server, from any thread. The environment chooses no proxy: see `proxies`."""

    def __init__(self, url: str, tls: Tls | None = None, proxy: str = "", gzip: bool = True) -> None:
        tls = tls or Tls()
        try:
            parts = urlsplit(url)
            port = parts.port or 443
        except ValueError:
            raise InvalidInput("not an http or https URL") from None
        if parts.scheme not in ("http", "https") or not parts.hostname or not url.isprintable() or " " in url:
            raise InvalidInput("not an http or https URL")
        self._url, self._headers = url, [b"Expect:"]
        self._options = _options(tls, proxy) | ({pycurl.ACCEPT_ENCODING: "gzip"} if gzip else {})
        if tls.server_name and parts.scheme == "https":  # libcurl checks the URL's name, and can dial another.
            host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
            self._url = parts._replace(netloc=f"{tls.server_name}:{port}").geturl()
            self._options[pycurl.CONNECT_TO] = [f"::{host}:{port}"]
            self._headers.append(f"Host: {parts.netloc.rpartition('@')[2]}".encode())

    def request(
        self, method: str, path: str = "", headers: Headers = (), body: bytes | None = None, *, timeout: float
    ) -> Response:
        curl = self._idle_handle() or self._handle()
        head, content, response = io.BytesIO(), io.BytesIO(), Response()
        self._prepare(curl, method, path, headers, body, head.write, content.write)
        curl.setopt(pycurl.TIMEOUT_MS, max(1, int(timeout * 1000)))
        # Python sees a signal only while it runs, so Ctrl-C needs a callback.
        curl.setopt(pycurl.NOPROGRESS, threading.current_thread() is not threading.main_thread())
        try:
            curl.perform()
        except pycurl.error as error:
            curl.close()
            raise Unreachable(*error.args) from None
        response.read_head(curl.getinfo(pycurl.RESPONSE_CODE), head.getvalue())
        response.body = content.getvalue()
        content.close()  # The idle handle still refers to it.
        with _idle_lock:
            _idle.append((self, curl))
        return response

    def stream(self, path: str, headers: Headers, *, timeout: float) -> tuple[Response, Iterator[bytes]]:
        """A GET whose body is read as it comes. The caller's own time does not count towards `timeout`."""
        response = Response()
        chunks = self._chunks(path, headers, timeout, response)
        next(chunks)
        return response, chunks

    def handle_for_get(
        self, path: str, headers: Headers, on_head: Callable[[bytes], object], on_body: Callable[[bytes], object]
    ) -> pycurl.Curl:
        """For the caller to drive."""
        self._prepare(curl := self._handle(), "GET", path, headers, None, on_head, on_body)
        return curl

    def _idle_handle(self) -> pycurl.Curl | None:
        with _idle_lock:
            for place, (client, curl) in enumerate(reversed(_idle), 1):
                if client is self:
                    del _idle[-place]
                    return curl
        return None

    def _chunks(self, path: str, headers: Headers, timeout: float, response: Response) -> Iterator[bytes]:
        """An empty one first, once the head is in `response`."""
        head, arrived = io.BytesIO(), deque[bytes]()
        curl = self.handle_for_get(path, headers, head.write, arrived.append)
        with closing(curl), closing(pycurl.CurlMulti()) as multi:
            advance = _driver(multi)
            multi.add_handle(curl)
            while timeout > 0:
                began = time.monotonic()
                advance(timeout)
                timeout -= time.monotonic() - began
                _, ended, failed = multi.info_read()
                whole_head = arrived or ended or head.getvalue().endswith(b"\r\n\r\n")
                if not response.status and whole_head and (status := curl.getinfo(pycurl.RESPONSE_CODE)) >= 200:
                    response.read_head(status, head.getvalue())
                    yield b""
                while arrived:
                    yield arrived.popleft()
                if failed:
                    raise Unreachable(*failed[0][1:])
                if ended and response.status:
                    return
        raise Unreachable(pycurl.E_OPERATION_TIMEDOUT, "")

    def _handle(self) -> pycurl.Curl:
        curl = pycurl.Curl()
        for option, value in self._options.items():
            curl.unsetopt(option) if value is None else curl.setopt(option, value)
        return curl

    def _prepare(
        self,
        curl: pycurl.Curl,
        method: str,
        path: str,
        headers: Headers,
        body: bytes | None,
        on_head: Callable[[bytes], object],
        on_body: Callable[[bytes], object],
    ) -> None:
        curl.setopt(pycurl.URL, (self._url + path).encode())
        curl.setopt(pycurl.HTTPHEADER, self._headers + [_header(*each) for each in headers])
        curl.setopt(pycurl.HTTPGET, True) if body is None else curl.setopt(pycurl.POSTFIELDS, body)
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        curl.setopt(pycurl.HEADERFUNCTION, on_head)
        curl.setopt(pycurl.WRITEFUNCTION, on_body)
        # libcurl sends again when a kept connection ends without a reply, though a write may have been carried out.
        attempts = iter([pycurl.PREREQFUNC_OK] * (2 if method == "GET" else 1))
        curl.setopt(pycurl.PREREQFUNCTION, lambda *_: next(attempts, pycurl.PREREQFUNC_ABORT))


_idle = deque[tuple[HttpClient, pycurl.Curl]](maxlen=IDLE_CONNECTIONS)
_idle_lock = threading.Lock()
os.register_at_fork(before=_idle_lock.acquire, after_in_parent=_idle_lock.release, after_in_child=_idle_lock.release)


def _options(tls: Tls, proxy: str) -> dict[int, Any]:
    options: dict[int, Any] = {
        pycurl.USERAGENT: "deadhead",
        pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
        pycurl.NOSIGNAL: True,
        pycurl.CONNECTTIMEOUT: CONNECT_TIMEOUT,
        pycurl.PROXY: proxy,
        pycurl.NOPROXY: "",
        pycurl.TCP_KEEPALIVE: True,
        pycurl.TCP_KEEPIDLE: DEAD_PEER // 2,
        pycurl.TCP_KEEPINTVL: 1,
        pycurl.SOCKOPTFUNCTION: _limit_silence,
        pycurl.XFERINFOFUNCTION: lambda *_: 0,
        pycurl.SSL_VERIFYPEER: not tls.insecure,
        pycurl.SSL_VERIFYHOST: 0 if tls.insecure else 2,
    }
    system = ssl.get_default_verify_paths()  # Heeds SSL_CERT_FILE and SSL_CERT_DIR.
    files = {pycurl.CAINFO: system.cafile, pycurl.CAPATH: system.capath}
    files |= {pycurl.PROXY_CAINFO: system.cafile, pycurl.PROXY_CAPATH: system.capath}
    blobs = {pycurl.CAINFO_BLOB: tls.authorities, pycurl.SSLCERT_BLOB: tls.certificate, pycurl.SSLKEY_BLOB: tls.key}
    options |= {option: value for option, value in (files | blobs).items() if value}
    return options | ({pycurl.CAPATH: None} if tls.authorities else {})


def _driver(multi: pycurl.CurlMulti) -> Callable[[float], None]:
    """Waits at most so long, and lets libcurl act. `CurlMulti.select` would be blind past 1,024 descriptors."""
    sockets = select.poll()

    def follow(wanted: int, descriptor: int, *_: object) -> None:
        if wanted == pycurl.POLL_REMOVE:
            return sockets.unregister(descriptor)
        reading, writing = wanted & pycurl.POLL_IN and select.POLLIN, wanted & pycurl.POLL_OUT and select.POLLOUT
        return sockets.register(descriptor, reading | writing)

    def advance(longest: float) -> None:
        due = multi.timeout()
        ready = sockets.poll(min(longest * 1000, due if due >= 0 else math.inf))
        for descriptor, _ in ready or [(pycurl.SOCKET_TIMEOUT, 0)]:
            multi.socket_action(descriptor, 0)

    multi.setopt(pycurl.M_SOCKETFUNCTION, follow)
    return advance


def _limit_silence(descriptor: int, _purpose: int) -> int:
    """Keep-alive probes cover an idle connection, and this one a request that is never acknowledged."""
    with suppress(AttributeError, OSError), socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy:
        copy.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, DEAD_PEER * 1000)  # Linux alone has it.
    return 0


def _header(name: str, value: str) -> bytes:
    if not value.isprintable():
        raise Transient(f"the value for the header {name} is not one line of text")
    return f"{name}: {value}".encode()


@lru_cache(maxsize=8)
def _moment(text: str) -> float | None:
    try:
        return parsedate_to_datetime(text).timestamp()
    except (ValueError, OverflowError):
        return None


def is_retryable(status: int) -> bool:
    return status >= 500 or status in (408, 429)
