"""Runs Deadhead's real processes under seeded faults, and checks that no work is lost and nothing else is touched.

Each fault plants a *wave*: objects that must go, for every feature that deletes, and bystanders that must stay. The
fault strikes while the wave is being deleted, and the run then waits for the wave to go. In the end, the run is judged
by the API server's audit log and the stand-ins' call logs, and not by what Deadhead says of itself. Each thing that
went wrong is a *finding*, which is one line of text.

Start with `run`. `world` has the clusters, the waves and the judgement, `rig` has Deadhead's processes, `faults` has
the faults, and `owners` receives Deadhead's messages. `__main__` is the full run, and a short one is in e2e.
"""

import random
import time
from contextlib import ExitStack, suppress

from deadhead.base.errors import Transient
from deadhead.base.processes import wait_for
from deadhead.ledger.queue.job import State
from tests.chaos.faults import exceed_the_budget
from tests.chaos.rig import Rig
from tests.chaos.world import World


def run(folder, seed, shoots, pods, patience, faults, sentinel=False):
    """Inject each fault in turn, with a wave of this many shoots and pods that has `patience` seconds to go.

    Return the findings and, by each fault's name, the seconds from the fault's end until its wave was gone. `faults`
    must include `exceed_the_budget`: the budgets are exactly enough for the waves before that one.
    """
    recoveries = {}
    with ExitStack() as stack:
        world = World(folder, stack, shoots, pods, budgeted_waves=faults.index(exceed_the_budget), sentinel=sentinel)
        rig = Rig(world, random.Random(seed), stack)

        def wave_is_gone():
            rig.restart_crashed_processes()
            with suppress(Transient):  # An API server that has just started turns lists away for a moment.
                return not world.doomed_left()

        for fault in faults:
            name = fault.__name__
            fault(rig)
            ended_at = time.monotonic()
            try:
                wait_for(wave_is_gone, "the wave to go", patience, interval=0.5)
            except Transient:
                return [_describe_what_is_left(world, name)], {}
            recoveries[name] = time.monotonic() - ended_at
            print(f"{name}: its wave was gone {recoveries[name]:.1f} s later", flush=True)
            _check_that_the_owner_is_told(rig, name)
        print(world.summary())
        return [*world.findings(), *rig.findings], recoveries


def _describe_what_is_left(world, fault_name):
    """Return the finding for a wave that did not go, with its first objects and the first unfinished jobs."""
    unfinished = [job for job in world.ledger.jobs.in_states(*State) if not job.state.ended]
    jobs = [(job.target, job.state, job.progress.step, job.summary) for job in unfinished]
    return f"after {fault_name}, these are left: {sorted(world.doomed_left())[:20]}; jobs: {jobs[:20]}"


def _check_that_the_owner_is_told(rig, fault_name):
    """Add a finding unless the owner soon hears of every deletion in the latest wave."""
    world = rig.world
    with suppress(Transient):
        wait_for(lambda: not world.owner.untold(world.to_be_told), "the owner to be told", 45, interval=0.2)
    untold = world.owner.untold(world.to_be_told)
    if untold:
        finding = f"after {fault_name}, the owner was not told of {len(untold)}: {untold[:8]}"
        rig.findings.append(finding)
        print(finding, flush=True)
