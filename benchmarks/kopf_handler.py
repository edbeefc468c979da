"""The baseline of `latency`: the least that a kopf operator needs to delete an evicted pod."""

import kopf
from kubernetes import client, config

config.load_kube_config()
pods = client.CoreV1Api()


@kopf.on.event("pods")
def collect(type: str, name: str, namespace: str, meta: kopf.Meta, status: kopf.Status, **_: object) -> None:
    """Delete the pod of a watch event, if the pod is evicted and is not being deleted already."""
    if type != "DELETED" and status.get("reason") == "Evicted" and not meta.get("deletionTimestamp"):
        pods.delete_namespaced_pod(name, namespace)
