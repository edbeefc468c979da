"""Makes the sandbox look like a fleet that four teams use, for `deadhead demo --keep`.

No record is written by hand. This plants objects and acts as their owners would, and the workers do the rest, until
some object is in each state. It runs after the scenes and under a larger policy, so it changes nothing that they check.
"""

from typing import Any

import yaml

from deadhead import Client
from deadhead.base.processes import wait_for
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import POD, Obj
from deadhead.ledger.objects.record import ObjectState
from deadhead.sandbox.garden import HANG_ANNOTATION, REFUSAL_ANNOTATION, plant_shoot
from deadhead.sandbox.kubevela import deployment
from deadhead.sandbox.web import Reply, WebServer
from producers.demo.stage import DemoStage

OWNER = "shop"
"""The owner for whom the demo prints a sign-in link."""
FAILING_CLUSTER = "edge-2"
OWNERS_BUDGET = 30
"""The objects of one owner that may be deleted in an hour. That is more than the scenes delete."""

_OWNER_BY_NAMESPACE = {
    "shop-dev": "shop",
    "payments-dev": "payments",
    "search-dev": "search",
    "data-dev": "data",
    "garden-search": "search",
}
_APPS = (
    ("shop-dev", "storefront-pr-2214", "review", 3),
    ("shop-dev", "basket-pr-2207", "review", 2),
    ("shop-dev", "recommendations-pr-2190", "review", 1),
    ("shop-dev", "spring-sale", "experiment", 4),
    ("shop-dev", "old-catalogue", "retired", 2),
    ("shop-dev", "smoke-test", "finished", 1),
    ("payments-dev", "refunds-pr-871", "review", 2),
    ("payments-dev", "card-vault-v1", "retired", 3),
    ("payments-dev", "invoice-export", "retired", 1),
    ("payments-dev", "load-test", "finished", 6),
    ("search-dev", "ranking-v3", "experiment", 5),
    ("search-dev", "reindex", "finished", 2),
)
"""Each Deployment's namespace, name, `stage` label and replicas. The label decides the rule that it falls under."""


def prepare(stage: DemoStage, console_url: str) -> dict[str, Any]:
    """Plant the teams' objects while no worker runs, and return what the policy gains."""
    for namespace, owner in _OWNER_BY_NAMESPACE.items():
        stage.admin.namespace(namespace, labels={"team": owner})
    for namespace, name, label, replicas in _APPS:
        _plant_app(stage, namespace, name, label, replicas)
    _plant_what_will_not_go_easily(stage)

    _plant_config_map(stage, "shop-dev", "build-2214", labels={"build": "2214"})
    teams = stage.folder / "teams"
    teams.mkdir()
    own_rule = {"name": "builds", "kinds": ["ConfigMap"], "selector": "build", "after": "3d"}
    (teams / f"{OWNER}.yaml").write_text(yaml.safe_dump({"rules": [own_rule]}, sort_keys=False))

    chat = stage.stack.enter_context(WebServer(lambda _: Reply(200, b"ok")))
    (stage.folder / "chat.url").write_text(chat.url)
    expired_login = Reply(401, {"kind": "Status", "code": 401, "reason": "Unauthorized", "message": "Unauthorized"})
    edge = stage.stack.enter_context(WebServer(lambda _: expired_login))
    edge_kubeconfig = stage.plane.kubeconfig_for(FAILING_CLUSTER, server=edge.url, credentials={"token": "expired"})

    scope = {"namespaces": ["*-dev"], "kinds": ["Deployment", "ConfigMap"]}
    return {
        "clusters": {FAILING_CLUSTER: {"kubeconfig": str(edge_kubeconfig)}},
        "pods": {"clusters": ["default", FAILING_CLUSTER]},
        "shoots": {"namespaces": ["garden-search"], "maxAge": "2s", "stuckAfter": "7d"},
        "ttl": {"includeNamespaces": ["data-dev"], "includeResources": ["configmaps"], "stuckAfter": "5s"},
        "rules": [
            {"name": "review-apps", **scope, "selector": "stage=review", "after": "2d", "warnFor": "3d"},
            {"name": "experiments", **scope, "selector": "stage=experiment", "after": "14d", "warnFor": "3d"},
            {"name": "retired-services", **scope, "selector": "stage=retired", "after": "0s", "approval": True},
            {"name": "finished-runs", **scope, "selector": "stage=finished", "after": "0s"},
        ],
        "owners": {"from": ["label:team"], "rulesFolder": teams.name},
        "budget": {"shoots": 20, "perOwner": {"objects": OWNERS_BUDGET}},
        "prices": {"currency": "EUR", "cpu": 25, "memory": 3.5, "storage": 0.08, "loadBalancer": 18},
        "notify": {"consoleUrl": console_url, "routes": [{"urlFile": "chat.url", "format": "slack"}]},
    }


def play(stage: DemoStage) -> None:
    """Act as the teams, and wait until every state has an object."""
    stage.title(f"Four teams move in (their chat and the cluster {FAILING_CLUSTER} are stand-ins)")
    redis_url = stage.env["DEADHEAD_REDIS_URL"]
    _await_state(stage, ObjectState.WARNED, "basket-pr-2207")
    with Client(redis_url, sender="shop") as shop:
        reason = "a customer's demo is on Friday"
        shop.postpone("Deployment", "basket-pr-2207", "7d", namespace="shop-dev", cluster="default", reason=reason)

    _await_state(stage, ObjectState.AWAITING_APPROVAL, "card-vault-v1")
    _await_state(stage, ObjectState.AWAITING_APPROVAL, "invoice-export")
    with Client(redis_url, sender="payments") as payments:
        payments.reject("Deployment", "card-vault-v1", "the auditors still need it", namespace="payments-dev")
        payments.approve("Deployment", "invoice-export", namespace="payments-dev", reason="the new export is live")

    # The storm comes once this object of the same team has gone through the budget.
    _await_state(stage, ObjectState.STUCK, "warehouse-sync")
    for number in range(OWNERS_BUDGET + 4):
        _plant_config_map(stage, "data-dev", f"backfill-{number:02}", labels={"stage": "finished"})
    for state in ObjectState:
        _await_state(stage, state)
    stage.check(
        "some object is in each state, and the team data has spent its budget",
        lambda: any(stage.ledger.objects.listed({"state": [ObjectState.HELD], "owner": ["data"]})),
    )


def _await_state(stage: DemoStage, state: ObjectState, name: str = "") -> None:
    def is_reached() -> bool:
        records = stage.ledger.objects.listed({"state": [state]})
        return any(record.state is state and name in ("", record.place.name) for record in records)

    wait_for(is_reached, f"{name or 'an object'} to be {state}", 90)


def _plant_what_will_not_go_easily(stage: DemoStage) -> None:
    """Plant the objects that end up blocked, stuck, deleting and refused."""
    parent = _plant_config_map(stage, "shop-dev", "price-import", labels={"stage": "finished"})
    references = [_reference_to(parent)]
    _plant_config_map(stage, "shop-dev", "price-history", labels={KEEP: "true"}, ownerReferences=references)

    finalizers = ["example.com/export-first"]
    _plant_config_map(stage, "data-dev", "warehouse-sync", labels={"stage": "finished"}, finalizers=finalizers)

    plant_shoot(stage.admin, "garden-search", "benchmark", finalizers=["gardener"], annotations={HANG_ANNOTATION: ""})
    refusal = {REFUSAL_ANNOTATION: "a change freeze covers this cluster"}
    plant_shoot(stage.admin, "garden-search", "staging", annotations=refusal)


def _plant_app(stage: DemoStage, namespace: str, name: str, label: str, replicas: int) -> None:
    """Create a Deployment that costs something: it owns a load balancer, and has pods that count as running."""
    manifest = deployment(namespace, name, replicas)
    manifest["metadata"]["labels"] = {"stage": label}
    [container] = manifest["spec"]["template"]["spec"]["containers"]
    container["resources"] = {"requests": {"cpu": "500m", "memory": "1Gi"}}
    app = stage.admin.create(manifest)

    metadata = {"namespace": namespace, "name": name, "ownerReferences": [_reference_to(app)]}
    spec = {"type": "LoadBalancer", "ports": [{"port": 80}]}
    stage.admin.create({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})

    def pods() -> list[Obj]:
        return [pod for pod in stage.admin.cluster.list(POD, namespace) if pod["metadata"]["labels"]["app"] == name]

    # The sandbox has no kubelet to report on the pods.
    wait_for(lambda: len(pods()) == replicas, f"the pods of {name}")
    for pod in pods():
        stage.admin.set_status(pod, {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})


def _plant_config_map(stage: DemoStage, namespace: str, name: str, **metadata: object) -> Obj:
    metadata |= {"namespace": namespace, "name": name}
    return stage.admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})


def _reference_to(obj: Obj) -> Obj:
    metadata = obj["metadata"]
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": metadata["name"], "uid": metadata["uid"]}
