"""Objects expire by kube-janitor's annotations."""

import time
from typing import Any

from deadhead.base.processes import wait_for
from deadhead.base.times import parse_time
from deadhead.features.expiry.ttl.rules import NOTIFIED
from deadhead.kube.mark_keys import JANITOR_TTL
from deadhead.kube.objects import CONFIG_MAP, Obj
from producers.demo.stage import DemoStage

ORDER = 80
NAMESPACE = "previews"


def prepare(stage: DemoStage) -> dict[str, Any]:
    stage.admin.namespace(NAMESPACE)
    _plant_config_map(stage, "fixtures", "forever")
    _plant_config_map(stage, "mistyped", "1h30m")  # A TTL has only one unit, so this one cannot be read.
    _plant_config_map(stage, "pr-7", "30m")
    _plant_config_map(stage, "pr-8", "2w")
    ttl_section = {"includeNamespaces": [NAMESPACE], "includeResources": ["configmaps"], "deleteNotification": "1h"}
    return {"ttl": ttl_section}


def play(stage: DemoStage) -> None:
    admin = stage.admin
    stage.title("Expiry by TTL")
    short_lived = _plant_config_map(stage, "pr-9", "2s")
    stage.say(f"ConfigMap pr-9 has just been made with {JANITOR_TTL}: 2s. It sleeps beside these:")
    stage.submit("object.expire", cluster="default", namespace=NAMESPACE)

    wait_for(lambda: not admin.get(short_lived), "pr-9 to expire", interval=0.005)
    created_at = parse_time(short_lived["metadata"]["creationTimestamp"]) or 0
    expired_at = created_at + 2
    stage.say(f"\npr-9 was gone {time.time() - expired_at:.2f} s after its expiry.")
    stage.check(
        "pr-9 has left a backup, and the others are still there",
        lambda: (
            stage.ledger.backups.has(short_lived["metadata"]["uid"])
            and admin.names(CONFIG_MAP, NAMESPACE) == ["fixtures", "mistyped", "pr-7", "pr-8"]
        ),
    )

    def warned_names() -> list[str]:
        config_maps = admin.cluster.list(CONFIG_MAP, NAMESPACE)
        return [obj["metadata"]["name"] for obj in config_maps if NOTIFIED in obj["metadata"]["annotations"]]

    stage.check("pr-7 alone, which has less than an hour left, bears a warning", lambda: warned_names() == ["pr-7"])


def _plant_config_map(stage: DemoStage, name: str, ttl: str) -> Obj:
    metadata = {"namespace": NAMESPACE, "name": name, "annotations": {JANITOR_TTL: ttl}}
    return stage.admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
