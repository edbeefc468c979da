"""Real processes under seeded faults, judged by the API server's audit log and the stand-ins' call logs."""

import random
import time
from contextlib import ExitStack, suppress

from deadhead.base.errors import Transient
from deadhead.base.processes import wait_for
from deadhead.ledger.queue.job import State
from tests.chaos.faults import Rig, exceed_the_budget
from tests.chaos.world import World


def run(folder, seed, shoots, pods, patience, faults, sentinel=False):
    """A wave of that size for each fault. Returns the findings, and the seconds from each fault's end to its wave's."""
    recoveries = {}
    with ExitStack() as stack:
        world = World(folder, stack, shoots, pods, faults.index(exceed_the_budget), sentinel)
        rig = Rig(world, random.Random(seed), stack)

        def wave_is_gone():
            rig.supervise()
            with suppress(Transient):  # An API server that has just started turns lists away for a moment.
                return not world.left()

        for fault in faults:
            fault(rig)
            ended = time.monotonic()
            try:
                wait_for(wave_is_gone, "the wave to go", patience, interval=0.5)
            except Transient:
                jobs = [
                    (j.target, j.state, j.progress.step, j.summary)
                    for j in world.ledger.jobs.having(*State)
                    if not j.state.ended
                ]
                return [f"after {fault.__name__}, these are left: {sorted(world.left())[:20]}; jobs: {jobs[:20]}"], {}
            recoveries[fault.__name__] = time.monotonic() - ended
            print(f"{fault.__name__}: its wave was gone {recoveries[fault.__name__]:.1f} s later", flush=True)
            with suppress(Transient):
                wait_for(lambda: not world.owner.untold(world.to_be_told), "the owner to be told", 45, interval=0.2)
            if untold := world.owner.untold(world.to_be_told):
                rig.findings.append(f"after {fault.__name__}, the owner was not told of {len(untold)}: {untold[:8]}")
                print(rig.findings[-1], flush=True)
        print(world.summary())
        return [*world.findings(), *rig.findings], recoveries
