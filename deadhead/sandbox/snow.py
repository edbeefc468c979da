"""A stand-in for EKS Anywhere: its Snow kinds as small CRDs, and a cluster file to use with them."""

from deadhead.features.snow.kinds import CLUSTER, DATACENTER, IP_POOL, MACHINE_CONFIG
from deadhead.kube.objects import Obj
from deadhead.sandbox.admin import Admin, manifest


def install_snow(admin: Admin) -> None:
    """Define Cluster and the three Snow configs as small CRDs."""
    for resource in (CLUSTER, DATACENTER, MACHINE_CONFIG, IP_POOL):
        admin.define(resource)


def cluster_file(namespace: str, name: str = "edge") -> list[Obj]:
    """Build the objects of a valid cluster file, in which every host is on loopback.

    They are the Cluster, its datacenter config, and the machine configs of its control plane and of its worker nodes.
    """

    def machine_config(role: str) -> Obj:
        spec = {
            "amiID": "ami-ubuntu",
            "osFamily": "ubuntu",
            "sshKeyName": "ops",
            "devices": ["127.0.0.1"],
            "network": {"directNetworkInterfaces": [{"index": 1, "dhcp": True, "primary": True}]},
        }
        return manifest(MACHINE_CONFIG, namespace, f"{name}-{role}", spec)

    def machine_group(role: str) -> Obj:
        return {"count": 3, "machineGroupRef": {"kind": MACHINE_CONFIG.kind, "name": f"{name}-{role}"}}

    spec = {
        "kubernetesVersion": "1.30",
        "datacenterRef": {"kind": DATACENTER.kind, "name": name},
        "controlPlaneConfiguration": machine_group("cp") | {"endpoint": {"host": "127.0.0.10"}},
        "workerNodeGroupConfigurations": [machine_group("workers")],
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
