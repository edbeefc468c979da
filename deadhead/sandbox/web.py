"""A small HTTP server on loopback, for stand-ins and proxies.

One function answers every request: it takes a `Request` and returns a `Reply`. A reply can also be streamed, or cut
the connection, so that tests can imitate watches and faults.
"""

import ssl
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

import orjson


@dataclass(frozen=True)
class Request:
    """One HTTP request that a `WebServer` has received."""

    method: str
    target: str
    """The path with its query string, as the client sent it."""
    headers: dict[str, str]
    """The headers, with their names in lower case."""
    body: bytes

    @property
    def path(self) -> str:
        return urlsplit(self.target).path

    @property
    def query(self) -> dict[str, list[str]]:
        return parse_qs(urlsplit(self.target).query, keep_blank_values=True)

    def json(self) -> Any:
        return orjson.loads(self.body)


@dataclass(frozen=True)
class Reply:
    """What a `WebServer` is to send back. The default is status 200 with an empty JSON object."""

    status: int = 200
    body: object = field(default_factory=dict)
    """Bytes are sent as they are, and anything else as JSON."""
    headers: dict[str, str] = field(default_factory=dict)
    chunks: Iterable[bytes] | None = None
    """If set, these are streamed one by one in place of the `body`."""


CLOSE_CONNECTION = Reply(0)
"""The reply that closes the connection without any answer."""


class WebServer:
    """Serves HTTP for the length of a `with` block, with a thread for each connection. Stand-ins build on it."""

    def __init__(
        self,
        answer: Callable[[Request], Reply],
        address: tuple[str, int] = ("127.0.0.1", 0),
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """Bind the port, which by default is any free one. `answer` is called for each request."""
        self.calls: list[Request] = []
        """Every request so far, in the order of arrival."""
        self._server = _Server(address, _Handler)
        if tls:
            # The handshake is left to each connection's thread, so that a slow client holds up no other.
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        self._server.answer = answer
        self._server.calls = self.calls
        self.port = self._server.server_port
        scheme = "https" if tls else "http"
        host, _ = address
        self.url = f"{scheme}://{host}:{self.port}"

    def __enter__(self) -> Self:
        # `shutdown` waits for the next poll, so a short interval makes the end of the block quick.
        threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    answer: Callable[[Request], Reply]
    calls: list[Request]

    def server_bind(self) -> None:
        """Bind as a plain TCP server does. HTTPServer's own method would ask DNS for the name of the address."""
        TCPServer.server_bind(self)
        _, self.server_port = self.socket.getsockname()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(OSError):  # The client has hung up.
            super().handle()

    def serve(self) -> None:
        request = self._read_request()
        self.server.calls.append(request)
        reply = self.server.answer(request)
        if reply is CLOSE_CONNECTION:
            self.close_connection = True
        else:
            self._send_reply(reply)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def log_message(self, *_: Any, **__: Any) -> None:
        """Print nothing. `WebServer.calls` serves as the log."""

    def _read_request(self) -> Request:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError  # The client has hung up in the middle of its request.
        headers = {name.lower(): value for name, value in self.headers.items()}
        return Request(self.command, self.path, headers, body)

    def _send_reply(self, reply: Reply) -> None:
        self.send_response(reply.status)
        headers = {"Content-Type": "application/json"} | reply.headers
        for name, value in headers.items():
            self.send_header(name, value)

        if reply.chunks is None:
            content = reply.body if isinstance(reply.body, bytes) else orjson.dumps(reply.body)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)
            return

        # Each chunk follows its length in hexadecimal, and an empty chunk ends the reply.
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in reply.chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")
