"""Claims, volumes and snapshots that nothing needs."""

import uuid

from tests.messy import manifests as m
from tests.messy.controllers.storage import PROVISIONER, snapshot, volume
from tests.messy.history import History
from tests.messy.installers import BY_HAND, COMPANY_LABELS, CONTROLLER_MANAGER, Installer


def plant(planter):
    _claims_of_stateful_sets(planter)
    _claims(planter)
    _volumes(planter)
    _snapshots(planter)


def _claims_of_stateful_sets(planter):
    def add(site, template, stateful_set, ordinal, size, storage_class="gp3"):
        name = f"{template}-{stateful_set}-{ordinal}"
        labels = {m.NAME_LABEL: stateful_set}
        site.by(CONTROLLER_MANAGER).add(m.claim(name, size, storage_class, labels=labels, history=History(400)))

    for ordinal in (3, 4):
        add(
            planter.leftover("analytics", "Kafka was scaled from five brokers to three."),
            "data",
            "kafka",
            ordinal,
            "150Gi",
        )
    site = planter.leftover("monitoring", "Prometheus was scaled from three replicas to two.")
    add(site, "prometheus-k8s-db", "prometheus-k8s", 2, "200Gi")
    for ordinal in (0, 1):
        site = planter.leftover("analytics", "Its StatefulSet was deleted when Kafka stopped needing ZooKeeper.")
        add(site, "datadir", "zookeeper", ordinal, "20Gi", "gp3-retain")


def _claims(planter):
    planter.leftover("payments", "It held a dump for a migration, and nothing mounts it.").by(BY_HAND).add(
        m.claim("pg14-dump", "100Gi", "gp3-retain", history=History(290))
    )
    labels = COMPANY_LABELS | {"app": "storefront", "tier": "media"}
    planter.leftover("shop", "The images moved to a bucket, and nothing mounts it, whatever its labels say.").add(
        m.claim("product-images", "150Gi", labels=labels, history=History(600))
    )
    planter.leftover("default", "Someone tried something out, and nothing mounts it.").add(
        m.claim("scratch", "20Gi", history=History(190))
    )
    planter.leftover("analytics", "It is Pending for a StorageClass that does not exist, so it has no disk.").add(
        m.claim("feature-store", "500Gi", "io2")
    )
    planter.leftover(None, "Its provisioner was removed, and no claim or volume has this class.").add(
        m.obj("StorageClass", "nfs-client", provisioner="cluster.local/nfs-subdir-external-provisioner")
    )


def _volumes(planter):
    def add(why, size, storage_class, phase, days, former_claim):
        namespace, name = former_claim.split("/")
        uid = str(uuid.uuid5(uuid.NAMESPACE_URL, former_claim))
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": uid}
        site = planter.leftover(None, why).by(PROVISIONER)
        planter.count_storage(site.add(volume(f"pvc-{uid}", size, storage_class, phase, days, claim)), size)

    add(
        "Its claim was deleted, and the disk was retained.", "200Gi", "gp3-retain", "Released", 210, "payments/audit-db"
    )
    add("Its claim went with its Namespace.", "100Gi", "gp3-retain", "Released", 330, "logging/storage-loki-0")
    add("Its claim is gone, and the driver never deleted the disk.", "40Gi", "gp3", "Released", 75, "ci/docker-layers")

    site = planter.leftover(None, "It was created by hand, and has never been claimed.")
    for name, size, storage_class in (("media-archive-01", "100Gi", ""), ("reporting-vol-b", "50Gi", "manual")):
        planter.count_storage(site.add(volume(name, size, storage_class, "Available", 365)), size)


def _snapshots(planter):
    planter.leftover("payments", "It was taken before an upgrade that went well, ten months ago.").by(BY_HAND).add(
        snapshot("ledger-db-before-pg17", "ledger-db-1", "100Gi", History(300))
    )
    planter.leftover("shop", "It is over a year old, and the claim that it was taken of is gone.").by(BY_HAND).add(
        snapshot("mysql-cutover", "mysql-data", "60Gi", History(460))
    )
    site = planter.leftover("payments", "The Velero backup that it belonged to expired half a year ago.")
    labels = {"velero.io/backup-name": "weekly-full-0412"}
    site.by(Installer("velero-server")).add(
        snapshot("velero-ledger-db-2-q8wzn", "ledger-db-2", "100Gi", History(200), labels=labels)
    )
