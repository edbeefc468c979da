"""Runs a real Redis on loopback."""

import socket
from pathlib import Path

from deadhead.base.binaries import find_binary
from deadhead.base.processes import Process, free_port


class RedisServer(Process):
    """A Redis process for the demo, a test or a benchmark.

    It keeps an append-only file, so that it can be killed and started again with its data.
    """

    def __init__(self, folder: Path, *flags: object) -> None:
        """Start the server, with its data and its log in `folder`. `flags` are added to its command line."""
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        settings = ["--bind", "127.0.0.1", "--port", self.port, "--dir", folder, "--appendonly", "yes", "--save", ""]
        super().__init__("redis-server", [find_binary("redis-server"), *settings, *flags], folder / "redis.log")

    def start(self) -> None:
        """Start the process, and wait until it has loaded its data."""
        super().start()
        self.wait_until(self._answers_ping)

    def _answers_ping(self) -> bool:
        """Tell whether the server is up. Asking for a password counts as an answer."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))
