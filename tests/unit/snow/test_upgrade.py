import pytest

from deadhead.features.snow.bundles import given_bundles
from deadhead.features.snow.config import load_config
from deadhead.features.snow.facts import provider_facts
from deadhead.features.snow.kinds import EKSA_RELEASE
from deadhead.features.snow.live import keep_generated_keys
from deadhead.features.snow.upgrade import check_upgrade
from deadhead.sandbox.admin import manifest
from tests.snow_files import CP, DNI, RANGE, STATIC, Live, bundles_file, edited

TWO = ["127.0.0.1", "127.0.0.2"]
VOLUME = {"deviceName": "/dev/sdc", "size": 10}
SYSCTL = "cp.hostOSConfiguration.bottlerocketConfiguration.kernel.sysctlSettings"
OTHER_RANGE = RANGE | {"ipStart": "127.0.1.30", "ipEnd": "127.0.1.40"}
OLD_BUNDLES = {"cluster.bundlesRef": {"name": "bundles-1", "namespace": "eksa-system"}}


def running(edits=None):
    config = load_config(edited(edits))
    return [config.cluster.to_object(), *(manifest.to_object() for manifest in config.snow_objects)]


def upgrade(before, after, *others, bundles=None):
    return check_upgrade(Live(*running(before), *others), load_config(edited(after)), bundles)


@pytest.mark.parametrize(
    ("before", "after", "reasons"),
    [
        ({}, {}, []),
        ({}, {"cp.instanceType": "sbe-c.large", "cp.nonRootVolumes": []}, []),
        (STATIC | {"pool.pools": [RANGE, OTHER_RANGE]}, STATIC | {"pool.pools": [OTHER_RANGE, RANGE]}, []),
        ({}, {"datacenter.identityRef": {"kind": "Secret", "name": "x"}}, [("identityRef.name", False)]),
        ({}, {"cp.devices": TWO}, [("devices (count)", False)]),
        ({"cp.devices": TWO}, {}, [("devices (count)", False)]),
        ({"cp.devices": TWO}, {"cp.devices": TWO[::-1]}, [("devices[0]", False), ("devices[1]", False)]),
        ({}, {f"cp.{DNI}.0.dhcp": None}, [(f"{DNI}[0].dhcp", False)]),
        ({}, {f"cp.{DNI}.0.index": None}, [(f"{DNI}[0].index", False)]),
        ({}, {f"cp.{DNI}.0.vlanID": 0}, [(f"{DNI}[0].vlanID", False)]),
        ({}, {"cp.hostOSConfiguration": {}}, [("hostOSConfiguration", False)]),
        ({}, {"cp.nonRootVolumes": [VOLUME]}, [("nonRootVolumes[0]", False)]),
        ({}, {"cp.amiID": "new", "workers.sshKeyName": "new"}, [("amiID", False), ("sshKeyName", False)]),
        ({}, {"cp.amiID": None}, [("amiID", True)]),
        ({f"cp.{DNI}.0.vlanID": 0}, {}, [(f"{DNI}[0].vlanID", True)]),
        ({"cp.containersVolume.size": 9}, {}, [("containersVolume", True)]),
        ({"cp.nonRootVolumes": [VOLUME] * 2}, {"cp.nonRootVolumes": [VOLUME]}, [("nonRootVolumes[1]", True)]),
        ({SYSCTL: {"a": "1", "b": "2"}}, {SYSCTL: {"a": "1"}}, [(f"{SYSCTL[3:]}.b", True)]),
        (STATIC, STATIC | {"pool.pools.0.gateway": "127.0.0.2"}, [("pools[0].gateway", True)]),
    ],
)
def test_every_reason_by_field_and_whether_upstream_misses_it(before, after, reasons):
    found = upgrade(before, after)
    assert [(each.field.removeprefix("spec."), each.missed_by_upstream) for each in found.reasons] == reasons
    assert found.as_json()["upgradeNeeded"] is bool(reasons)


def test_configs_that_do_not_exist_need_an_upgrade():
    cluster, _, _, workers = running()
    found = check_upgrade(Live(cluster, workers), load_config(edited()))
    assert [each.object for each in found.reasons] == ["SnowDatacenterConfig edge", "SnowMachineConfig edge-cp"]


@pytest.mark.parametrize(
    ("image", "counts"), [("manager", True), ("kubeVip", True), ("bottlerocketBootstrapSnow", False)]
)
def test_two_digests_count(image, counts):
    new = bundles_file()
    new[0]["spec"]["versionsBundles"][0]["snow"][image]["imageDigest"] = "sha256:new"
    found = upgrade(OLD_BUNDLES, OLD_BUNDLES, *bundles_file(), bundles=given_bundles(new))
    assert [each.field for each in found.reasons] == [f"snow.{image}.imageDigest"] * counts
    assert found.version_change is None


def test_a_new_release_is_found_through_its_eksa_release():
    ref = {"bundlesRef": {"name": "bundles-2", "namespace": "eksa-system"}}
    release = manifest(EKSA_RELEASE, "eksa-system", "eksa-v0-20-0-plus-1", ref)
    others = [release, *bundles_file(), *bundles_file("bundles-2", "v1.0.3")]
    found = upgrade(OLD_BUNDLES, {"cluster.eksaVersion": "v0.20.0+1"}, *others)
    assert found.version_change == {"component": "snow", "oldVersion": "v1.0.2", "newVersion": "v1.0.3"}


def test_bundles_that_cannot_be_found_leave_the_answer_open():
    found = upgrade(OLD_BUNDLES, {"cluster.eksaVersion": "v0.20.0"}, *bundles_file()).as_json()
    assert found["upgradeNeeded"] is None and "eksa-v0-20-0" in found["errors"][0]


@pytest.mark.parametrize(
    ("after", "fields"),
    [
        ({"cluster.kubernetesVersion": "1.31", "cluster.managementCluster.name": "edge"}, []),
        ({"cluster.kubernetesVersion": "1.32"}, ["spec.kubernetesVersion"]),
        ({"cluster.kubernetesVersion": "1.29"}, ["spec.kubernetesVersion"]),
        ({f"cluster.{CP}.endpoint.host": "127.0.0.11"}, [f"spec.{CP}.endpoint"]),
        ({"pool.pools": [OTHER_RANGE]}, ["spec.pools"]),
    ],
)
def test_changes_that_the_webhooks_refuse(after, fields):
    assert [each.field for each in upgrade(STATIC, STATIC | after).forbidden] == fields


def test_a_default_key_that_upstream_named_is_kept():
    live = Live(*running({"cp.sshKeyName": "eksa-default-edge-0b9e"}))
    config = load_config(edited({"cp.sshKeyName": None, "workers.sshKeyName": None}))
    keep_generated_keys(live, config)
    assert [str(each) for each in check_upgrade(live, config).reasons] == ["spec.sshKeyName ops -> eksa-default-edge"]


def test_the_facts_come_from_the_first_bundle():
    objects = bundles_file()
    objects[0]["spec"]["versionsBundles"] += bundles_file(version="v9")[0]["spec"]["versionsBundles"]
    bundle = given_bundles(objects).management
    assert provider_facts(bundle, {"credentials": "WTNKbFpITT0=", "ca-bundle": "WTJWeWRITT0="}) == {
        "name": "snow",
        "version": "v1.0.2",
        "environment": {
            "AWS_B64ENCODED_CREDENTIALS": "Y3JlZHM=",
            "AWS_B64ENCODED_CA_BUNDLES": "Y2VydHM=",
            "SNOW_CONTROLLER_IMAGE": "images.example/manager:v1.0.2",
        },
        "infrastructureBundle": {
            "folder": "infrastructure-snow/v1.0.2/",
            "manifests": [
                "https://files.example/infrastructure-components.yaml",
                "https://files.example/metadata.yaml",
            ],
        },
        "deployments": {"capas-system": ["capas-controller-manager"]},
        "resourceTypes": {
            "datacenter": "snowdatacenterconfigs.anywhere.eks.amazonaws.com",
            "machine": "snowmachineconfigs.anywhere.eks.amazonaws.com",
        },
    }
