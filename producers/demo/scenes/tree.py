"""A KubeVela application as a tree, with one sick branch."""

from typing import Any

from deadhead.base.processes import wait_for
from deadhead.kube.objects import CONFIG_MAP, POD, Obj, labels
from deadhead.kube.well_known import RESOURCES
from deadhead.sandbox.kubevela import CRASHING, READY, deployment, entry, install_kubevela, plant_application, service
from producers.demo.stage import Stage

ORDER = 50
KINDS = ("Deployment", "ReplicaSet", "Pod", "Service", "Endpoints", "EndpointSlice")

NAMESPACE = "storefront"


def prepare(stage: Stage) -> dict[str, Any]:
    admin = stage.admin
    install_kubevela(admin)
    admin.namespace(NAMESPACE)
    manifests = deployment(NAMESPACE, "web", 2), service(NAMESPACE, "web"), deployment(NAMESPACE, "checkout")
    plant_application(admin, NAMESPACE, "shop", [entry(admin.create(each)) for each in manifests])

    def all_pods() -> list[Obj]:
        pods = list(admin.cluster.list(POD, NAMESPACE))
        return pods if len(pods) == 3 else []

    for pod in wait_for(all_pods, "the controller manager to make the pods"):
        admin.set_status(pod, READY if labels(pod)["app"] == "web" else CRASHING)
    stage.grant(NAMESPACE, ("get", "list"), *(kind for kind in RESOURCES if kind.kind in KINDS))
    stage.grant("vela-system", ["list"], CONFIG_MAP)
    return {"applications": {}}


def play(stage: Stage) -> None:
    stage.title("A KubeVela application")
    stage.command("tree", "shop", "-n", NAMESPACE)
    stage.say("\nThe workers keep the latest tree of each application in Redis:")
    stage.submit("application.tree", namespace=NAMESPACE, name="shop")

    def worst_by_root() -> list[str]:
        tree = stage.ledger.blobs.trees.get(f"default/{NAMESPACE}/shop")
        return [row["resourceTree"]["worstHealth"] for row in tree["list"]] if tree else []

    stage.check(
        "the stored tree has the crashing pod under checkout, and web is healthy",
        lambda: worst_by_root() == ["Healthy", "Healthy", "UnHealthy"],
    )
