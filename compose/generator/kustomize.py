"""Renders the chart, and turns its objects into the files of the kustomize folder.

`kubectl apply -k` must succeed over an installation of any release, including those that had no chart. Kubernetes does
not let anyone change an object's name, its selector or its volume claim template, so the folder must keep its own where
they differ from the chart's. Each adaptation here restores one such difference, or leaves something to kustomize that
Helm would otherwise do.
"""

import subprocess
from pathlib import Path
from typing import Any

import yaml

from compose.generator.files import CHART, KUSTOMIZE, OneLine, OnePerLine, as_yaml, header
from compose.generator.role_files import role_texts
from deadhead.base.binaries import find_binary
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import Obj

_RELEASE = "deadhead"
"""The name of the Helm release that is rendered. The chart starts its objects' names with it."""
_POLICY_CONFIG_MAP = "deadhead-policy"
_TEAMS_CONFIG_MAP = "deadhead-teams"
_VALUES = {"autoscaling": {"enabled": True}}
"""The chart's defaults apply, except that the autoscaler is rendered too, for `autoscaling.yaml`."""
_LABELS = {"app.kubernetes.io/name": "app", "app.kubernetes.io/component": "component"}
"""The folder's label key for each of the chart's."""
_SERVING_METRICS = ("watcher", "worker", "api")
"""The containers that serve Prometheus metrics."""

_APPLIED_FILES = {
    "account.yaml": [("ServiceAccount", "deadhead")],
    "redis.yaml": [("StatefulSet", "deadhead-redis"), ("Service", "deadhead-redis"), ("NetworkPolicy", "deadhead")],
    "watcher.yaml": [("Deployment", "deadhead-watcher")],
    "worker.yaml": [("Deployment", "deadhead-worker")],
    "api.yaml": [("Deployment", "deadhead-api"), ("Service", "deadhead-api")],
    "flower.yaml": [("Deployment", "deadhead-flower"), ("Service", "deadhead-flower")],
}
"""The kind and name of the chart's objects that go into each file of the kustomization."""
_OPTIONAL_FILES = {"autoscaling.yaml": [("HorizontalPodAutoscaler", "deadhead-worker")]}
"""The same for the files that the kustomization leaves out until a user adds them."""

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
Needs the Secret `deadhead` (see docs/guides/install.md). Then: kubectl apply -k compose/kubernetes
Name your image under `images`, and add one file of rbac/ to `resources` for each section of the policy.
The ConfigMap's name carries a digest, so a changed policy restarts every process that reads it.
For `owners.rulesFolder: teams`, list each team's file, such as teams/shop.yaml, under the `files` of deadhead-teams.
""",
}
"""The comment at the top of each file that needs one."""


def kustomize_folder() -> dict[Path, str]:
    """Return the text of each generated file of the kustomize folder."""
    rendered = _render_chart()
    documents = {}
    for file_name, kinds_and_names in (_APPLIED_FILES | _OPTIONAL_FILES).items():
        documents[file_name] = [_adapt(rendered[kind, name]) for kind, name in kinds_and_names]
    documents["kustomization.yaml"] = [_kustomization()]

    files = {}
    for file_name, objects in documents.items():
        explanation = _EXPLANATIONS.get(file_name, "")
        files[KUSTOMIZE / file_name] = header("compose/chart", explanation) + as_yaml(*objects)
    for role_name, text in role_texts().items():
        files[KUSTOMIZE / "rbac" / f"{role_name}.yaml"] = text
    return files


def _render_chart() -> dict[tuple[str, str], Obj]:
    """Run `helm template`, and return the objects by their kind and name."""
    command = [str(find_binary("helm")), "template", _RELEASE, str(CHART), "--namespace=deadhead", "--values=-"]
    text = subprocess.check_output(command, input=yaml.safe_dump(_VALUES), text=True)
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in yaml.safe_load_all(text) if obj}


def _kustomization() -> Obj:
    """Return the content of `kustomization.yaml`."""
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    policy = OneLine(
        name=_POLICY_CONFIG_MAP, namespace="deadhead", files=["deadhead.yaml"], options={"labels": {KEEP: "true"}}
    )
    teams = OneLine(policy | {"name": _TEAMS_CONFIG_MAP, "files": [], "options": {"labels": {KEEP: "true"}}})
    return {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": OnePerLine(["namespace.yaml", *_APPLIED_FILES, "rbac/base.yaml", "rbac/pods.yaml"]),
        "configMapGenerator": [policy, teams],
        "images": [{"name": "deadhead", "newName": "deadhead", "newTag": version}],
    }


def _adapt(rendered: Obj) -> Obj:
    """Return one of the chart's objects as the kustomize folder has it."""
    obj: Obj = _with_short_labels(rendered)
    metadata = obj["metadata"]
    obj["metadata"] = OneLine(
        name=_short_name(metadata["name"]), namespace=metadata["namespace"], labels={KEEP: "true"}
    )
    match obj["kind"]:
        case "Deployment":
            _adapt_deployment(obj["spec"])
        case "StatefulSet":
            _adapt_redis(obj["spec"])
        case "NetworkPolicy":
            _narrow_to_redis(obj)
        case "HorizontalPodAutoscaler":
            target = obj["spec"]["scaleTargetRef"]
            target["name"] = _short_name(target["name"])
    return obj


def _short_name(name: str) -> str:
    """Remove the release's prefix from an object's name: `deadhead-worker` is `worker` in the folder."""
    return name.removeprefix(f"{_RELEASE}-")


def _with_short_labels(value: Any) -> Any:
    """Replace the chart's labels with the folder's, in selectors too. Drop the label that names the release."""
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
    """Adapt a Deployment's spec in place."""
    # With `replicas`, applying the folder again would undo `kubectl scale` or the autoscaler.
    spec.pop("replicas", None)
    template = spec["template"]
    _drop_unset_values(template)
    pod = template["spec"]
    [main_container] = pod["containers"]

    # The folder has no ServiceMonitor, so Prometheus finds the pods by their annotations.
    if main_container["name"] in _SERVING_METRICS:
        port = str(main_container["ports"][0]["containerPort"])
        template["metadata"]["annotations"] = {"prometheus.io/scrape": "true", "prometheus.io/port": port}

    # Kustomize sets the image's tag, from which Kubernetes chooses the pull policy.
    for container in (*pod.get("initContainers", ()), main_container):
        container["image"] = "deadhead"
        del container["imagePullPolicy"]

    # Redis's Service has a shorter name in the folder.
    for variable in main_container["env"]:
        if variable["name"] == "DEADHEAD_REDIS_URL":
            variable["value"] = variable["value"].replace(f"@{_RELEASE}-", "@")

    # Kustomize adds a digest of its own to these names.
    for volume in pod["volumes"]:
        if volume["name"] == "policy":
            volume["configMap"]["name"] = _POLICY_CONFIG_MAP
        elif volume["name"] == "teams":
            del volume["emptyDir"]
            volume["configMap"] = {"name": _TEAMS_CONFIG_MAP}


def _adapt_redis(spec: Obj) -> None:
    """Adapt the spec of Redis's StatefulSet in place."""
    spec["serviceName"] = _short_name(spec["serviceName"])
    _drop_unset_values(spec["template"])

    # The arguments are the chart's limit on memory, which an installation without one may have outgrown.
    [container] = spec["template"]["spec"]["containers"]
    del container["args"]

    # A claim template is immutable, and the folder's has never had annotations.
    [claim_template] = spec["volumeClaimTemplates"]
    del claim_template["metadata"]["annotations"]


def _drop_unset_values(template: Obj) -> None:
    """Remove the keys that the chart renders empty when their values are not set."""
    for part in ("metadata", "spec"):
        template[part] = {key: value for key, value in template[part].items() if value not in (None, {}, [])}


def _narrow_to_redis(network_policy: Obj) -> None:
    """Keep the part of the chart's network policy that guards Redis. The rest is open unless values narrow it."""
    network_policy["metadata"]["name"] = "redis"
    spec = network_policy["spec"]
    spec["podSelector"]["matchLabels"]["component"] = "redis"
    spec["ingress"] = [rule for rule in spec["ingress"] if rule["ports"] == [{"port": "redis"}]]
