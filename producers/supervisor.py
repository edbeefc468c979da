"""Runs the watcher, the workers, the API and Flower on this machine, and restarts any that exits.

A process that keeps exiting is restarted ever less often. One whose first exit says that it refuses its settings ends
the whole run instead, because a restart would not help and the user is still there to read why.
"""

import os
import signal
import socket
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.local_secrets import FLOWER_USER, api_token, flower_has_own_login, flower_password
from deadhead.base.processes import Process, python
from deadhead.base.reloading import Reloader
from deadhead.base.times import DAY
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from producers.cli.connection import sender_name
from producers.cli.output import note
from producers.pinned_contexts import PinnedContexts

MISCONFIGURED = 2
"""The exit status with which a process refuses its settings or its policy."""
STOP_TIMEOUT = 40
"""The seconds that a process gets to stop before it is killed, in which a worker finishes the steps under way."""
CHECK_INTERVAL = 0.5
"""The seconds between two checks for processes that have exited."""
FIRST_BACKOFF = 1
"""The least number of seconds between two restarts of one process."""
LONGEST_BACKOFF = 30
"""The seconds at which the time between restarts stops doubling."""


@dataclass
class _Backoff:
    """Spaces out the restarts of one process. Times are in `time.monotonic` seconds."""

    last_restart: float = float("-inf")
    delay: float = 0

    def allows_restart(self, now: float) -> bool:
        return now >= self.last_restart + self.delay

    def record_restart(self, now: float) -> None:
        """Double the delay, or start afresh if the process had been running for a good while."""
        was_stable = now - self.last_restart > 2 * LONGEST_BACKOFF
        self.delay = FIRST_BACKOFF if was_stable else min(2 * self.delay, LONGEST_BACKOFF)
        self.last_restart = now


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
        """Prepare the processes, which start when the `with` block is entered.

        With a `logs` folder, each process writes to a file there instead of to standard error. The API runs only with
        an `api_port`. With a `policy`, a restarted process uses the kubectl contexts that the run began with, even
        after `kubectl config use-context`.
        """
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
        self._commands = _command_lines(workers, flower_port, api_port, watch=watch)
        self.processes: list[Process] = []

    def __enter__(self) -> Self:
        self._pin_contexts()
        for name in self._commands:
            self.processes.append(self._start(name))
        return self

    def __exit__(self, *_: object) -> None:
        """Ask all processes to stop, and wait for them. A second Ctrl-C ends the wait, and kills them."""
        with ExitStack() as cleanup:
            for process in self.processes:
                cleanup.callback(process.kill)
                process.send(signal.SIGTERM)
            for process in self.processes:
                process.wait_or_kill(STOP_TIMEOUT)

    @contextmanager
    def console_link(self, ledger: Ledger) -> Iterator[str]:
        """Yield a link that signs in to the console with every right. The link stops working when the block ends."""
        key = ledger.sessions.issue_key(sender_name(), 30 * DAY)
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
        # A process has an entry here from its first restart on.
        backoffs: dict[str, _Backoff] = defaultdict(_Backoff)
        while True:
            time.sleep(CHECK_INTERVAL)
            self._pin_contexts()  # An edit of the policy may have added a cluster.
            for position, process in enumerate(self.processes):
                status = process.exit_status
                if status is None:
                    continue

                name = process.name
                if status == MISCONFIGURED and name not in backoffs:
                    raise InvalidInput(f"{name} refused to start: {process.log or 'its message above'} says why")

                now = time.monotonic()
                if backoffs[name].allows_restart(now):
                    note(f"{name} exited with status {status}: starting it again")
                    self.processes[position] = self._start(name)
                    backoffs[name].record_restart(now)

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


def _command_lines(workers: int, flower_port: int, api_port: int | None, *, watch: bool) -> dict[str, list[object]]:
    """Return the command line of each process, by the name of the process."""
    commands = {}
    if watch:
        commands["watcher"] = python("producers", "watch")
    for number in range(1, workers + 1):
        commands[f"worker-{number}"] = python("workers", "--quiet", "worker", "--without-mingle")
    if api_port:
        commands["api"] = python("producers", "api", f"--port={api_port}")
    commands["flower"] = python("workers", "flower", f"--port={flower_port}", "--logging=error")
    return commands


def require_free_ports(ports_by_flag: Mapping[str, int]) -> None:
    """Fail if a port cannot be listened on, and name the flag that chooses another."""
    # Each port stays bound until all are checked, so that one port for two flags is refused too.
    with ExitStack() as listeners:
        for flag, port in ports_by_flag.items():
            try:
                listeners.enter_context(socket.create_server(("127.0.0.1", port)))
            except OSError:
                raise InvalidInput(f"port {port} is in use, or not ours to use: give another with {flag}") from None
