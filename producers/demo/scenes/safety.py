"""Too many shoots turn stale at once, and the budget holds the excess. `explain` says why another shoot is kept."""

from typing import Any

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, format_time
from deadhead.kube.mark_keys import KEEP_UNTIL
from deadhead.kube.objects import SHOOT, annotations
from deadhead.ledger.queue.job import Job, State
from deadhead.operations.jobs import job_json
from deadhead.sandbox.garden import plant_shoot
from producers.cli.views.jobs import print_jobs
from producers.demo.stage import DemoStage

ORDER = 100
BUDGET = 10
"""The shoots that may be deleted in an hour."""
OVER_BUDGET = 3
"""How many more shoots turn stale than the budget allows."""
PROJECT = "garden-ci"


def prepare(stage: DemoStage) -> dict[str, Any]:
    stage.admin.namespace(PROJECT)
    return {"budget": {"shoots": BUDGET}, "shoots": {"namespaces": [PROJECT], "maxAge": "2s"}}


def play(stage: DemoStage) -> None:
    admin = stage.admin
    ledger = stage.ledger

    def held_jobs() -> list[Job]:
        return [job for job in ledger.jobs.in_states(State.HELD) if job.event.namespace == PROJECT]

    def only_held_and_kept_shoots_remain() -> bool:
        return len(admin.names(SHOOT, PROJECT)) == OVER_BUDGET + 1 and len(held_jobs()) == OVER_BUDGET

    def count_unannotated_shoots() -> int:
        return sum(not annotations(shoot) for shoot in admin.cluster.list(SHOOT, PROJECT))

    stage.title("The budget, and why a shoot is kept")
    # Earlier scenes may have spent some of the budget.
    budget_left = BUDGET - ledger.limits.spent("shoots", HOUR)
    stale_count = budget_left + OVER_BUDGET
    stage.say(f"{stale_count} shoots turn stale at once, and {budget_left} of this hour's {BUDGET} deletions are left.")
    for number in range(stale_count):
        plant_shoot(admin, PROJECT, f"ci-{number}")
    plant_shoot(admin, PROJECT, "release-test", annotations={KEEP_UNTIL: format_time(ledger.store.now() + 3 * DAY)})

    wait_for(only_held_and_kept_shoots_remain, "the breaker")
    print_jobs(map(job_json, held_jobs()))
    stage.command("explain", "shoot/release-test", "-n", PROJECT, "--cluster", "default")
    # A shoot's deletion starts with Gardener's confirmation annotation, so a held shoot must not have that.
    stage.check(
        "three shoots over budget are held, and not even annotated", lambda: count_unannotated_shoots() == OVER_BUDGET
    )

    stage.command("resume", "--budget", "shoots")
    stage.check("they went once a person said so", lambda: admin.names(SHOOT, PROJECT) == ["release-test"])
