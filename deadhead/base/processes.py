"""Child processes that do not outlive their parent."""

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

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
# Linux signals a child when the thread that started it ends, so one lasting thread starts them all.
_spawner = ThreadPoolExecutor(1, thread_name_prefix="spawner")


def _die_with_parent() -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Process:
    def __init__(
        self, name: str, command: Sequence[object], log: Path | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        """Starts it. Its output goes to `log`, else to our standard error. `env` adds to our environment."""
        self.name, self.log = name, log
        self.command, self._env = [str(part) for part in command], os.environ | dict(env or {})
        self.start()

    def start(self) -> None:
        with ExitStack() as files:
            output = files.enter_context(self.log.open("ab")) if self.log else sys.__stderr__
            self._child = _spawner.submit(
                subprocess.Popen,
                self.command,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C reaches us alone, and we stop children in order.
                preexec_fn=_die_with_parent,
            ).result()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_status(self) -> int | None:
        return self._child.poll()

    def output(self) -> str:
        return self.log.read_text(errors="replace") if self.log else ""

    def check(self) -> None:
        """Fails, with its last words, if it has exited."""
        if self.exit_status is not None:
            last_words = "".join(self.output().splitlines()[-1:]).removeprefix("deadhead: ")
            raise DeadheadError(f"{self.name} exited with status {self.exit_status}{last_words and ': '}{last_words}")

    def wait_until(self, ready: Callable[[], object], timeout: float = 90) -> None:
        def alive_and_ready() -> bool:
            self.check()
            with suppress(DeadheadError, OSError):
                return bool(ready())
            return False

        wait_for(alive_and_ready, f"{self.name} to be ready", timeout)

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        if self.exit_status is None:
            os.killpg(self.pid, signal.SIGKILL)  # Its own group, which holds its children too.
        self._child.wait()

    def stop(self) -> None:
        self._child.terminate()
        self.wait_or_kill(10)

    def wait_or_kill(self, patience: float) -> None:
        try:
            self._child.wait(patience)
        except subprocess.TimeoutExpired:
            self.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def python(module: str, *arguments: object) -> list[object]:
    """The command that runs one of our modules, even where the working folder has one of the same name."""
    return [sys.executable, "-P", "-m", module, *arguments]


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 30, interval: float = 0.05) -> T:
    """The first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Transient(f"gave up waiting for {what} after {timeout:g} s")
        time.sleep(interval)
    return value


def free_port() -> int:
    """It is left in TIME_WAIT, so for a minute the kernel gives it only to a server that asks for it by number."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])
