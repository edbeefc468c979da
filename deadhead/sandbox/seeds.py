"""A stand-in for Gardener's seeds and the health of their components."""

from deadhead.features.seeds.conditions import SEED
from deadhead.features.seeds.health import MANAGED_RESOURCE
from deadhead.kube.objects import Obj
from deadhead.sandbox.admin import Admin, manifest


def install_seeds(admin: Admin) -> None:
    """Define Seed and ManagedResource as small CRDs."""
    admin.define(SEED)
    admin.define(MANAGED_RESOURCE)


def plant_seed(admin: Admin, name: str) -> Obj:
    """Create a Seed, with the one condition that its gardenlet would have written."""
    seed = admin.create({"apiVersion": SEED.api_version, "kind": SEED.kind, "metadata": {"name": name}})
    return admin.set_status(seed, {"conditions": [{"type": "GardenletReady", "status": "True"}]})


def plant_component(admin: Admin, namespace: str, name: str, problem: str = "") -> Obj:
    """Create a ManagedResource that counts towards its seed's health. It is healthy unless it has a `problem`."""
    component = admin.create(manifest(MANAGED_RESOURCE, namespace, name, {"class": "seed", "secretRefs": []}))
    return report_health(admin, component, problem)


def report_health(admin: Admin, component: Obj, problem: str = "") -> Obj:
    """Write the status that Gardener's resource manager would: healthy, or unhealthy with `problem` as the message."""
    created_at = component["metadata"]["creationTimestamp"]
    common = {
        "reason": "AsExpected",
        "message": "As expected.",
        "lastTransitionTime": created_at,
        "lastUpdateTime": created_at,
    }
    health = {"type": "ResourcesHealthy", "status": "True"}
    if problem:
        health |= {"status": "False", "reason": "DeploymentUnhealthy", "message": problem}

    conditions = [
        common | {"type": "ResourcesApplied", "status": "True"},
        common | health,
        common | {"type": "ResourcesProgressing", "status": "False"},
    ]
    status = {"observedGeneration": component["metadata"]["generation"], "conditions": conditions}
    return admin.set_status(component, status)
