"""A KubeVela application as a tree, with one unhealthy branch."""

from typing import Any

from deadhead.base.processes import wait_for
from deadhead.kube.objects import CONFIG_MAP, POD, Obj, labels
from deadhead.kube.well_known import RESOURCES
from deadhead.sandbox.kubevela import (
    CRASHING,
    READY,
    deployment,
    install_kubevela,
    plant_application,
    service,
    tracker_entry,
)
from producers.demo.stage import DemoStage

ORDER = 50
KINDS = ("Deployment", "ReplicaSet", "Pod", "Service", "Endpoints", "EndpointSlice")
"""The kinds in the application's tree, which Deadhead needs the right to read."""
NAMESPACE = "storefront"


def prepare(stage: DemoStage) -> dict[str, Any]:
    admin = stage.admin
    install_kubevela(admin)
    admin.namespace(NAMESPACE)
    manifests = [deployment(NAMESPACE, "web", replicas=2), service(NAMESPACE, "web"), deployment(NAMESPACE, "checkout")]
    dispatched = [admin.create(manifest) for manifest in manifests]
    plant_application(admin, NAMESPACE, "shop", [tracker_entry(obj) for obj in dispatched])

    def all_pods() -> list[Obj]:
        """Return the two pods of web and the one of checkout, once all three exist."""
        pods = list(admin.cluster.list(POD, NAMESPACE))
        return pods if len(pods) == 3 else []

    # The sandbox has no kubelet, so the pods' statuses are written here.
    for pod in wait_for(all_pods, "the controller manager to make the pods"):
        admin.set_status(pod, READY if labels(pod)["app"] == "web" else CRASHING)

    tree_resources = [resource for resource in RESOURCES if resource.kind in KINDS]
    stage.grant(NAMESPACE, ("get", "list"), *tree_resources)
    # KubeVela keeps the custom rules for its trees in ConfigMaps there.
    stage.grant("vela-system", ["list"], CONFIG_MAP)
    return {"applications": {}}


def play(stage: DemoStage) -> None:
    stage.title("A KubeVela application")
    stage.command("tree", "shop", "-n", NAMESPACE)
    stage.say("\nThe workers keep the latest tree of each application in Redis:")
    stage.submit("application.tree", namespace=NAMESPACE, name="shop")

    def worst_health_of_each_root() -> list[str]:
        tree = stage.ledger.blobs.trees.get(f"default/{NAMESPACE}/shop")
        if not tree:
            return []
        return [item["resourceTree"]["worstHealth"] for item in tree["list"]]

    stage.check(
        "the stored tree has the crashing pod under checkout, and web is healthy",
        lambda: worst_health_of_each_root() == ["Healthy", "Healthy", "UnHealthy"],
    )
