"""A stand-in for Gardener's seeds and the health of their components."""

from deadhead.features.seeds.conditions import SEED
from deadhead.features.seeds.health import MANAGED_RESOURCE
from deadhead.kube.objects import Obj
from deadhead.sandbox.admin import Admin


def install_seeds(admin: Admin) -> None:
    admin.define(SEED)
    admin.define(MANAGED_RESOURCE)


def plant_seed(admin: Admin, name: str) -> Obj:
    """With the one condition that its gardenlet would have written."""
    seed = admin.create({"apiVersion": SEED.api_version, "kind": SEED.kind, "metadata": {"name": name}})
    return admin.set_status(seed, {"conditions": [{"type": "GardenletReady", "status": "True"}]})


def plant_component(admin: Admin, namespace: str, name: str, complaint: str = "") -> Obj:
    """A ManagedResource that counts towards its seed's health."""
    head = {"apiVersion": MANAGED_RESOURCE.api_version, "kind": MANAGED_RESOURCE.kind}
    body = {"metadata": {"namespace": namespace, "name": name}, "spec": {"class": "seed", "secretRefs": []}}
    return report_health(admin, admin.create(head | body), complaint)


def report_health(admin: Admin, component: Obj, complaint: str = "") -> Obj:
    """Writes the status that Gardener's resource manager would: healthy, unless there is a `complaint`."""
    moment = component["metadata"]["creationTimestamp"]
    usual = {"reason": "AsExpected", "message": "As expected.", "lastTransitionTime": moment, "lastUpdateTime": moment}
    sick = {"status": "False", "reason": "DeploymentUnhealthy", "message": complaint}
    conditions = [
        usual | {"type": "ResourcesApplied", "status": "True"},
        usual | {"type": "ResourcesHealthy"} | (sick if complaint else {"status": "True"}),
        usual | {"type": "ResourcesProgressing", "status": "False"},
    ]
    status = {"observedGeneration": component["metadata"]["generation"], "conditions": conditions}
    return admin.set_status(component, status)
