"""Installs packages from npm for the tests, once, into the same cache as the sandbox's programs."""

import fcntl
import hashlib
import os
import shutil
import subprocess

from deadhead.base.binaries import fetch_binary


def installed(name, files):
    """Return a folder with copies of `files`, and with the packages that the package-lock.json among them pins."""
    node = fetch_binary("node")
    version = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
    folder = node.parents[2] / f"{name}-{version}"
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        # Of several test processes, one fetches and the others wait.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            for file in files:
                shutil.copy(file, folder)
            # The machine's own npm goes first, since it has the machine's settings for the registry.
            npm = shutil.which("npm") or fetch_binary("npm")
            env = os.environ | {"PATH": f"{os.environ['PATH']}{os.pathsep}{node.parent}"}
            command = [npm, "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--cache=npm-cache"]
            subprocess.run(command, cwd=folder, env=env, check=True)
            (folder / "complete").touch()
    return folder
