"""Stale shoots are confirmed and deleted, and protected ones stay."""

from typing import Any

from deadhead.base.processes import wait_for
from deadhead.kube.objects import SHOOT
from deadhead.safety.marks import KEEP
from deadhead.sandbox.garden import plant_shoot
from producers.demo.stage import Stage

ORDER = 20


def prepare(stage: Stage) -> dict[str, Any]:
    admin, project = stage.admin, stage.admin.namespace("garden-dev")
    plant_shoot(admin, project, "forgotten", finalizers=["gardener"])
    plant_shoot(admin, project, "owned", labels={"owner.do-not-delete": "true"})
    plant_shoot(admin, project, "precious", annotations={KEEP: "true"})
    return {"shoots": {"namespaces": [project], "maxAge": "2s"}}


def play(stage: Stage) -> None:
    stage.title("Stale shoots (Gardener is a stand-in; its confirmation rule is enforced by admission)")
    wait_for(lambda: "forgotten" not in stage.admin.names(SHOOT, "garden-dev"), "the stale shoot to go")
    stage.show_writes("garden-dev")
    stage.say("\nThese are as old, and stay:")
    stage.submit("shoot.retire", namespace="garden-dev")
    stage.check(
        "only the protected shoots are left", lambda: stage.admin.names(SHOOT, "garden-dev") == ["owned", "precious"]
    )
