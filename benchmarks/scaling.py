"""Deprovisioning 500 shoots through a broker stand-in that answers in 200 ms, at 1, 4 and 8 workers."""

import time
from functools import partial

from benchmarks.measure import alternate, sandbox, target, timed
from benchmarks.rig import running
from deadhead.base.processes import wait_for
from deadhead.kube.objects import SHOOT
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.garden import install_garden
from deadhead.sandbox.kyma import Broker, plant_kyma_shoot

SHOOTS, LATENCY, CONCURRENCY = 500, 0.2, 2


def main() -> None:
    with sandbox() as plane:
        install_garden(plane.admin)
        # One round: the broker's latency sets the pace, and a round takes minutes.
        seconds = alternate({f"{n} workers": partial(_retire, plane, n) for n in (1, 4, 8)}, rounds=1)
    target("speed-up at 4 workers", seconds["1 workers"] / seconds["4 workers"], at_least=3.5)
    target("speed-up at 8 workers", seconds["1 workers"] / seconds["8 workers"], at_least=7)


def _retire(plane: ControlPlane, workers: int) -> float:
    admin, project = plane.admin, plane.admin.namespace(f"garden-{workers}")
    with Broker(admin, latency=LATENCY) as broker:
        for shoot in in_parallel(lambda number: plant_kyma_shoot(admin, project, f"s{number}"), range(SHOOTS)):
            broker.add(shoot)
        shoots = {"namespaces": [project], "maxAge": "1ms", "kyma": {"brokerUrl": broker.url}}
        with running(plane, shoots=shoots) as (system, _):
            system.workers(workers, f"--concurrency={CONCURRENCY}")
            time.sleep(1)
            counts = system.ledger.jobs.counts

            def sweep() -> None:
                system.send("shoot.retire")
                wait_for(lambda: counts()["finished"] == SHOOTS + 1, "every job to finish", 900, interval=0.2)

            seconds = timed(sweep)
        assert not admin.names(SHOOT, project) and broker.started.total() == SHOOTS
    return seconds


if __name__ == "__main__":
    main()
