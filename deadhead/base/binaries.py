"""Finds the servers that the sandbox and the private Redis run, fetching them once if the machine lacks them."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

from deadhead.base.errors import DeadheadError

_KUBERNETES = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd 3.*")
_PACKAGES = {
    "kubernetes": (_KUBERNETES, ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")),
    "redis": (("redis-server 8.*",), ("redis-server",)),
    "redis-6": (("redis-server 6.2.*",), ("redis-server",)),
    "postgresql": (("postgresql",), ("initdb", "postgres")),
    "compose": (("docker-compose",), ("docker-compose",)),
    "helm": (("kubernetes-helm",), ("helm",)),
    "curl": (("curl", "openssl"), ("curl", "openssl")),
}


def find_binary(name: str) -> Path:
    """From KUBEBUILDER_ASSETS or PATH; else from conda-forge, into the user's cache."""
    search = os.pathsep.join(filter(None, (os.environ.get("KUBEBUILDER_ASSETS"), os.environ.get("PATH"))))
    if found := shutil.which(name, path=search):
        return Path(found)
    return fetch_binary(name)


def fetch_binary(name: str, wanted: str = "") -> Path:
    """The conda-forge build, whatever the machine has. `wanted` picks among the groups that have it."""
    group, specs = next(
        (group, specs) for group, (specs, names) in _PACKAGES.items() if name in names and wanted in ("", group)
    )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "deadhead")
    prefix, complete = cache / group, cache / f"{group}.complete"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{group}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete.exists() and (prefix / "bin" / name).exists()):
            print(f"Fetching {group} from conda-forge into {prefix} (once)", file=sys.stderr)
            asyncio.run(_install(name, specs, prefix))
            complete.touch()
    return prefix / "bin" / name


async def _install(name: str, specs: tuple[str, ...], prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise DeadheadError(f"{name} is not on PATH: install it, or Deadhead's `sandbox` extra") from None
    try:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:
        raise DeadheadError(f"{name} is not on PATH, and could not be fetched: {error}") from None
