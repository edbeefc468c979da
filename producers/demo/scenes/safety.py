"""A wrong input meets the budget, and a kept shoot explains itself."""

from typing import Any

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, format_time
from deadhead.kube.objects import SHOOT, annotations
from deadhead.ledger.queue.job import Job, State
from deadhead.operations.jobs import job_json
from deadhead.safety.marks import KEEP_UNTIL
from deadhead.sandbox.garden import plant_shoot
from producers.cli.listing import print_jobs
from producers.demo.stage import Stage

ORDER = 100
BUDGET = 10
PROJECT = "garden-ci"


def prepare(stage: Stage) -> dict[str, Any]:
    stage.admin.namespace(PROJECT)
    return {"budget": {"shoots": BUDGET}, "shoots": {"namespaces": [PROJECT], "maxAge": "2s"}}


def play(stage: Stage) -> None:
    admin, ledger = stage.admin, stage.ledger
    stage.title("The budget, and why a shoot is kept")
    left = BUDGET - ledger.limits.spent("shoots", HOUR)
    stage.say(f"{left + 3} shoots turn stale at once, and {left} of this hour's {BUDGET} deletions are left.")
    for number in range(left + 3):
        plant_shoot(admin, PROJECT, f"ci-{number}")
    plant_shoot(admin, PROJECT, "release-test", annotations={KEEP_UNTIL: format_time(ledger.store.now() + 3 * DAY)})

    def held() -> list[Job]:
        return [job for job in ledger.jobs.having(State.HELD) if job.event.namespace == PROJECT]

    wait_for(lambda: len(admin.names(SHOOT, PROJECT)) == 4 and len(held()) == 3, "the breaker")
    print_jobs(map(job_json, held()))
    stage.command("explain", "shoot/release-test", "-n", PROJECT, "--cluster", "default")
    stage.check(
        "three shoots over budget are held, and not even annotated",
        lambda: sum(not annotations(shoot) for shoot in admin.cluster.list(SHOOT, PROJECT)) == 3,
    )
    stage.command("resume", "--budget", "shoots")
    stage.check("they went once a person said so", lambda: admin.names(SHOOT, PROJECT) == ["release-test"])
