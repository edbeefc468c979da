"""A rule counts from its first match, warns, and waits for its schedule."""

import time
from typing import Any

from deadhead.base.times import DAY, format_time
from deadhead.kube.objects import CONFIG_MAP
from producers.demo.stage import Stage

ORDER = 85


def prepare(stage: Stage) -> dict[str, Any]:
    stage.admin.namespace("reviews")
    closed = {"kinds": ["cm"], "namespaces": ["reviews"], "when": "object.?data.?state.orValue('') == 'closed'"}
    freeze = {"from": format_time(time.time() - DAY), "until": format_time(time.time() + DAY), "reason": "release week"}
    return {
        "rules": [
            {"name": "closed-reviews", **closed, "selector": "!release", "after": "2s", "warnFor": "1s"},
            {
                "name": "release-reviews",
                **closed,
                "selector": "release",
                "after": "0s",
                "schedule": {"freezes": [freeze]},
            },
        ]
    }


def play(stage: Stage) -> None:
    admin = stage.admin
    stage.title("Rules: a review goes 2 s after it is closed, with a warning, and never in a freeze")
    for name, state, labels in (("pr-1", "closed", {}), ("pr-2", "open", {}), ("pr-3", "closed", {"release": "true"})):
        metadata = {"namespace": "reviews", "name": name, "labels": labels}
        admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"state": state}})
    stage.check("the closed one is gone", lambda: admin.names(CONFIG_MAP, "reviews") == ["pr-2", "pr-3"])
    stage.show_writes("reviews")
    for name in ("pr-2", "pr-3"):
        stage.command("explain", f"cm/{name}", "-n", "reviews", "--cluster", "default")
