"""Cluster files for tests, as small edits of a valid one.

An edit maps a path to a new value, and None removes the field. The path starts with a short name of the object, from
`_POSITIONS`. `cp.devices.0` is then a path in that object's spec, and `cp./metadata.name` is one from its top.
Sets of edits are combined with `|`.
"""

import copy

import yaml

from deadhead.features.snow.kinds import BUNDLES, DISTRO_RELEASE, IP_POOL, SYSTEM_NAMESPACE
from deadhead.kube.objects import Obj
from deadhead.sandbox.admin import manifest
from deadhead.sandbox.snow import cluster_file

# Parts of paths. The worker group is the file's only one.
CONTROL_PLANE = "controlPlaneConfiguration"
WORKER_GROUP = "workerNodeGroupConfigurations.0"
INTERFACES = "network.directNetworkInterfaces"

# The file's one pool, and its one range.
POOL_REF = {"kind": "SnowIPPool", "name": "static"}
RANGE = {"ipStart": "127.0.1.10", "ipEnd": "127.0.1.20", "subnet": "127.0.1.1/24", "gateway": "127.0.0.1"}

_POSITIONS = {"cluster": 0, "datacenter": 1, "cp": 2, "workers": 3, "pool": 4, "etcd": 5}
"""Where each object is in the list that `edited` returns. `cp`, `workers` and `etcd` are machine configs."""

# The pool and etcd's machine config are always in the file, and these edits make the Cluster refer to them.
WORKERS_IN_POOL = {f"workers.{INTERFACES}": [{"index": 1, "primary": True, "ipPoolRef": POOL_REF}]}
EXTERNAL_ETCD = {
    "cluster.eksaVersion": "v0.19.0",
    "cluster.externalEtcdConfiguration": {
        "count": 3,
        "machineGroupRef": {"kind": "SnowMachineConfig", "name": "edge-etcd"},
    },
}


def bottlerocket(*machines):
    """Return the edits that switch some machine configs from Ubuntu to Bottlerocket."""
    settings = {"osFamily": "bottlerocket", "containersVolume": {"size": 25}}
    return {f"{machine}.{key}": value for machine in machines for key, value in settings.items()}


def edited(edits=None, namespace="shop"):
    """Return the objects of a valid file for the cluster `edge`, with `edits` made."""
    objects = cluster_file(namespace)
    pool = manifest(IP_POOL, namespace, "static", {"pools": [dict(RANGE)]})
    etcd = copy.deepcopy(objects[_POSITIONS["cp"]])
    etcd["metadata"]["name"] = "edge-etcd"
    etcd["spec"]["network"]["directNetworkInterfaces"] = copy.deepcopy(WORKERS_IN_POOL[f"workers.{INTERFACES}"])
    objects += [pool, etcd]
    for path, value in (edits or {}).items():
        short_name, _, inner_path = path.partition(".")
        _edit(pick(objects, short_name), inner_path, value)
    return objects


def pick(objects, short_name):
    """Return one of the objects that `edited` has returned, such as `cp`."""
    return objects[_POSITIONS[short_name]]


def _edit(obj, path, value):
    path_from_top = path.removeprefix("/") if path.startswith("/") else f"spec.{path}"
    *steps, last_key = path_from_top.split(".")
    parent = obj
    for step in steps:
        parent = parent[int(step)] if isinstance(parent, list) else parent.setdefault(step, {})
    if value is None:
        parent.pop(last_key, None)
    else:
        parent[last_key] = copy.deepcopy(value)


def save(path, objects):
    path.write_text(yaml.safe_dump_all(objects))
    return path


class FakeCluster:
    """Answers reads by name, as a management cluster that holds `objects` would."""

    name = "default"

    def __init__(self, *objects):
        self.objects = copy.deepcopy(list(objects))

    def get(self, resource, namespace, name):
        address = (resource.api_version, resource.kind, namespace, name)
        for obj in self.objects:
            if (obj["apiVersion"], obj["kind"], obj["metadata"]["namespace"], obj["metadata"]["name"]) == address:
                return obj
        return None


def bundles_file(name: str = "bundles-1", version: str = "v1.0.2") -> list[Obj]:
    """Return a Bundles object for Kubernetes 1.30, and the Release that it names."""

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
        "bottlerocketHostContainers": {key: image(key.lower()) for key in ("admin", "control", "kubeadmBootstrap")},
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
