"""Stand-ins for many empty clusters, each under a path of one server that speaks HTTP/2 over TLS.

They serve a real API server's discovery, answer lists with no items, and hold watches open with a bookmark a minute.
"""

import asyncio
import sys
from contextlib import suppress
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


class Simulated(asyncio.Protocol):
    def __init__(self, discovery: dict[str, bytes]) -> None:
        self._discovery, self._h2 = discovery, H2Connection(H2Configuration(client_side=False, header_encoding="utf-8"))

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._h2.initiate_connection()
        transport.write(self._h2.data_to_send())

    def data_received(self, data: bytes) -> None:
        for event in self._h2.receive_data(data):
            if isinstance(event, RequestReceived):
                self._answer(event.stream_id, dict(event.headers)[":path"])
        self._transport.write(self._h2.data_to_send())

    def _answer(self, stream: int, target: str) -> None:
        parts = urlsplit(target)
        self._h2.send_headers(stream, [(":status", "200"), ("content-type", "application/json")])
        if "watch=true" not in parts.query:
            return self._send(stream, self._discovery.get(parts.path.split("/", 2)[2], EMPTY), True)
        loop, seconds = asyncio.get_running_loop(), int(parse_qs(parts.query)["timeoutSeconds"][0])
        for moment in (*range(60, seconds, 60), seconds):
            loop.call_later(moment, self._send, stream, BOOKMARK, moment == seconds)
        return None

    def _send(self, stream: int, body: bytes, last: bool) -> None:
        with suppress(H2Error):  # The watcher has hung up.
            for start in range(0, len(body), 2**14):
                self._h2.send_data(stream, body[start : start + 2**14], last and start + 2**14 >= len(body))
            if not self._transport.is_closing():
                self._transport.write(self._h2.data_to_send())


async def serve(folder: Path, port: int) -> None:
    discovery = {
        name: orjson.dumps(each) for name, each in orjson.loads((folder / "discovery.json").read_bytes()).items()
    }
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
