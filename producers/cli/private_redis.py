"""The Redis that commands use when none is named: on a socket that only this user can reach, kept between runs."""

import fcntl
import hashlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from deadhead.base.binaries import find_binary
from deadhead.base.errors import DeadheadError, Transient
from deadhead.base.local_secrets import private_folder
from deadhead.base.processes import wait_for
from deadhead.base.settings import state_folder
from deadhead.ledger import Ledger

LONGEST_SOCKET_PATH = 100
UP_LOCK = "up.lock"


@contextmanager
def private_redis() -> Iterator[str]:
    """Its URL. Commands that overlap share one server, and the last to leave stops it."""
    folder = private_folder(state_folder())
    socket = folder / "redis.sock"
    if len(bytes(socket)) > LONGEST_SOCKET_PATH:
        short = f"deadhead-{hashlib.sha256(bytes(folder)).hexdigest()[:16]}"
        socket = private_folder(Path(tempfile.gettempdir(), short)) / "redis.sock"
    url = f"unix://{quote(str(socket))}"
    with (folder / "door.lock").open("w") as gate, (folder / "users.lock").open("w") as users:
        fcntl.flock(gate, fcntl.LOCK_EX)
        fcntl.flock(users, fcntl.LOCK_SH)
        if not _answers(url):
            _start(folder, socket)
            wait_for(lambda: _answers(url), f"redis-server to start (see {folder / 'redis.log'})")
        fcntl.flock(gate, fcntl.LOCK_UN)
        try:
            yield url
        finally:
            fcntl.flock(gate, fcntl.LOCK_EX)
            with suppress(BlockingIOError, FileNotFoundError, ProcessLookupError):
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _answers(url):
                    os.kill(int((folder / "redis.pid").read_text()), signal.SIGTERM)
                    wait_for(lambda: not socket.exists(), "redis-server to stop")


@contextmanager
def mark_up_as_running() -> Iterator[None]:
    """Let other commands see that `deadhead up` runs on the private Redis. The mark ends with the process."""
    with (private_folder(state_folder()) / UP_LOCK).open("w") as mark:
        fcntl.flock(mark, fcntl.LOCK_SH)
        yield


def up_is_running() -> bool:
    """Tell whether this user's `deadhead up` runs on the private Redis."""
    folder = state_folder()
    if not (folder / UP_LOCK).exists():
        return False
    with (folder / "door.lock").open("w") as gate, (folder / UP_LOCK).open("w") as mark:
        # Commands ask one at a time, so that none takes the other's attempt for the mark.
        fcntl.flock(gate, fcntl.LOCK_EX)
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _start(folder: Path, socket: Path) -> None:
    settings = {
        "port": 0,
        "unixsocket": socket,
        "unixsocketperm": 700,
        "dir": folder,
        "appendonly": "yes",
        "save": "",
        "daemonize": "yes",
        "pidfile": folder / "redis.pid",
        "logfile": folder / "redis.log",
    }
    flags = [part for name, value in settings.items() for part in (f"--{name}", str(value))]
    if subprocess.run([find_binary("redis-server"), *flags], capture_output=True, check=False).returncode:
        raise DeadheadError(f"redis-server did not start: see {folder / 'redis.log'}")


def _answers(url: str) -> bool:
    with suppress(Transient):
        return bool(Ledger.reach(url))
    return False
