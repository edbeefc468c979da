"""Each chain's demo scene, played under the service account's token with nothing but its own roles."""

import importlib
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from deadhead.policy import load_policy
from deadhead.processes import Process, python, wait_for
from producers.demo.stage import Stage
from producers.doctor.clusters import examine_clusters
from tests.compose.accounts import ROOT, account_kubeconfig, kubectl

MANIFESTS = ROOT / "compose/kubernetes"
ROLES = {
    "pods": ["pods"],
    "shoots": ["shoots"],
    "kyma": ["shoots", "kyma"],
    "seeds": ["seeds", "pods"],
    "tree": ["applications"],
    "environment": ["environments"],
    "snow": ["snow"],
    "ttl": ["ttl"],
}


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with ExitStack() as stack:
        stage = Stage(tmp_path_factory.mktemp("roles"), stack)
        kubectl(stage.plane, "apply", "-f", MANIFESTS / "namespace.yaml", "-f", MANIFESTS / "rbac/base.yaml")
        stage.env["KUBECONFIG"] = str(account_kubeconfig(stage.plane))
        yield stage


@contextmanager
def granted(stage, roles, project):
    file = stage.folder / "roles.yaml"
    text = "---\n".join((MANIFESTS / f"rbac/{role}.yaml").read_text() for role in roles)
    file.write_text(text.replace("garden-dev", project))
    kubectl(stage.plane, "apply", "-f", file)
    try:
        yield
    finally:
        kubectl(stage.plane, "delete", "-f", file)


def test_every_role_has_a_scene():
    assert {path.stem for path in (MANIFESTS / "rbac").iterdir()} == {"base"}.union(*ROLES.values())


@pytest.mark.parametrize("name", ROLES)
def test_a_chain_needs_its_roles_and_no_more(stage, name):
    scene = importlib.import_module(f"producers.demo.scenes.{name}")
    stage.ledger.store.redis.flushall()
    sections = scene.prepare(stage)
    clusters = {"default": {"kubeconfig": stage.env["KUBECONFIG"]}}
    stage.policy_file.write_text(yaml.safe_dump({"mode": "enforce", "clusters": clusters, **sections}))
    policy = load_policy(stage.policy_file)

    def complaints():
        return [each.detail for each in examine_clusters(policy) if each.status != "ok"]

    wait_for(lambda: any("not permitted" in each for each in complaints()), "doctor to miss the roles")
    commands = {"worker": python("workers", "worker", "--without-mingle")}
    if name not in ("environment", "snow"):
        commands["watcher"] = python("producers", "watch")
    with granted(stage, ROLES[name], policy.shoots.namespaces[0] if policy.shoots else ""), ExitStack() as stack:
        wait_for(lambda: not complaints(), "doctor to be content")
        processes = [Process(each, commands[each], stage.folder / f"{name}-{each}.log", stage.env) for each in commands]
        for process in processes:
            stack.callback(process.kill)
            stack.callback(lambda process=process: print(process.output()[-4000:]))
        processes[0].wait_until(stage.ledger.roster.workers)

        scene.play(stage)

        assert not any("answered 403" in each.output() for each in processes)
