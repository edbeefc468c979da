"""Earlier releases, from git, to run beside this version."""

import io
import subprocess
import tarfile
from pathlib import Path

RELEASES = {"0.1": "d621d3b", "0.2": "fbd4d83"}
"""The commit of each release."""


def check_out(folder, version, paths=("deadhead", "producers", "workers")):
    """Unpack a release into a folder, and return the environment variables under which a process runs it.

    Return None if this checkout lacks the release's commit.
    """
    command = ["git", "archive", RELEASES[version], *paths]
    archive = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        return None
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder)}
