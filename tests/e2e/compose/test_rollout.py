"""`helm upgrade --wait` with a new policy: the real helm and Deployment controller, and a stand-in for the kubelet."""

import json
from contextlib import ExitStack

import pytest
import yaml

from deadhead.base.processes import free_port, wait_for
from deadhead.kube.objects import CONFIG_MAP
from deadhead.ledger import keys
from deadhead.operations import holds
from deadhead.sandbox.admin import EVICTED
from producers.demo.stage import DemoStage
from tests.e2e.compose.charts import CHART, grants_in, helm
from tests.e2e.compose.deploying import ROOT, kubectl
from tests.e2e.compose.kubelet import Kubelet
from tests.monitoring import answers
from tests.release import check_out

VALUES = {
    "redis": {"enabled": False},
    "worker": {"replicas": 1},
    "api": {"replicas": 0},
    "flower": {"enabled": False},
    "podDisruptionBudget": {"enabled": False},  # The sandbox does not run its controller, for which helm would wait.
}


@pytest.fixture
def stage(tmp_path):
    with ExitStack() as stack:
        stage = DemoStage(tmp_path, stack)
        kubectl(stage.plane, "apply", "-f", ROOT / "compose/kubernetes/namespace.yaml")
        redis_url = f"--from-literal=redis-url={stage.env['DEADHEAD_REDIS_URL']}"
        kubectl(stage.plane, "create", "secret", "generic", "deadhead", "-n=deadhead", redis_url)
        yield stage


@pytest.fixture
def kubelet(stage):
    with Kubelet(stage, stage.folder / "pods", stage.stack) as kubelet:
        yield kubelet


@pytest.fixture
def upgrade(stage):
    """A function that runs `helm upgrade --install --wait` with a policy of the given sections.

    The policy is given as text and has `reload` on. One of its two clusters cannot be reached, which must not hold up
    a rollout.
    """
    away = stage.plane.kubeconfig_for("deadhead", server=f"http://127.0.0.1:{free_port()}").read_text()
    clusters = {"default": {}, "away": {"kubeconfig": "away.yaml"}}

    def upgrade(timeout="240s", chart=CHART, tag="", more_values=None, **sections):
        policy = {"mode": "enforce", "reload": True, "clusters": clusters, "pods": {"clusters": ["*"]}, **sections}
        values = VALUES | {"policy": yaml.safe_dump(policy), "files": {"away.yaml": away}, "image": {"tag": tag}}
        flags = ["--install", "--wait", f"--timeout={timeout}", f"--kubeconfig={stage.admin.kubeconfig}"]
        return helm("upgrade", "deadhead", chart, *flags, values=values | (more_values or {}))

    return upgrade


def policy_config_maps(stage):
    return {name for name in stage.admin.names(CONFIG_MAP, "deadhead") if name.startswith("deadhead-policy")}


def test_a_namespace_is_protected_when_helm_returns_although_the_old_pods_still_run(stage, kubelet, upgrade):
    admin = stage.admin
    assert upgrade().returncode == 0
    old_containers = list(kubelet.containers.values())
    [watcher] = [container for container in old_containers if container.spec["name"] == "watcher"]
    # Helm has returned although the watcher has not synced with the cluster that is away.
    assert answers(f"http://127.0.0.1:{watcher.port}/readyz", 503)
    before = admin.pod(admin.namespace("shop"), "before", EVICTED)
    wait_for(lambda: not admin.get(before), "the first policy to delete a pod in that namespace", 60)

    done = upgrade(protect={"namespaces": ["shop"]})

    assert done.returncode == 0, done.stderr
    protected = admin.pod("shop", "after", EVICTED)
    control = admin.pod("default", "control", EVICTED)
    assert "policies differ" in stage.ledger.processes.policy_mismatch()
    wait_for(lambda: stage.ledger.store.redis.xlen("deadhead:events"), "the events to wait for one policy")
    assert admin.get(protected)
    assert admin.get(control)

    # Once the old pods have ended, the new policy is the only one, and work goes on under it.
    for container in old_containers:
        container.process.kill()
    wait_for(lambda: not admin.get(control), "the new policy to delete the other pod", 90)
    assert admin.get(protected)


def test_an_upgrade_from_the_last_release_migrates_with_no_person(stage, kubelet, upgrade, tmp_path):
    admin = stage.admin
    folder = tmp_path / "release"
    release = check_out(folder, "0.2", ["deadhead", "producers", "workers", "compose/chart"])
    if not release:
        pytest.skip("unavoidable: the release's commit is not here")
    kubelet.images["deadhead:released"] = release
    stage.ledger.store.redis.set(keys.FORMAT, 1)  # The release's format of the ledger.
    # With a budget of one pod, the release leaves the second held, which gives the upgrade something to migrate.
    sections = {"clusters": {"default": {}}, "budget": {"pods": 1}}
    assert upgrade(chart=folder / "compose/chart", tag="released", **sections).returncode == 0
    pods = [admin.pod("default", name, EVICTED) for name in ("a", "b")]
    wait_for(stage.ledger.limits.breakers, "the release to hold the second pod", 60)

    done = upgrade(**sections)

    assert done.returncode == 0, done.stderr
    [held] = wait_for(lambda: list(stage.ledger.objects.listed({"state": ["held"]})), "its record")
    assert [pod["metadata"]["uid"] for pod in pods if admin.get(pod)] == [held.place.uid]
    holds.resume(stage.ledger, "a test", holds.ResumeOptions(budget="pods"))
    wait_for(lambda: not any(map(admin.get, pods)), "the new pods to go on, although the old ones still run", 60)


def test_a_faulty_policy_fails_the_upgrade_and_the_old_pods_go_on_with_their_files(stage, kubelet, upgrade):
    admin = stage.admin
    assert upgrade().returncode == 0
    old_pods = set(kubelet.pods())
    [first_policy] = policy_config_maps(stage)
    files = admin.cluster.get(CONFIG_MAP, "deadhead", first_policy)["data"]

    # The built-in rule's name is misspelt. The chart lets that through, and the pods' init containers refuse it.
    failed = upgrade(timeout="10s", rules=[{"use": "finished-job", "name": "jobs", "kinds": ["Job"]}])

    wait_for(lambda: len(kubelet.refusals) == 2, "the new pods' checks to end", 90)
    assert failed.returncode == 1
    assert all("did you mean finished-jobs?" in output for output in kubelet.refusals.values())
    assert set(kubelet.containers) == old_pods
    assert old_pods <= set(kubelet.pods())
    assert admin.cluster.get(CONFIG_MAP, "deadhead", first_policy)["data"] == files
    dead = admin.pod("default", "dead", EVICTED)
    wait_for(lambda: not admin.get(dead), "the old policy to go on working", 60)

    # Going back needs no new pod. The upgrade after that finds the faulty policy's ConfigMap unused, and removes it.
    assert upgrade().returncode == 0
    wait_for(lambda: set(kubelet.pods()) == old_pods, "the pods of the faulty policy to go")
    assert upgrade().returncode == 0
    assert policy_config_maps(stage) == {first_policy}


BROKEN_TEAM_FILES = [
    "",
    "rules: [",
    "- a list",
    "rules: \x7f\x00",
    "rules: [null, 1, [a]]",
    "rules: [{name: a, kinds: Job, after: 1d}]",
    "rules: [{name: a, kinds: [Job], namespace: shop, after: 1d}]",
    "rules: [{name: a, kinds: [Job], managed: true, after: 1d}]",
    "rules: [{name: a, kinds: [Job], namespaces: [not-made-yet, Not_A_Name], after: 1d}]",
    "rules: [{name: a, kinds: [Jbo, 1, null, {a: b}, '*.a.bs'], use: [1], mode: {}, clusters: [default, '(', 1]}]",
    "rules: [{name: a, kinds: [Job], after: 1d}]\n#" + "-" * 70_000,
]


def test_a_teams_rules_are_mounted_and_get_roles_whatever_other_teams_have_written(stage, kubelet, upgrade):
    admin = stage.admin
    metadata = {"namespace": admin.namespace("shop", labels={"team": "shop"}), "name": "old", "labels": {"build": "1"}}
    build = admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    team_rules = {f"team-{number}": text for number, text in enumerate(BROKEN_TEAM_FILES)}
    team_rules["shop"] = "rules: [{name: builds, kinds: [cm], namespaces: [shop], selector: build, after: 0s}]"
    owners = {"from": ["label:team"], "rulesFolder": "teams"}
    backup_key = f"--from-literal=key={stage.env['DEADHEAD_BACKUP_KEY']}"
    kubectl(stage.plane, "create", "secret", "generic", "backups", "-n=deadhead", backup_key)
    worker = {"replicas": 1, "backupKeySecret": {"name": "backups", "key": "key"}}

    done = upgrade(timeout="90s", more_values={"teamRules": team_rules, "worker": worker}, owners=owners)

    assert done.returncode == 0, (done.stderr, kubelet.refusals)
    wait_for(lambda: not admin.get(build), "the shop's own rule to delete its build", 60)
    manifest = kubectl(stage.plane, "get", "roles,clusterroles", "-A", "-l=deadhead.io/keep", "-o=json")
    roles = yaml.safe_dump_all(json.loads(manifest)["items"])
    deletable = {(grant.namespace, grant.resource) for grant in grants_in(roles) if grant.verb == "delete"}
    assert deletable == {("", "pods"), ("shop", "configmaps")}
