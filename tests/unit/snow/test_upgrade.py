"""A cluster file is compared with the live objects, and gives every reason for an upgrade."""

import pytest

from deadhead.features.snow.bundles import given_bundles
from deadhead.features.snow.config import load_config
from deadhead.features.snow.kinds import EKSA_RELEASE
from deadhead.features.snow.live import keep_generated_keys
from deadhead.features.snow.upgrade import check_upgrade
from deadhead.sandbox.admin import manifest
from tests.snow_files import CONTROL_PLANE, INTERFACES, RANGE, WORKERS_IN_POOL, FakeCluster, bundles_file, edited

TWO_DEVICES = ["127.0.0.1", "127.0.0.2"]
VOLUME = {"deviceName": "/dev/sdc", "size": 10}
SYSCTL = "cp.hostOSConfiguration.bottlerocketConfiguration.kernel.sysctlSettings"
OTHER_RANGE = RANGE | {"ipStart": "127.0.1.30", "ipEnd": "127.0.1.40"}
OLD_BUNDLES = {"cluster.bundlesRef": {"name": "bundles-1", "namespace": "eksa-system"}}


def live_objects(edits=None):
    """Return the objects of an edited file as a cluster holds them, with their defaults."""
    config = load_config(edited(edits))
    return [config.cluster.to_object(), *(manifest.to_object() for manifest in config.snow_objects)]


def upgrade(before, after, *others, bundles=None):
    """Compare the file that has the edits `after` with a cluster that holds `others` and the file with `before`."""
    return check_upgrade(FakeCluster(*live_objects(before), *others), load_config(edited(after)), bundles)


@pytest.mark.parametrize(
    ("before", "after", "reasons"),
    [
        ({}, {}, []),
        ({}, {"cp.instanceType": "sbe-c.large", "cp.nonRootVolumes": []}, []),
        (
            WORKERS_IN_POOL | {"pool.pools": [RANGE, OTHER_RANGE]},
            WORKERS_IN_POOL | {"pool.pools": [OTHER_RANGE, RANGE]},
            [],
        ),
        ({}, {"datacenter.identityRef": {"kind": "Secret", "name": "x"}}, [("identityRef.name", False)]),
        ({}, {"cp.devices": TWO_DEVICES}, [("devices (count)", False)]),
        ({"cp.devices": TWO_DEVICES}, {}, [("devices (count)", False)]),
        (
            {"cp.devices": TWO_DEVICES},
            {"cp.devices": TWO_DEVICES[::-1]},
            [("devices[0]", False), ("devices[1]", False)],
        ),
        ({}, {f"cp.{INTERFACES}.0.dhcp": None}, [(f"{INTERFACES}[0].dhcp", False)]),
        ({}, {f"cp.{INTERFACES}.0.index": None}, [(f"{INTERFACES}[0].index", False)]),
        ({}, {f"cp.{INTERFACES}.0.vlanID": 0}, [(f"{INTERFACES}[0].vlanID", False)]),
        ({}, {"cp.hostOSConfiguration": {}}, [("hostOSConfiguration", False)]),
        ({}, {"cp.nonRootVolumes": [VOLUME]}, [("nonRootVolumes[0]", False)]),
        ({}, {"cp.amiID": "new", "workers.sshKeyName": "new"}, [("amiID", False), ("sshKeyName", False)]),
        ({}, {"cp.amiID": None}, [("amiID", True)]),
        ({f"cp.{INTERFACES}.0.vlanID": 0}, {}, [(f"{INTERFACES}[0].vlanID", True)]),
        ({"cp.containersVolume.size": 9}, {}, [("containersVolume", True)]),
        ({"cp.nonRootVolumes": [VOLUME] * 2}, {"cp.nonRootVolumes": [VOLUME]}, [("nonRootVolumes[1]", True)]),
        ({SYSCTL: {"a": "1", "b": "2"}}, {SYSCTL: {"a": "1"}}, [(f"{SYSCTL.removeprefix('cp.')}.b", True)]),
        (WORKERS_IN_POOL, WORKERS_IN_POOL | {"pool.pools.0.gateway": "127.0.0.2"}, [("pools[0].gateway", True)]),
    ],
)
def test_each_reason_names_its_field_and_whether_upstream_misses_it(before, after, reasons):
    result = upgrade(before, after)
    assert [(reason.field.removeprefix("spec."), reason.missed_by_upstream) for reason in result.reasons] == reasons
    assert result.as_json()["upgradeNeeded"] is bool(reasons)


def test_configs_that_do_not_exist_need_an_upgrade():
    cluster, _, _, workers = live_objects()
    result = check_upgrade(FakeCluster(cluster, workers), load_config(edited()))
    assert [reason.object for reason in result.reasons] == ["SnowDatacenterConfig edge", "SnowMachineConfig edge-cp"]


@pytest.mark.parametrize(
    ("image", "counts"), [("manager", True), ("kubeVip", True), ("bottlerocketBootstrapSnow", False)]
)
def test_only_the_digests_of_the_manager_and_kube_vip_are_reasons(image, counts):
    new = bundles_file()
    new[0]["spec"]["versionsBundles"][0]["snow"][image]["imageDigest"] = "sha256:new"
    result = upgrade(OLD_BUNDLES, OLD_BUNDLES, *bundles_file(), bundles=given_bundles(new))
    expected_fields = [f"snow.{image}.imageDigest"] if counts else []
    assert [reason.field for reason in result.reasons] == expected_fields
    assert result.version_change is None


def test_a_new_release_is_found_through_its_eksa_release():
    ref = {"bundlesRef": {"name": "bundles-2", "namespace": "eksa-system"}}
    release = manifest(EKSA_RELEASE, "eksa-system", "eksa-v0-20-0-plus-1", ref)
    others = [release, *bundles_file(), *bundles_file("bundles-2", "v1.0.3")]
    result = upgrade(OLD_BUNDLES, {"cluster.eksaVersion": "v0.20.0+1"}, *others)
    assert result.version_change == {"component": "snow", "oldVersion": "v1.0.2", "newVersion": "v1.0.3"}


def test_bundles_that_cannot_be_found_leave_the_answer_open():
    result = upgrade(OLD_BUNDLES, {"cluster.eksaVersion": "v0.20.0"}, *bundles_file()).as_json()
    assert result["upgradeNeeded"] is None
    assert "eksa-v0-20-0" in result["errors"][0]


@pytest.mark.parametrize(
    ("after", "fields"),
    [
        ({"cluster.kubernetesVersion": "1.31", "cluster.managementCluster.name": "edge"}, []),
        ({"cluster.kubernetesVersion": "1.32"}, ["spec.kubernetesVersion"]),
        ({"cluster.kubernetesVersion": "1.29"}, ["spec.kubernetesVersion"]),
        ({f"cluster.{CONTROL_PLANE}.endpoint.host": "127.0.0.11"}, [f"spec.{CONTROL_PLANE}.endpoint"]),
        ({"pool.pools": [OTHER_RANGE]}, ["spec.pools"]),
    ],
)
def test_changes_that_the_webhooks_refuse_are_named(after, fields):
    assert [problem.field for problem in upgrade(WORKERS_IN_POOL, WORKERS_IN_POOL | after).forbidden] == fields


def test_a_default_key_that_upstream_named_is_kept():
    live = FakeCluster(*live_objects({"cp.sshKeyName": "eksa-default-edge-0b9e"}))
    config = load_config(edited({"cp.sshKeyName": None, "workers.sshKeyName": None}))
    keep_generated_keys(live, config)
    # The one reason is the workers', whose live key is not a default one.
    assert [str(reason) for reason in check_upgrade(live, config).reasons] == [
        "spec.sshKeyName ops -> eksa-default-edge"
    ]
