"""The manifests on a real API server, and each chain's demo scene under the account's token with only its own roles."""

import importlib
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

from deadhead.base.binaries import find_binary
from deadhead.base.processes import Process, python, wait_for
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.objects import POD, Resource
from deadhead.sandbox.admin import EVICTED
from deadhead.schema.policy import load_policy
from producers.demo.stage import Stage
from producers.doctor.clusters import examine_clusters
from tests.e2e.compose.containers import Container
from tests.monitoring import answers

ROOT = Path(__file__).parents[3]
RBAC = ROOT / "compose/kubernetes/rbac"
TOKENS = "tokens: [{name: ci, token: 0123456789abcdef, actions: [pods.collect], clusters: [default]}]"
ROLES = {
    "pods": ["pods"],
    "shoots": ["shoots"],
    "seeds": ["seeds", "pods"],
    "tree": ["applications"],
    "environment": ["environments"],
    "snow": ["snow"],
    "ttl": ["ttl"],
    "kyma": ["shoots", "kyma"],
}


def kubectl(plane, *arguments):
    flags = [f"--kubeconfig={plane.admin.kubeconfig}", f"--cache-dir={plane.folder / 'kubectl'}"]
    return subprocess.check_output([find_binary("kubectl"), *flags, *arguments], text=True)


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    """A cluster of its own, after the commands in the docs. Its processes have the account's token."""
    folder = tmp_path_factory.mktemp("deployed")
    (folder / "compose").symlink_to(ROOT / "compose")
    (folder / "api-tokens.yaml").write_text(TOKENS)
    script = re.search(r"## Kubernetes.*?```sh\n(.*?)```", (ROOT / "docs/operating.md").read_text(), re.DOTALL)[1]
    with ExitStack() as stack:
        stage = Stage(folder, stack)
        path = f"{find_binary('kubectl').parent}{os.pathsep}{os.environ['PATH']}"
        env = {"PATH": path, "HOME": str(folder), "KUBECONFIG": str(stage.admin.kubeconfig)}
        done = subprocess.run(["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        token = kubectl(stage.plane, "create", "token", "deadhead", "-n", "deadhead").strip()
        stage.env["KUBECONFIG"] = str(stage.plane.kubeconfig_for("account", credentials={"token": token}))
        yield stage


@pytest.fixture
def deployed(stage):
    return stage.plane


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


def test_the_containers_commands_pass_their_probes_and_see_a_dead_pod(stage, deployed, tmp_path, request):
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
    request.addfinalizer(lambda: kubectl(deployed, "delete", "pod", "web", "-n", "default", "--force"))
    account = {"KUBECONFIG": stage.env["KUBECONFIG"]}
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


def test_every_role_has_a_scene():
    assert {path.stem for path in RBAC.iterdir()} == {"base"}.union(*ROLES.values())


def scene_of(name):
    return importlib.import_module(f"producers.demo.scenes.{name}")


def write_policy(stage, path, sections):
    clusters = {"default": {"kubeconfig": stage.env["KUBECONFIG"]}}
    path.write_text(yaml.safe_dump({"mode": "enforce", "clusters": clusters, **sections}))
    return load_policy(path)


@contextmanager
def running(stage, name, command, policy_file):
    process = Process(name, command, stage.folder / f"{name}.log", stage.env | {"DEADHEAD_POLICY": str(policy_file)})
    try:
        yield process
    finally:
        process.kill()


@contextmanager
def granted(stage, roles, project):
    file = stage.folder / "roles.yaml"
    file.write_text("---\n".join((RBAC / f"{role}.yaml").read_text() for role in roles).replace("garden-dev", project))
    kubectl(stage.plane, "apply", "-f", file)
    try:
        yield
    finally:
        kubectl(stage.plane, "delete", "-f", file)


def play_with_its_roles(stage, name, sections, worker):
    policy = write_policy(stage, stage.policy_file, sections)

    def complaints():
        return [each.detail for each in examine_clusters(Snapshot.of(policy)) if each.status != "ok"]

    wait_for(lambda: any("not permitted" in each for each in complaints()), f"doctor to miss the roles of {name}", 90)
    with granted(stage, ROLES[name], policy.shoots.namespaces[0] if policy.shoots else ""), ExitStack() as stack:
        wait_for(lambda: not complaints(), f"doctor to be content with the roles of {name}", 90)
        worker.wait_until(stage.ledger.workers.alive)
        since = {worker: len(worker.output())}
        if name not in ("environment", "snow"):
            since[stack.enter_context(running(stage, name, python("producers", "watch"), stage.policy_file))] = 0
        stack.callback(lambda: print(*(each.output()[-4000:] for each in since)))

        scene_of(name).play(stage)

        assert not [each.name for each, start in since.items() if "answered 403" in each.output()[start:]], name
        stack.close()
        stage.ledger.store.redis.flushall()  # None of its jobs may wake once its roles are gone.
        stage.ledger.continuity.accept_loss()


@pytest.mark.parametrize("names", [[name for name in ROLES if name != "kyma"], ["kyma"]], ids=["others", "kyma"])
def test_a_chain_needs_its_roles_and_no_more(stage, names, request):
    """The scenes take turns on one worker. Kyma's has another, as its policy would send all shoots through Kyma."""
    kubectl(stage.plane, "delete", "-f", RBAC / "pods.yaml")
    request.addfinalizer(lambda: kubectl(stage.plane, "apply", "-f", RBAC / "pods.yaml"))
    sections, whole = {name: scene_of(name).prepare(stage) for name in names}, stage.folder / "whole.yaml"
    write_policy(stage, whole, {key: value for each in sections.values() for key, value in each.items()})
    with running(stage, "worker", python("workers", "worker", "--without-mingle"), whole) as worker:
        for name in names:
            play_with_its_roles(stage, name, sections[name], worker)
