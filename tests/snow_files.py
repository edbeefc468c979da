"""Cluster files for tests, as small edits of a valid one."""

import copy

import yaml

from deadhead.features.snow.kinds import BUNDLES, DISTRO_RELEASE, IP_POOL, SYSTEM_NAMESPACE
from deadhead.kube.objects import Obj
from deadhead.sandbox.admin import manifest
from deadhead.sandbox.snow import cluster_file

CP = "controlPlaneConfiguration"
GROUP = "workerNodeGroupConfigurations.0"
DNI = "network.directNetworkInterfaces"
POOL_REF = {"kind": "SnowIPPool", "name": "static"}
RANGE = {"ipStart": "127.0.1.10", "ipEnd": "127.0.1.20", "subnet": "127.0.1.1/24", "gateway": "127.0.0.1"}

_PLACES = {"cluster": 0, "datacenter": 1, "cp": 2, "workers": 3, "pool": 4, "etcd": 5}

STATIC = {f"workers.{DNI}": [{"index": 1, "primary": True, "ipPoolRef": POOL_REF}]}
EXTERNAL_ETCD = {
    "cluster.eksaVersion": "v0.19.0",
    "cluster.externalEtcdConfiguration": {
        "count": 3,
        "machineGroupRef": {"kind": "SnowMachineConfig", "name": "edge-etcd"},
    },
}


def bottlerocket(*machines):
    settings = {"osFamily": "bottlerocket", "containersVolume": {"size": 25}}
    return {f"{machine}.{key}": value for machine in machines for key, value in settings.items()}


def edited(edits=None, namespace="shop"):
    """`cp.devices.0` is a path in that object's spec, and `cp./metadata.name` one from its top. None removes."""
    objects = cluster_file(namespace)
    etcd = copy.deepcopy(objects[2])
    etcd["metadata"]["name"] = "edge-etcd"
    etcd["spec"]["network"]["directNetworkInterfaces"] = copy.deepcopy(STATIC[f"workers.{DNI}"])
    objects += [manifest(IP_POOL, namespace, "static", {"pools": [dict(RANGE)]}), etcd]
    for path, value in (edits or {}).items():
        which, _, inner = path.partition(".")
        *steps, last = (inner[1:] if inner.startswith("/") else f"spec.{inner}").split(".")
        holder = objects[_PLACES[which]]
        for step in steps:
            holder = holder[int(step)] if isinstance(holder, list) else holder.setdefault(step, {})
        if value is None:
            holder.pop(last, None)
        else:
            holder[last] = copy.deepcopy(value)
    return objects


def save(path, objects):
    path.write_text(yaml.safe_dump_all(objects))
    return path


class Live:
    """Answers reads by name as a cluster that holds `objects` would."""

    name = "default"

    def __init__(self, *objects):
        self.objects = copy.deepcopy(list(objects))

    def get(self, resource, namespace, name):
        address = resource.api_version, resource.kind, namespace, name
        for obj in self.objects:
            if (obj["apiVersion"], obj["kind"], obj["metadata"]["namespace"], obj["metadata"]["name"]) == address:
                return obj
        return None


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
