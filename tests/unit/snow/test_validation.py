"""Validation finds every mistake in a cluster file, by object and field, and never uses the network."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from deadhead.base.errors import InvalidInput
from deadhead.features.snow.config import load_config, read_objects
from deadhead.features.snow.validation import check_config
from tests.snow_files import (
    CONTROL_PLANE,
    EXTERNAL_ETCD,
    INTERFACES,
    POOL_REF,
    RANGE,
    WORKER_GROUP,
    WORKERS_IN_POOL,
    bottlerocket,
    edited,
)

pytestmark = pytest.mark.usefixtures("no_network")

HOST = "cp.hostOSConfiguration"
BOTTLEROCKET = f"{HOST}.bottlerocketConfiguration"
NETWORK = "cluster.clusterNetwork"
MIRROR = "cluster.registryMirrorConfiguration"
PROXY = {"cluster.proxyConfiguration": {"httpProxy": "proxy.invalid:3128", "httpsProxy": "http://[::1]:3128"}}
A_GROUP = {"name": "a", "machineGroupRef": {"kind": "SnowMachineConfig", "name": "edge-workers"}}
# The registry of EKS Anywhere's curated packages, in two regions.
CURATED = [{"registry": f"783794618700.dkr.ecr.{region}.amazonaws.com", "namespace": "x"} for region in "ab"]


def rolling(**numbers):
    return {"type": "RollingUpdate", "rollingUpdate": numbers}


def errors(edits):
    return [problem for problem in check_config(load_config(edited(edits))) if not problem.warning]


@pytest.mark.parametrize(
    "edits",
    [
        {},
        WORKERS_IN_POOL,
        PROXY,
        bottlerocket("cp"),
        EXTERNAL_ETCD | {f"cluster.{CONTROL_PLANE}.count": 2},
        {"cp.instanceType": "sbe-g.24xlarge", "cp.containersVolume": {"size": 8}, f"cp.{INTERFACES}.0.vlanID": 0},
        {f"{NETWORK}.cniConfig": None, f"{NETWORK}.cni": "cilium-enterprise"},
        {MIRROR: {"endpoint": "mirror.invalid", "port": 5000}},
        {f"cluster.{WORKER_GROUP}.labels": {"example.com/spot": True, "rack": 7, "blank": ""}},
        {f"cluster.{CONTROL_PLANE}.certSans": ["::1", "*.edge.example"]},
        {
            "cluster.managementCluster.name": "hub",
            f"cluster.{WORKER_GROUP}.taints": [{"key": "a", "effect": "NoSchedule"}],
        },
    ],
)
def test_a_valid_file_has_neither_errors_nor_warnings(edits):
    assert check_config(load_config(edited(edits))) == []


@pytest.mark.parametrize(
    ("edits", "field"),
    [
        # The datacenter config.
        ({"datacenter.identityRef": {"kind": "Secret"}}, "identityRef.name"),
        ({"datacenter.identityRef": {"name": "x"}}, "identityRef.kind"),
        ({"datacenter.identityRef": {"kind": "ConfigMap", "name": "x"}}, "identityRef.kind"),
        # A machine config.
        *(({"cp.instanceType": name}, "instanceType") for name in ("sbe-g.largex", "sbe-c-large", "sbe-c.elarge")),
        ({"cp.physicalNetworkConnector": "USB"}, "physicalNetworkConnector"),
        ({"cp.devices": []}, "devices"),
        ({"cp.osFamily": None}, "osFamily"),
        ({"cp.osFamily": "redhat"}, "osFamily"),
        ({"cp.osFamily": "bottlerocket"}, "containersVolume"),
        (bottlerocket("cp") | {"cp.containersVolume.size": 24}, "containersVolume.size"),
        ({"cp.containersVolume.size": 7}, "containersVolume.size"),
        ({"cp.containersVolume": {"size": 8, "type": "gp2"}}, "containersVolume.type"),
        ({"cp.network": None}, INTERFACES),
        ({f"cp.{INTERFACES}.0.primary": False}, INTERFACES),
        ({f"cp.{INTERFACES}": [{"primary": True}] * 2}, INTERFACES),
        ({f"cp.{INTERFACES}": [{"primary": True}] + [{}] * 8}, INTERFACES),
        ({f"cp.{INTERFACES}.0.index": 9}, "[0].index"),
        ({f"cp.{INTERFACES}.0.vlanID": 4096}, "[0].vlanID"),
        ({f"cp.{INTERFACES}.0.ipPoolRef": POOL_REF | {"name": "absent"}}, "ipPoolRef.name"),
        ({f"cp.{INTERFACES}.0.ipPoolRef": POOL_REF | {"kind": "Pool"}}, "ipPoolRef.kind"),
        ({"cp.nonRootVolumes": [{"deviceName": "/dev/sda1", "size": 8}]}, "nonRootVolumes[0].deviceName"),
        ({"cp.nonRootVolumes": [{"size": 8}]}, "nonRootVolumes[0].deviceName"),
        ({"cp.nonRootVolumes": [{"deviceName": "/dev/sdc", "size": 7}]}, "nonRootVolumes[0].size"),
        ({f"{HOST}.ntpConfiguration": {}}, "ntpConfiguration.servers"),
        ({f"{HOST}.ntpConfiguration.servers": ["udp://time"]}, "ntpConfiguration.servers"),
        ({BOTTLEROCKET: {}}, "bottlerocketConfiguration"),
        (bottlerocket("cp") | {f"{HOST}.certBundles": [{"name": "a", "data": "b"}]}, "certBundles[0].data"),
        (bottlerocket("cp") | {f"{BOTTLEROCKET}.kernel.sysctlSettings": {"": "1"}}, "sysctlSettings"),
        (bottlerocket("cp") | {f"{BOTTLEROCKET}.boot.bootKernelParameters": {"": []}}, "bootKernelParameters"),
        (bottlerocket("cp") | {f"{BOTTLEROCKET}.kubernetes.allowedUnsafeSysctls": [""]}, "allowedUnsafeSysctls"),
        (bottlerocket("cp") | {f"{BOTTLEROCKET}.kubernetes.clusterDNSIPs": ["dns"]}, "clusterDNSIPs"),
        (bottlerocket("cp") | {f"{BOTTLEROCKET}.kubernetes.maxPods": -1}, "maxPods"),
        # A pool.
        (WORKERS_IN_POOL | {"pool.pools.0.ipEnd": "127.0.1.9"}, "ipEnd"),
        (WORKERS_IN_POOL | {"pool.pools.0.ipEnd": RANGE["ipStart"]}, "ipEnd"),
        (WORKERS_IN_POOL | {"pool.pools.0.ipEnd": "127.0.2.1"}, "ipEnd"),
        (WORKERS_IN_POOL | {"pool.pools.0.ipStart": "127.0.0.200"}, "ipStart"),
        (WORKERS_IN_POOL | {"pool.pools.0.gateway": "router"}, "gateway"),
        (WORKERS_IN_POOL | {"pool.pools.0.subnet": "127.0.1.0"}, "subnet"),
        # What spans several objects.
        ({"cp./metadata.namespace": "other"}, "metadata.namespace"),
        ({"datacenter./metadata.namespace": None}, "metadata.namespace"),
        ({"cp./metadata.name": "renamed"}, f"{CONTROL_PLANE}.machineGroupRef.name"),
        ({"cp./apiVersion": "v1"}, "apiVersion"),
        ({"cluster.datacenterRef.kind": "VSphereDatacenterConfig"}, "datacenterRef.kind"),
        ({f"cluster.{WORKER_GROUP}.machineGroupRef": None}, "[0].machineGroupRef"),
        (EXTERNAL_ETCD | {"etcd./metadata.name": "renamed"}, "externalEtcdConfiguration.machineGroupRef.name"),
        (EXTERNAL_ETCD | {f"etcd.{INTERFACES}.0.dhcp": True}, f"{INTERFACES}[0]"),
        (EXTERNAL_ETCD | {"cluster.externalEtcdConfiguration.count": 2}, "externalEtcdConfiguration.count"),
        # The Cluster.
        *(({"cluster./metadata.name": name}, "metadata.name") for name in ("1st", "a", "a" * 36, "a_b")),
        ({"cluster.kubernetesVersion": None}, "kubernetesVersion"),
        ({"cluster.eksaVersion": "latest"}, "eksaVersion"),
        ({"cluster.eksaVersion": "v0.19.0", "cluster.bundlesRef.name": "b"}, "eksaVersion"),
        *(({f"cluster.{CONTROL_PLANE}.count": count}, f"{CONTROL_PLANE}.count") for count in (0, 2)),
        ({f"cluster.{CONTROL_PLANE}.labels": {"a b": "c"}}, "labels"),
        ({f"cluster.{WORKER_GROUP}.labels": {"a": "b,c=d"}}, "labels"),
        ({f"cluster.{CONTROL_PLANE}.certSans": ["Edge"]}, "certSans"),
        ({"cluster.workerNodeGroupConfigurations": []}, "workerNodeGroupConfigurations"),
        ({"cluster.workerNodeGroupConfigurations": [A_GROUP] * 2}, "workerNodeGroupConfigurations"),
        ({"cluster.workerNodeGroupConfigurations": [A_GROUP, A_GROUP | {"name": ""}]}, "[1].name"),
        ({f"cluster.{WORKER_GROUP}.count": -1}, "[0].count"),
        (
            {f"cluster.{WORKER_GROUP}.autoscalingConfiguration": {"minCount": 1, "maxCount": 2}},
            "autoscalingConfiguration",
        ),
        ({f"cluster.{WORKER_GROUP}.taints": [{"key": "a", "effect": "NoExecute"}]}, "workerNodeGroupConfigurations"),
        *(
            ({f"cluster.{CONTROL_PLANE}.endpoint.host": host}, "host")
            for host in ("", "api", "127.0.0.1:6443", "10.96.0.1")
        ),
        ({f"{NETWORK}.pods.cidrBlocks": []}, "pods.cidrBlocks"),
        ({f"{NETWORK}.services.cidrBlocks": ["10.96.0.0"]}, "services.cidrBlocks"),
        *(({f"{NETWORK}.nodes.cidrMaskSize": size}, "cidrMaskSize") for size in (16, 33)),
        ({f"{NETWORK}.cniConfig": None}, "cniConfig.cilium"),
        ({f"{NETWORK}.cniConfig": {"kindnetd": {}}}, "kindnetd"),
        ({f"{NETWORK}.cni": "cilium"}, "cni"),
        ({f"{NETWORK}.cniConfig.cilium.policyEnforcementMode": "often"}, "policyEnforcementMode"),
        ({f"{NETWORK}.cniConfig.cilium": {"policyEnforcementMode": "never", "skipUpgrade": True}}, "Mode"),
        ({f"{NETWORK}.cniConfig.cilium.routingMode": "direct"}, "ipv4NativeRoutingCIDR"),
        ({f"cluster.{CONTROL_PLANE}.upgradeRolloutStrategy.type": "InPlace"}, "upgradeRolloutStrategy.type"),
        ({f"cluster.{CONTROL_PLANE}.upgradeRolloutStrategy.type": "RollingUpdate"}, "rollingUpdate"),
        ({f"cluster.{CONTROL_PLANE}.upgradeRolloutStrategy": rolling(maxSurge=2)}, "maxSurge"),
        ({f"cluster.{WORKER_GROUP}.upgradeRolloutStrategy": rolling(maxSurge=0, maxUnavailable=0)}, "rollingUpdate"),
        ({f"cluster.{WORKER_GROUP}.upgradeRolloutStrategy": rolling(maxSurge=1, maxUnavailable=-1)}, "rollingUpdate"),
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
        ({f"cluster.{CONTROL_PLANE}.kubeletConfiguration.providerID": "x"}, "providerID"),
        ({f"cluster.{CONTROL_PLANE}.auditPolicyContent": "a: ["}, "auditPolicyContent"),
        # Values of the wrong type, and a key in the wrong case.
        ({"cluster.kubernetesVersion": 1.3}, "kubernetesVersion"),
        ({"cp.containersVolume.size": "25Gi"}, "containersVolume.size"),
        ({"cp.devices": "127.0.0.1"}, "devices"),
        ({"cp.devices": [["127.0.0.1"]]}, "devices[0]"),
        ({"cp.amiId": "ami-1"}, "amiId"),
    ],
)
def test_one_mistake_is_one_error(edits, field):
    [error] = errors(edits)
    assert error.field.endswith(field)


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ({"cp.devices": ["snowball"]}, "not an IP address"),
        ({"cp.devices": ["127.0.0.1"] * 2}, "listed 2 times"),
        (
            {f"cp.{INTERFACES}": [{"index": 1, "dhcp": True, "primary": True}, {"index": 1, "dhcp": True}]},
            "have index 1",
        ),
        ({f"cp.{INTERFACES}.0.dhcp": False}, "neither dhcp nor"),
        (
            WORKERS_IN_POOL | {"pool.pools": [RANGE, RANGE | {"ipStart": "127.0.1.20", "ipEnd": "127.0.1.30"}]},
            "overlaps",
        ),
        (
            WORKERS_IN_POOL | {f"cluster.{CONTROL_PLANE}.endpoint.host": "127.0.1.15"},
            "holds the control plane's address",
        ),
        ({f"{HOST}.ntpConfiguration.servers": ["time.invalid"]}, "no effect"),
        (bottlerocket("cp") | {f"{BOTTLEROCKET}.kubernetes.cpuCFSQuota": True}, "no effect"),
        ({f"cluster.{WORKER_GROUP}.name": "control-plane"}, "would have the name"),
        ({f"cluster.{CONTROL_PLANE}.count": 1}, "3 or 5"),
        (EXTERNAL_ETCD | {"cluster.eksaVersion": None}, "no etcdReleaseURL"),
        ({"cp.instancTyp": "sbe-c.xlarge"}, "did you mean instanceType?"),
    ],
)
def test_what_upstream_accepts_is_a_warning(edits, words):
    [problem] = check_config(load_config(edited(edits)))
    assert problem.warning
    assert words in problem.message


def test_every_failure_is_reported_at_once_by_object_and_field():
    edits = {"cp.instanceType": "big", "cp.devices": [], "cp.containersVolume": 5, f"cluster.{CONTROL_PLANE}.count": 4}
    assert sorted((error.object, error.field) for error in errors(edits)) == [
        ("Cluster edge", f"spec.{CONTROL_PLANE}.count"),
        ("SnowMachineConfig edge-cp", "spec.containersVolume"),
        ("SnowMachineConfig edge-cp", "spec.devices"),
        ("SnowMachineConfig edge-cp", "spec.instanceType"),
    ]


def test_absent_fields_get_eks_anywheres_defaults():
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
    annotations = {}
    for name, machine in config.machines.items():
        pairs = machine.metadata.annotations.items()
        annotations[name] = {key.removeprefix("anywhere.eks.amazonaws.com/"): value for key, value in pairs}
    assert annotations == {
        "edge-cp": {"control-plane": "true", "managed-by": "hub"},
        "edge-etcd": {"etcd": "true", "managed-by": "hub"},
        "edge-workers": {"managed-by": "hub"},
    }


def test_a_list_with_an_unquoted_version_that_was_saved_on_windows_reads_the_same(tmp_path):
    text = yaml.safe_dump({"kind": "List", "items": edited()}).replace("'1.30'", "1.30")
    assert "kubernetesVersion: 1.30\n" in text
    (tmp_path / "c.yaml").write_text(text, "utf-16", newline="\r\n")
    assert load_config(read_objects(tmp_path / "c.yaml")) == load_config(edited())


def _key_paths(value, prefix=""):
    """Yield the dotted path of every key of every mapping inside `value`."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield f"{prefix}{key}"
            yield from _key_paths(child, f"{prefix}{key}.")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _key_paths(item, f"{prefix}{index}.")


_FULL = EXTERNAL_ETCD | WORKERS_IN_POOL | PROXY
_EVERY_FIELD = [
    f"{short_name}./{path}"
    for short_name, obj in zip(("cluster", "datacenter", "cp", "workers", "pool"), edited(_FULL), strict=False)
    for path in _key_paths(obj)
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
        assert all(problem.object and problem.field and problem.message for problem in found)


def test_an_unknown_key_of_a_cluster_is_an_error():
    [error] = errors({"cluster.externalEtcdConfig": {"count": 3}})
    assert error.field == "spec.externalEtcdConfig"
    assert "did you mean externalEtcdConfiguration?" in error.message
