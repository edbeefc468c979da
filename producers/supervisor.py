"""Runs the Procfile's processes on this machine, and restarts any that exits."""

import os
import signal
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NoReturn, Self

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.local_secrets import FLOWER_USER, api_token, flower_has_own_login, flower_password
from deadhead.base.processes import Process, python
from deadhead.base.reloading import Reloader
from deadhead.base.times import DAY
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from producers.cli.connection import sender
from producers.cli.output import note
from producers.pinned_contexts import PinnedContexts

MISCONFIGURED = 2
STOP_TIMEOUT = 40
"""For the steps under way at the end."""
LONGEST_PAUSE = 30


class Supervisor:
    """The watcher, the workers, the API and Flower as child processes. `deadhead up` and the demo each run one."""

    def __init__(
        self,
        workers: int,
        flower_port: int,
        logs: Path | None = None,
        env: Mapping[str, str] | None = None,
        *,
        api_port: int | None = None,
        watch: bool = True,
        policy: Reloader[Snapshot] | None = None,
    ) -> None:
        """Prepare the processes, which start on entry. With `policy`, its clusters keep their kubectl contexts."""
        self.flower_url = f"http://127.0.0.1:{flower_port}"
        self.api_url = f"http://127.0.0.1:{api_port}"
        self._logs = logs
        # A fixed health port could serve only one of the processes.
        self._env = {**(env or {}), "DEADHEAD_HEALTH_PORT": "0", "DEADHEAD_FLOWER_URL": self.flower_url}
        self._policy = policy
        self._contexts = PinnedContexts()
        self._flower_password = None if flower_has_own_login() else flower_password()
        generates_token = api_port and not os.environ.get("DEADHEAD_API_TOKENS_FILE")
        self._api_token = api_token() if generates_token else None
        self._commands = {
            **({"watcher": python("producers", "watch")} if watch else {}),
            **{f"worker-{n + 1}": python("workers", "--quiet", "worker", "--without-mingle") for n in range(workers)},
            **({"api": python("producers", "api", f"--port={api_port}")} if api_port else {}),
            "flower": python("workers", "flower", f"--port={flower_port}", "--logging=error"),
        }
        self.processes: list[Process] = []

    def __enter__(self) -> Self:
        self._pin_contexts()
        for name in self._commands:
            self.processes.append(self._start(name))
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
            yield f"{self.api_url}/sign-in?key={key}"
        finally:
            with suppress(DeadheadError):
                ledger.sessions.withdraw_key(key)

    def describe_logins(self) -> list[str]:
        """Say where the generated token and password are, without showing either."""
        lines = []
        if self._api_token:
            lines.append(f"The API's token is in {self._api_token.file}")
        if self._flower_password:
            lines.append(f"Flower's user is {FLOWER_USER}, and its password is in {self._flower_password.file}")
        return lines

    def keep_running(self) -> NoReturn:
        """Restart whichever process exits, ever less often if it keeps exiting. Fail if one refuses its first start."""
        restarted: dict[str, tuple[float, float]] = {}
        while True:
            time.sleep(0.5)
            self._pin_contexts()  # An edit of the policy may have added a cluster.
            for position, process in enumerate(self.processes):
                if (status := process.exit_status) is None:
                    continue
                name = process.name
                if status == MISCONFIGURED and name not in restarted:
                    raise InvalidInput(f"{name} refused to start: {process.log or 'its message above'} says why")
                now = time.monotonic()
                last, pause = restarted.get(name, (float("-inf"), 0))
                if now >= last + pause:
                    note(f"{name} exited with status {status}: starting it again")
                    self.processes[position] = self._start(name)
                    restarted[name] = now, 1 if now - last > 2 * LONGEST_PAUSE else min(2 * pause, LONGEST_PAUSE)

    def _pin_contexts(self) -> None:
        if self._policy:
            self._contexts.pin(self._policy.current)

    def _start(self, name: str) -> Process:
        env = self._env | self._contexts.environment
        if name == "flower" and self._flower_password:
            # Other users can read a command line, but not an environment.
            env["FLOWER_BASIC_AUTH"] = f"{FLOWER_USER}:{self._flower_password.value}"
        log = self._logs / f"{name}.log" if self._logs else None
        return Process(name, self._commands[name], log, env)


def require_free(ports: Mapping[str, int]) -> None:
    """Each by the flag that sets it."""
    with ExitStack() as held:
        for flag, port in ports.items():
            try:
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            except OSError:
                raise InvalidInput(f"port {port} is in use, or not ours to use: give another with {flag}") from None
