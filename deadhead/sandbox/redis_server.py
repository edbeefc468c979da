"""A real Redis on loopback, with an append-only file so that it can be killed and started again."""

import socket
from pathlib import Path

from deadhead.base.binaries import find_binary
from deadhead.base.processes import Process, free_port


class RedisServer(Process):
    def __init__(self, folder: Path, *flags: object) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        settings = ["--bind", "127.0.0.1", "--port", self.port, "--dir", folder, "--appendonly", "yes", "--save", ""]
        super().__init__("redis-server", [find_binary("redis-server"), *settings, *flags], folder / "redis.log")

    def start(self) -> None:
        super().start()
        self.wait_until(self._answers)

    def _answers(self) -> bool:
        with socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))
