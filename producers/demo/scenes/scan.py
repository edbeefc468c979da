"""The first thing to run on a cluster: what is left over, with no policy."""

from typing import Any

from deadhead.kube.objects import CONFIG_MAP, Obj
from producers.demo.stage import DemoStage

ORDER = 5


def prepare(stage: DemoStage) -> dict[str, Any]:
    namespace = stage.admin.namespace("attic")

    def create(api_version: str, kind: str, name: str, labels: dict[str, str] | None = None, **body: object) -> Obj:
        metadata = {"namespace": namespace, "name": name, "labels": labels}
        return stage.admin.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **body})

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
    size = {"storage": "500Gi"}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}}
    exports = create("v1", "PersistentVolumeClaim", "old-exports", spec=claim)
    stage.admin.set_status(exports, {"phase": "Bound", "capacity": size})
    service = {"type": "LoadBalancer", "selector": {"app": "storefront"}, "ports": [{"port": 80}]}
    create("v1", "Service", "storefront", spec=service)
    return {}


def play(stage: DemoStage) -> None:
    stage.title("A scan finds waste, and does not call a CronJob's config or a dashboard unused")
    stage.command("scan", "-n", "attic", "--cluster", "default", "--prices", "storage=0.08,loadBalancer=18")
    stage.check("it has deleted nothing", lambda: len(stage.admin.names(CONFIG_MAP, "attic")) == 3)
