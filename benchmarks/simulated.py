"""Stand-ins for many empty clusters, each under a path of one server that speaks HTTP/2 over TLS.

They serve a real API server's discovery, answer lists with no items, and hold watches open with a bookmark a minute.
`fleet` runs this module with two arguments: a folder with the discovery documents and the certificate, and the port.
"""

import asyncio
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from ssl import PROTOCOL_TLS_SERVER, SSLContext
from urllib.parse import parse_qs, urlsplit

import orjson
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RequestReceived
from h2.exceptions import H2Error

BOOKMARK = b'{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}}\n'
EMPTY = b'{"metadata": {"resourceVersion": "1"}, "items": []}'
BOOKMARK_PERIOD = 60
"""Seconds between the bookmarks of a watch, as with a real API server."""
MAX_FRAME = 2**14
"""The most bytes that an HTTP/2 frame may carry by default."""


class Simulated(asyncio.Protocol):
    """The server's side of one HTTP/2 connection. The event loop makes one for each connection that it accepts."""

    def __init__(self, discovery: dict[str, bytes]) -> None:
        """Start a connection. `discovery` has the body to answer with for the paths `api` and `apis`."""
        self._discovery = discovery
        self._h2 = H2Connection(H2Configuration(client_side=False, header_encoding="utf-8"))

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._h2.initiate_connection()
        transport.write(self._h2.data_to_send())

    def data_received(self, data: bytes) -> None:
        for event in self._h2.receive_data(data):
            if isinstance(event, RequestReceived):
                self._answer(event.stream_id, dict(event.headers)[":path"])
        self._transport.write(self._h2.data_to_send())

    def _answer(self, stream: int, path: str) -> None:
        url = urlsplit(path)
        self._h2.send_headers(stream, [(":status", "200"), ("content-type", "application/json")])
        if "watch=true" in url.query:
            [timeout] = parse_qs(url.query)["timeoutSeconds"]
            self._schedule_bookmarks(stream, int(timeout))
        else:
            _, _cluster, path_in_cluster = url.path.split("/", 2)
            self._send(stream, self._discovery.get(path_in_cluster, EMPTY), end_stream=True)

    def _schedule_bookmarks(self, stream: int, timeout: int) -> None:
        """Send a bookmark every minute, and a last one that ends the watch after `timeout` seconds."""
        loop = asyncio.get_running_loop()
        for delay in range(BOOKMARK_PERIOD, timeout, BOOKMARK_PERIOD):
            loop.call_later(delay, partial(self._send, stream, BOOKMARK, end_stream=False))
        loop.call_later(timeout, partial(self._send, stream, BOOKMARK, end_stream=True))

    def _send(self, stream: int, body: bytes, *, end_stream: bool) -> None:
        with suppress(H2Error):  # The watcher has hung up.
            for start in range(0, len(body), MAX_FRAME):
                end = start + MAX_FRAME
                is_last_frame = end >= len(body)
                self._h2.send_data(stream, body[start:end], end_stream=end_stream and is_last_frame)
            if not self._transport.is_closing():
                self._transport.write(self._h2.data_to_send())


async def serve(folder: Path, port: int) -> None:
    """Serve on loopback until the process is killed. Print `serving` once the port is open."""
    documents = orjson.loads((folder / "discovery.json").read_bytes())
    discovery = {path: orjson.dumps(document) for path, document in documents.items()}

    tls = SSLContext(PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.crt", folder / "server.key")
    tls.set_alpn_protocols(["h2"])
    await asyncio.get_running_loop().create_server(
        lambda: Simulated(discovery), "127.0.0.1", port, ssl=tls, backlog=1024
    )
    print("serving", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1]), int(sys.argv[2])))
