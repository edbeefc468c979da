"""Follows files that are edited, replaced, or swapped behind a symlink as a ConfigMap's are.

Half a file can be a valid one that says less. So a change is adopted only once the files have been still for a while
and no one has them open for writing. Until then, and while they are broken, `problem` says why `current` is in doubt.
"""

import fcntl
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from deadhead.base.errors import DeadheadError
from deadhead.base.logs import log

POLL, SETTLE = 0.5, 5

T = TypeVar("T")
Versions = dict[Path, tuple[int, ...]]


class Reloader(Generic[T]):
    def __init__(self, load: Callable[[T | None], T], files: Callable[[T], list[Path]] = lambda _: []) -> None:
        """`load` gets the value before, and raises DeadheadError. `files` names those that a value comes from."""
        self._load, self._files = load, files
        self.current = load(None)
        self._seen = versions(files(self.current))
        if self._seen:  # Again, in case they changed between the two looks.
            self.current = load(self.current)
        self.problem, self.broken, self._changed_at = "", False, 0.0

    def start(self) -> None:
        threading.Thread(target=self._follow, name="reloader", daemon=True).start()

    def poll(self) -> None:
        if (found := versions(self._seen)) != self._seen:
            changed = next(path for path in found if found[path] != self._seen[path])
            self._seen, self._changed_at = found, time.monotonic()
            self.problem = self.problem if self.broken else f"{changed} has changed, and is about to be read"
        elif self.problem and time.monotonic() - self._changed_at >= SETTLE and not any(map(_being_written, found)):
            self._adopt()

    def _adopt(self) -> None:
        try:
            value = self._load(self.current)
        except DeadheadError as error:
            if str(error) != self.problem:
                log.error("the edit is not adopted", error=str(error))
            self.problem, self.broken, self._changed_at = str(error), True, time.monotonic()
            return
        found = versions(self._files(value))
        if found.items() <= self._seen.items():
            self.current, self.problem, self.broken, self._seen = value, "", False, found
            log.info("reloaded", files=[str(path) for path in found])
        else:  # They changed as they were read, or one is new to us and has to settle too.
            self._seen, self._changed_at = found, time.monotonic() - SETTLE / 2

    def _follow(self) -> None:
        while self._seen:
            time.sleep(POLL)
            try:
                self.poll()
            except Exception:
                log.exception("reloading failed, and goes on")


def versions(paths: Iterable[Path]) -> Versions:
    found: Versions = dict.fromkeys(paths, ())
    for path in found:
        with suppress(OSError):
            status = path.stat()
            found[path] = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return found


def _being_written(path: Path) -> bool:
    """Linux refuses a read lease on a file that is open for writing. It tells only the file's owner."""
    if sys.platform != "linux":
        return False
    try:
        with path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # A writer would break the lease with SIGIO, which kills.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
