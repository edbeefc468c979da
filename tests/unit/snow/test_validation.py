import json
import socket
import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from deadhead.base.errors import InvalidInput
from deadhead.features.snow import prepare
from deadhead.features.snow.config import load_config, read_objects
from deadhead.features.snow.validation import check_config
from tests.snow_files import CP, DNI, EXTERNAL_ETCD, GROUP, POOL_REF, RANGE, STATIC, bottlerocket, edited

HOST = "cp.hostOSConfiguration"
ROCKET = f"{HOST}.bottlerocketConfiguration"
NETWORK = "cluster.clusterNetwork"
MIRROR = "cluster.registryMirrorConfiguration"
PROXY = {"cluster.proxyConfiguration": {"httpProxy": "proxy.invalid:3128", "httpsProxy": "http://[::1]:3128"}}
A_GROUP = {"name": "a", "machineGroupRef": {"kind": "SnowMachineConfig", "name": "edge-workers"}}
CURATED = [{"registry": f"783794618700.dkr.ecr.{region}.amazonaws.com", "namespace": "x"} for region in "ab"]


def rolling(**numbers):
    return {"type": "RollingUpdate", "rollingUpdate": numbers}


def problems(edits, *, warnings=False):
    return [each for each in check_config(load_config(edited(edits))) if each.warning is warnings]


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    for name in ("socket", "getaddrinfo", "gethostbyname"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("validation used the network"))


@pytest.mark.parametrize(
    "edits",
    [
        {},
        STATIC,
        PROXY,
        bottlerocket("cp"),
        EXTERNAL_ETCD | {f"cluster.{CP}.count": 2},
        {"cp.instanceType": "sbe-g.24xlarge", "cp.containersVolume": {"size": 8}, f"cp.{DNI}.0.vlanID": 0},
        {f"{NETWORK}.cniConfig": None, f"{NETWORK}.cni": "cilium-enterprise"},
        {MIRROR: {"endpoint": "mirror.invalid", "port": 5000}},
        {f"cluster.{GROUP}.labels": {"example.com/spot": True, "rack": 7, "blank": ""}},
        {f"cluster.{CP}.certSans": ["::1", "*.edge.example"]},
        {"cluster.managementCluster.name": "hub", f"cluster.{GROUP}.taints": [{"key": "a", "effect": "NoSchedule"}]},
    ],
)
def test_valid_files(edits):
    assert check_config(load_config(edited(edits))) == []


@pytest.mark.parametrize(
    ("edits", "field"),
    [
        ({"datacenter.identityRef": {"kind": "Secret"}}, "identityRef.name"),
        ({"datacenter.identityRef": {"name": "x"}}, "identityRef.kind"),
        ({"datacenter.identityRef": {"kind": "ConfigMap", "name": "x"}}, "identityRef.kind"),
        *(({"cp.instanceType": name}, "instanceType") for name in ("sbe-g.largex", "sbe-c-large", "sbe-c.elarge")),
        ({"cp.physicalNetworkConnector": "USB"}, "physicalNetworkConnector"),
        ({"cp.devices": []}, "devices"),
        ({"cp.osFamily": None}, "osFamily"),
        ({"cp.osFamily": "redhat"}, "osFamily"),
        ({"cp.osFamily": "bottlerocket"}, "containersVolume"),
        (bottlerocket("cp") | {"cp.containersVolume.size": 24}, "containersVolume.size"),
        ({"cp.containersVolume.size": 7}, "containersVolume.size"),
        ({"cp.containersVolume": {"size": 8, "type": "gp2"}}, "containersVolume.type"),
        ({"cp.network": None}, DNI),
        ({f"cp.{DNI}.0.primary": False}, DNI),
        ({f"cp.{DNI}": [{"primary": True}] * 2}, DNI),
        ({f"cp.{DNI}": [{"primary": True}] + [{}] * 8}, DNI),
        ({f"cp.{DNI}.0.index": 9}, "[0].index"),
        ({f"cp.{DNI}.0.vlanID": 4096}, "[0].vlanID"),
        ({f"cp.{DNI}.0.ipPoolRef": POOL_REF | {"name": "absent"}}, "ipPoolRef.name"),
        ({f"cp.{DNI}.0.ipPoolRef": POOL_REF | {"kind": "Pool"}}, "ipPoolRef.kind"),
        ({"cp.nonRootVolumes": [{"deviceName": "/dev/sda1", "size": 8}]}, "nonRootVolumes[0].deviceName"),
        ({"cp.nonRootVolumes": [{"size": 8}]}, "nonRootVolumes[0].deviceName"),
        ({"cp.nonRootVolumes": [{"deviceName": "/dev/sdc", "size": 7}]}, "nonRootVolumes[0].size"),
        ({f"{HOST}.ntpConfiguration": {}}, "ntpConfiguration.servers"),
        ({f"{HOST}.ntpConfiguration.servers": ["udp://time"]}, "ntpConfiguration.servers"),
        ({ROCKET: {}}, "bottlerocketConfiguration"),
        (bottlerocket("cp") | {f"{HOST}.certBundles": [{"name": "a", "data": "b"}]}, "certBundles[0].data"),
        (bottlerocket("cp") | {f"{ROCKET}.kernel.sysctlSettings": {"": "1"}}, "sysctlSettings"),
        (bottlerocket("cp") | {f"{ROCKET}.boot.bootKernelParameters": {"": []}}, "bootKernelParameters"),
        (bottlerocket("cp") | {f"{ROCKET}.kubernetes.allowedUnsafeSysctls": [""]}, "allowedUnsafeSysctls"),
        (bottlerocket("cp") | {f"{ROCKET}.kubernetes.clusterDNSIPs": ["dns"]}, "clusterDNSIPs"),
        (bottlerocket("cp") | {f"{ROCKET}.kubernetes.maxPods": -1}, "maxPods"),
        (STATIC | {"pool.pools.0.ipEnd": "127.0.1.9"}, "ipEnd"),
        (STATIC | {"pool.pools.0.ipEnd": RANGE["ipStart"]}, "ipEnd"),
        (STATIC | {"pool.pools.0.ipEnd": "127.0.2.1"}, "ipEnd"),
        (STATIC | {"pool.pools.0.ipStart": "127.0.0.200"}, "ipStart"),
        (STATIC | {"pool.pools.0.gateway": "router"}, "gateway"),
        (STATIC | {"pool.pools.0.subnet": "127.0.1.0"}, "subnet"),
        ({"cp./metadata.namespace": "other"}, "metadata.namespace"),
        ({"datacenter./metadata.namespace": None}, "metadata.namespace"),
        ({"cp./metadata.name": "renamed"}, f"{CP}.machineGroupRef.name"),
        ({"cp./apiVersion": "v1"}, "apiVersion"),
        ({"cluster.datacenterRef.kind": "VSphereDatacenterConfig"}, "datacenterRef.kind"),
        ({f"cluster.{GROUP}.machineGroupRef": None}, "[0].machineGroupRef"),
        (EXTERNAL_ETCD | {"etcd./metadata.name": "renamed"}, "externalEtcdConfiguration.machineGroupRef.name"),
        (EXTERNAL_ETCD | {f"etcd.{DNI}.0.dhcp": True}, f"{DNI}[0]"),
        (EXTERNAL_ETCD | {"cluster.externalEtcdConfiguration.count": 2}, "externalEtcdConfiguration.count"),
        *(({"cluster./metadata.name": name}, "metadata.name") for name in ("1st", "a", "a" * 36, "a_b")),
        ({"cluster.kubernetesVersion": None}, "kubernetesVersion"),
        ({"cluster.eksaVersion": "latest"}, "eksaVersion"),
        ({"cluster.eksaVersion": "v0.19.0", "cluster.bundlesRef.name": "b"}, "eksaVersion"),
        *(({f"cluster.{CP}.count": count}, f"{CP}.count") for count in (0, 2)),
        ({f"cluster.{CP}.labels": {"a b": "c"}}, "labels"),
        ({f"cluster.{GROUP}.labels": {"a": "b,c=d"}}, "labels"),
        ({f"cluster.{CP}.certSans": ["Edge"]}, "certSans"),
        ({"cluster.workerNodeGroupConfigurations": []}, "workerNodeGroupConfigurations"),
        ({"cluster.workerNodeGroupConfigurations": [A_GROUP] * 2}, "workerNodeGroupConfigurations"),
        ({"cluster.workerNodeGroupConfigurations": [A_GROUP, A_GROUP | {"name": ""}]}, "[1].name"),
        ({f"cluster.{GROUP}.count": -1}, "[0].count"),
        ({f"cluster.{GROUP}.autoscalingConfiguration": {"minCount": 1, "maxCount": 2}}, "autoscalingConfiguration"),
        ({f"cluster.{GROUP}.taints": [{"key": "a", "effect": "NoExecute"}]}, "workerNodeGroupConfigurations"),
        *(({f"cluster.{CP}.endpoint.host": host}, "host") for host in ("", "api", "127.0.0.1:6443", "10.96.0.1")),
        ({f"{NETWORK}.pods.cidrBlocks": []}, "pods.cidrBlocks"),
        ({f"{NETWORK}.services.cidrBlocks": ["10.96.0.0"]}, "services.cidrBlocks"),
        *(({f"{NETWORK}.nodes.cidrMaskSize": size}, "cidrMaskSize") for size in (16, 33)),
        ({f"{NETWORK}.cniConfig": None}, "cniConfig.cilium"),
        ({f"{NETWORK}.cniConfig": {"kindnetd": {}}}, "kindnetd"),
        ({f"{NETWORK}.cni": "cilium"}, "cni"),
        ({f"{NETWORK}.cniConfig.cilium.policyEnforcementMode": "often"}, "policyEnforcementMode"),
        ({f"{NETWORK}.cniConfig.cilium": {"policyEnforcementMode": "never", "skipUpgrade": True}}, "Mode"),
        ({f"{NETWORK}.cniConfig.cilium.routingMode": "direct"}, "ipv4NativeRoutingCIDR"),
        ({f"cluster.{CP}.upgradeRolloutStrategy.type": "InPlace"}, "upgradeRolloutStrategy.type"),
        ({f"cluster.{CP}.upgradeRolloutStrategy.type": "RollingUpdate"}, "rollingUpdate"),
        ({f"cluster.{CP}.upgradeRolloutStrategy": rolling(maxSurge=2)}, "maxSurge"),
        ({f"cluster.{GROUP}.upgradeRolloutStrategy": rolling(maxSurge=0, maxUnavailable=0)}, "rollingUpdate"),
        ({f"cluster.{GROUP}.upgradeRolloutStrategy": rolling(maxSurge=1, maxUnavailable=-1)}, "rollingUpdate"),
        *((PROXY | {"cluster.proxyConfiguration.httpProxy": url}, "httpProxy") for url in ("", "proxy", "a:65536")),
        ({MIRROR: {}}, "endpoint"),
        ({MIRROR: {"endpoint": "m", "port": "0"}}, "port"),
        ({MIRROR: {"endpoint": "m", "ociNamespaces": [{"namespace": "x"}]}}, "registry"),
        ({MIRROR: {"endpoint": "m", "ociNamespaces": CURATED}}, "ociNamespaces"),
        ({"cluster.identityProviderRefs": [{"kind": "Ldap", "name": "x"}]}, "identityProviderRefs[0].kind"),
        ({"cluster.gitOpsRef": {"kind": "FluxConfig"}}, "gitOpsRef.name"),
        ({"cluster.podIamConfig": {}}, "serviceAccountIssuer"),
        ({"cluster.managementCluster.name": "hub", "cluster.packages.cronjob": {}}, "packages.cronjob"),
        ({"cluster.etcdEncryption": []}, "etcdEncryption"),
        ({f"cluster.{CP}.kubeletConfiguration.providerID": "x"}, "providerID"),
        ({f"cluster.{CP}.auditPolicyContent": "a: ["}, "auditPolicyContent"),
        ({"cluster.kubernetesVersion": 1.3}, "kubernetesVersion"),
        ({"cp.containersVolume.size": "25Gi"}, "containersVolume.size"),
        ({"cp.devices": "127.0.0.1"}, "devices"),
        ({"cp.devices": [["127.0.0.1"]]}, "devices[0]"),
        ({"cp.amiId": "ami-1"}, "amiId"),
    ],
)
def test_one_mistake_is_one_error(edits, field):
    [error] = problems(edits)
    assert error.field.endswith(field)


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ({"cp.devices": ["snowball"]}, "not an IP address"),
        ({"cp.devices": ["127.0.0.1"] * 2}, "listed 2 times"),
        ({f"cp.{DNI}": [{"index": 1, "dhcp": True, "primary": True}, {"index": 1, "dhcp": True}]}, "have index 1"),
        ({f"cp.{DNI}.0.dhcp": False}, "neither dhcp nor"),
        (STATIC | {"pool.pools": [RANGE, RANGE | {"ipStart": "127.0.1.20", "ipEnd": "127.0.1.30"}]}, "overlaps"),
        (STATIC | {f"cluster.{CP}.endpoint.host": "127.0.1.15"}, "holds the control plane's address"),
        ({f"{HOST}.ntpConfiguration.servers": ["time.invalid"]}, "no effect"),
        (bottlerocket("cp") | {f"{ROCKET}.kubernetes.cpuCFSQuota": True}, "no effect"),
        ({f"cluster.{GROUP}.name": "control-plane"}, "would have the name"),
        ({f"cluster.{CP}.count": 1}, "3 or 5"),
        (EXTERNAL_ETCD | {"cluster.eksaVersion": None}, "no etcdReleaseURL"),
        ({"cp.instancTyp": "sbe-c.xlarge"}, "did you mean instanceType?"),
    ],
)
def test_what_upstream_accepts_is_a_warning(edits, words):
    [found] = check_config(load_config(edited(edits)))
    assert found.warning and words in found.message


def test_every_failure_is_reported_at_once_by_object_and_field():
    edits = {"cp.instanceType": "big", "cp.devices": [], "cp.containersVolume": 5, f"cluster.{CP}.count": 4}
    assert sorted((each.object, each.field) for each in problems(edits)) == [
        ("Cluster edge", f"spec.{CP}.count"),
        ("SnowMachineConfig edge-cp", "spec.containersVolume"),
        ("SnowMachineConfig edge-cp", "spec.devices"),
        ("SnowMachineConfig edge-cp", "spec.instanceType"),
    ]


def test_defaults():
    scaled = {"name": "b", "autoscalingConfiguration": {"minCount": 2, "maxCount": 5}}
    edits = {
        "cp.sshKeyName": None,
        "cluster.managementCluster.name": "hub",
        "cluster.workerNodeGroupConfigurations": [A_GROUP | {"name": None}, A_GROUP | scaled],
        MIRROR: {"endpoint": "m"},
    }
    config = load_config(edited(EXTERNAL_ETCD | edits))
    cp = config.machines["edge-cp"].spec
    assert (cp.instance_type, cp.physical_network_connector) == ("sbe-c.large", "SFP_PLUS")
    assert (cp.ssh_key_name, config.secret_name) == ("eksa-default-edge", "edge-snow-credentials")
    assert [(group.name, group.count) for group in config.spec.workers] == [("md-0", 1), ("b", 2)]
    assert config.spec.mirror.port == "443"
    marks = {
        name: {key.removeprefix("anywhere.eks.amazonaws.com/"): value for key, value in m.metadata.annotations.items()}
        for name, m in config.machines.items()
    }
    assert marks == {
        "edge-cp": {"control-plane": "true", "managed-by": "hub"},
        "edge-etcd": {"etcd": "true", "managed-by": "hub"},
        "edge-workers": {"managed-by": "hub"},
    }


def test_an_unquoted_version_in_a_list_saved_on_windows(tmp_path):
    text = yaml.safe_dump({"kind": "List", "items": edited()}).replace("'1.30'", "1.30")
    assert "kubernetesVersion: 1.30\n" in text
    (tmp_path / "c.yaml").write_text(text, "utf-16", newline="\r\n")
    assert load_config(read_objects(tmp_path / "c.yaml")) == load_config(edited())


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        (edited()[1:], "holds 0"),
        (edited() + edited()[:1], "holds 2"),
        (edited() + edited()[2:3], "edge-cp is in the file twice"),
        ([*edited(), "text"], "not a Kubernetes object"),
        (edited({"cp./metadata.namespace": "other"}), "must be the Cluster's"),
        (edited({"cluster./metadata.name": "../x"}), "metadata.name"),
        (edited({"cp.amiID": "x" * 300_000}), "larger than the limit"),
    ],
)
def test_no_request_is_made_of_an_unclear_file(objects, words):
    with pytest.raises(InvalidInput, match=words):
        prepare(objects)


def test_a_request_holds_what_the_cluster_refers_to_and_no_secret():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"credentials": "hush"}}
    edits = {
        "cluster.licenseToken": "hush",
        "cluster.clusterNetwork.cniConfig.cilium.helmValues": {"tls": {"key": "hush"}},
        "cluster.proxyConfiguration": {"httpProxy": "http://me:hush@proxy:1", "httpsProxy": "https://hush@proxy:2"},
        "cluster.packages.controller.env": ["TOKEN=hush"],
        "cluster./metadata.annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hush"},
    }
    namespace, name, objects = prepare([*edited(edits, namespace=""), secret])
    assert (namespace, name) == ("default", "edge")
    assert [each["metadata"]["name"] for each in objects] == ["edge", "edge", "edge-cp", "edge-workers"]
    assert "hush" not in json.dumps(objects)
    assert check_config(load_config(objects)) == []


def test_preparing_a_request_imports_nothing_heavy():
    script = "import sys, deadhead.features.snow; print({'kubernetes', 'celery', 'botocore'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def _paths(value, path=""):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from ([f"{path}{key}"] if isinstance(key, str) else [])
        yield from _paths(inner, f"{path}{key}.")


_FULL = EXTERNAL_ETCD | STATIC | PROXY
_EVERY_FIELD = [
    f"{which}./{path}"
    for which, obj in zip(("cluster", "datacenter", "cp", "workers", "pool"), edited(_FULL), strict=False)
    for path in _paths(obj)
]
_ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "kind", ""]), inner),
    max_leaves=4,
)


@given(st.sampled_from(_EVERY_FIELD), _ANYTHING)
def test_any_value_in_any_field_gets_a_verdict_and_never_a_crash(path, value):
    try:
        found = check_config(load_config(edited(_FULL | {path: value})))
    except InvalidInput as refusal:
        assert str(refusal)
    else:
        assert all(each.object and each.field and each.message for each in found)


def test_an_unknown_key_of_a_cluster_is_an_error():
    [found] = problems({"cluster.externalEtcdConfig": {"count": 3}})
    assert found.field == "spec.externalEtcdConfig" and "did you mean externalEtcdConfiguration?" in found.message
