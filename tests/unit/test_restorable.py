"""A restored manifest keeps what its author wrote, drops what others chose, and says what will be different."""

import pytest

from workers.chains.restore.manifests import RESTORED_GATE, restorable

CONTAINERS = [{"name": "app", "image": "app"}]


def saved(api_version, kind, written=(), **body):
    """Return a saved object, of whose spec a client has written the named fields."""
    managed_fields = [{"manager": "kubectl", "fieldsV1": {"f:spec": {f"f:{name}": {} for name in written}}}]
    metadata = {"name": "a", "uid": "1", "resourceVersion": "2", "managedFields": managed_fields}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


@pytest.mark.parametrize(("written", "node"), [((), None), (("nodeName",), "node-1")])
def test_a_pod_keeps_its_node_only_if_its_author_chose_that(written, node):
    pod = saved("v1", "Pod", written, spec={"containers": CONTAINERS, "nodeName": "node-1", "priority": 0})

    manifest, _ = restorable(pod)

    assert manifest["spec"].get("nodeName") == node
    assert "priority" not in manifest["spec"]
    assert manifest["metadata"] == {"name": "a"}


@pytest.mark.parametrize("restart_policy", ["Always", "Never"])
def test_an_evicted_pod_does_not_run_again(restart_policy):
    spec = {"containers": CONTAINERS, "restartPolicy": restart_policy}

    manifest, _ = restorable(saved("v1", "Pod", spec=spec, status={"phase": "Failed"}))

    assert manifest["spec"]["schedulingGates"] == [{"name": RESTORED_GATE}]
    assert "status" not in manifest


@pytest.mark.parametrize(
    ("obj", "words"),
    [
        (saved("apps/v1", "Deployment", spec={"paused": True}), "no pods until"),
        (saved("v1", "Pod", spec={"containers": CONTAINERS, "ephemeralContainers": CONTAINERS}), "ephemeral"),
        (saved("v1", "PersistentVolume", spec={"persistentVolumeReclaimPolicy": "Delete"}), "may be gone"),
        (saved("v1", "Node", spec={"podCIDR": "10.0.0.0/24"}), "new range"),
        (
            saved("snapshot.storage.k8s.io/v1", "VolumeSnapshot", spec={"source": {"persistentVolumeClaimName": "a"}}),
            "a new snapshot",
        ),
    ],
)
def test_a_difference_that_matters_is_said(obj, words):
    [difference] = restorable(obj).differences

    assert words in difference


def test_a_volume_stays_reserved_for_its_claims_name():
    claim = {"namespace": "shop", "name": "data"}
    spec = {"persistentVolumeReclaimPolicy": "Retain", "claimRef": claim | {"uid": "1", "resourceVersion": "2"}}

    manifest, differences = restorable(saved("v1", "PersistentVolume", spec=spec))

    assert manifest["spec"]["claimRef"] == claim
    assert differences == []
