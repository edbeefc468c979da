"""Every command and file of the guides in docs/guides works as written, and leads to the result that they promise.

Three guides have their tests elsewhere: previews in `test_previews.py`, enqueueing in `test_enqueueing.py`, and the
installation in `compose/test_installed_chart.py` and `tests/node`.
"""

import json
import re
from contextlib import ExitStack

import httpx
import pytest

from deadhead.base.processes import wait_for
from deadhead.kube.objects import CONFIG_MAP, NAMESPACE, POD, SECRET, SHOOT
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.garden import install_garden, plant_shoot
from tests.e2e.guides.reader import Reader, press_ctrl_c
from tests.environments import workload
from tests.oidc.provider import CLIENT_SECRET, RealProvider
from tests.receivers import Hooks

LONG_AGO = "2020-01-01T00:00:00Z"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """A cluster for these tests alone, since the guides use fixed names and cover every namespace."""
    with ControlPlane(tmp_path_factory.mktemp("guides"), controllers=True) as plane:
        install_garden(plane.admin)
        plane.admin.namespace("shop")
        yield plane


@pytest.fixture
def follow(plane, tmp_path):
    """Give a function that opens a guide. By the end of the test, every block of the guide must have been followed."""
    readers = []
    with ExitStack() as stack:

        def open_guide(guide):
            readers.append(Reader(guide, plane, tmp_path, stack))
            return readers[-1]

        yield open_guide
    assert [reader.blocks for reader in readers] == [[]]


def plant(admin, kind, namespace, name, api_version="v1", metadata=None, **fields):
    metadata = {"namespace": namespace, "name": name, **(metadata or {})}
    return admin.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})


def plant_deployment(admin, namespace, name, **metadata):
    return plant(admin, "Deployment", namespace, name, "apps/v1", metadata, spec=workload() | {"replicas": 0})


def plant_finished_job(admin, name):
    """Plant a Job that failed long ago. It names another controller, so Kubernetes' own leaves its status alone."""
    template = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.com/main"}]}}
    job = plant(admin, "Job", "shop", name, "batch/v1", spec={"managedBy": "example.com/ci", "template": template})
    conditions = [
        {"type": condition, "status": "True", "lastTransitionTime": LONG_AGO}
        for condition in ("FailureTarget", "Failed")
    ]
    return admin.set_status(job, {"startTime": LONG_AGO, "conditions": conditions})


def row_about(name, output):
    """Return the first row of a table that names the object."""
    return re.search(rf"^.*\b{name}\b.*$", output, re.MULTILINE)[0]


def test_find_waste(follow, admin):
    job = plant_finished_job(admin, "import")
    plant(admin, "ConfigMap", "shop", "feature-flags", data={"a": "b"})
    claim_spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "100Gi"}}}
    claim = plant(admin, "PersistentVolumeClaim", "shop", "old-uploads", spec=claim_spec)
    reader = follow("find-waste.md")

    first_screen = reader.run("1.")
    assert "delete" in row_about("import", first_screen)
    assert "review" in row_about("old-uploads", first_screen)
    assert "EUR" in reader.run("2.")
    assert "feature-flags" in reader.run("3.")
    reader.run("3.")
    reader.run("4.")
    page = (reader.folder / "waste.html").read_text()
    assert "old-uploads" in page
    assert "feature-flags" not in page
    assert "would-delete" in row_about("import", reader.run("5."))

    # Nothing was deleted, or this would fail.
    admin.delete(job)
    admin.delete(claim)


def test_go_from_dry_run_to_enforcing(follow, admin):
    job = plant_finished_job(admin, "migrate")
    pod = admin.pod("shop", "evicted", EVICTED)
    reader = follow("enforce.md")

    reader.run("1.")
    assert "would-delete" in row_about("migrate", reader.run("2."))
    assert "finished-jobs" in reader.run("2.")
    up = reader.up("3.")
    reader.wait_for("deadhead audit --dry-run", "migrate")
    assert "migrate" in reader.run("3.")
    press_ctrl_c(up)
    reader.run("4.")
    reader.edit_policy("mode: dry-run", "mode: enforce")
    assert "added" in row_about("migrate", reader.run("4."))
    assert admin.get(job)
    assert admin.get(pod)

    assert "deleted" in row_about("migrate", reader.run("5."))
    assert not admin.get(job)
    assert not admin.get(pod)
    assert "pod.stale" in reader.run("6.")


def test_move_from_kube_janitor(follow, admin):
    by_rule = plant_deployment(admin, "shop", "by-rule", labels={"stage": "preview"})
    expired = plant_deployment(admin, "shop", "expired", annotations={"janitor/expires": LONG_AGO})
    excluded = plant_deployment(admin, admin.namespace("monitoring"), "left", annotations={"janitor/expires": LONG_AGO})
    reader = follow("kube-janitor.md")

    reader.save("1.")
    reader.save("2.")
    plan = reader.run("3.")
    assert "would-delete" in row_about("expired", plan)
    assert "previews" in row_about("by-rule", plan)
    reader.enforce()
    reader.run("4.")

    assert not admin.get(expired)
    assert admin.get(by_rule)
    assert admin.get(excluded)


def test_my_object_is_about_to_be_deleted(follow, admin):
    web = plant_deployment(admin, admin.namespace("preview-21"), "web", labels={"team": "shop"})
    reader = follow("about-to-be-deleted.md")
    reader.replacements = {"preview-12": "preview-21"}
    rule = {"name": "previews", "kinds": ["deploy"], "namespaces": ["preview-21"], "after": "1s", "approval": True}
    policy = {"mode": "enforce", "owners": {"from": ["label:team"]}, "rules": [rule]}
    (reader.folder / "deadhead.yaml").write_text(json.dumps(policy))
    explain = "deadhead explain deploy/web -n preview-21"
    reader.up()
    reader.wait_for("deadhead objects", "awaiting-approval")

    reader.run("With kubectl")
    reader.wait_for(explain, "keep-until")
    reader.run("With kubectl")
    reader.run("With kubectl")
    reader.wait_for("deadhead objects", "awaiting-approval")

    assert "web" in reader.run("With the `deadhead` command")
    assert "done" in reader.run("With the `deadhead` command")
    reader.wait_for("deadhead objects", "scheduled")
    reader.run("With the `deadhead` command")
    reader.wait_for("deadhead objects", "awaiting-approval")

    assert "Rejected" in reader.run("If you are asked")
    assert admin.get(web)
    assert "Approved" in reader.run("If you are asked")
    wait_for(lambda: not admin.get(web), "the Deployment to go", 60)


def test_undo_a_deletion(follow, admin):
    admin.namespace("preview-12")
    plant(admin, "ConfigMap", "preview-12", "settings", data={"colour": "green"})
    plant(admin, "Secret", "preview-12", "login", data={"password": "c2VjcmV0"})
    reader = follow("undo.md")
    rule = {
        "name": "previews",
        "kinds": ["ns"],
        "namespaces": ["preview-12"],
        "after": "0s",
        "allowKinds": ["Namespace"],
    }
    (reader.folder / "deadhead.yaml").write_text(json.dumps({"mode": "enforce", "rules": [rule]}))
    reader.shell("deadhead run\n")
    assert not admin.cluster.get(NAMESPACE, None, "preview-12")

    assert "previews" in reader.run("1.")
    assert "settings" in reader.run("2.")
    assert not admin.cluster.get(NAMESPACE, None, "preview-12")
    reader.run("3.")
    assert admin.cluster.get(SECRET, "preview-12", "login")["data"] == {"password": "c2VjcmV0"}
    admin.delete(admin.cluster.get(CONFIG_MAP, "preview-12", "settings"))
    reader.run("3.")
    assert admin.cluster.get(CONFIG_MAP, "preview-12", "settings")["data"] == {"colour": "green"}
    reader.run("4.")

    assert "deadhead.io/keep" in row_about("preview-12", reader.shell("deadhead run\n"))


def test_be_on_call(follow, admin):
    namespace = admin.namespace("builds")
    for number in range(3):
        plant(admin, "ConfigMap", namespace, f"build-{number}", metadata={"labels": {"build": "old"}})
    reader = follow("on-call.md")
    rule = {"name": "builds", "kinds": ["cm"], "selector": "build=old", "after": "0s"}
    policy = {"mode": "enforce", "budget": {"objects": 2}, "rules": [rule]}
    (reader.folder / "deadhead.yaml").write_text(json.dumps(policy))

    def builds_left():
        return [name for name in admin.names(CONFIG_MAP, namespace) if name.startswith("build-")]

    reader.up()
    reader.wait_for("deadhead objects --state held", "build-")
    reader.run("First steps")
    assert "looking into an alert" in reader.run("First steps")
    reader.run("First steps")
    [held] = builds_left()
    assert held in reader.run("DeadheadBreakerTripped")
    reader.run("DeadheadBreakerTripped")

    wait_for(lambda: not builds_left(), "the last build to go", 60)


def test_set_up_teams_and_sign_on(follow, admin, tmp_path):
    reader = follow("teams.md")
    console = f"http://127.0.0.1:{reader.api_port}"
    accounts = {"member": {"email": "shop@example.com", "email_verified": True, "groups": ["team-shop"]}}
    provider = RealProvider(tmp_path, [f"{console}/callback-staff"], accounts)
    reader.replacements = {"https://login.example.com": provider.url, "https://deadhead.example.com": console}
    plant(admin, "ConfigMap", "shop", "shop-build", metadata={"labels": {"build": "1"}})
    plant_finished_job(admin, "report")
    blog = admin.namespace("blog", labels={"team": "blog"})
    plant(admin, "ConfigMap", blog, "blog-build", metadata={"labels": {"build": "1"}})

    with ExitStack() as stack:
        hooks = stack.enter_context(Hooks(tmp_path))
        provider.start()
        stack.callback(provider.kill)
        reader.env |= {"SHOP_WEBHOOK_URL": f"{hooks.url}/shop", "CLIENT_SECRET": CLIENT_SECRET}

        reader.run("1.")
        reader.save("1.")
        reader.run("1.")
        reader.save("2.")
        plan = reader.run("2.")
        assert "shop:builds" in row_about("shop-build", plan)
        assert "blog-build" not in plan
        reader.run("3.")
        reader.save("4.")
        reader.up("5.")
        reader.wait_for("deadhead objects", "shop-build")

        # A member of the team signs in at the provider, and sees the team's objects.
        browser = stack.enter_context(httpx.Client(base_url=console, trust_env=False, follow_redirects=True))
        wait_for(lambda: "Sign in with staff" in browser.get("/").text, "the sign-in page")
        login_page = browser.get("/sign-on", params={"issuer": "staff"})
        browser.post(login_page.url, data={"login": "member"})
        assert "shop-build" in browser.get("/objects").text

        assert "http" in reader.run("5.")


def test_add_a_fleet(follow, admin, managed_plane):
    member = managed_plane.admin
    pod = member.pod(member.namespace("fleet-guide"), "evicted", EVICTED)
    pod_on_the_hub = admin.pod("shop", "on-the-hub", EVICTED)
    reader = follow("fleet.md")
    (reader.folder / "eu-1.kubeconfig").write_text(json.dumps(managed_plane.inline_kubeconfig()))

    reader.save("1.")
    reader.run("2.")
    output = reader.run("3.")
    assert "ready" in row_about("edge.eu-1", output)
    assert "would-delete" in row_about("evicted", output)
    reader.enforce()
    reader.edit_policy("  edge:\n", "  edge:\n    mode: enforce\n")
    reader.run("4.")
    assert "delete" in (reader.folder / "roles.yaml").read_text()
    reader.run("4.")

    assert not member.get(pod)
    assert "on-the-hub" in admin.names(POD, "shop")
    admin.delete(pod_on_the_hub)


def test_retire_gardener_shoots(follow, admin):
    project = admin.namespace("garden-dev")
    for name in ("dev-1", "dev-2", "load-test"):
        plant_shoot(admin, project, name)
    plant_shoot(admin, project, "live", {"purpose": "production"})
    reader = follow("shoots.md")
    reader.replacements = {"maxAge: 3d": "maxAge: 1ms"}

    reader.save("1.")
    assert "kept" in row_about("live", reader.run("2."))
    reader.run("2.")
    reader.enforce()
    up = reader.up("3.")
    reader.wait_for("deadhead objects --state awaiting-approval", "dev-1")
    assert "load-test" not in reader.run("4.")
    reader.run("4.")
    reader.wait_for("deadhead audit --verb delete", "accepted")
    assert "deleted" in reader.run("4.")
    press_ctrl_c(up)
    assert sorted(admin.names(SHOOT, project)) == ["dev-2", "live", "load-test"]

    reader.save("5.")
    assert "would-delete" in row_about("dev-2", reader.run("5."))
