"""The watcher and a worker at 10,000 and at 100,000 pods, of which one in twenty is stale."""

import time

from benchmarks.measure import alternate, sandbox, target
from benchmarks.rig import clone_pods, peak_megabytes, running
from deadhead.base.processes import wait_for
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.control_plane import ControlPlane

SIZES = (10_000, 100_000)
STALE_SHARE = 20


def main() -> None:
    peaks: dict[str, float] = {}

    def case(plane: ControlPlane, size: int) -> float:
        """From the watcher's first sync until every stale pod is deleted and every job has ended."""
        clone_pods(plane, "apps", EVICTED, size // STALE_SHARE)
        with running(plane, pods={}) as (system, _):
            processes = system.worker(), system.watcher()
            began, ledger = time.perf_counter(), system.ledger

            def swept() -> bool:
                busy = any(count for state, count in ledger.jobs.counts().items() if state.active)
                return ledger.totals.outcomes().get(("pods.collect", "deleted")) == size // STALE_SHARE and not busy

            wait_for(swept, "the sweep", 900)
            seconds = time.perf_counter() - began
            for each in processes:
                name = f"{each.name} at {size:,} pods"
                peaks[name] = max(peaks.get(name, 0), peak_megabytes(each))
        return seconds

    with sandbox() as small, sandbox() as large:
        planes = dict(zip(SIZES, (small, large), strict=True))
        for size, plane in planes.items():
            clone_pods(plane, "apps", {"phase": "Running"}, size - size // STALE_SHARE)
        few, many = alternate({f"{size:,} pods": lambda size=size: case(planes[size], size) for size in SIZES}).values()
    for name, megabytes in peaks.items():
        target(f"peak MB of the {name}", megabytes, at_most=200)
    target("time at 100,000 over time at 10,000", many / few, at_most=12)


if __name__ == "__main__":
    main()
