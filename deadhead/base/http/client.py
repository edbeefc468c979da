"""Sends blocking HTTP requests, and keeps their connections open for the next ones.

A libcurl handle serves one request at a time, and holds on to its connection afterwards. So a request takes a handle
that its client has used before, if one is idle, and puts it back when the response is complete. All clients share one
pool of idle handles, which bounds the open connections of a process that talks to a large fleet.
"""

import io
import math
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from urllib.parse import urlsplit

import pycurl

from deadhead.base.errors import InvalidInput, Transient
from deadhead.base.http.options import Tls, connection_options
from deadhead.base.http.response import Response, TooLarge, Unreachable

IDLE_CONNECTIONS = 128
"""The most idle connections that a process keeps, however many servers it talks to. The oldest is dropped first."""

Headers = Iterable[tuple[str, str]]
OnData = Callable[[bytes], object]
"""Takes one line of a response's head, or one chunk of its body, from libcurl."""


class HttpClient:
    """Sends requests to one server, from any thread. The client of each outside system makes one for each server."""

    def __init__(self, url: str, tls: Tls | None = None, proxy: str = "", gzip: bool = True) -> None:
        """Validate the URL, without connecting. No proxy is taken from the environment: `proxy_for` does that."""
        tls = tls or Tls()
        try:
            parts = urlsplit(url)
            tls_port = parts.port or 443
        except ValueError:
            raise InvalidInput("not an http or https URL") from None
        if parts.scheme not in ("http", "https") or not parts.hostname or not url.isprintable() or " " in url:
            raise InvalidInput("not an http or https URL")

        self._url = url
        # An empty Expect header keeps libcurl from waiting for a 100 Continue before it sends a large body.
        self._fixed_headers = [b"Expect:"]
        self._options = connection_options(tls, proxy)
        if gzip:
            self._options[pycurl.ACCEPT_ENCODING] = "gzip"

        if tls.server_name and parts.scheme == "https":
            # libcurl always checks the certificate against the host in the URL. So the URL gets the expected name,
            # while the connection and the Host header keep the real one.
            real_host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
            _, _, real_host_and_port = parts.netloc.rpartition("@")
            self._url = parts._replace(netloc=f"{tls.server_name}:{tls_port}").geturl()
            self._options[pycurl.CONNECT_TO] = [f"::{real_host}:{tls_port}"]
            self._fixed_headers.append(f"Host: {real_host_and_port}".encode())

    def request(
        self,
        method: str,
        path: str = "",
        headers: Headers = (),
        body: bytes | None = None,
        *,
        timeout: float,
        max_bytes: int | None = None,
    ) -> Response:
        """Return the response, whatever its status. Raise Unreachable unless all of it comes within `timeout`.

        Raise TooLarge as soon as the body has more than `max_bytes`, counted after decompression.
        """
        curl = self._take_idle_handle() or self._new_handle()
        head = io.BytesIO()
        content = io.BytesIO()

        def is_too_large() -> bool:
            return max_bytes is not None and content.tell() > max_bytes

        def on_body(chunk: bytes) -> int:
            written = content.write(chunk)
            return 0 if is_too_large() else written  # libcurl ends the transfer if a chunk is not taken.

        self._set_request(curl, method, path, headers, body, head.write, on_body)
        curl.setopt(pycurl.TIMEOUT_MS, max(1, int(timeout * 1000)))
        # Python sees a signal only while its main thread runs Python code. So there, Ctrl-C needs progress callbacks.
        is_main_thread = threading.current_thread() is threading.main_thread()
        curl.setopt(pycurl.NOPROGRESS, not is_main_thread)
        try:
            curl.perform()
        except pycurl.error as error:
            curl.close()
            if is_too_large():
                raise TooLarge(content.getvalue()) from None
            raise Unreachable(*error.args) from None

        response = Response()
        response.read_head(curl.getinfo(pycurl.RESPONSE_CODE), head.getvalue())
        response.body = content.getvalue()
        content.close()  # Free the buffer now, since the idle handle keeps a reference to it.
        with _idle_lock:
            _idle_handles.append((self, curl))
        return response

    def stream(self, path: str, headers: Headers, *, timeout: float) -> tuple[Response, Iterator[bytes]]:
        """Send a GET. Once the head has come, return a response without a body, and the body's chunks as they arrive.

        The time that the caller spends between two chunks does not count towards `timeout`.
        """
        response = Response()
        chunks = self._stream_chunks(path, headers, timeout, response)
        next(chunks)  # The first chunk is empty, and comes when `response` is filled in.
        return response, chunks

    def handle_for_get(self, path: str, headers: Headers, on_head: OnData, on_body: OnData) -> pycurl.Curl:
        """Set up a new handle for a GET. The caller runs the transfer, keeps its deadline and closes the handle."""
        curl = self._new_handle()
        self._set_request(curl, "GET", path, headers, body=None, on_head=on_head, on_body=on_body)
        return curl

    def _stream_chunks(self, path: str, headers: Headers, timeout: float, response: Response) -> Iterator[bytes]:
        """Fill in the head of `response` and yield an empty chunk. Then yield the chunks of the body."""
        head = io.BytesIO()
        chunks = deque[bytes]()
        curl = self.handle_for_get(path, headers, head.write, chunks.append)
        with closing(curl), closing(pycurl.CurlMulti()) as multi:
            poller = _Poller(multi)
            multi.add_handle(curl)
            time_left = timeout
            while time_left > 0:
                began = time.monotonic()
                poller.advance(time_left)
                time_left -= time.monotonic() - began
                _, completed, failures = multi.info_read()

                has_whole_head = chunks or completed or head.getvalue().endswith(b"\r\n\r\n")
                if has_whole_head and not response.status:
                    status = curl.getinfo(pycurl.RESPONSE_CODE)
                    if status >= 200:  # Otherwise the head is an interim one, such as 100 Continue.
                        response.read_head(status, head.getvalue())
                        yield b""
                while chunks:
                    yield chunks.popleft()
                if failures:
                    _handle, code, detail = failures[0]
                    raise Unreachable(code, detail)
                if completed and response.status:
                    return
        raise Unreachable(pycurl.E_OPERATION_TIMEDOUT, "")

    def _take_idle_handle(self) -> pycurl.Curl | None:
        """Remove from the pool the handle that this client has used last, and return it."""
        with _idle_lock:
            for distance_from_end, (client, curl) in enumerate(reversed(_idle_handles), start=1):
                if client is self:
                    del _idle_handles[-distance_from_end]
                    return curl
        return None

    def _new_handle(self) -> pycurl.Curl:
        curl = pycurl.Curl()
        for option, value in self._options.items():
            if value is None:
                curl.unsetopt(option)
            else:
                curl.setopt(option, value)
        return curl

    def _set_request(
        self,
        curl: pycurl.Curl,
        method: str,
        path: str,
        headers: Headers,
        body: bytes | None,
        on_head: OnData,
        on_body: OnData,
    ) -> None:
        """Set the options of one request on a handle, replacing those of the handle's previous request."""
        curl.setopt(pycurl.URL, (self._url + path).encode())
        curl.setopt(pycurl.HTTPHEADER, self._fixed_headers + [_header_line(name, value) for name, value in headers])
        if body is None:
            curl.setopt(pycurl.HTTPGET, True)  # This drops the previous body. The method is set below.
        else:
            curl.setopt(pycurl.POSTFIELDS, body)
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        curl.setopt(pycurl.HEADERFUNCTION, on_head)
        curl.setopt(pycurl.WRITEFUNCTION, on_body)

        # If a reused connection ends without a response, libcurl sends the request again. A write may already have been
        # carried out by then, so only a GET may be sent twice. libcurl calls PREREQFUNCTION before each sending.
        allowed_sendings = 2 if method == "GET" else 1
        consents = iter([pycurl.PREREQFUNC_OK for _ in range(allowed_sendings)])
        curl.setopt(pycurl.PREREQFUNCTION, lambda *_: next(consents, pycurl.PREREQFUNC_ABORT))


_idle_handles = deque[tuple[HttpClient, pycurl.Curl]](maxlen=IDLE_CONNECTIONS)
_idle_lock = threading.Lock()
# A forked child must not inherit the lock from a thread that holds it, since that thread does not exist in the child.
os.register_at_fork(before=_idle_lock.acquire, after_in_parent=_idle_lock.release, after_in_child=_idle_lock.release)


class _Poller:
    """Drives the transfers of a multi handle with `poll`. `CurlMulti.select` cannot see descriptors from 1,024 up."""

    def __init__(self, multi: pycurl.CurlMulti) -> None:
        sockets = select.poll()

        # This is no method, so that the multi handle and the poller do not keep each other alive.
        def watch_socket(action: int, descriptor: int, *_: object) -> None:
            if action == pycurl.POLL_REMOVE:
                sockets.unregister(descriptor)
                return
            events = 0
            if action & pycurl.POLL_IN:
                events |= select.POLLIN
            if action & pycurl.POLL_OUT:
                events |= select.POLLOUT
            sockets.register(descriptor, events)

        multi.setopt(pycurl.M_SOCKETFUNCTION, watch_socket)
        self._multi = multi
        self._sockets = sockets

    def advance(self, timeout: float) -> None:
        """Wait until a socket is ready, a timer of libcurl is due or `timeout` seconds pass. Then let libcurl act."""
        timer_ms = self._multi.timeout()
        if timer_ms < 0:  # No timer is set.
            timer_ms = math.inf
        ready = self._sockets.poll(min(timeout * 1000, timer_ms))
        for descriptor, _events in ready:
            self._multi.socket_action(descriptor, 0)
        if not ready:
            self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)


def _header_line(name: str, value: str) -> bytes:
    """Encode a header. Refuse a value with a line break, by which a token could add a header of its own."""
    if not value.isprintable():
        raise Transient(f"the value for the header {name} is not one line of text")
    return f"{name}: {value}".encode()
