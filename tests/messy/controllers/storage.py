"""Stands in for the volume binder, the attach controller, and a CSI driver with its provisioner and snapshotter."""

import time

from tests.messy.history import DAY, ago
from tests.messy.installers import CONTROLLER_MANAGER, Installer
from tests.messy.manifests import hex_id, in_bytes, namespaced_reference, obj

DRIVER = "ebs.csi.aws.com"
RECLAIM_POLICIES = {"gp3": "Delete", "gp3-retain": "Retain"}
"""The StorageClasses that the driver provisions for. A claim of any other class stays Pending."""

PROVISIONER = Installer("csi-provisioner")
_SNAPSHOT_CONTROLLER = Installer("snapshot-controller")


def volume(name, size, storage_class, phase, days, claim_reference=None):
    """Return a volume that has been in a phase for some days. With a claim, the provisioner has made it."""
    policy = RECLAIM_POLICIES.get(storage_class, "Retain")
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": size},
        "csi": {"driver": DRIVER, "volumeHandle": f"vol-{hex_id(name)}", "fsType": "ext4"},
        "persistentVolumeReclaimPolicy": policy,
        "storageClassName": storage_class,
    }
    metadata = {}
    if claim_reference:
        spec["claimRef"] = claim_reference
        metadata["annotations"] = {"pv.kubernetes.io/provisioned-by": DRIVER}
        if policy == "Delete":
            metadata["finalizers"] = ["external-provisioner.volume.kubernetes.io/finalizer"]
    status = {"phase": phase, "lastPhaseTransitionTime": ago(days)}
    return obj("PersistentVolume", name, spec=spec, status=status, **metadata)


def provision(site, claim, history):
    storage_class = claim["spec"]["storageClassName"]
    if storage_class not in RECLAIM_POLICIES:
        return
    size = claim["spec"]["resources"]["requests"]["storage"]
    name = f"pvc-{claim['metadata']['uid']}"
    site.by(PROVISIONER).add(volume(name, size, storage_class, "Bound", history.days, namespaced_reference(claim)))
    annotations = {
        "pv.kubernetes.io/bind-completed": "yes",
        "pv.kubernetes.io/bound-by-controller": "yes",
        "volume.beta.kubernetes.io/storage-provisioner": DRIVER,
        "volume.kubernetes.io/storage-provisioner": DRIVER,
    }
    site.patch(claim, {"metadata": {"annotations": annotations}, "spec": {"volumeName": name}})
    site.set_status(claim, {"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}})
    site.planter.count_storage(claim, size)


def snapshot(name, claim_name, size, history, **more):
    spec = {"volumeSnapshotClassName": "ebs", "source": {"persistentVolumeClaimName": claim_name}}
    finalizers = ["snapshot.storage.kubernetes.io/volumesnapshot-bound-protection"]
    status = {"restoreSize": size}
    return obj("VolumeSnapshot", name, spec=spec, status=status, finalizers=finalizers, history=history, **more)


def take_snapshot(site, stored, history):
    site = site.by(_SNAPSHOT_CONTROLLER)
    size = stored["status"]["restoreSize"]
    name = f"snapcontent-{stored['metadata']['uid']}"
    spec = {
        "driver": DRIVER,
        "deletionPolicy": "Delete",
        "volumeSnapshotClassName": "ebs",
        "source": {"volumeHandle": f"vol-{hex_id(stored['spec']['source']['persistentVolumeClaimName'])}"},
        "volumeSnapshotRef": namespaced_reference(stored),
    }
    status = {
        "readyToUse": True,
        "snapshotHandle": f"snap-{hex_id(name)}",
        "restoreSize": in_bytes(size),
        "creationTime": int(time.time() - history.days * DAY) * 10**9,
    }
    finalizers = ["snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"]
    site.add(obj("VolumeSnapshotContent", name, spec=spec, status=status, finalizers=finalizers))
    taken = {"readyToUse": True, "creationTime": ago(history.days), "boundVolumeSnapshotContentName": name}
    site.set_status(stored, taken)
    site.planter.count_storage(stored, size)


def attach_volumes(planter):
    """Attach each volume that a running pod mounts to that pod's node."""
    for pod in planter.objects("Pod"):
        if pod["status"]["phase"] != "Running":
            continue
        node = pod["spec"]["nodeName"]
        sources = [
            source["persistentVolumeClaim"] for source in pod["spec"]["volumes"] if "persistentVolumeClaim" in source
        ]
        for source in sources:
            claim = planter.find("PersistentVolumeClaim", pod["metadata"]["namespace"], source["claimName"])
            volume_name = claim["spec"]["volumeName"]
            spec = {"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume_name}}
            name = f"csi-{hex_id(volume_name + node, 64)}"
            site = planter.site_of(pod).part_of(pod).by(CONTROLLER_MANAGER)
            site.add(obj("VolumeAttachment", name, spec=spec, status={"attached": True}))
