"""The kustomize folder on a real API server, and the demo scene of each chain with only its own roles."""

from contextlib import ExitStack, contextmanager

import pytest

from deadhead.base.processes import python, wait_for
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.objects import Resource
from deadhead.sandbox.admin import EVICTED
from producers.doctor.clusters import examine_clusters
from tests.e2e.compose.containers import pods_in, run_pods
from tests.e2e.compose.deploying import ROOT, deployed_as_documented, kubectl, running, scene_of, write_policy
from tests.monitoring import answers

RBAC = ROOT / "compose/kubernetes/rbac"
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


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with deployed_as_documented("Kustomize", tmp_path_factory.mktemp("deployed")) as stage:
        yield stage


@pytest.fixture
def deployed(stage):
    return stage.plane


def test_the_account_has_only_what_the_shipped_policy_needs(deployed):
    pods = pods_in(deployed)
    with_token = {name for name, spec in pods.items() if spec.get("automountServiceAccountToken", True)}
    assert with_token == {"watcher", "worker"}

    def rights(user):
        table = kubectl(deployed, "auth", "can-i", "--list", "--no-headers", f"--as=system:serviceaccount:{user}")
        return {" ".join(line.split()) for line in table.splitlines()}

    assert rights("deadhead:deadhead") - rights("default:nobody") == {
        "namespaces [] [kube-system] [get]",
        "pods [] [] [get list watch delete]",
        "persistentvolumeclaims [] [] [list]",
        "persistentvolumes [] [] [list]",
        "nodes [] [] [get]",
    }


def test_the_autoscaler_is_accepted_and_names_the_workers(deployed):
    kubectl(deployed, "apply", "-f", ROOT / "compose/kubernetes/autoscaling.yaml")
    cluster = deployed.admin.cluster
    [scaler] = cluster.list(cluster.resource("autoscaling/v2", "HorizontalPodAutoscaler"), "deadhead")
    target = scaler["spec"]["scaleTargetRef"]
    assert cluster.get(Resource(target["apiVersion"], target["kind"], "deployments"), "deadhead", target["name"])


def test_the_containers_commands_pass_their_probes_and_see_a_dead_pod(stage, deployed, tmp_path, request):
    dead = deployed.admin.pod("default", "web", EVICTED)
    request.addfinalizer(lambda: kubectl(deployed, "delete", "pod", "web", "-n", "default", "--force"))
    with ExitStack() as stack:
        containers = run_pods(stage, tmp_path, stack)

        worker, flower = containers["worker"].process, containers["flower"]
        worker.wait_until(lambda: "would-delete" in worker.output())
        assert deployed.admin.get(dead)
        tasks = f"http://127.0.0.1:{flower.port}/tasks"
        assert answers(tasks, 401) and answers(tasks, auth=("admin", flower.env["FLOWER_PASSWORD"]))


def test_every_role_has_a_scene():
    assert {path.stem for path in RBAC.iterdir()} == {"base"}.union(*ROLES.values())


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
        worker.wait_until(stage.ledger.processes.workers)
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
