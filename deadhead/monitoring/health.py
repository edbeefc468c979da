"""Serves /healthz, /readyz and /metrics for the watcher and the worker."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from deadhead.base.clocks import skew_warning
from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.reloading import Reloader
from deadhead.base.settings import Settings
from deadhead.base.text import printable
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from deadhead.monitoring.metrics import CONTENT_TYPE, exposition

STALLED_AFTER = 45
"""Seconds without progress before /healthz fails. Celery may wait 32 before it reconnects to a Redis that is back."""

Problems = Callable[[], list[str]]


def own_warnings(ledger: Ledger, *files: Reloader[Any]) -> list[str]:
    """What is wrong with this process's clock or files."""
    return list(
        filter(
            None, [skew_warning("this host's", ledger.store.skew()), *(each.problem for each in files if each.broken)]
        )
    )


def process_name(role: str) -> str:
    return f"{role}-{os.getpid()}@{socket.gethostname()}"


class HealthServer(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, ledger: Ledger, policy: Reloader[Snapshot], liveness: Problems, readiness: Problems) -> None:
        """`liveness` gives what a restart would mend. What `readiness` gives lies outside, and fails /readyz alone."""
        self._ledger, self._policy, self._liveness, self._readiness = ledger, policy, liveness, readiness
        host, port = Settings().health_address()
        if ":" in host:
            self.address_family = socket.AF_INET6
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise InvalidInput(
                f"cannot serve health checks on {host} port {port} ({error.strerror}): "
                "change DEADHEAD_HEALTH_HOST or DEADHEAD_HEALTH_PORT, or unset them for a free port on loopback"
            ) from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, name="health", daemon=True).start()

    def answer(self, path: str) -> tuple[int, bytes]:
        try:
            match path:
                case "/metrics":
                    return 200, exposition(self._ledger, self._policy.current.policy)
                case "/healthz":
                    problems = self._liveness()
                case "/readyz":
                    self._ledger.store.check_format()
                    problems = self._liveness() + self._readiness() + own_warnings(self._ledger, self._policy)
                case _:
                    return 404, b"try /healthz, /readyz or /metrics\n"
        except DeadheadError as error:
            problems = [str(error)]
        return 503 if problems else 200, "".join(f"{printable(line)}\n" for line in problems or ["ok"]).encode()


class _Handler(BaseHTTPRequestHandler):
    server: HealthServer
    timeout = 10

    def handle(self) -> None:
        with suppress(OSError):  # The client has hung up.
            super().handle()

    def do_GET(self) -> None:
        status, body = self.server.answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        """A probe every few seconds is not news."""
