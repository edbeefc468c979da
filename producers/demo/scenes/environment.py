"""A Tanka environment is applied, loses an object, and is pruned."""

from typing import Any

import yaml

from deadhead.features.tanka.request import LABEL
from deadhead.kube.objects import CONFIG_MAP, Obj
from producers.demo.stage import DemoStage

ORDER = 60

_ENVIRONMENT_LABEL = "ef8004c80176691d8a0f3688c077aa401e0b6083174fa72e"
"""Tanka labels each object with a hash of its environment's name and path."""


def prepare(stage: DemoStage) -> dict[str, Any]:
    admin = stage.admin
    admin.namespace("storefront")
    export = stage.folder / "export"
    export.mkdir()
    for name in ("settings", "old-banner"):
        (export / f"v1.ConfigMap-{name}.yaml").write_text(yaml.safe_dump(_config_map("storefront", name)))

    # Another repository with the same layout gets the same label. Its object must survive the prune.
    foreign = _config_map(admin.namespace("other-team"), "theirs")
    foreign["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    admin.create(foreign)

    stage.grant("storefront", ("get", "create", "patch", "delete"), CONFIG_MAP)
    return {"environments": {"clusters": ["default"]}}


def play(stage: DemoStage) -> None:
    export = stage.folder / "export"

    def config_maps(namespace: str) -> list[str]:
        return stage.admin.names(CONFIG_MAP, namespace)

    stage.title("A Tanka environment")
    stage.command("apply", str(export), "--yes")
    stage.check("both ConfigMaps are there", lambda: config_maps("storefront") == ["old-banner", "settings"])

    stage.say("\nOne of them leaves the environment.")
    (export / "v1.ConfigMap-old-banner.yaml").unlink()
    stage.command("prune", str(export), "--yes")
    stage.check(
        "the orphan is gone, and another team's object with the same label is not",
        lambda: config_maps("storefront") == ["settings"] and config_maps("other-team") == ["theirs"],
    )


def _config_map(namespace: str, name: str) -> Obj:
    metadata = {"namespace": namespace, "name": name, "labels": {LABEL: _ENVIRONMENT_LABEL}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"colour": "blue"}}
