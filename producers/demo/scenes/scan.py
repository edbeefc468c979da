"""The first thing to run on a cluster: what is left over, with no policy."""

from typing import Any

from deadhead.kube.objects import CONFIG_MAP
from producers.demo.stage import DemoStage

ORDER = 5


def prepare(stage: DemoStage) -> dict[str, Any]:
    namespace = stage.admin.namespace("attic")

    def create(api_version: str, kind: str, name: str, labels: dict[str, str] | None = None, **body: object) -> None:
        metadata = {"namespace": namespace, "name": name, "labels": labels}
        stage.admin.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **body})

    # Only a suspended CronJob refers to the first ConfigMap. Nothing refers to the second, and Grafana finds the third
    # by its label.
    create("v1", "ConfigMap", "report-settings")
    create("v1", "ConfigMap", "web-config-7f9c")
    create("v1", "ConfigMap", "sales-dashboard", labels={"grafana_dashboard": "1"})
    container = {"name": "report", "image": "report", "envFrom": [{"configMapRef": {"name": "report-settings"}}]}
    job = {"template": {"spec": {"containers": [container], "restartPolicy": "Never"}}}
    cron_job = {"schedule": "@monthly", "suspend": True, "jobTemplate": {"spec": job}}
    create("batch/v1", "CronJob", "report", spec=cron_job)

    # No pod mounts this claim, and the Service selects no pod.
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "500Gi"}}}
    create("v1", "PersistentVolumeClaim", "old-exports", spec=claim)
    create("v1", "Service", "storefront", spec={"selector": {"app": "storefront"}, "ports": [{"port": 80}]})
    return {}


def play(stage: DemoStage) -> None:
    stage.title("A scan: a CronJob's config and a dashboard are not called unused")
    stage.command("scan", "-n", "attic", "--cluster", "default")
    stage.check("it has deleted nothing", lambda: len(stage.admin.names(CONFIG_MAP, "attic")) == 3)
