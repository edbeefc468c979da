"""Reloads a value when its files are edited, replaced, or swapped behind a symlink as those of a ConfigMap are.

Half a file can be a valid file that says less, such as a policy without its `protect` section. So a change is adopted
only once the files have been unchanged for `SETTLE` seconds, and no process has them open for writing. Until then, and
for as long as the files fail to load, the last good value stays, and `Reloader.problem` says why it is in doubt.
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

POLL = 0.5
"""The seconds between two checks of the files."""
SETTLE = 5
"""The seconds for which files must stay unchanged before they are loaded. A writer may close and reopen a file."""

T = TypeVar("T")
FileVersions = dict[Path, tuple[int, ...]]
"""For each file, numbers that change whenever the file does. A missing file has the empty tuple."""


class Reloader(Generic[T]):
    """Holds the last good value that was loaded from some files, such as the policy or the API's tokens.

    A long-running process makes one at its start and calls `start`. Any of its threads may then read `current`.
    """

    def __init__(self, load: Callable[[T | None], T], files: Callable[[T], list[Path]] = lambda _: []) -> None:
        """Load the first value.

        `load` is given the previous value, or None at first, and raises DeadheadError if the files are wrong.
        `files` returns the files that a value came from. Without any, the value is never reloaded.
        """
        self._load = load
        self._files_of = files
        self.current = load(None)
        self._versions = file_versions(files(self.current))
        if self._versions:
            # A file may have changed after it was loaded and before its version was taken. No poll would notice that.
            self.current = load(self.current)
        self.problem = ""
        """Why `current` may differ from the files: a change is settling, or has failed to load. Otherwise empty."""
        self.broken = False
        """Whether the last attempt to load the files has failed."""
        self._changed_at = 0.0

    def start(self) -> None:
        """Poll the files in a background thread from now on."""
        threading.Thread(target=self._poll_forever, name="reloader", daemon=True).start()

    def poll(self) -> None:
        """Check the files once. Note a new change, or else load an earlier change that has settled."""
        versions = file_versions(self._versions)
        if versions != self._versions:
            self._note_change(versions)
        elif self.problem and self._have_files_settled():
            self._reload()

    def _note_change(self, versions: FileVersions) -> None:
        changed_file = next(path for path in versions if versions[path] != self._versions[path])
        self._versions = versions
        self._changed_at = time.monotonic()
        if not self.broken:
            self.problem = f"{changed_file} has changed, and is about to be read"

    def _have_files_settled(self) -> bool:
        if time.monotonic() - self._changed_at < SETTLE:
            return False
        return not any(_is_open_for_writing(path) for path in self._versions)

    def _reload(self) -> None:
        try:
            value = self._load(self.current)
        except DeadheadError as error:
            # The load is repeated every SETTLE seconds, so only a new error is logged.
            if str(error) != self.problem:
                log.error("the edited file is refused, and the earlier one stays in use", error=str(error))
            self.problem = str(error)
            self.broken = True
            self._changed_at = time.monotonic()
            return

        versions = file_versions(self._files_of(value))
        came_from_settled_files = versions.items() <= self._versions.items()
        self._versions = versions
        if not came_from_settled_files:
            # A file changed while it was read, or the value names a new file. That file has to settle too.
            self._changed_at = time.monotonic() - SETTLE / 2
            return
        # `current` is set first, so that no other thread finds the old value without a problem beside it.
        self.current = value
        self.problem = ""
        self.broken = False
        log.info("reloaded", files=[str(path) for path in versions])

    def _poll_forever(self) -> None:
        while self._versions:
            time.sleep(POLL)
            try:
                self.poll()
            except Exception:
                log.exception("reloading failed, and will be tried again")


def file_versions(paths: Iterable[Path]) -> FileVersions:
    versions: FileVersions = dict.fromkeys(paths, ())
    for path in versions:
        with suppress(OSError):
            status = path.stat()
            versions[path] = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return versions


def _is_open_for_writing(path: Path) -> bool:
    """Tell whether any process has the file open for writing. Return False where that cannot be known.

    Linux refuses a read lease on such a file, but grants leases only to the file's owner. A file lock would not do:
    it shows only those writers that take the lock too, and editors do not.
    """
    if sys.platform != "linux":
        return False
    try:
        with path.open("rb") as file:
            # A writer that arrives now breaks the lease with a signal. The default, SIGIO, would kill this process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
