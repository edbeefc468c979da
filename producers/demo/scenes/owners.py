"""Previews have owners, who are warned and can postpone. It leaves something on each page of the console."""

import time
from typing import Any

from deadhead.base.times import DAY, format_time, parse_time
from deadhead.kube.objects import Obj, annotations
from deadhead.operations.approvals import awaiting_approval
from deadhead.safety.marks import KEEP_UNTIL
from deadhead.sandbox.kubevela import deployment
from deadhead.sandbox.web import Reply, Request, WebServer
from producers.demo.stage import Stage

ORDER = 95
PREVIEWS = {
    ("preview-412", "shop"): {"checkout": "preview", "search": "preview", "load-test": "abandoned"},
    ("preview-398", "payments"): {
        "ledger": "preview",
        "fraud-model": "shared",
        "settlement": "shared",
        "sandbox": "trial",
    },
}
_messages: list[str] = []


def prepare(stage: Stage) -> dict[str, Any]:
    (stage.folder / "shop.url").write_text(stage.stack.enter_context(WebServer(_take)).url)
    for namespace, team in PREVIEWS:
        stage.admin.namespace(namespace, labels={"team": team})
    terms: dict[str, Obj] = {
        "preview": {"name": "previews", "after": "20h", "warnFor": "1d"},
        "abandoned": {"name": "abandoned-previews", "after": "0s"},
        "shared": {"name": "shared-services", "after": "0s", "approval": True},
        "trial": {"name": "sandboxes", "after": "2d", "mode": "dry-run"},
    }
    place = {"kinds": ["Deployment"], "namespaces": ["preview-*"]}
    return {
        "rules": [each | place | {"selector": f"use={use}"} for use, each in terms.items()],
        "owners": {"from": ["label:team"]},
        "notify": {"routes": [{"owners": ["shop"], "topics": ["warned"], "urlFile": "shop.url", "format": "slack"}]},
    }


def play(stage: Stage) -> None:
    stage.title('Owners are told, and can say "not yet" (the chat service is a stand-in)')
    made = {
        name: _plant(stage, namespace, name, use)
        for (namespace, _), its in PREVIEWS.items()
        for name, use in its.items()
    }
    stage.check("the shop team has been warned", lambda: any("checkout" in each for each in _messages))
    stage.say(_messages[0])
    stage.command("postpone", "deployment/checkout", "-n", "preview-412", "--cluster", "default", "--for", "3d")
    until = parse_time(annotations(stage.admin.get(made["checkout"]) or {}).get(KEEP_UNTIL)) or 0
    stage.check(f"checkout stays until {format_time(until)}", lambda: until > time.time() + 2 * DAY)
    stage.check("two deletions wait for approval", lambda: len(awaiting_approval(stage.ledger)) == 2)
    stage.command("objects", "--owner", "shop")
    stage.command("report", "--by", "owner", "--owner", "shop")


def _take(call: Request) -> Reply:
    _messages.append(call.json()["text"])
    return Reply()


def _plant(stage: Stage, namespace: str, name: str, use: str) -> Obj:
    manifest = deployment(namespace, name, 2)
    manifest["metadata"]["labels"] = {"use": use}
    manifest["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "500m", "memory": "1Gi"}}
    return stage.admin.create(manifest)
