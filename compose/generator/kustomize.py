"""Renders the chart, and turns its objects into the files of the kustomize folder.

The folder is older than the chart, and `kubectl apply -k` must go through over an installation of any release. So its
objects keep their own names, selectors and volume claim template, which Kubernetes does not let anyone change. Each
function here undoes one such difference, or leaves something to kustomize that Helm would otherwise do.
"""

import subprocess
from pathlib import Path
from typing import Any

import yaml

from compose.generator.files import CHART, KUSTOMIZE, OneLine, OnePerLine, as_yaml, header
from compose.generator.role_files import role_texts
from deadhead.base.binaries import find_binary
from deadhead.kube.objects import Obj
from deadhead.safety.marks import KEEP

WRITTEN_BY_HAND = (KUSTOMIZE / "namespace.yaml", KUSTOMIZE / "deadhead.yaml")
"""The chart has no Namespace, and the policy is the user's."""

_RELEASE = "deadhead"
_POLICY_CONFIG_MAP = "deadhead-policy"
_VALUES = {"autoscaling": {"enabled": True}}
_LABELS = {"app.kubernetes.io/name": "app", "app.kubernetes.io/component": "component"}
_SERVING_METRICS = ("watcher", "worker", "api")

_APPLIED_FILES = {
    "account.yaml": [("ServiceAccount", "deadhead")],
    "redis.yaml": [("StatefulSet", "deadhead-redis"), ("Service", "deadhead-redis"), ("NetworkPolicy", "deadhead")],
    "watcher.yaml": [("Deployment", "deadhead-watcher")],
    "worker.yaml": [("Deployment", "deadhead-worker")],
    "api.yaml": [("Deployment", "deadhead-api"), ("Service", "deadhead-api")],
    "flower.yaml": [("Deployment", "deadhead-flower"), ("Service", "deadhead-flower")],
}
"""The chart's objects that go into each file of the kustomization."""
_OPTIONAL_FILES = {"autoscaling.yaml": [("HorizontalPodAutoscaler", "deadhead-worker")]}

_EXPLANATIONS = {
    "account.yaml": "For the watcher and the workers. The other pods get no token.",
    "redis.yaml": "Whoever can write to Redis can lift a pause or a budget, so only Deadhead's pods may reach it.",
    "worker.yaml": "It has no `replicas`, so that applying it again does not undo `kubectl scale` or the autoscaler.",
    "autoscaling.yaml": """\
An example that scales the workers by the waiting jobs. Add it to kustomization.yaml once an adapter serves the metric.
For prometheus-adapter, that is this entry of `externalRules`:

  - seriesQuery: deadhead_backlog
    metricsQuery: max(deadhead_backlog)
    resources: {namespaced: false}
""",
    "kustomization.yaml": """\
Needs the Secret `deadhead` (see docs/deploying.md). Then: kubectl apply -k compose/kubernetes
Name your image under `images`, and add one file of rbac/ to `resources` for each section of the policy.
The ConfigMap's name carries a digest, so a changed policy restarts every process that reads it.
""",
}


def kustomize_folder() -> dict[Path, str]:
    """Return the text of each generated file of the kustomize folder."""
    rendered = _render_chart()
    documents = {
        name: [_adapted(rendered[identity]) for identity in identities]
        for name, identities in (_APPLIED_FILES | _OPTIONAL_FILES).items()
    }
    documents["kustomization.yaml"] = [_kustomization()]

    files = {
        KUSTOMIZE / name: header("compose/chart", _EXPLANATIONS.get(name, "")) + as_yaml(*objects)
        for name, objects in documents.items()
    }
    return files | {KUSTOMIZE / "rbac" / f"{name}.yaml": text for name, text in role_texts().items()}


def _render_chart() -> dict[tuple[str, str], Obj]:
    command = [str(find_binary("helm")), "template", _RELEASE, str(CHART), "--namespace=deadhead", "--values=-"]
    text = subprocess.check_output(command, input=yaml.safe_dump(_VALUES), text=True)
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in yaml.safe_load_all(text) if obj}


def _kustomization() -> Obj:
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    policy = OneLine(
        name=_POLICY_CONFIG_MAP, namespace="deadhead", files=["deadhead.yaml"], options={"labels": {KEEP: "true"}}
    )
    return {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": OnePerLine(["namespace.yaml", *_APPLIED_FILES, "rbac/base.yaml", "rbac/pods.yaml"]),
        "configMapGenerator": [policy],
        "images": [{"name": "deadhead", "newName": "deadhead", "newTag": version}],
    }


def _adapted(rendered: Obj) -> Obj:
    """Return one of the chart's objects as the kustomize folder has it."""
    obj: Obj = _with_short_labels(rendered)
    metadata = obj["metadata"]
    obj["metadata"] = OneLine(name=_short(metadata["name"]), namespace=metadata["namespace"], labels={KEEP: "true"})
    match obj["kind"]:
        case "Deployment":
            _adapt_deployment(obj["spec"])
        case "StatefulSet":
            _adapt_redis(obj["spec"])
        case "NetworkPolicy":
            _narrow_to_redis(obj)
        case "HorizontalPodAutoscaler":
            target = obj["spec"]["scaleTargetRef"]
            target["name"] = _short(target["name"])
    return obj


def _short(name: str) -> str:
    return name.removeprefix(f"{_RELEASE}-")


def _with_short_labels(value: Any) -> Any:
    """Replace the chart's labels with the folder's, in selectors too. A folder has no release to tell apart."""
    if isinstance(value, list):
        return [_with_short_labels(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        _LABELS.get(key, key): _with_short_labels(inner)
        for key, inner in value.items()
        if key != "app.kubernetes.io/instance"
    }


def _adapt_deployment(spec: Obj) -> None:
    spec.pop("replicas", None)
    template = spec["template"]
    _drop_unset_values(template)
    pod = template["spec"]
    [main] = pod["containers"]

    # The folder has no ServiceMonitor, so Prometheus finds the pods by their annotations.
    if main["name"] in _SERVING_METRICS:
        port = str(main["ports"][0]["containerPort"])
        template["metadata"]["annotations"] = {"prometheus.io/scrape": "true", "prometheus.io/port": port}

    # Kustomize sets the image's tag, from which Kubernetes chooses the pull policy.
    for container in (*pod.get("initContainers", ()), main):
        container["image"] = "deadhead"
        del container["imagePullPolicy"]

    for variable in main["env"]:
        if variable["name"] == "DEADHEAD_REDIS_URL":
            variable["value"] = variable["value"].replace(f"@{_RELEASE}-", "@")

    # Kustomize adds a digest of its own to this name.
    for volume in pod["volumes"]:
        if volume["name"] == "policy":
            volume["configMap"]["name"] = _POLICY_CONFIG_MAP


def _adapt_redis(spec: Obj) -> None:
    spec["serviceName"] = _short(spec["serviceName"])
    _drop_unset_values(spec["template"])

    # The arguments are the chart's limit on memory, which an installation without one may have outgrown.
    [container] = spec["template"]["spec"]["containers"]
    del container["args"]

    # A claim template is immutable, and the folder's has never had annotations.
    [claim] = spec["volumeClaimTemplates"]
    del claim["metadata"]["annotations"]


def _drop_unset_values(template: Obj) -> None:
    """Remove the keys that the chart renders empty when their values are not set."""
    for part in ("metadata", "spec"):
        template[part] = {key: value for key, value in template[part].items() if value not in (None, {}, [])}


def _narrow_to_redis(policy: Obj) -> None:
    """Keep the part of the chart's network policy that guards Redis. The rest is open unless values narrow it."""
    policy["metadata"]["name"] = "redis"
    spec = policy["spec"]
    spec["podSelector"]["matchLabels"]["component"] = "redis"
    spec["ingress"] = [rule for rule in spec["ingress"] if rule["ports"] == [{"port": "redis"}]]
