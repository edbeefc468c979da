"""Keeps the threads of a busy process on one core.

Python's threads take turns at the GIL, so a second core gains them little. It costs much, though: a thread gives the
GIL up at every read and write, and a thread on another core is then woken to take it. On one core, the first thread
simply runs on until it has to wait. That saves a busy worker about a third of its CPU time.

No core is fixed, or two workers on one host might share a core while others are free. One thread stays free to run
anywhere. The kernel wakes it on a core that has room, and the other threads follow it there.

Only Linux lets a process choose its cores. Elsewhere nothing is done.
"""

import ctypes
import os
import sys
import threading
import time
from contextlib import suppress

BUSY = 0.2
"""The share of a core from which a process counts as busy. Below it, a thread is better off on any free core."""


class CoreKeeper:
    """Gathers and frees the threads of this process. One thread makes all calls, several times a second under load."""

    def __init__(self) -> None:
        self._last_call_at = time.monotonic()
        self._cpu_time_at_last_call = time.process_time()
        self._core: int | None = None
        """The core on which the other threads are kept, if they are."""

    def adjust(self) -> None:
        """Move the other threads to the calling thread's core if the process has been busy, or else free them."""
        if sys.platform != "linux":
            return
        core = ctypes.CDLL(None).sched_getcpu() if self._has_been_busy() else None
        if core == self._core:
            return
        self._core = core
        # The calling thread is never confined, so it still has all the cores that the process was given.
        cores = os.sched_getaffinity(0) if core is None else {core}
        for thread in threading.enumerate():
            if thread.native_id and thread is not threading.current_thread():
                with suppress(OSError):  # The thread has ended, or a sandbox does not allow the call.
                    os.sched_setaffinity(thread.native_id, cores)

    def _has_been_busy(self) -> bool:
        now, cpu_time = time.monotonic(), time.process_time()
        is_busy = cpu_time - self._cpu_time_at_last_call > BUSY * (now - self._last_call_at)
        self._last_call_at, self._cpu_time_at_last_call = now, cpu_time
        return is_busy
