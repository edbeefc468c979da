"""What 10,000 waiting shoots cost while nothing changes: the watcher, a worker and Redis together."""

import time

from benchmarks.measure import sandbox, target
from benchmarks.rig import cpu_seconds, redis_megabytes, running
from deadhead.base.processes import wait_for
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.garden import install_garden, plant_shoot
from deadhead.schema.policy.general import Watch
from producers.watcher.reflector import SAFETY_SWEEP

SHOOTS, RESYNCS, PERIOD, QUIET = 10_000, 3, 30, 10


def main() -> None:
    shoots = {"namespaces": ["garden-dev"], "maxAge": "24h"}
    with sandbox() as plane, running(plane, shoots=shoots, watch={"resync": f"{PERIOD}s"}) as (system, redis):
        install_garden(plane.admin)
        project = plane.admin.namespace("garden-dev")
        in_parallel(lambda number: plant_shoot(plane.admin, project, f"s{number}"), range(SHOOTS))
        processes, jobs = (redis, system.worker(), system.watcher()), system.ledger.jobs

        def after_sweep(number: int) -> tuple[float, float, float]:
            def done() -> bool:
                return any(job.progress.passes >= number for job in jobs.having(State.FINISHED))

            wait_for(done, "a sweep", 120, interval=1)
            return time.monotonic(), cpu_seconds(*processes), redis_megabytes(system)

        # The first sweep writes every record, and may run into the first resync.
        began, cpu_before, memory_before = after_sweep(2)
        assert system.ledger.objects.counts().total() == SHOOTS
        time.sleep(QUIET)
        quiet_share = (cpu_seconds(*processes) - cpu_before) / QUIET
        ended, cpu_after, memory_after = after_sweep(2 + RESYNCS)
    per_resync = (cpu_after - cpu_before - quiet_share * (ended - began)) / RESYNCS
    print(f"  between resyncs: {quiet_share:.2%} of a core; one resync: {per_resync:.2f} s of CPU")
    print(f"  Redis: {memory_before:.1f} MB, and {memory_after:.1f} MB after {RESYNCS} resyncs")
    target("% of a core, with the default safety sweep", 100 * (quiet_share + per_resync / SAFETY_SWEEP[0]), at_most=2)
    target("% of a core, with a resync each ten minutes", 100 * (quiet_share + per_resync / Watch().resync), at_most=2)
    target("Redis after the resyncs over Redis before", memory_after / memory_before, at_most=1.02)


if __name__ == "__main__":
    main()
