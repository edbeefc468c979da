"""A real PostgreSQL for the Kyma broker's database."""

import os
import pwd
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import psycopg
import pytest

from deadhead.base.binaries import fetch_binary
from deadhead.base.processes import Process, free_port

PASSWORD = "p@ss/word 1"

# This script runs a program as the given user. A change of user clears the signal that a process gets when its parent
# dies, so the script sets that again (1 is PR_SET_PDEATHSIG), and the program still dies with the tests.
_AS_USER = """
import ctypes, os, signal, sys
uid, gid = map(int, sys.argv[1:3])
if uid != os.getuid():
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)
os.chdir("/")
os.execv(sys.argv[3], sys.argv[3:])
"""


class Postgres(NamedTuple):
    url: str
    password: str


def _install_programs_in(folder):
    """Install PostgreSQL's programs under the folder, and return their directory.

    The programs remember where they were installed, so a copy would not do. The download is still shared.
    """
    downloads = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rattler", "cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RATTLER_CACHE_DIR", os.environ.get("RATTLER_CACHE_DIR", str(downloads)))
        patch.setenv("XDG_CACHE_HOME", str(folder))
        mask = os.umask(0o022)  # Another user will run them.
        try:
            return fetch_binary("initdb").parent
        finally:
            os.umask(mask)


@pytest.fixture(scope="session")
def postgres():
    """A real PostgreSQL on loopback, as its URL and password."""
    with tempfile.TemporaryDirectory(prefix="deadhead-postgres-") as name:
        folder = Path(name)
        port = free_port()
        if os.getuid() == 0:  # PostgreSQL refuses to run as root, and no other user can read root's cache.
            programs = _install_programs_in(folder)
            nobody = pwd.getpwnam("nobody")
            uid = nobody.pw_uid
            gid = nobody.pw_gid
            os.chown(folder, uid, gid)
        else:
            programs = fetch_binary("initdb").parent
            uid = os.getuid()
            gid = os.getgid()
        (folder / "password").write_text(PASSWORD)
        os.chown(folder / "password", uid, gid)

        def command(program, *arguments):
            head = [sys.executable, "-c", _AS_USER, uid, gid, programs / program, "-D", folder / "data"]
            return [str(part) for part in (*head, *arguments)]

        flags = ["--username=broker", f"--pwfile={folder / 'password'}", "--auth=scram-sha-256", "--no-locale"]
        subprocess.run(command("initdb", *flags, "--no-sync", "--encoding=UTF8"), check=True)
        url = f"postgresql://broker@127.0.0.1:{port}/postgres"

        def ready():
            try:
                psycopg.connect(url, password=PASSWORD).close()
            except psycopg.OperationalError:
                return False
            return True

        # TCP on loopback only, with no Unix socket and no fsync.
        listening = ["-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with Process("postgres", command("postgres", *listening), folder / "log") as server:
            server.wait_until(ready)
            yield Postgres(url, PASSWORD)
