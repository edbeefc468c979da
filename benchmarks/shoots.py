"""Shoots that one worker retires in a second, beside the first release; and a step's CPU, beside an empty task."""

import secrets
import time
from functools import partial
from pathlib import Path

from celery import Celery, chain

from benchmarks.measure import alternate, sandbox, target, timed
from benchmarks.rig import cpu_seconds, running
from deadhead.base.processes import python, wait_for
from deadhead.kube.objects import SHOOT
from deadhead.ledger import keys
from deadhead.ledger.store import FORMAT
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.garden import install_garden, plant_shoot
from tests.release import check_out

SHOOTS, STEPS_PER_CHAIN = 300, 3


def main() -> None:
    with sandbox() as plane:
        install_garden(plane.admin)
        release = check_out(version="0.1", folder=plane.folder / "release")
        assert release, "this checkout lacks the first release's commit"
        steps: list[float] = []
        rates = alternate(
            {"this version": partial(_retire, plane, {}, steps), "the release": partial(_retire, plane, release, [])},
            unit="shoots a second",
        )
        cpu = alternate({"a step": steps.pop, "an empty task": partial(_empty_task, plane)}, unit="ms of CPU")
    target("shoots a second, over the release's", rates["this version"] / rates["the release"], at_least=2)
    target("a step's CPU, over an empty task's", cpu["a step"] / cpu["an empty task"], at_most=2)


def _retire(plane: ControlPlane, env: dict[str, str], steps: list[float]) -> float:
    """Adds to `steps` all of the worker's CPU, over the number of its tasks."""
    project = plane.admin.namespace(f"garden-{secrets.token_hex(4)}")
    in_parallel(lambda number: plant_shoot(plane.admin, project, f"s{number}"), range(SHOOTS))
    with running(plane, shoots={"namespaces": [project], "maxAge": "1ms"}) as (system, redis):
        stored = system.ledger.store.redis
        stored.set(keys.FORMAT, 1 if env else FORMAT)
        finished = "deadhead:jobs:finished" if env else keys.JOBS_IN_STATE.of("finished")
        worker = system.worker(env=env)
        time.sleep(1)

        def sweep() -> None:
            system.send("shoot.retire")
            wait_for(lambda: stored.zcard(finished) > SHOOTS, "every job to finish", 900, 0.1)

        before, seconds = cpu_seconds(worker), timed(sweep)
        used = cpu_seconds(worker) - before
        with Celery(broker=redis.url) as app:
            steps.append(1000 * used / _tasks_run(app))
    assert not plane.admin.names(SHOOT, project)
    return SHOOTS / seconds


def _empty_task(plane: ControlPlane) -> float:
    with running(plane) as (system, redis), Celery(broker=redis.url) as app:
        command = python("celery", "-A", "benchmarks.empty_tasks", "worker", "--without-mingle")
        worker = system.start("empty", command, {"PYTHONPATH": str(Path(__file__).parents[1])})
        worker.wait_until(lambda: app.control.ping(limit=1))
        before = cpu_seconds(worker)
        for _ in range(SHOOTS):
            chain(app.signature("nothing", immutable=True) for _ in range(STEPS_PER_CHAIN)).apply_async()
        wait_for(lambda: _tasks_run(app) == SHOOTS * STEPS_PER_CHAIN, "the empty tasks", 300, 1)
        return 1000 * (cpu_seconds(worker) - before) / (SHOOTS * STEPS_PER_CHAIN)


def _tasks_run(app: Celery) -> int:
    return sum(sum(each["total"].values()) for each in app.control.inspect(limit=1, timeout=20).stats().values())


if __name__ == "__main__":
    main()
