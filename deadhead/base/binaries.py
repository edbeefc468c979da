"""Finds the programs that the sandbox, the tests and the private Redis run.

A program that the machine lacks is fetched from conda-forge, once, into `~/.cache/deadhead/GROUP`. A group is a set of
packages that are installed together. The file `GROUP.complete` is written last, so an interrupted fetch is repeated.
"""

import asyncio
import fcntl
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from deadhead.base.errors import DeadheadError


class _Group(NamedTuple):
    """Conda packages that are installed into one folder, and the programs that they bring."""

    name: str
    packages: tuple[str, ...]
    programs: tuple[str, ...]


_GROUPS = (
    _Group(
        "kubernetes",
        packages=("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd 3.*"),
        programs=("etcd", "kube-apiserver", "kube-controller-manager", "kubectl"),
    ),
    _Group("redis", packages=("redis-server 8.*",), programs=("redis-server",)),
    _Group("redis-6", packages=("redis-server 6.2.*",), programs=("redis-server",)),
    _Group("postgresql", packages=("postgresql",), programs=("initdb", "postgres")),
    _Group("compose", packages=("docker-compose",), programs=("docker-compose",)),
    _Group("helm", packages=("kubernetes-helm",), programs=("helm",)),
    _Group("seaweedfs", packages=("seaweedfs",), programs=("weed",)),
    _Group("curl", packages=("curl", "openssl"), programs=("curl", "openssl")),
    _Group("jq", packages=("jq",), programs=("jq",)),
    _Group("nodejs", packages=("nodejs 22.*",), programs=("node", "npm")),
)


def find_binary(name: str) -> Path:
    """Look for a program in KUBEBUILDER_ASSETS and then on PATH, and fetch it if neither has it."""
    search_paths = [os.environ.get("KUBEBUILDER_ASSETS"), os.environ.get("PATH")]
    if installed := shutil.which(name, path=os.pathsep.join(filter(None, search_paths))):
        return Path(installed)
    return fetch_binary(name)


def fetch_binary(name: str, group_name: str = "") -> Path:
    """Return the conda-forge build of a program, even if the machine has another.

    Where several groups have the program, `group_name` chooses among them. The default is the first.
    """
    group = next(group for group in _GROUPS if name in group.programs and group_name in ("", group.name))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "deadhead")
    prefix = cache / group.name
    program = prefix / "bin" / name
    completion_mark = cache / f"{group.name}.complete"

    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{group.name}.lock").open("w") as lock_file:
        # Of several processes that start together, one fetches and the others wait. Closing the file ends the lock.
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not (completion_mark.exists() and program.exists()):
            print(f"Fetching {group.name} from conda-forge into {prefix} (once)", file=sys.stderr)
            # The caller's thread may have a running event loop, as that of a browser test has.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _install(name, group.packages, prefix)).result()
            completion_mark.touch()
    return program


async def _install(name: str, packages: tuple[str, ...], prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise DeadheadError(f"{name} is not on PATH: install it, or Deadhead's `sandbox` extra") from None
    try:
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:
        raise DeadheadError(f"{name} is not on PATH, and could not be fetched: {error}") from None
