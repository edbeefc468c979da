"""The manifests' service account on a sandbox."""

import subprocess
from pathlib import Path

from deadhead.binaries import find_binary

ROOT = Path(__file__).parents[2]


def kubectl(plane, *arguments):
    flags = [f"--kubeconfig={plane.admin.kubeconfig}", f"--cache-dir={plane.folder / 'kubectl'}"]
    return subprocess.check_output([find_binary("kubectl"), *flags, *arguments], text=True)


def account_kubeconfig(plane):
    token = kubectl(plane, "create", "token", "deadhead", "-n", "deadhead").strip()
    return plane.kubeconfig_for("account", credentials={"token": token})
