"""Runs the Procfile's processes on this machine, and restarts any that exits."""

import signal
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn, Self

from deadhead.processes import Process, python
from producers.cli.output import note

START_UP = 8
"""A process that exits by itself within so many seconds of the start is misconfigured, and not worth restarting."""


class Supervisor:
    def __init__(
        self, workers: int, flower_port: int, logs: Path | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        self.flower_url = f"http://127.0.0.1:{flower_port}"
        self._logs, self._env = logs, env
        self._commands = {
            "watcher": python("producers", "watch"),
            **{f"worker-{n + 1}": python("workers", "--quiet", "worker", "--without-mingle") for n in range(workers)},
            "flower": python("workers", "flower", f"--port={flower_port}"),
        }
        self.processes: list[Process] = []

    def __enter__(self) -> Self:
        self._began = time.monotonic()
        for name, command in self._commands.items():
            self.processes.append(Process(name, command, self._logs and self._logs / f"{name}.log", self._env))
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.send(signal.SIGTERM)
        for process in self.processes:
            process.wait_or_kill(patience=40)

    def keep_running(self) -> NoReturn:
        while True:
            time.sleep(1)
            for process in self.processes:
                if (status := process.exit_status) is not None:
                    if status > 0 and time.monotonic() - self._began < START_UP:
                        process.check()
                    note(f"{process.name} exited with status {status}: starting it again")
                    process.start()
