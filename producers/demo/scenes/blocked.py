"""Missing evidence blocks a deletion, which names its remedy and goes on once the cause has gone."""

from typing import Any

from deadhead.base.processes import wait_for
from deadhead.kube.objects import CONFIG_MAP
from producers.demo.stage import DemoStage

ORDER = 87
NAMESPACE = "builds"


def prepare(stage: DemoStage) -> dict[str, Any]:
    stage.admin.namespace(NAMESPACE)
    rule = {"name": "old-builds", "kinds": ["cm"], "namespaces": [NAMESPACE], "selector": "build", "after": "0s"}
    return {"rules": [rule]}


def play(stage: DemoStage) -> None:
    admin = stage.admin

    def builds() -> list[str]:
        return admin.names(CONFIG_MAP, NAMESPACE)

    stage.title("Missing evidence blocks a deletion")

    with admin.api_that_is_down("metrics.k8s.io"):
        _plant_build(stage, "build-1")
        stage.check("the metrics API is down, but it stores nothing, so build-1 has gone", lambda: not builds())

    with admin.api_that_is_down("backups.example.com"):
        stage.say("Now an add-on's API is down. One of its objects could be marked keep, and depend on build-2.")
        _plant_build(stage, "build-2")
        wait_for(lambda: any(stage.ledger.objects.listed({"state": ["blocked"]})), "a worker to look at build-2")
        stage.command("explain", "cm/build-2", "-n", NAMESPACE, "--cluster", "default", status=1)
        stage.check("build-2 is blocked, and still there", lambda: builds() == ["build-2"])

    stage.check("that APIService was removed, and build-2 went by itself", lambda: not builds())


def _plant_build(stage: DemoStage, name: str) -> None:
    metadata = {"namespace": NAMESPACE, "name": name, "labels": {"build": name}}
    stage.admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
