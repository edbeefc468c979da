"""The private Redis, which commands use when DEADHEAD_REDIS_URL is not set.

It listens on a Unix socket that only this user can reach, and keeps its data in the state folder between runs. The
first command that needs the server starts it, commands that overlap share it, and the last one to end stops it.

The commands agree on that through three lock files. The kernel drops a process's locks when it dies, so a command that
is killed leaves nothing locked.

- `users.lock`: each command holds a shared lock while it uses the server. A command that can get the exclusive lock is
  therefore the last user.
- `door.lock`: a command holds the exclusive lock while it arrives or leaves. So two commands never both start a server,
  and none arrives while the server is being stopped.
- `up.lock`: `deadhead up` holds a shared lock, by which other commands see that it is running.
"""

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

LONGEST_SOCKET_PATH = 100
"""In bytes. The path of a Unix socket has to fit into 104 bytes on macOS, and into 108 on Linux."""

USERS_LOCK = "users.lock"
DOOR_LOCK = "door.lock"
UP_LOCK = "up.lock"


def has_ever_run() -> bool:
    """Tell whether any command has used the private Redis. This starts nothing, and imports no Redis client."""
    return (state_folder() / USERS_LOCK).exists()


@contextmanager
def private_redis() -> Iterator[str]:
    """Yield the URL of the private Redis. Start the server if need be, and stop it after its last user."""
    folder = private_folder(state_folder())
    socket = _socket_path(folder)
    url = f"unix://{quote(str(socket))}"
    with (folder / DOOR_LOCK).open("w") as door, (folder / USERS_LOCK).open("w") as users:
        fcntl.flock(door, fcntl.LOCK_EX)
        fcntl.flock(users, fcntl.LOCK_SH)
        if not _is_reachable(url):
            _start_server(folder, socket)
            wait_for(lambda: _is_reachable(url), f"redis-server to start (see {folder / 'redis.log'})")
        fcntl.flock(door, fcntl.LOCK_UN)

        try:
            yield url
        finally:
            fcntl.flock(door, fcntl.LOCK_EX)
            # BlockingIOError means that another command still uses the server. The others mean that it has gone.
            with suppress(BlockingIOError, FileNotFoundError, ProcessLookupError):
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _is_reachable(url):
                    _stop_server(folder, socket)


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
    with (folder / DOOR_LOCK).open("w") as door, (folder / UP_LOCK).open("w") as mark:
        # Commands test the lock one at a time. Otherwise one could mistake another's test for `deadhead up`.
        fcntl.flock(door, fcntl.LOCK_EX)
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _socket_path(folder: Path) -> Path:
    """Place the socket in the state folder, or in a private temporary folder if that path would be too long."""
    socket = folder / "redis.sock"
    if len(bytes(socket)) <= LONGEST_SOCKET_PATH:
        return socket
    digest = hashlib.sha256(bytes(folder)).hexdigest()[:16]
    return private_folder(Path(tempfile.gettempdir(), f"deadhead-{digest}")) / "redis.sock"


def _start_server(folder: Path, socket: Path) -> None:
    """Start the server as a daemon, because it may have to outlive this command."""
    settings = {
        "port": 0,  # No TCP.
        "unixsocket": socket,
        "unixsocketperm": 700,
        "dir": folder,
        "appendonly": "yes",
        "save": "",
        "daemonize": "yes",
        "pidfile": folder / "redis.pid",
        "logfile": folder / "redis.log",
    }
    flags = []
    for name, value in settings.items():
        flags += [f"--{name}", str(value)]

    launch = subprocess.run([find_binary("redis-server"), *flags], capture_output=True, check=False)
    if launch.returncode != 0:
        raise DeadheadError(f"redis-server did not start: see {folder / 'redis.log'}")


def _stop_server(folder: Path, socket: Path) -> None:
    pid = int((folder / "redis.pid").read_text())
    os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not socket.exists(), "redis-server to stop")


def _is_reachable(url: str) -> bool:
    from deadhead.ledger import Ledger  # `has_ever_run` serves commands that must start without the Redis client.

    try:
        Ledger.reach(url)
    except Transient:
        return False
    return True
