"""A Tanka environment is applied, loses an object, and is pruned."""

from typing import Any

import yaml

from deadhead.features.tanka.request import LABEL
from deadhead.kube.objects import CONFIG_MAP, Obj
from producers.demo.stage import Stage

ORDER = 60

_LABEL_VALUE = "ef8004c80176691d8a0f3688c077aa401e0b6083174fa72e"


def _config_map(namespace: str, name: str) -> Obj:
    metadata = {"namespace": namespace, "name": name, "labels": {LABEL: _LABEL_VALUE}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"colour": "blue"}}


def prepare(stage: Stage) -> dict[str, Any]:
    admin, export = stage.admin, stage.folder / "export"
    export.mkdir()
    for name in ("settings", "old-banner"):
        manifest = _config_map(admin.namespace("storefront"), name)
        (export / f"v1.ConfigMap-{name}.yaml").write_text(yaml.safe_dump(manifest))
    # Another repository with the same layout has the same label.
    namesake = _config_map(admin.namespace("other-team"), "theirs")
    namesake["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    admin.create(namesake)
    stage.grant("storefront", ("get", "create", "patch", "delete"), CONFIG_MAP)
    return {"environments": {"clusters": ["default"]}}


def play(stage: Stage) -> None:
    admin, export = stage.admin, stage.folder / "export"
    stage.title("A Tanka environment")
    stage.command("apply", str(export), "--yes")
    stage.check(
        "both ConfigMaps are there", lambda: admin.names(CONFIG_MAP, "storefront") == ["old-banner", "settings"]
    )
    stage.say("\nOne of them leaves the environment.")
    (export / "v1.ConfigMap-old-banner.yaml").unlink()
    stage.command("prune", str(export), "--yes")
    stage.check(
        "the orphan is gone, and another team's object with the same label is not",
        lambda: (
            (admin.names(CONFIG_MAP, "storefront"), admin.names(CONFIG_MAP, "other-team")) == (["settings"], ["theirs"])
        ),
    )
