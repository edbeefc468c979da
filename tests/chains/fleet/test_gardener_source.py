"""Shoots as clusters of the fleet: when they join, with which credentials, and what a viewer's are good for."""

import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.kube.objects import CONFIG_MAP, RBAC_GROUP
from deadhead.sandbox.admin import manifest
from deadhead.sandbox.garden import advertise_address, plant_shoot
from producers.cli.fleet import load_snapshot
from tests.proxy import status_reply


@pytest.mark.parametrize(
    ("policy_mode", "source_mode", "role"),
    [("enforce", "enforce", "Admin"), ("enforce", "dry-run", "Viewer"), ("dry-run", "enforce", "Viewer")],
)
def test_shoots_get_the_least_credentials_and_only_when_awake(
    system, admin, namespace, garden, list_clusters, policy_mode, source_mode, role
):
    shoots = {
        name: plant_shoot(admin, namespace, name, labels={"tier": "dev"}) for name in ("up", "down", "waking", "new")
    }
    for shoot in shoots.values():
        advertise_address(admin, shoot)
    plant_shoot(admin, namespace, "young", labels={"tier": "dev"})
    plant_shoot(admin, namespace, "unselected")
    admin.patch(shoots["down"], {"spec": {"hibernation": {"enabled": True}}})
    admin.set_status(shoots["waking"], {"hibernated": True})
    admin.set_status(shoots["new"], {"lastOperation": {"type": "Create", "state": "Processing"}})
    selection = {"namespaces": [f"{namespace}*"], "selector": "tier=dev"}
    system.policy(policy_mode, via=garden, discover={"dev": {"gardener": selection, "mode": source_mode}})

    found = {name.removeprefix(f"dev.{namespace}."): row["state"] for name, row in list_clusters().items()}

    not_ready = {"down": "asleep", "waking": "asleep", "new": "pending", "young": "pending"}
    assert found == {"default": "ready", "up": "ready", **not_ready}
    assert garden.issued == [(f"up/{role.lower()}kubeconfig", f"{role}KubeconfigRequest")]


def test_credentials_are_renewed_before_they_expire_and_serve_on_while_that_fails(system, admin, namespace, garden):
    advertise_address(admin, plant_shoot(admin, namespace, "dev"))
    system.policy(via=garden, discover={"dev": {"gardener": {"namespaces": [namespace]}}})
    cluster = load_snapshot().cluster(f"dev.{namespace}.dev")
    garden.lifetime = 12
    began = time.monotonic()
    cluster.read("/version")
    garden.refusal = status_reply(500)

    wait_for(lambda: cluster.read("/version") and len(garden.issued) == 2, "a renewal")

    # A renewal is due after half of the lifetime at the earliest. The old credentials serve until they expire.
    assert time.monotonic() - began > 4
    assert not cluster.probe().problem
    assert "no credentials for cluster" in wait_for(lambda: cluster.probe().problem, "them to expire")
    garden.refusal = None
    wait_for(lambda: not cluster.probe().problem, "new ones")


def test_a_hibernated_shoots_work_waits_and_its_watches_stop(system, admin, member, namespace, garden, evict):
    shoot = advertise_address(admin, plant_shoot(admin, namespace, "dev"))
    name = f"dev.{namespace}.dev"
    source = {"gardener": {"namespaces": [namespace]}, "mode": "enforce"}
    system.policy(via=garden, discover={"dev": source}, pods={"clusters": ["dev.*"]})
    worker = system.worker()
    watcher = system.watcher().watcher
    wait_for(lambda: name in watcher.clusters and name in worker.clusters(), "the shoot to join")

    admin.patch(shoot, {"spec": {"hibernation": {"enabled": True}}})
    wait_for(lambda: name not in [*watcher.clusters, *worker.clusters()], "its watches and its work to stop")
    pod = evict("web")
    event = system.send("pods.collect", cluster=name, namespace=namespace, name="web")
    [held] = system.settled(event).results
    assert (held.outcome, held.reason) == ("held", f"cluster {name} is asleep: its shoot is hibernated")
    assert not watcher.readiness(), "a sleeping cluster must not make the watcher unready"
    assert system.cli("run").status == 0
    assert member.admin.get(pod)

    admin.patch(shoot, {"spec": {"hibernation": {"enabled": False}}})
    system.until(event, lambda status: status.state.ended)
    wait_for(lambda: name in watcher.clusters and not member.admin.get(pod), "its work to go on")


@pytest.fixture
def shoot_source(admin, namespace):
    """An entry for the policy's `discover`, which finds one shoot that is ready."""
    advertise_address(admin, plant_shoot(admin, namespace, "dev"))
    return {"gardener": {"namespaces": [namespace]}}


def test_a_shoot_without_an_address_fails_no_command(system, admin, namespace, garden):
    plant_shoot(admin, namespace, "young")
    system.policy(via=garden, discover={"dev": {"gardener": {"namespaces": [namespace]}}}, pods={"clusters": ["dev.*"]})

    planned = system.cli("plan")

    assert planned.status == 0
    assert "young is pending: its shoot has no address yet" in planned.stderr
    assert not garden.issued


@pytest.mark.parametrize(
    ("forbidden_role", "asked_for"), [("admin", ["viewer"]), ("viewer", ["viewer", "admin"])], ids=["viewer", "own"]
)
def test_a_plan_asks_for_a_viewers_credentials_first(system, garden, shoot_source, evict, forbidden_role, asked_for):
    garden.forbidden_roles = [forbidden_role]
    system.policy(via=garden, discover={"dev": shoot_source | {"mode": "enforce"}}, pods={"clusters": ["dev.*"]})
    evict("web")

    planned = system.cli("plan", "-o", "json")

    assert planned.status == 0
    assert planned.outcomes["web"] == "would-delete"
    assert [path for path, _ in garden.issued] == [f"dev/{role}kubeconfig" for role in asked_for]


def test_a_garden_that_is_too_old_for_viewers_is_named(system, namespace, garden, shoot_source, list_clusters):
    garden.refusal = status_reply(404)
    system.policy(via=garden, discover={"dev": shoot_source})

    assert "need Gardener 1.86" in list_clusters()[f"dev.{namespace}.dev"]["reason"]


@pytest.fixture
def viewer(member, garden, namespace):
    """Has the garden issue the token of an account that may read everything but Secrets, as Gardener's viewer may."""
    resources = member.admin.cluster.discovery().resources
    core = [resource.plural for resource in resources if not resource.group and resource.plural != "secrets"]
    verbs = ["get", "list", "watch"]
    rules = [
        {"apiGroups": [""], "resources": core, "verbs": verbs},
        {"apiGroups": sorted({resource.group for resource in resources} - {""}), "resources": ["*"], "verbs": verbs},
    ]
    common = {"apiVersion": f"{RBAC_GROUP}/v1", "metadata": {"name": namespace}}
    role = {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": namespace}
    member.admin.create(common | {"kind": "ClusterRole", "rules": rules})
    binding = member.admin.create(
        common | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [{"kind": "User", "name": "guest"}]}
    )
    garden.tokens["viewer"] = member.tokens["guest"]
    yield
    member.admin.delete(binding)


@pytest.mark.usefixtures("viewer")
def test_a_dry_run_as_a_viewer_shows_what_would_go_unless_secrets_keep_it(
    system, member, namespace, garden, shoot_source
):
    member.admin.create(manifest(CONFIG_MAP, namespace, "leftover", {}))
    member.admin.namespace(f"{namespace}-preview")
    shared = {"clusters": ["dev.*"], "after": "0s"}
    rules = [
        shared | {"name": "unused", "kinds": ["cm"], "namespaces": [namespace], "unused": True},
        shared | {"name": "previews", "kinds": ["ns"], "namespaces": [f"{namespace}-*"], "allowKinds": ["Namespace"]},
    ]
    system.serve(via=garden, discover={"dev": shoot_source}, rules=rules)
    watcher = system.watcher().watcher
    wait_for(lambda: watcher.reflectors and not any(reflector.problem for reflector in watcher.reflectors), "watches")

    planned = system.cli("plan", "-o", "json")
    swept = system.do("object.expire", cluster=f"dev.{namespace}.dev")

    assert planned.status == 0
    assert "1 shoot could be read only as a viewer" in planned.stderr
    for results in (planned.json["results"], [result.model_dump() for result in swept.results]):
        going = {result["name"]: result["reason"] for result in results if result["outcome"] == "would-delete"}
        assert going.keys() == {"leftover", f"{namespace}-preview"}, results
        assert all("unless its Secrets keep it" in reason for reason in going.values())

    scanned = system.cli("scan", "--cluster", f"dev.{namespace}.dev", "-n", namespace, "--all", "-o", "json")
    [leftover] = [result for result in scanned.json["results"] if result["name"] == "leftover"]
    assert leftover["finding"] == "review"
    assert leftover["evidenceAgainst"] == ["cannot list secrets: a shoot's viewer may not list Secrets"]

    # What was not seen as a viewer must not count towards `after` once the source enforces.
    [as_a_viewer, _] = load_snapshot().policy.rules_on(f"dev.{namespace}.dev")
    system.policy(via=garden, discover={"dev": shoot_source | {"mode": "enforce"}}, rules=rules)
    [as_an_admin, _] = load_snapshot().policy.rules_on(f"dev.{namespace}.dev")
    assert as_a_viewer.match_hash != as_an_admin.match_hash
