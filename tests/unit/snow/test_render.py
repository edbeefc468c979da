"""A cluster file gives the Cluster API objects that EKS Anywhere would, for what its golden files do not cover."""

import tomllib
from typing import NamedTuple

import pytest

from deadhead.base.errors import InvalidInput, Permanent
from deadhead.features.snow.bundles import given_bundles
from deadhead.features.snow.config import load_config
from deadhead.features.snow.render import Renderer, newer_release_warning
from deadhead.kube.objects import dig
from tests.snow_files import (
    CONTROL_PLANE,
    EXTERNAL_ETCD,
    INTERFACES,
    RANGE,
    WORKER_GROUP,
    WORKERS_IN_POOL,
    FakeCluster,
    bottlerocket,
    bundles_file,
    edited,
)

TAINT = {"key": "gpu", "effect": "PreferNoSchedule"}
VOLUMES = [{"deviceName": f"/dev/sd{letter}", "size": 10} for letter in "cd"]
# The two cluster networks, the entry from PROXY, the fixed entries, and the control plane's address.
NO_PROXY = ["10.1.0.0/16", "10.96.0.0/12", ".corp", "localhost", "127.0.0.1", ".svc", "127.0.0.10"]
PROXY = {"httpProxy": "http://a:b%40@proxy:1", "httpsProxy": "proxy:2", "noProxy": [".corp"]}
MIRROR = {"endpoint": "mirror", "caCertContent": "CA", "insecureSkipVerify": True}
PROXY_AND_MIRROR = {"cluster.proxyConfiguration": PROXY, "cluster.registryMirrorConfiguration": MIRROR}
BOOT = "workers.hostOSConfiguration.bottlerocketConfiguration.boot"
BOOT_FLAG = bottlerocket("workers") | {f"{BOOT}.bootKernelParameters": {"nosmt": []}}


def render(edits=None, live=None):
    """Render an edited file for a management cluster that holds the objects `live`, or for none."""
    cluster = FakeCluster(*live) if live else None
    renderer = Renderer(load_config(edited(edits)), given_bundles(bundles_file()), cluster)
    return renderer.all_objects({"credentials": "YQ==", "ca-bundle": "Yg=="})


def only(objects, kind):
    [found] = [obj for obj in objects if obj["kind"] == kind]
    return found


def names(objects, *kinds):
    return [obj["metadata"]["name"] for obj in objects if obj["kind"] in kinds]


class KubeadmConfigs(NamedTuple):
    control_plane: dict
    workers: dict


def kubeadm_configs(objects):
    return KubeadmConfigs(
        control_plane=only(objects, "KubeadmControlPlane")["spec"]["kubeadmConfigSpec"],
        workers=only(objects, "KubeadmConfigTemplate")["spec"]["template"]["spec"],
    )


def test_external_etcd_and_its_pool_follow_the_control_plane():
    objects = render(EXTERNAL_ETCD | WORKERS_IN_POOL)
    # The Cluster, the KubeadmControlPlane and the AWSSnowCluster come first.
    assert [(obj["kind"], obj["metadata"]["name"]) for obj in objects[3:8]] == [
        ("AWSSnowMachineTemplate", "edge-control-plane-1"),
        ("EtcdadmCluster", "edge-etcd"),
        ("AWSSnowMachineTemplate", "edge-etcd-1"),
        ("Secret", "edge-snow-credentials"),
        ("AWSSnowIPPool", "static"),
    ]


def test_a_shared_pool_is_rendered_once_and_a_template_refers_to_it():
    objects = render(EXTERNAL_ETCD | WORKERS_IN_POOL)
    [etcd_template] = [obj for obj in objects if obj["metadata"]["name"] == "edge-etcd-1"]
    assert only(objects, "AWSSnowIPPool")["spec"] == {"pools": [RANGE]}
    assert etcd_template["spec"]["template"]["spec"]["network"]["directNetworkInterfaces"] == [
        {"index": 1, "primary": True, "ipPool": {"kind": "AWSSnowIPPool", "name": "static"}}
    ]


def test_the_cluster_and_its_control_plane_refer_to_the_external_etcd():
    objects = render(EXTERNAL_ETCD | WORKERS_IN_POOL)
    assert only(objects, "Cluster")["spec"]["managedExternalEtcdRef"] == {
        "apiVersion": "etcdcluster.cluster.x-k8s.io/v1beta1",
        "kind": "EtcdadmCluster",
        "name": "edge-etcd",
        "namespace": "eksa-system",
    }
    assert kubeadm_configs(objects).control_plane["clusterConfiguration"]["etcd"] == {
        "external": {
            "endpoints": [],
            "caFile": "/etc/kubernetes/pki/etcd/ca.crt",
            "certFile": "/etc/kubernetes/pki/apiserver-etcd-client.crt",
            "keyFile": "/etc/kubernetes/pki/apiserver-etcd-client.key",
        }
    }


def test_external_etcd_on_ubuntu_is_installed_by_cloud_init():
    objects = render(EXTERNAL_ETCD | WORKERS_IN_POOL)
    assert only(objects, "EtcdadmCluster")["spec"]["etcdadmConfigSpec"] == {
        "etcdadmBuiltin": True,
        "cipherSuites": "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
        "format": "cloud-config",
        "cloudInitConfig": {
            "version": "3.5.12",
            "installDir": "/usr/bin",
            "etcdReleaseURL": "https://files.example/etcd-amd64.tar.gz",
        },
        "preEtcdadmCommands": ["/etc/eks/bootstrap.sh"],
    }


@pytest.mark.parametrize(("version", "has_url"), [("v0.18.7", False), (None, False), ("v0.0.0-dev", True)])
def test_the_etcd_release_url_depends_on_the_release(version, has_url):
    etcd = only(render(EXTERNAL_ETCD | {"cluster.eksaVersion": version}), "EtcdadmCluster")
    assert ("etcdReleaseURL" in etcd["spec"]["etcdadmConfigSpec"]["cloudInitConfig"]) is has_url


def test_every_bottlerocket_node_gets_its_host_settings_the_proxy_and_the_mirror():
    host = {"kernel": {"sysctlSettings": {"vm.swappiness": "0"}}, "boot": {"bootKernelParameters": {"quiet": []}}}
    tuned = {f"{machine}.hostOSConfiguration.bottlerocketConfiguration": host for machine in ("cp", "workers", "etcd")}
    objects = render(EXTERNAL_ETCD | bottlerocket("cp", "workers", "etcd") | PROXY_AND_MIRROR | tuned)
    plane, workers = kubeadm_configs(objects)
    mirror = {"endpoint": "mirror:443", "caCert": "CA"}
    for part in (plane["clusterConfiguration"], plane["joinConfiguration"], workers["joinConfiguration"]):
        assert part["proxy"] == {"httpsProxy": "proxy:2", "noProxy": NO_PROXY}
        assert (part["registryMirror"], part["bottlerocket"]) == (mirror, host)
    assert "preKubeadmCommands" not in plane
    assert "files" not in workers
    assert (
        plane["clusterConfiguration"]["etcd"]["external"]["certFile"] == "/var/lib/kubeadm/pki/server-etcd-client.crt"
    )

    etcd = only(objects, "EtcdadmCluster")["spec"]["etcdadmConfigSpec"]
    assert (etcd["format"], etcd["registryMirror"]) == ("bottlerocket", mirror)
    assert etcd["proxy"] == PROXY | {"noProxy": NO_PROXY}
    container = {"name": "bottlerocket-bootstrap-snow", "mode": "always", "essential": False}
    assert etcd["bottlerocketConfig"] == host | {
        "etcdImage": "images.example/etcd-io/etcd:v3.5.12",
        "pauseImage": "images.example/kubernetes/pause:3.9",
        "bootstrapImage": "images.example/kubeadmbootstrap:v1.0.2",
        "adminImage": "images.example/admin:v1.0.2",
        "controlImage": "images.example/control:v1.0.2",
        "customBootstrapContainers": [container | {"image": "images.example/bootstrap-snow:v1.0.2"}],
    }


def test_ubuntu_gets_the_proxy_and_the_mirror_as_files_and_commands():
    # The quote in a registry's name must be escaped in TOML, and the % in PROXY for systemd.
    namespaces = [{"registry": 'odd"name', "namespace": "odd"}, {"registry": "images.example", "namespace": "eks"}]
    plane, workers = kubeadm_configs(
        render(PROXY_AND_MIRROR | {"cluster.registryMirrorConfiguration.ociNamespaces": namespaces})
    )
    files = {file["path"]: file["content"] for file in workers["files"]}
    assert files["/etc/systemd/system/containerd.service.d/http-proxy.conf"].splitlines() == [
        "[Service]",
        'Environment="HTTP_PROXY=http://a:b%%40@proxy:1"',
        'Environment="HTTPS_PROXY=proxy:2"',
        f'Environment="NO_PROXY={",".join(NO_PROXY)}"',
    ]
    ca_file = "/etc/containerd/certs.d/mirror:443/ca.crt"
    assert tomllib.loads(files["/etc/containerd/config_append.toml"])["plugins"]["io.containerd.grpc.v1.cri"] == {
        "registry": {
            "mirrors": {
                "images.example": {"endpoint": ["https://mirror:443/v2/eks"]},
                'odd"name': {"endpoint": ["https://mirror:443/v2/odd"]},
            },
            "configs": {"mirror:443": {"tls": {"ca_file": ca_file, "insecure_skip_verify": True}}},
        }
    }
    assert files[ca_file] == "CA"
    _kube_vip, *other_files = plane["files"]
    assert other_files == workers["files"]

    bootstrap, super_admin, *rest = plane["preKubeadmCommands"]
    assert "#path: /etc/kubernetes/super-admin.conf#" in super_admin
    assert workers["preKubeadmCommands"] == [bootstrap, *rest]
    assert [command.split()[-1] for command in rest] == ["/etc/containerd/config.toml", "daemon-reload", "containerd"]


def test_the_mirror_ca_may_come_from_the_usual_variable(tmp_path, monkeypatch):
    edits = {"cluster.registryMirrorConfiguration.endpoint": "mirror"}
    monkeypatch.setenv("EKSA_REGISTRY_MIRROR_CA", str(tmp_path / "ca"))
    with pytest.raises(InvalidInput, match="EKSA_REGISTRY_MIRROR_CA"):
        render(edits)
    (tmp_path / "ca").write_text("from a file")
    assert kubeadm_configs(render(edits)).workers["files"][-1]["content"] == "from a file"


def test_node_settings_reach_their_objects():
    edits = {
        f"cluster.{CONTROL_PLANE}.certSans": ["edge.example"],
        f"cluster.{CONTROL_PLANE}.taints": [TAINT],
        f"cluster.{WORKER_GROUP}.labels": {"label2": "val2", "label1": "val1"},
        f"cluster.{WORKER_GROUP}.count": 0,
        f"cluster.{WORKER_GROUP}.autoscalingConfiguration": {"minCount": 0, "maxCount": 4},
        "cluster.clusterNetwork.nodes.cidrMaskSize": 26,
        "workers.amiID": None,
        f"workers.{INTERFACES}.0.vlanID": 0,
    }
    objects = render(edits)
    plane, workers = kubeadm_configs(objects)
    assert plane["clusterConfiguration"]["controllerManager"]["extraArgs"]["node-cidr-mask-size"] == "26"
    assert [plane[f"{phase}Configuration"]["nodeRegistration"]["taints"] for phase in ("init", "join")] == [[TAINT]] * 2
    assert workers["clusterConfiguration"] == {"apiServer": {"certSANs": ["edge.example"]}}
    arguments = workers["joinConfiguration"]["nodeRegistration"]["kubeletExtraArgs"]
    assert arguments["node-labels"] == "label1=val1,label2=val2"

    # Zeros and the empty image id are values, which must not be dropped as empty.
    deployment = only(objects, "MachineDeployment")
    assert deployment["spec"]["replicas"] == 0
    assert list(deployment["metadata"]["annotations"].values()) == ["0", "4"]
    worker_machine = objects[-1]["spec"]["template"]["spec"]
    assert worker_machine["ami"] == {"id": ""}
    assert worker_machine["network"]["directNetworkInterfaces"][0]["vlanID"] == 0


@pytest.mark.parametrize(
    ("edits", "name"),
    [
        ({"cluster.identityProviderRefs": [{"kind": "OIDCConfig", "name": "sso"}]}, "OIDCConfig sso"),
        ({"cluster.identityProviderRefs": [{"kind": "AWSIamConfig", "name": "iam"}]}, "AWSIamConfig iam"),
        ({"cluster.podIamConfig.serviceAccountIssuer": "x"}, "podIamConfig"),
        ({f"cluster.{WORKER_GROUP}.kubeletConfiguration.maxPods": 5}, "kubeletConfiguration"),
        ({"cluster.registryMirrorConfiguration": MIRROR | {"authenticate": True}}, "authenticate"),
        ({"cluster.kubernetesVersion": "1.29"}, "nothing for Kubernetes 1.29, only for 1.30"),
        ({f"cluster.{WORKER_GROUP}.name": "control-plane"}, "AWSSnowMachineTemplate eksa-system/edge-control-plane-1"),
    ],
)
def test_what_cannot_be_rendered_is_refused_by_name(edits, name):
    with pytest.raises(InvalidInput, match=name):
        render(edits)


@pytest.mark.parametrize("uri", ["images.example/kube-apiserver", "images.example:5000/kube-apiserver"])
def test_an_image_without_a_tag_gives_no_version(uri):
    bundles, release = bundles_file()
    release["status"]["components"][0]["assets"][0]["image"]["uri"] = uri
    with pytest.raises(InvalidInput, match=f"{uri}' in the bundles has no tag"):
        Renderer(load_config(edited()), given_bundles([bundles, release])).workers()


def test_a_misspelt_bundles_kind_is_shown():
    bundles, release = bundles_file()
    with pytest.raises(InvalidInput, match="this one holds 'bundles', 'Release'"):
        given_bundles([bundles | {"kind": "bundles"}, release])


@pytest.mark.parametrize(
    ("before", "after", "numbers"),
    [
        ({}, {}, "1111"),
        ({}, {f"cluster.{WORKER_GROUP}.count": 9, f"cluster.{CONTROL_PLANE}.count": 5}, "1111"),
        ({}, {"cp.instanceType": "sbe-c.xlarge"}, "2111"),
        ({}, {"etcd.sshKeyName": "new"}, "1211"),
        ({f"cluster.{WORKER_GROUP}.taints": [TAINT]}, {}, "1121"),
        (
            {f"cluster.{WORKER_GROUP}.labels": {"a": "1", "b": "2"}},
            {f"cluster.{WORKER_GROUP}.labels": {"a": "2", "b": "1"}},
            "1121",
        ),
        ({f"cluster.{WORKER_GROUP}.labels": {"a": "1"}}, {}, "1121"),
        ({"workers.devices": ["127.0.0.1", "127.0.0.2"]}, {}, "1112"),
        ({"workers.devices": ["127.0.0.1", "127.0.0.2"]}, {"workers.devices": ["127.0.0.2", "127.0.0.1"]}, "1112"),
        ({}, {"workers.amiID": None}, "1112"),
        ({f"workers.{INTERFACES}.0.vlanID": 0}, {}, "1112"),
        ({"workers.containersVolume.size": 9}, {}, "1112"),
        ({"workers.nonRootVolumes": VOLUMES}, {"workers.nonRootVolumes": VOLUMES[:1]}, "1112"),
        ({"cluster.registryMirrorConfiguration": MIRROR}, {}, "1121"),
        (bottlerocket("workers"), BOOT_FLAG, "1121"),
        (BOOT_FLAG, bottlerocket("workers"), "1121"),
        (BOOT_FLAG, BOOT_FLAG, "1111"),
    ],
)
def test_only_a_changed_template_gets_the_next_number(before, after, numbers):
    """The numbers are those of the control plane, etcd, the workers' config and the workers' machines."""
    objects = render(EXTERNAL_ETCD | after, live=render(EXTERNAL_ETCD | before))
    templates = names(objects, "AWSSnowMachineTemplate", "KubeadmConfigTemplate")
    assert "".join(name[-1] for name in templates) == numbers
    workers = only(objects, "MachineDeployment")["spec"]["template"]["spec"]
    refs = [
        only(objects, "KubeadmControlPlane")["spec"]["machineTemplate"]["infrastructureRef"],
        only(objects, "EtcdadmCluster")["spec"]["infrastructureTemplate"],
        workers["bootstrap"]["configRef"],
        workers["infrastructureRef"],
    ]
    assert [ref["name"] for ref in refs] == templates


def live_control_plane(refers_to, *template_names):
    """Return a control plane that refers to a template by name, and a template of the unedited file for each name."""
    _, plane, _, template, *_ = render()
    plane["spec"]["machineTemplate"]["infrastructureRef"]["name"] = refers_to
    return [plane, *(template | {"metadata": template["metadata"] | {"name": name}} for name in template_names)]


@pytest.mark.parametrize(
    ("live", "name"),
    [
        (live_control_plane("test-cp-1", "test-cp-1"), "test-cp-2"),
        (live_control_plane("test-cp-9", "test-cp-9", "test-cp-10"), "test-cp-11"),
        (live_control_plane("edge-control-plane-7"), "edge-control-plane-7"),
    ],
)
def test_counting_starts_from_the_name_that_the_parent_has(live, name):
    assert names(render({"cp.instanceType": "sbe-c.xlarge"}, live), "AWSSnowMachineTemplate")[0] == name


def test_a_changed_template_without_a_number_is_an_error():
    with pytest.raises(Permanent, match="no -N"):
        render({"cp.instanceType": "sbe-c.xlarge"}, live_control_plane("custom", "custom"))


def test_what_servers_and_controllers_filled_in_is_no_change_and_is_kept():
    edits = EXTERNAL_ETCD | {f"cluster.{WORKER_GROUP}.autoscalingConfiguration": {"minCount": 1, "maxCount": 9}}
    live = render(edits)
    plane, workers = kubeadm_configs(live)
    plane["clusterConfiguration"]["etcd"]["external"]["endpoints"] = ["https://etcd:2379"]
    workers["format"] = "cloud-config"
    workers["joinConfiguration"]["nodeRegistration"]["imagePullPolicy"] = "IfNotPresent"
    only(live, "Cluster")["spec"]["controlPlaneEndpoint"] = {"host": "127.0.0.10", "port": 6443}
    only(live, "MachineDeployment")["spec"]["replicas"] = 7

    objects = render(edits, live)

    assert names(objects, "KubeadmConfigTemplate") == ["edge-md-0-1"]
    assert dig(kubeadm_configs(objects).control_plane, "clusterConfiguration", "etcd", "external", "endpoints") == [
        "https://etcd:2379"
    ]
    assert only(objects, "Cluster")["spec"]["controlPlaneEndpoint"]["port"] == 6443
    assert only(objects, "MachineDeployment")["spec"]["replicas"] == 7


def test_the_objects_of_a_namesake_in_another_namespace_are_not_taken_over():
    live = render()
    only(live, "Cluster")["metadata"]["labels"]["cluster.anywhere.eks.amazonaws.com/cluster-namespace"] = "bank"
    with pytest.raises(Permanent, match="in namespace bank"):
        render(live=live)


@pytest.mark.parametrize(("edits", "taints"), [({}, None), ({f"cluster.{CONTROL_PLANE}.taints": []}, [])])
def test_no_taints_is_not_the_same_as_the_default_ones(edits, taints):
    assert kubeadm_configs(render(edits)).control_plane["initConfiguration"]["nodeRegistration"].get("taints") == taints


@pytest.mark.parametrize(("version", "warned"), [("v0.19.11", False), ("v0.20.0", True), ("v1.0.0-dev", True)])
def test_a_later_release_gets_a_warning(version, warned):
    config = load_config(edited({"cluster.eksaVersion": version}))
    warning = newer_release_warning(config, given_bundles(bundles_file())) or ""
    assert (version in warning) == warned
