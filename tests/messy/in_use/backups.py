"""Velero, and the snapshots of its recent backups."""

from datetime import datetime

from tests.messy import manifests as m
from tests.messy import releases
from tests.messy.controllers.storage import snapshot
from tests.messy.history import History, ago
from tests.messy.installers import Installer

_SERVER = Installer("velero-server")


def plant(planter):
    site = planter.namespace("velero", "It is part of Velero, which backs the cluster up every night.")
    credentials = m.files_from_secret("cloud-credentials")
    account = m.account_subject("velero", "velero-server")
    location = {"provider": "aws", "objectStorage": {"bucket": "cluster-backups"}, "default": True}
    template = {"includedNamespaces": ["payments"], "ttl": "72h0m0s"}
    releases.installed_earlier(
        site,
        "velero",
        [(130, "deployed")],
        m.service_account("velero-server"),
        m.binding("ClusterRoleBinding", "velero-server", "ClusterRole", "cluster-admin", account),
        m.secret("cloud-credentials", "cloud"),
        m.deployment("velero", m.pod_spec("velero:v1.16.1", credentials, cpu="500m", account="velero-server")),
        m.daemon_set("node-agent", m.pod_spec("velero:v1.16.1", credentials, account="velero-server")),
        m.service("velero"),
        m.obj("BackupStorageLocation", "default", spec=location, status={"phase": "Available"}),
        m.obj("Schedule", "nightly", spec={"schedule": "0 1 * * *", "template": template}, status={"phase": "Enabled"}),
    )
    site.because("Velero reads it through the API, and no backup can be restored without it.").by(_SERVER).add(
        m.secret("velero-repo-credentials", "repository-password")
    )
    plugin = {"velero.io/plugin-config": "", "velero.io/change-storage-class": "RestoreItemAction"}
    site.because("Velero finds it by its labels during a restore.").add(
        m.config_map("change-storage-class", {"gp2": "gp3"}, labels=plugin)
    )
    repository = {"backupStorageLocation": "default", "repositoryType": "kopia", "volumeNamespace": "payments"}
    site.by(_SERVER).add(
        m.obj("BackupRepository", "payments-default-kopia", spec=repository, status={"phase": "Ready"})
    )
    for days in (0.3, 1.3, 2.3):
        _back_up(site.by(_SERVER).because("It belongs to a recent backup that has not expired."), template, days)


def _back_up(site, spec, days):
    name = f"nightly-{datetime.fromisoformat(ago(days)):%Y%m%d%H%M%S}"
    status = {"phase": "Completed", "completionTimestamp": ago(days), "expiration": ago(days - 3)}
    site.add(m.obj("Backup", name, labels={"velero.io/schedule-name": "nightly"}, spec=spec, status=status))
    snapshot_name = f"velero-ledger-db-1-{m.suffix(days)}"
    labels = {"velero.io/backup-name": name}
    site.within("payments").add(snapshot(snapshot_name, "ledger-db-1", "100Gi", History(days), labels=labels))
