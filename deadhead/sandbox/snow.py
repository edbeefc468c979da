"""Small CRDs in place of EKS Anywhere's, and a cluster file and bundles to use with them."""

from deadhead.kube.objects import Obj, Resource
from deadhead.sandbox.admin import Admin
from deadhead.snow.kinds import BUNDLES, CLUSTER, DATACENTER, DISTRO_RELEASE, IP_POOL, MACHINE_CONFIG, SYSTEM_NAMESPACE


def install_snow(admin: Admin) -> None:
    for resource in (CLUSTER, DATACENTER, MACHINE_CONFIG, IP_POOL):
        admin.define(resource)


def manifest(resource: Resource, namespace: str, name: str, spec: Obj) -> Obj:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec}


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


def bundles_file(name: str = "bundles-1", version: str = "v1.0.2") -> list[Obj]:
    """A Bundles object for Kubernetes 1.30, and the Release that it names."""

    def image(path: str, tag: str = version) -> Obj:
        return {"uri": f"images.example/{path}:{tag}", "imageDigest": f"sha256:{path}-{tag}"}

    def component(name: str, repository: str, tag: str) -> Obj:
        asset = {"name": f"{name}-image", "image": image(f"{repository}/{name}", tag)}
        return {"name": name, "gitTag": tag, "assets": [asset]}

    snow = {
        "version": version,
        "manager": image("manager"),
        "kubeVip": image("kube-vip", "v0.8.0"),
        "bottlerocketBootstrapSnow": image("bootstrap-snow"),
        "components": {"uri": "https://files.example/infrastructure-components.yaml"},
        "metadata": {"uri": "https://files.example/metadata.yaml"},
    }
    entry = {
        "kubeVersion": "1.30",
        "eksD": {"name": "kubernetes-1-30"},
        "snow": snow,
        "bottlerocketHostContainers": {each: image(each.lower()) for each in ("admin", "control", "kubeadmBootstrap")},
    }
    etcd = component("etcd", "etcd-io", "v3.5.12")
    etcd["assets"].append({"arch": ["amd64"], "archive": {"uri": "https://files.example/etcd-amd64.tar.gz"}})
    components = [
        component("kube-apiserver", "kubernetes", "v1.30.4"),
        component("pause", "kubernetes", "3.9"),
        component("coredns", "coredns", "v1.11.1"),
        etcd,
    ]
    return [
        manifest(BUNDLES, SYSTEM_NAMESPACE, name, {"versionsBundles": [entry]}),
        manifest(DISTRO_RELEASE, SYSTEM_NAMESPACE, "kubernetes-1-30", {}) | {"status": {"components": components}},
    ]
