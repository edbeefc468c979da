"""Small CRDs in place of EKS Anywhere's, and a cluster file and bundles to use with them."""

from deadhead.features.snow.kinds import (
    CLUSTER,
    DATACENTER,
    IP_POOL,
    MACHINE_CONFIG,
)
from deadhead.kube.objects import Obj
from deadhead.sandbox.admin import Admin, manifest


def install_snow(admin: Admin) -> None:
    for resource in (CLUSTER, DATACENTER, MACHINE_CONFIG, IP_POOL):
        admin.define(resource)


def cluster_file(namespace: str, name: str = "edge") -> list[Obj]:
    """A valid Cluster, its datacenter config and two machine configs. Every host in it is on loopback."""

    def machine_config(role: str) -> Obj:
        spec = {
            "amiID": "ami-ubuntu",
            "osFamily": "ubuntu",
            "sshKeyName": "ops",
            "devices": ["127.0.0.1"],
            "network": {"directNetworkInterfaces": [{"index": 1, "dhcp": True, "primary": True}]},
        }
        return manifest(MACHINE_CONFIG, namespace, f"{name}-{role}", spec)

    def machines(role: str) -> Obj:
        return {"count": 3, "machineGroupRef": {"kind": MACHINE_CONFIG.kind, "name": f"{name}-{role}"}}

    spec = {
        "kubernetesVersion": "1.30",
        "datacenterRef": {"kind": DATACENTER.kind, "name": name},
        "controlPlaneConfiguration": machines("cp") | {"endpoint": {"host": "127.0.0.10"}},
        "workerNodeGroupConfigurations": [machines("workers")],
        "clusterNetwork": {
            "cniConfig": {"cilium": {}},
            "pods": {"cidrBlocks": ["10.1.0.0/16"]},
            "services": {"cidrBlocks": ["10.96.0.0/12"]},
        },
    }
    return [
        manifest(CLUSTER, namespace, name, spec),
        manifest(DATACENTER, namespace, name, {}),
        machine_config("cp"),
        machine_config("workers"),
    ]
