"""Finds the kubeconfig's files, and hands the choice of a context down to child processes.

A process that is given no context takes the kubeconfig's current one. A child that starts after
`kubectl config use-context` would therefore reach another cluster than its parent. To prevent that, the parent sets one
environment variable for each kubeconfig, and the child treats its value as if the policy had named that context.
"""

import hashlib
import os
from pathlib import Path

from deadhead.base.errors import DeadheadError
from deadhead.kube.kubeconfig import Kubeconfig


def kubeconfig_paths(kubeconfig: Path | None) -> list[Path]:
    """List the files that make up a kubeconfig, whether or not they exist. None stands for kubectl's default."""
    listed = str(kubeconfig or os.environ.get("KUBECONFIG") or "")
    paths = [Path(entry).expanduser() for entry in listed.split(os.pathsep) if entry]
    return list(dict.fromkeys(paths)) or [Path.home() / ".kube/config"]


def context_variable(kubeconfig: Path | None) -> str:
    """Name the environment variable that holds the context to use in this kubeconfig."""
    files = os.pathsep.join(str(path.absolute()) for path in kubeconfig_paths(kubeconfig))
    digest = hashlib.sha256(os.fsencode(files)).hexdigest()
    return f"DEADHEAD_CONTEXT_{digest[:16].upper()}"


def inherited_context(kubeconfig: Path | None) -> str | None:
    """Return the context that a parent process has chosen in this kubeconfig, if it has."""
    return os.environ.get(context_variable(kubeconfig)) or None


def current_context(kubeconfig: Path | None) -> str | None:
    """Read the kubeconfig's current context. Return None if it has no usable one, which a login will then report."""
    try:
        files = [path for path in kubeconfig_paths(kubeconfig) if path.exists()]
        return Kubeconfig.read(files).context(None).name if files else None
    except (DeadheadError, OSError):
        return None
