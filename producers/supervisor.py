"""Runs the Procfile's processes on this machine, and restarts any that exits."""

import signal
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NoReturn, Self

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.processes import Process, python
from deadhead.base.times import DAY
from deadhead.ledger import Ledger
from producers.cli.connection import sender
from producers.cli.output import note

MISCONFIGURED = 2
STOP_TIMEOUT = 40
"""For the steps under way at the end."""
LONGEST_PAUSE = 30


class Supervisor:
    def __init__(
        self,
        workers: int,
        flower_port: int,
        logs: Path | None = None,
        env: Mapping[str, str] | None = None,
        *,
        api_port: int | None = None,
        watch: bool = True,
    ) -> None:
        self.flower_url, self._api_url = f"http://127.0.0.1:{flower_port}", f"http://127.0.0.1:{api_port}"
        # A fixed health port could serve only one of them.
        self._logs, self._env = (
            logs,
            {**(env or {}), "DEADHEAD_HEALTH_PORT": "0", "DEADHEAD_FLOWER_URL": self.flower_url},
        )
        self._commands = {
            **({"watcher": python("producers", "watch")} if watch else {}),
            **{f"worker-{n + 1}": python("workers", "--quiet", "worker", "--without-mingle") for n in range(workers)},
            **({"api": python("producers", "api", f"--port={api_port}")} if api_port else {}),
            "flower": python("workers", "flower", f"--port={flower_port}", "--logging=error"),
        }
        self.processes: list[Process] = []

    def __enter__(self) -> Self:
        for name, command in self._commands.items():
            self.processes.append(Process(name, command, self._logs and self._logs / f"{name}.log", self._env))
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as whatever_happens:
            for process in self.processes:
                whatever_happens.callback(process.kill)
                process.send(signal.SIGTERM)
            for process in self.processes:
                process.wait_or_kill(STOP_TIMEOUT)

    @contextmanager
    def console_link(self, ledger: Ledger) -> Iterator[str]:
        """It signs in with every right, until this ends."""
        key = ledger.sessions.issue_key(sender(), 30 * DAY)
        try:
            yield f"{self._api_url}/sign-in?key={key}"
        finally:
            with suppress(DeadheadError):
                ledger.sessions.withdraw_key(key)

    def keep_running(self) -> NoReturn:
        """Fails if a process refuses its first start. One that keeps exiting is started ever less often."""
        restarted: dict[Process, tuple[float, float]] = {}
        while True:
            time.sleep(0.5)
            for process in self.processes:
                if (status := process.exit_status) is None:
                    continue
                if status == MISCONFIGURED and process not in restarted:
                    raise InvalidInput(
                        f"{process.name} refused to start: {process.log or 'its message above'} says why"
                    )
                now = time.monotonic()
                last, pause = restarted.get(process, (float("-inf"), 0))
                if now >= last + pause:
                    note(f"{process.name} exited with status {status}: starting it again")
                    process.start()
                    restarted[process] = now, 1 if now - last > 2 * LONGEST_PAUSE else min(2 * pause, LONGEST_PAUSE)


def require_free(ports: Mapping[str, int]) -> None:
    """Each by the flag that sets it."""
    with ExitStack() as held:
        for flag, port in ports.items():
            try:
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            except OSError:
                raise InvalidInput(f"port {port} is in use, or not ours to use: give another with {flag}") from None
