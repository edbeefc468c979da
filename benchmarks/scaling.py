"""Measures how much faster 4 and 8 workers deprovision 500 shoots than one worker does.

The shoots go through a stand-in for the Kyma broker that takes 200 ms to answer, and each worker has only two slots. So
the work waits for the broker more than for the CPU, and can scale on a machine with few cores.
"""

import time
from functools import partial

from benchmarks.measure import report_target, run_in_turns, sandbox, timed
from benchmarks.rig import fresh_system
from deadhead.base.processes import wait_for
from deadhead.kube.objects import SHOOT
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.garden import install_garden
from deadhead.sandbox.kyma import BrokerStandIn, plant_kyma_shoot

SHOOTS = 500
LATENCY = 0.2
"""Seconds that the Kyma broker takes to answer."""
CONCURRENCY = 2
"""The slots of each worker."""


def main() -> None:
    with sandbox() as plane:
        install_garden(plane.admin)
        # One round: the broker's latency sets the pace, and a round takes minutes.
        seconds = run_in_turns({f"{count} workers": partial(_retire, plane, count) for count in (1, 4, 8)}, rounds=1)
    report_target("speed-up at 4 workers", seconds["1 workers"] / seconds["4 workers"], at_least=3.5)
    report_target("speed-up at 8 workers", seconds["1 workers"] / seconds["8 workers"], at_least=7)


def _retire(plane: ControlPlane, workers: int) -> float:
    """Plant the shoots, and return the seconds that this many workers take to retire them."""
    admin = plane.admin
    project = admin.namespace(f"garden-{workers}")
    with BrokerStandIn(admin, latency=LATENCY) as broker:
        planted = in_parallel(lambda number: plant_kyma_shoot(admin, project, f"s{number}"), range(SHOOTS))
        for shoot in planted:
            broker.add(shoot)
        shoots = {"namespaces": [project], "maxAge": "1ms", "kyma": {"brokerUrl": broker.url}}
        with fresh_system(plane, shoots=shoots) as (system, _):
            system.workers(workers, f"--concurrency={CONCURRENCY}")
            time.sleep(1)  # Let the workers finish starting.
            job_counts = system.ledger.jobs.counts

            def sweep() -> None:
                system.send("shoot.retire")
                # Each shoot has a job, and the sweep is one more.
                wait_for(lambda: job_counts()["finished"] == SHOOTS + 1, "every job to finish", 900, interval=0.2)

            seconds = timed(sweep)
        assert not admin.names(SHOOT, project)
        assert broker.started.total() == SHOOTS
    return seconds


if __name__ == "__main__":
    main()
