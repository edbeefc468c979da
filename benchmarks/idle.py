"""Measures what 10,000 waiting shoots cost while nothing changes: the watcher, a worker and Redis together.

There is no baseline: the target is a share of one core. Real resyncs are too far apart to wait for, so the policy asks
for one every 30 s. The benchmark measures the CPU between two resyncs and the CPU of one resync, and then spreads the
latter over a real period. It also checks that the resyncs do not make Redis grow.
"""

import time
from typing import NamedTuple

from benchmarks.measure import report_target, sandbox
from benchmarks.rig import cpu_seconds, fresh_system, redis_megabytes
from deadhead.base.processes import wait_for
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.garden import install_garden, plant_shoot
from deadhead.schema.policy.general import Watch
from producers.watcher.reflector import SAFETY_SWEEP

SHOOTS = 10_000
RESYNCS = 3
"""The number of resyncs over which the CPU of one is averaged."""
RESYNC_PERIOD = 30
"""Seconds from one resync to the next."""
QUIET_PERIOD = 10
"""Seconds over which the CPU between resyncs is measured. They must end before the next resync starts."""


class Reading(NamedTuple):
    """What had been used when a sweep ended. `main` compares two readings."""

    taken_at: float
    cpu_seconds: float
    redis_megabytes: float


def main() -> None:
    shoots = {"namespaces": ["garden-dev"], "maxAge": "24h"}
    with (
        sandbox() as plane,
        fresh_system(plane, shoots=shoots, watch={"resync": f"{RESYNC_PERIOD}s"}) as (system, redis),
    ):
        install_garden(plane.admin)
        project = plane.admin.namespace("garden-dev")
        in_parallel(lambda number: plant_shoot(plane.admin, project, f"s{number}"), range(SHOOTS))
        processes = (redis, system.worker(), system.watcher())
        jobs = system.ledger.jobs

        def read_after_sweep(number: int) -> Reading:
            def has_ended() -> bool:
                return any(job.progress.passes >= number for job in jobs.in_states(State.FINISHED))

            wait_for(has_ended, "a sweep", 120, interval=1)
            return Reading(time.monotonic(), cpu_seconds(*processes), redis_megabytes(system))

        # Start after the second sweep. The first writes every record, and may run into the first resync.
        before = read_after_sweep(2)
        assert system.ledger.objects.counts().total() == SHOOTS
        time.sleep(QUIET_PERIOD)
        quiet_share = (cpu_seconds(*processes) - before.cpu_seconds) / QUIET_PERIOD
        after = read_after_sweep(2 + RESYNCS)

    cpu_without_resyncs = quiet_share * (after.taken_at - before.taken_at)
    cpu_per_resync = (after.cpu_seconds - before.cpu_seconds - cpu_without_resyncs) / RESYNCS
    print(f"  between resyncs: {quiet_share:.2%} of a core; one resync: {cpu_per_resync:.2f} s of CPU")
    print(f"  Redis: {before.redis_megabytes:.1f} MB, and {after.redis_megabytes:.1f} MB after {RESYNCS} resyncs")

    def percent_of_a_core(resync_period: float) -> float:
        return 100 * (quiet_share + cpu_per_resync / resync_period)

    shortest_safety_sweep_period = SAFETY_SWEEP[0]
    report_target(
        "% of a core, with the default safety sweep", percent_of_a_core(shortest_safety_sweep_period), at_most=2
    )
    report_target("% of a core, with a resync each ten minutes", percent_of_a_core(Watch().resync), at_most=2)
    report_target(
        "Redis after the resyncs over Redis before", after.redis_megabytes / before.redis_megabytes, at_most=1.02
    )


if __name__ == "__main__":
    main()
