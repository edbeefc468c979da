"""Previews have owners, who are warned and can postpone."""

import time
from typing import Any

from deadhead.base.times import DAY, format_time, parse_time
from deadhead.kube.mark_keys import KEEP_UNTIL
from deadhead.kube.objects import Obj, annotations
from deadhead.operations.approvals import awaiting_approval
from deadhead.sandbox.kubevela import deployment
from deadhead.sandbox.web import Reply, Request, WebServer
from producers.demo.stage import DemoStage

ORDER = 95
TEAMS = {"preview-412": "shop", "preview-398": "payments"}
"""The team that owns each namespace."""
DEPLOYMENTS = (
    ("preview-412", "checkout", "preview"),
    ("preview-412", "search", "preview"),
    ("preview-412", "load-test", "abandoned"),
    ("preview-398", "ledger", "preview"),
    ("preview-398", "fraud-model", "shared"),
    ("preview-398", "settlement", "shared"),
    ("preview-398", "sandbox", "trial"),
)
"""The namespace and name of each Deployment, and its `use` label, which decides the rule that it falls under."""

_chat_messages: list[str] = []
"""What the stand-in for the shop team's chat has received. `prepare` starts that stand-in, and `play` reads this."""


def prepare(stage: DemoStage) -> dict[str, Any]:
    chat = stage.stack.enter_context(WebServer(_receive_chat_message))
    (stage.folder / "shop.url").write_text(chat.url)
    for namespace, team in TEAMS.items():
        stage.admin.namespace(namespace, labels={"team": team})

    scope = {"kinds": ["Deployment"], "namespaces": ["preview-*"]}
    return {
        "rules": [
            {"name": "previews", "after": "20h", "warnFor": "1d", **scope, "selector": "use=preview"},
            {"name": "abandoned-previews", "after": "0s", **scope, "selector": "use=abandoned"},
            {"name": "shared-services", "after": "0s", "approval": True, **scope, "selector": "use=shared"},
            {"name": "sandboxes", "after": "2d", "mode": "dry-run", **scope, "selector": "use=trial"},
        ],
        "owners": {"from": ["label:team"]},
        "notify": {"routes": [{"owners": ["shop"], "topics": ["warned"], "urlFile": "shop.url", "format": "slack"}]},
    }


def play(stage: DemoStage) -> None:
    stage.title('Owners are told, and can say "not yet" (the chat service is a stand-in)')
    deployments = {name: _plant_deployment(stage, namespace, name, use) for namespace, name, use in DEPLOYMENTS}
    stage.check("the shop team has been warned", lambda: any("checkout" in message for message in _chat_messages))
    stage.say(_chat_messages[0])

    stage.command("postpone", "deployment/checkout", "-n", "preview-412", "--cluster", "default", "--for", "3d")
    checkout = stage.admin.get(deployments["checkout"]) or {}
    kept_until = parse_time(annotations(checkout).get(KEEP_UNTIL)) or 0
    stage.check(f"checkout stays until {format_time(kept_until)}", lambda: kept_until > time.time() + 2 * DAY)

    stage.check("two deletions wait for approval", lambda: len(awaiting_approval(stage.ledger)) == 2)
    stage.command("objects", "--owner", "shop")
    stage.command("report", "--by", "owner", "--owner", "shop")


def _receive_chat_message(request: Request) -> Reply:
    _chat_messages.append(request.json()["text"])
    return Reply()


def _plant_deployment(stage: DemoStage, namespace: str, name: str, use: str) -> Obj:
    """Create a Deployment that requests CPU and memory, so that the report has something to count as freed."""
    manifest = deployment(namespace, name, replicas=2)
    [container] = manifest["spec"]["template"]["spec"]["containers"]
    container["resources"] = {"requests": {"cpu": "500m", "memory": "1Gi"}}
    # Only pods that are ready count. The label comes last, since a rule may take the Deployment at once.
    running = stage.admin.set_status(stage.admin.create(manifest), {"replicas": 2, "readyReplicas": 2})
    return stage.admin.patch(running, {"metadata": {"labels": {"use": use}}})
