"""The generated objects equal those in EKS Anywhere's five golden files.

The files have public addresses. The generator only copies them, and nothing is dialled.
"""

import pytest
import yaml

from deadhead.features.snow.bundles import given_bundles
from deadhead.features.snow.config import load_config
from deadhead.features.snow.render import Renderer
from deadhead.sandbox.snow import cluster_file
from tests.snow_files import FakeCluster, bundles_file

SECRET_DATA = {"credentials": "Y3JlZHM=", "ca-bundle": "Y2VydHM="}


def base_input(os_family):
    """Return the cluster file from which EKS Anywhere's tests generate the golden files."""
    objects = cluster_file("test-namespace", "snow-test")
    cluster, _, control_plane, workers = objects
    cluster["spec"]["kubernetesVersion"] = "1.21"
    plane = cluster["spec"]["controlPlaneConfiguration"]
    plane["endpoint"]["host"] = "1.2.3.4"
    plane["upgradeRolloutStrategy"] = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}
    [group] = cluster["spec"]["workerNodeGroupConfigurations"]
    group["upgradeRolloutStrategy"] = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    ami = "eks-d-v1-21-5-ubuntu-ami-02833ca9a8f29c2ea"
    for machine in (control_plane, workers):
        machine["spec"].update(amiID=ami, sshKeyName="default", devices=["1.2.3.4", "1.2.3.5"], osFamily=os_family)
    workers["spec"]["instanceType"] = "sbe-c.xlarge"
    return objects


def base_bundles():
    """Return the bundles with the images that the golden files name."""

    def image(path):
        return {"uri": f"public.ecr.aws/{path}"}

    def release(name, tag):
        images = {
            "kube-apiserver": f"kubernetes/kube-apiserver:{tag}",
            "coredns": "coredns/coredns:v1.8.4-eks-1-21-9",
            "etcd": "etcd-io/etcd:v3.4.16-eks-1-21-9",
            "pause": "kubernetes/pause:0.0.1",
        }
        assets = [{"name": f"{key}-image", "image": image(f"eks-distro/{path}")} for key, path in images.items()]
        return {"kind": "Release", "metadata": {"name": name}, "status": {"components": [{"assets": assets}]}}

    bundles, _ = bundles_file()
    [entry] = bundles["spec"]["versionsBundles"]
    entry["snow"] |= {
        "kubeVip": image("l0g8r8j6/kube-vip/kube-vip:v0.3.7-eks-a-v0.0.0-dev-build.1433"),
        "bottlerocketBootstrapSnow": image("l0g8r8j6/bottlerocket-bootstrap-snow:v1-20-22-eks-a-v0.0.0-dev-build.4984"),
    }
    containers = {"admin": "admin", "control": "control", "kubeadmBootstrap": "bootstrap"}
    entry["bottlerocketHostContainers"] = {
        key: image(f"eks-anywhere/bottlerocket-{name}:0.0.1") for key, name in containers.items()
    }
    bundles["spec"]["versionsBundles"] = [
        entry | {"kubeVersion": version, "eksD": {"name": version}} for version in ("1.20", "1.21")
    ]
    return given_bundles([bundles, release("1.20", "v1.20.2-eks-1-20-7"), release("1.21", "v1.21.5-eks-1-21-9")])


def without_go_noise(value):
    """Drop the statuses and the empty values that Go's serializer has written into the golden files."""
    if isinstance(value, list):
        return [without_go_noise(item) for item in value]
    if not isinstance(value, dict):
        return value
    inner = {key: without_go_noise(item) for key, item in value.items() if key != "status"}
    return {key: item for key, item in inner.items() if item not in (None, {}, {"host": "", "port": 0})}


@pytest.mark.parametrize("already_live", [False, True])
@pytest.mark.parametrize(
    "name", ["cp_ubuntu", "md_ubuntu", "cp_bottlerocket", "md_bottlerocket", "md_ubuntu_worker_version"]
)
def test_the_objects_equal_the_golden_file(upstream_data, name, already_live):
    text = (upstream_data / "snow" / "golden" / f"expected_results_main_{name}.yaml").read_text()
    golden = [document for document in yaml.safe_load_all(text) if document]
    stream, os_family, *_ = name.split("_")
    objects = base_input(os_family)
    if name.endswith("worker_version"):
        # One group stays a version behind the control plane, and a second one does not.
        groups = objects[0]["spec"]["workerNodeGroupConfigurations"]
        groups[:] = [groups[0] | {"kubernetesVersion": "1.20"}, groups[0] | {"name": "md-1"}]
    renderer = Renderer(load_config(objects), base_bundles(), FakeCluster(*golden) if already_live else None)

    rendered = renderer.control_plane(SECRET_DATA) if stream == "cp" else renderer.workers()

    assert without_go_noise(rendered) == without_go_noise(golden)
