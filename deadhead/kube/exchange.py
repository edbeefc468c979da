"""One request and its whole reply on an open socket, parsed by llhttp.

`http.client` reads headers as e-mail and sends a body apart from them, which costs more than all else that a worker
does for a deletion. Connecting, TLS, proxies, pooling and watches stay with urllib3.
"""

import socket
from collections.abc import Mapping

import httptools
from urllib3 import HTTPResponse
from urllib3.exceptions import ProtocolError

_FRAMING = {b"content-length", b"transfer-encoding"}


def encode(method: str, target: str, headers: Mapping[str, str], body: bytes | None) -> bytes:
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    lines += [] if body is None else [f"Content-Length: {len(body)}"]
    if not all(line.isascii() and line.isprintable() for line in lines):
        raise ProtocolError("the token, or another header, is not one line of ASCII")
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


class Reply:
    """The `on_` methods are the parser's callbacks."""

    def __init__(self) -> None:
        self.status, self.reusable = 0, False
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self._complete = False

    def read(self, source: socket.socket) -> HTTPResponse:
        self._parser = httptools.HttpResponseParser(self)
        try:
            while not self._complete and (data := source.recv(2**16)):
                self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise ProtocolError("the reply is not HTTP") from None
        finally:
            del self._parser  # It refers back to us, and a page of pods should not wait for the garbage collector.
        ends_with_the_connection = self.status >= 200 and not self._headers.keys() & _FRAMING
        if not (self._complete or ends_with_the_connection):
            raise ProtocolError("the connection was closed before the reply had ended")
        headers = {name: self._headers.get(name.encode(), b"").decode("latin-1") for name in ("retry-after", "date")}
        return HTTPResponse(b"".join(self._body), headers, self.status, preload_content=False)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        self._body.append(data)

    def on_message_complete(self) -> None:
        self._complete = self.status >= 200  # A 1xx comes before the reply itself.
        self.reusable = self._complete and self._parser.should_keep_alive()
