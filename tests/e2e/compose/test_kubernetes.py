"""The kustomize folder on a real API server, and the demo scene of each chain with only its own roles."""

from contextlib import ExitStack, contextmanager

import pytest
import yaml

from deadhead.base.processes import python, wait_for
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.objects import Resource
from deadhead.operations.roles import Grant, manifests
from deadhead.sandbox.admin import EVICTED
from producers.doctor.clusters import examine_clusters
from tests.docs import commands_under
from tests.e2e.compose.containers import pods_in, run_pods
from tests.e2e.compose.deploying import ROOT, deployed_as_documented, kubectl, running, scene_of, write_policy
from tests.monitoring import answers

RBAC = ROOT / "compose/kubernetes/rbac"
ROLES_BY_SCENE = {
    "pods": ["pods"],
    "shoots": ["shoots"],
    "seeds": ["seeds", "pods"],
    "tree": ["applications"],
    "environment": ["environments"],
    "snow": ["snow"],
    "ttl": ["ttl"],
    "kyma": ["shoots", "kyma"],
}
"""The role files that each of the demo's scenes needs."""


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with deployed_as_documented(commands_under("Kustomize"), tmp_path_factory.mktemp("deployed")) as stage:
        yield stage


@pytest.fixture
def deployed(stage):
    return stage.plane


def test_only_the_watcher_and_the_workers_get_the_accounts_token(deployed):
    pods = pods_in(deployed)
    with_token = {name for name, spec in pods.items() if spec.get("automountServiceAccountToken", True)}
    assert with_token == {"watcher", "worker"}


def test_the_account_has_only_what_the_shipped_policy_needs(deployed):
    def rights(user):
        table = kubectl(deployed, "auth", "can-i", "--list", "--no-headers", f"--as=system:serviceaccount:{user}")
        return {" ".join(line.split()) for line in table.splitlines()}

    # An account with no roles has the rights that Kubernetes gives to all.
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

        worker = containers["worker"].process
        worker.wait_until(lambda: "would-delete" in worker.output())
        assert deployed.admin.get(dead)

        with_backup_key = [name for name, container in containers.items() if container.env.get("DEADHEAD_BACKUP_KEY")]
        assert with_backup_key == ["worker"]

        flower = containers["flower"]
        tasks = f"http://127.0.0.1:{flower.port}/tasks"
        assert answers(tasks, 401)
        assert answers(tasks, auth=("admin", flower.env["FLOWER_PASSWORD"]))


def test_every_role_has_a_scene():
    assert {path.stem for path in RBAC.iterdir()} == {"base"}.union(*ROLES_BY_SCENE.values())


def role_to_restore_custom_kinds(stage):
    """Return the role that a user adds to ttl.yaml, which cannot know the cluster's custom kinds."""
    custom_kinds = [kind for kind in stage.admin.cluster.discovery(fresh=True).deletable() if kind.is_custom]
    grants = [Grant("", kind.group, kind.plural, "", verb) for kind in custom_kinds for verb in ("create", "patch")]
    return yaml.safe_dump_all(manifests(sorted(grants), "deadhead/deadhead"))


@contextmanager
def granted(stage, roles, project):
    """Apply these role files until the block ends, with the shoots' role bound in the namespace `project`."""
    text = "---\n".join((RBAC / f"{role}.yaml").read_text() for role in roles)
    if "ttl" in roles:
        text += "---\n" + role_to_restore_custom_kinds(stage)
    file = stage.folder / "roles.yaml"
    file.write_text(text.replace("garden-dev", project))
    kubectl(stage.plane, "apply", "-f", file)
    try:
        yield
    finally:
        kubectl(stage.plane, "delete", "-f", file)


def play_with_its_roles(stage, name, sections, worker):
    """Check that doctor misses a scene's roles until they are granted, and that the scene then meets no 403."""
    policy = write_policy(stage, stage.policy_file, sections)
    project = policy.shoots.namespaces[0] if policy.shoots else ""

    def complaints():
        return [check.detail for check in examine_clusters(Snapshot.of(policy)) if check.status != "ok"]

    def misses_a_right():
        return any("not permitted" in complaint for complaint in complaints())

    wait_for(misses_a_right, f"doctor to miss the roles of {name}", 90)
    with granted(stage, ROLES_BY_SCENE[name], project), ExitStack() as stack:
        wait_for(lambda: not complaints(), f"doctor to be content with the roles of {name}", 90)
        worker.wait_until(stage.ledger.processes.workers)
        # Where this scene starts in each process's output. The worker has played earlier scenes.
        output_starts = {worker: len(worker.output())}
        needs_a_watcher = name not in ("environment", "snow")  # These two are driven by requests.
        if needs_a_watcher:
            watcher = stack.enter_context(running(stage, name, python("producers", "watch"), stage.policy_file))
            output_starts[watcher] = 0
        # Pytest shows this if the scene fails.
        stack.callback(lambda: print(*(process.output()[-4000:] for process in output_starts)))

        scene_of(name).play(stage)

        for process, start in output_starts.items():
            assert "answered 403" not in process.output()[start:], (name, process.name)
        stack.close()
        stage.ledger.store.redis.flushall()  # None of the scene's jobs may wake once its roles are gone.
        stage.ledger.continuity.accept_loss()


@pytest.mark.parametrize(
    "names", [[name for name in ROLES_BY_SCENE if name != "kyma"], ["kyma"]], ids=["others", "kyma"]
)
def test_a_chain_needs_its_roles_and_no_more(stage, names, request):
    """The scenes take turns on one worker. Kyma's has another, as its policy would send all shoots through Kyma."""
    # The kustomization grants this role, and each scene must start without any.
    kubectl(stage.plane, "delete", "-f", RBAC / "pods.yaml")
    request.addfinalizer(lambda: kubectl(stage.plane, "apply", "-f", RBAC / "pods.yaml"))
    sections = {name: scene_of(name).prepare(stage) for name in names}
    all_sections = {}
    for scene_sections in sections.values():
        all_sections |= scene_sections
    worker_policy_file = stage.folder / "whole.yaml"
    write_policy(stage, worker_policy_file, all_sections)

    with running(stage, "worker", python("workers", "worker", "--without-mingle"), worker_policy_file) as worker:
        for name in names:
            play_with_its_roles(stage, name, sections[name], worker)
