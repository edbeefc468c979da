"""Keeps a long-running process's memory close to what it uses.

The C library holds on to memory that Python has freed, in one pool for each of many threads. So without this, a
process would stay as large as its largest list has made it. Where the C library is not glibc, nothing is done.
"""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_ARENA_MAX = -8
"""The number of `mallopt`'s setting for how many pools there may be, from <malloc.h>."""

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_one_pool_between_threads() -> None:
    """Call this before any thread starts. Python's threads take turns anyway, so more pools would gain nothing."""
    if _glibc:
        _glibc.mallopt(_M_ARENA_MAX, 1)


def give_back_free_memory() -> None:
    """Return unused memory to the system. That takes some milliseconds, so call it when a spell of work has ended."""
    gc.collect()
    if _glibc:
        _glibc.malloc_trim(0)


@contextmanager
def without_importing(package: str) -> Iterator[None]:
    """Make a package look absent within the block, so that a library which could do without it does not load it."""
    if package in sys.modules:
        yield
        return
    sys.modules[package] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[package]
