"""The first release, from git, to run beside this one."""

import io
import subprocess
import tarfile
from pathlib import Path

RELEASE = "d621d3b"


def check_out(folder):
    """The environment under which a process runs the release. None if this checkout lacks its commit."""
    command = ["git", "archive", RELEASE, "deadhead", "producers", "workers"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        return None
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder)}
