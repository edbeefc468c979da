"""Runs a real Redis on loopback."""

import socket
import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path

from deadhead.base.binaries import find_binary
from deadhead.base.processes import Process, free_port

_SETPRIV = ["/usr/bin/setpriv", "--pdeathsig", "KILL"]
"""Runs the command that follows it, and has Linux kill that when its parent dies."""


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
        self.wait_until(self._answers_ping, interval=0.01)

    def _tie_to_parent(self) -> tuple[list[str], Callable[[], None] | None]:
        """Use `setpriv` where there is one, so that no Python code has to run in the child.

        For such code, Python first copies the parent process. In a test run, that costs more than starting Redis.
        """
        if _setpriv_works():
            return [*_SETPRIV, *self.command], None
        return super()._tie_to_parent()

    def _answers_ping(self) -> bool:
        """Tell whether the server is up. Asking for a password counts as an answer."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))


@cache
def _setpriv_works() -> bool:
    """Try it out, because BusyBox's `setpriv` and old ones lack the flag."""
    try:
        return subprocess.run([*_SETPRIV, "true"], capture_output=True).returncode == 0
    except OSError:
        return False
