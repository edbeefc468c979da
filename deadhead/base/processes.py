"""Runs child processes that do not outlive their parent, and waits for them to be ready.

On Linux each child asks the kernel for a SIGKILL when its parent dies, so not even a parent that is killed leaves a
worker or a server behind.
"""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self, TypeVar

from deadhead.base.errors import DeadheadError, Transient

T = TypeVar("T")

_STOP_TIMEOUT = 10
"""The seconds that `Process.stop` gives a child to exit after SIGTERM."""

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
# Linux sends the signal as soon as the thread that started the child ends. So one lasting thread starts all children.
_spawner = ThreadPoolExecutor(max_workers=1, thread_name_prefix="spawner")


def _die_with_parent() -> None:
    """Ask Linux to kill this process when its parent dies. This runs in the child, between fork and exec."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Process:
    """A child process, which starts when it is made and stops at the end of a `with` block.

    `deadhead up`, a command's temporary worker, the sandbox and the tests run their programs with it.
    """

    def __init__(
        self, name: str, command: Sequence[object], log: Path | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        """Start the child. Its output goes to `log`, or else to our standard error. `env` adds to our environment."""
        self.name = name
        self.log = log
        self.command = [str(argument) for argument in command]
        self._env = os.environ | dict(env or {})
        self.start()

    def start(self) -> None:
        """Run the command. Call this again to restart a child that has exited."""
        with ExitStack() as open_files:
            output = open_files.enter_context(self.log.open("ab")) if self.log else sys.__stderr__
            command, before_exec = self._tie_to_parent()
            self._child = _spawner.submit(
                subprocess.Popen,
                command,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C then reaches only the parent, which stops its children in order.
                preexec_fn=before_exec,
            ).result()

    def _tie_to_parent(self) -> tuple[list[str], Callable[[], None] | None]:
        """Return the command and the function to run before it, which between them make the child die with us."""
        return self.command, _die_with_parent

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_status(self) -> int | None:
        """The child's exit status, or None while it runs."""
        return self._child.poll()

    def output(self) -> str:
        """Return all that the child has written to its log file, or "" if it has no log file."""
        return self.log.read_text(errors="replace") if self.log else ""

    def check(self) -> None:
        """Raise DeadheadError if the child has exited. The message ends with the last line of its output."""
        if self.exit_status is None:
            return
        lines = self.output().splitlines()
        last_line = lines[-1].removeprefix("deadhead: ") if lines else ""
        message = f"{self.name} exited with status {self.exit_status}"
        raise DeadheadError(f"{message}: {last_line}" if last_line else message)

    def wait_until(self, ready: Callable[[], object], timeout: float = 90, interval: float = 0.05) -> None:
        """Wait until `ready` returns a true value, and fail at once if the child exits.

        `ready` may raise DeadheadError or OSError, as a request to a server does that is not listening yet.
        """

        def is_alive_and_ready() -> bool:
            self.check()
            with suppress(DeadheadError, OSError):
                return bool(ready())
            return False

        wait_for(is_alive_and_ready, f"{self.name} to be ready", timeout, interval)

    def send(self, signal_number: signal.Signals) -> None:
        self._child.send_signal(signal_number)

    def kill(self) -> None:
        """Send SIGKILL to the child's process group, which holds its own children too, and wait for the child."""
        if self.exit_status is None:
            os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()

    def stop(self) -> None:
        """Send SIGTERM, and kill the child if it does not exit in time."""
        self._child.terminate()
        self.wait_or_kill(_STOP_TIMEOUT)

    def wait_or_kill(self, timeout: float) -> None:
        try:
            self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def python(module: str, *arguments: object) -> list[object]:
    """Build the command that runs one of our modules. `-P` keeps a namesake in the working folder from being run."""
    return [sys.executable, "-P", "-m", module, *arguments]


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 30, interval: float = 0.05) -> T:
    """Poll `condition` and return its first true value. After `timeout`, raise Transient with `what` in the message."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Transient(f"gave up waiting for {what} after {timeout:g} s")
        time.sleep(interval)
    return value


def free_port() -> int:
    """Return a loopback port for a server that is about to start.

    One connection is made and closed from the server's side, which leaves the port in TIME_WAIT. For a minute the
    kernel then gives the port only to a server that asks for it by number, so no other process gets it by chance.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        server_side, _ = listener.accept()
        server_side.close()
        _, port = listener.getsockname()
        return int(port)
