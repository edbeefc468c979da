"""Measures the time of a sweep, and the peak memory of the watcher and a worker, at 100,000 pods beside 10,000.

Each size has a sandbox of its own, whose running pods stay for all rounds. Every round plants the stale pods anew,
which are one in twenty, and starts a fresh Redis, worker and watcher.
"""

import time
from collections.abc import Callable
from functools import partial

from benchmarks.measure import report_target, run_in_turns, sandbox
from benchmarks.rig import clone_pods, fresh_system, peak_megabytes
from deadhead.base.processes import wait_for
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.control_plane import ControlPlane

SIZES = (10_000, 100_000)
STALE_ONE_IN = 20


def main() -> None:
    peaks: dict[str, float] = {}
    with sandbox() as small_plane, sandbox() as large_plane:
        cases: dict[str, Callable[[], float]] = {}
        for size, plane in zip(SIZES, (small_plane, large_plane), strict=True):
            clone_pods(plane, "apps", {"phase": "Running"}, size - size // STALE_ONE_IN)
            cases[f"{size:,} pods"] = partial(_time_sweep, plane, size, peaks)
        small_seconds, large_seconds = run_in_turns(cases).values()
    for name, megabytes in peaks.items():
        report_target(f"peak MB of the {name}", megabytes, at_most=200)
    report_target("time at 100,000 over time at 10,000", large_seconds / small_seconds, at_most=12)


def _time_sweep(plane: ControlPlane, size: int, peaks: dict[str, float]) -> float:
    """Return the seconds from the watcher's first sync until every stale pod is deleted and every job has ended.

    Also update `peaks`, which has the most megabytes that each process has used at each size, in any round.
    """
    stale = size // STALE_ONE_IN
    clone_pods(plane, "apps", EVICTED, stale)
    with fresh_system(plane, pods={}) as (system, _):
        processes = (system.worker(), system.watcher())
        began = time.perf_counter()
        ledger = system.ledger

        def is_swept() -> bool:
            is_busy = any(count for state, count in ledger.jobs.counts().items() if state.active)
            deleted = ledger.totals.outcomes().get(("pods.collect", "deleted"))
            return deleted == stale and not is_busy

        wait_for(is_swept, "the sweep", 900)
        seconds = time.perf_counter() - began
        for process in processes:
            name = f"{process.name} at {size:,} pods"
            peaks[name] = max(peaks.get(name, 0), peak_megabytes(process))
    return seconds


if __name__ == "__main__":
    main()
