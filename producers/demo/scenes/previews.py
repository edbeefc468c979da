"""Previews are Helm releases, which the real helm installs. One is deployed again, one idles, and CI closes one.

Nothing here races against time. The previews that must stay have three days, and only the one that is to idle has a
rule of two seconds.
"""

import os
import shlex
import subprocess
import time
from typing import Any

import yaml

from deadhead.base.binaries import find_binary
from deadhead.base.errors import DeadheadError
from deadhead.base.processes import wait_for
from deadhead.client.conclusions import Conclusion
from deadhead.kube.objects import Resource
from deadhead.operations import objects
from deadhead.sandbox.kubevela import deployment
from deadhead.schema.results import Result
from producers.cli.output import print_results, print_table
from producers.demo.api import DemoApi
from producers.demo.stage import DemoStage

ORDER = 83
NAMESPACE = "pull-requests"
CLUSTER_ROLE = Resource("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", namespaced=False)
CLOSE = {
    "action": "object.expire",
    "cluster": "default",
    "namespace": NAMESPACE,
    "name": "pr-3",
    "params": {"kind": "Release", "now": True},
}
"""The event that CI sends when pull request 3 closes."""


def prepare(stage: DemoStage) -> dict[str, Any]:
    stage.admin.namespace(NAMESPACE)
    _write_chart(stage)
    for name in ("pr-1", "pr-3"):
        _helm(stage, "install", name, "./chart")

    idle_releases = {"kinds": ["releases.helm.sh"], "namespaces": [NAMESPACE], "idle": True}
    return {
        "rules": [
            {"name": "idle-previews", **idle_releases, "after": "3d", "allowEarly": True},
            {"name": "brief-previews", **idle_releases, "selector": "lifetime=brief", "after": "2s"},
        ]
    }


def play(stage: DemoStage) -> None:
    stage.title("Previews are Helm releases: they go 3 days after the last deploy, or when CI says so")
    with DemoApi(stage, actions=["object.expire"], clusters=["default"], namespaces=[NAMESPACE]) as api:
        stage.say("helm has installed pr-1 and pr-3 in one namespace, each with a Deployment and a ClusterRole.")
        _deploy_one_again(stage)
        _let_one_idle(stage)
        _close_one(stage, api)

    releases = _helm(stage, "list", "--short").split()
    stage.check("helm lists pr-1 alone", lambda: releases == ["pr-1"] and _has_cluster_role(stage, "pr-1"))


def _deploy_one_again(stage: DemoStage) -> None:
    first_due = wait_for(lambda: _due_time(stage, "pr-1"), "pr-1 to be scheduled")
    stage.say(f"\npr-1 is to go at {first_due}. Then someone pushes to it:")
    time.sleep(1 - time.time() % 1)  # Kubernetes notes times in whole seconds, and this deploy needs a later one.
    _helm(stage, "upgrade", "pr-1", "./chart", show=True)
    stage.check("pr-1 stays, and its 3 days start again", lambda: _due_time(stage, "pr-1") > first_due)
    stage.command("explain", "release/pr-1", "-n", NAMESPACE, "--cluster", "default")


def _let_one_idle(stage: DemoStage) -> None:
    stage.say("\nNobody pushes to pr-2. So that you need not wait, a label gives it 2 s in place of 3 days:")
    _helm(stage, "install", "pr-2", "./chart", "--labels", "lifetime=brief", show=True)
    stage.check(
        "pr-2 has idled, and has gone with its ClusterRole",
        lambda: not _has_cluster_role(stage, "pr-2") and "pr-2" not in _helm(stage, "list", "--short").split(),
    )
    records = [record for record in stage.audit_records() if record.rule == "brief-previews"]
    print_table(("WRITE", "OBJECT"), [(record.verb, record.subject) for record in records])


def _close_one(stage: DemoStage, api: DemoApi) -> None:
    stage.say(f"\nPull request 3 closes. CI posts one event, with a token that is limited to {NAMESPACE}:")
    event_id = api.post_event(CLOSE).json()["id"]
    wait_for(lambda: api.job(event_id)["settled"], "the request's outcome")
    job = api.job(event_id)
    print_results([Result.model_validate(result) for result in job["results"]], job["errors"])
    stage.check(
        "pr-3 has gone at once, and CI has been told so",
        lambda: job["conclusion"] == Conclusion.SUCCEEDED and not _has_cluster_role(stage, "pr-3"),
    )


def _due_time(stage: DemoStage, release: str) -> str:
    """Return when the release is to go by its record, as text that sorts by time. It is empty if there is no record."""
    query = objects.Query(objects.parse_states([]), namespace=NAMESPACE)
    entries = [objects.entry_of(record) for record in objects.records(stage.ledger, query)]
    return max((entry.due or "" for entry in entries if entry.name == release), default="")


def _has_cluster_role(stage: DemoStage, release: str) -> bool:
    return bool(stage.admin.cluster.get(CLUSTER_ROLE, None, release))


def _write_chart(stage: DemoStage) -> None:
    name = "{{ .Release.Name }}"
    files = {
        "Chart.yaml": {"apiVersion": "v2", "name": "shop", "version": "1.0.0"},
        "templates/deployment.yaml": deployment(NAMESPACE, name, replicas=0),
        "templates/role.yaml": {
            "apiVersion": CLUSTER_ROLE.api_version,
            "kind": "ClusterRole",
            "metadata": {"name": name},
        },
    }
    chart = stage.folder / "chart"
    (chart / "templates").mkdir(parents=True)
    for path, content in files.items():
        (chart / path).write_text(yaml.safe_dump(content))


def _helm(stage: DemoStage, *arguments: str, show: bool = False) -> str:
    """Run helm on the sandbox, with none of the user's own settings, and return what it has printed."""
    if show:
        stage.say(f"$ helm {shlex.join(arguments)}")
    target = [f"--kubeconfig={stage.admin.kubeconfig}", f"--namespace={NAMESPACE}"]
    env = {"HOME": str(stage.folder), "PATH": os.environ.get("PATH", os.defpath)}
    command = [str(find_binary("helm")), *arguments, *target]
    finished = subprocess.run(command, cwd=stage.folder, env=env, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise DeadheadError(f"`helm {shlex.join(arguments)}` has failed: {finished.stderr.strip()}")
    return finished.stdout
