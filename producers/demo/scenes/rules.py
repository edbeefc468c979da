"""A rule counts from its first match, warns, and waits for its schedule."""

import time
from typing import Any

from deadhead.base.times import DAY, format_time
from deadhead.kube.objects import CONFIG_MAP
from producers.demo.stage import DemoStage

ORDER = 85


def prepare(stage: DemoStage) -> dict[str, Any]:
    stage.admin.namespace("reviews")
    is_closed = "object.?data.?state.orValue('') == 'closed'"
    closed_reviews = {"kinds": ["cm"], "namespaces": ["reviews"], "when": is_closed}
    now = time.time()
    freeze = {"from": format_time(now - DAY), "until": format_time(now + DAY), "reason": "release week"}
    return {
        "rules": [
            {"name": "closed-reviews", **closed_reviews, "selector": "!release", "after": "2s", "warnFor": "1s"},
            {
                "name": "release-reviews",
                **closed_reviews,
                "selector": "release",
                "after": "0s",
                "schedule": {"freezes": [freeze]},
            },
        ]
    }


def play(stage: DemoStage) -> None:
    stage.title("Rules: a review goes 2 s after it is closed, with a warning, and never in a freeze")
    _plant_review(stage, "pr-1", "closed", labels={})
    _plant_review(stage, "pr-2", "open", labels={})
    _plant_review(stage, "pr-3", "closed", labels={"release": "true"})

    stage.check("the closed one is gone", lambda: stage.admin.names(CONFIG_MAP, "reviews") == ["pr-2", "pr-3"])
    stage.show_writes("reviews")
    for name in ("pr-2", "pr-3"):
        stage.command("explain", f"cm/{name}", "-n", "reviews", "--cluster", "default")


def _plant_review(stage: DemoStage, name: str, state: str, labels: dict[str, str]) -> None:
    metadata = {"namespace": "reviews", "name": name, "labels": labels}
    stage.admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"state": state}})
