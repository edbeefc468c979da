"""The manifests on a real API server. There is no kubelet, so the containers' commands run as local processes."""

import os
import re
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import pytest

from deadhead.binaries import find_binary
from deadhead.kube.objects import CONFIG_MAP, POD, SECRET, Resource
from deadhead.processes import Process, free_port, wait_for
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.control_plane import ControlPlane
from tests.compose.accounts import ROOT, account_kubeconfig, kubectl
from tests.monitoring import answers

TOKENS = "tokens: [{name: ci, token: 0123456789abcdef, actions: [pods.collect], clusters: [default]}]"


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """A cluster of its own, after the commands in the docs."""
    folder = tmp_path_factory.mktemp("deployed")
    (folder / "compose").symlink_to(ROOT / "compose")
    (folder / "api-tokens.yaml").write_text(TOKENS)
    script = re.search(r"## Kubernetes.*?```sh\n(.*?)```", (ROOT / "docs/operating.md").read_text(), re.DOTALL)[1]
    with ControlPlane(folder / "plane", controllers=True) as plane:
        path = f"{find_binary('kubectl').parent}{os.pathsep}{os.environ['PATH']}"
        env = {"PATH": path, "HOME": str(folder), "KUBECONFIG": str(plane.admin.kubeconfig)}
        done = subprocess.run(["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        yield plane


def pods_of(plane):
    def all_five():
        pods = {
            pod["metadata"]["labels"]["component"]: pod["spec"] for pod in plane.admin.cluster.list(POD, "deadhead")
        }
        return len(pods) == 5 and pods

    return wait_for(all_five, "the restricted namespace to admit every pod", 90)


def test_the_account_has_only_what_the_shipped_policy_needs(deployed):
    pods = pods_of(deployed)
    with_token = {name for name, spec in pods.items() if spec.get("automountServiceAccountToken", True)}
    assert with_token == {"watcher", "worker"}

    def rights(user):
        table = kubectl(deployed, "auth", "can-i", "--list", "--no-headers", f"--as=system:serviceaccount:{user}")
        return {" ".join(line.split()) for line in table.splitlines()}

    assert rights("deadhead:deadhead") - rights("default:nobody") == {
        "namespaces [] [kube-system] [get]",
        "pods [] [] [get list watch delete]",
    }


def test_the_autoscaler_is_accepted_and_names_the_workers(deployed):
    kubectl(deployed, "apply", "-f", ROOT / "compose/kubernetes/autoscaling.yaml")
    cluster = deployed.admin.cluster
    [scaler] = cluster.list(cluster.resource("autoscaling/v2", "HorizontalPodAutoscaler"), "deadhead")
    target = scaler["spec"]["scaleTargetRef"]
    assert cluster.get(Resource(target["apiVersion"], target["kind"], "deployments"), "deadhead", target["name"])


class Container:
    """A pod's container as a process: on loopback and free ports, with its volumes in a folder."""

    def __init__(self, cluster, pod, folder, redis_port):
        [self.spec] = pod["containers"]
        secret = {k: b64decode(v).decode() for k, v in cluster.get(SECRET, "deadhead", "deadhead")["data"].items()}
        self.port, self.env = free_port(), {}
        self._swaps = {
            "@redis:6379": f"@127.0.0.1:{redis_port}",
            "0.0.0.0": "127.0.0.1",
            "/etc/": f"{folder}/etc/",
        }
        for mount in self.spec["volumeMounts"]:
            [volume] = (each for each in pod["volumes"] if each["name"] == mount["name"])
            files = {item["path"]: secret[item["key"]] for item in volume.get("secret", {}).get("items", ())}
            if "configMap" in volume:
                files = cluster.get(CONFIG_MAP, "deadhead", volume["configMap"]["name"])["data"]
            (place := folder / mount["mountPath"].lstrip("/")).mkdir(parents=True)
            for name, text in files.items():
                (place / name).write_text(text)
        for each in self.spec["env"]:
            reference = each.get("valueFrom", {}).get("secretKeyRef")
            self.env[each["name"]] = secret[reference["key"]] if reference else self._local(each["value"])
        self.command = [self._local(each) for each in self.spec["command"]]

    def _local(self, text):
        text = re.sub(rf"(^|=){self.spec['ports'][0]['containerPort']}$", rf"\g<1>{self.port}", text)
        for old, new in self._swaps.items():
            text = text.replace(old, new)
        return re.sub(r"\$\((\w+)\)", lambda found: self.env[found[1]], text)

    def passes_its_probes(self):
        probes = [self.spec[f"{kind}Probe"].get("httpGet") for kind in ("startup", "liveness", "readiness")]
        return all(answers(f"http://127.0.0.1:{self.port}{probe['path']}") for probe in probes if probe)


def test_the_containers_commands_pass_their_probes_and_see_a_dead_pod(deployed, tmp_path, request):
    def start(name, command, env):
        process = Process(name, command, tmp_path / f"{name}.log", env)
        request.addfinalizer(process.kill)
        return process

    pods, cluster = pods_of(deployed), deployed.admin.cluster
    redis = Container(cluster, pods.pop("redis"), tmp_path / "redis", 0)
    local = ["--bind", "127.0.0.1", "--port", redis.port, "--dir", tmp_path]
    server = start("redis", [find_binary("redis-server"), *redis.command[1:], *local], {})
    server.wait_until(lambda: "Ready to accept" in server.output())
    dead = deployed.admin.pod("default", "web", EVICTED)
    account = {"KUBECONFIG": str(account_kubeconfig(deployed))}
    containers = {name: Container(cluster, pod, tmp_path / name, redis.port) for name, pod in pods.items()}
    processes = {
        name: start(name, [Path(sys.executable).with_name(each.command[0]), *each.command[1:]], each.env | account)
        for name, each in containers.items()
    }

    for name, container in containers.items():
        processes[name].wait_until(container.passes_its_probes)
    processes["worker"].wait_until(lambda: "would-delete" in processes["worker"].output())
    assert deployed.admin.get(dead)
    flower = containers["flower"]
    tasks = f"http://127.0.0.1:{flower.port}/tasks"
    assert answers(tasks, 401) and answers(tasks, auth=("admin", flower.env["FLOWER_PASSWORD"]))
