"""Stale shoots are confirmed and deleted, and protected ones stay."""

from typing import Any

from deadhead.base.processes import wait_for
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import SHOOT
from deadhead.sandbox.garden import plant_shoot
from producers.demo.stage import DemoStage

ORDER = 20
PROJECT = "garden-dev"


def prepare(stage: DemoStage) -> dict[str, Any]:
    admin = stage.admin
    admin.namespace(PROJECT)
    plant_shoot(admin, PROJECT, "forgotten", finalizers=["gardener"])
    plant_shoot(admin, PROJECT, "owned", labels={"owner.do-not-delete": "true"})
    plant_shoot(admin, PROJECT, "precious", annotations={KEEP: "true"})
    return {"shoots": {"namespaces": [PROJECT], "maxAge": "2s"}}


def play(stage: DemoStage) -> None:
    stage.title("Stale shoots (Gardener is a stand-in; its confirmation rule is enforced by admission)")
    wait_for(lambda: "forgotten" not in stage.admin.names(SHOOT, PROJECT), "the stale shoot to go")
    stage.show_writes(PROJECT)

    stage.say("\nThese are as old, and stay:")
    stage.submit("shoot.retire", namespace=PROJECT)
    stage.check(
        "only the protected shoots are left", lambda: stage.admin.names(SHOOT, PROJECT) == ["owned", "precious"]
    )
