"""The console in headless Chromium, behind a path prefix, with a real worker, watcher and Flower."""

import csv
import json
import re
import secrets
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from deadhead.base.local_secrets import flower_password
from deadhead.base.processes import free_port, python, wait_for
from deadhead.kube.objects import annotations
from deadhead.safety.marks import KEEP_UNTIL
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.kubevela import entry, install_kubevela, plant_application, service
from deadhead.sandbox.redis_server import RedisServer
from tests.environments import workload
from tests.harness import System
from tests.holds import lift_pauses
from tests.monitoring import answers
from tests.receivers import OWNERS

HOSTILE = "=1+1\"'><img src=x onerror=alert(1)>{{7*7}}`<b>`&amp;#?"
PAGES = ("", "objects", "upcoming", "approvals", "history", "jobs", "clusters", "policy", "trees")
ACTIONS = ("postpone", "approve", "reject", "restore", "pause", "resume", "retry", "cancel")
RIGHTS = ["read", "postpone", "approve", "operate"]
TOKEN = "-0123456789abcdef"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def world(plane, tmp_path_factory):
    folder, admin, port, flower = tmp_path_factory.mktemp("console"), plane.admin, free_port(), free_port()
    ours, theirs = (admin.namespace(f"console-{each}-{secrets.token_hex(3)}") for each in ("shop", "pay"))
    install_kubevela(admin)
    for place in (ours, theirs):
        plant_application(admin, place, "app", [entry(admin.create(service(place, "front")))])
    grants = {
        "admin": {"can": RIGHTS},
        "team": {"can": ["read", "postpone"], "namespaces": [ours]},
        "leaver": {"can": ["read"]},
        "released": {"actions": ["*"], "clusters": ["*"]},
    }

    def write_tokens():
        listed = [{"name": name, "token": name + TOKEN, **grant} for name, grant in grants.items()]
        (folder / "tokens.json").write_text(json.dumps({"tokens": listed}))

    def plant(name, fate, place=ours, kind="ConfigMap", **metadata):
        version, where = ("v1", {"namespace": place}) if place else ("rbac.authorization.k8s.io/v1", {})
        metadata = {
            "name": name,
            "labels": {"console": fate},
            "annotations": {"created-by": HOSTILE},
            **where,
            **metadata,
        }
        return admin.create({"apiVersion": version, "kind": kind, "metadata": metadata})

    terms = {
        "now": {},
        "later": {"after": "2d"},
        "asks": {"approval": True},
        "trial": {"after": "1d", "mode": "dry-run"},
        "capped": {"budget": 1},
        "frozen": {"schedule": {"freezes": [{"from": "2020-01-01", "until": "2099-01-01", "reason": "year end"}]}},
    }
    rules = [
        {"name": fate, "kinds": ["cm", "ClusterRole"], "selector": f"console={fate}", "after": "0s"} | own
        for fate, own in terms.items()
    ]
    rules.append({"name": "private", "kinds": ["cm"], "namespaces": [theirs], "selector": "private", "after": "9d"})
    rules.append({"name": "sized", "kinds": ["deploy"], "namespaces": [theirs], "after": "9d"})
    web = workload()
    web["template"]["spec"]["containers"][0]["resources"] = {"requests": {"memory": "1Gi"}}
    metadata = {"namespace": theirs, "name": "web"}
    admin.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": web})
    with RedisServer(folder / "redis") as redis, ExitStack() as stack:
        system = System(plane, redis.url, folder, stack)
        system.policy(reload=True, rules=rules, owners=OWNERS, applications={})
        write_tokens()
        env = {
            "DEADHEAD_API_TOKENS_FILE": str(folder / "tokens.json"),
            "DEADHEAD_FLOWER_URL": f"http://127.0.0.1:{flower}",
        }
        api = system.start("api", python("producers", "api", "--port", port, "--root-path", "/ops/deadhead"), env)
        system.start("flower", python("celery", "-A", "workers", "flower", f"--port={flower}"))
        system.worker(), system.watcher()
        api.wait_until(lambda: "api ready" in api.output() and answers(f"http://127.0.0.1:{flower}/healthcheck"))
        for place in (ours, theirs):
            for fate in ("now", "later", "asks", "trial", "frozen"):
                plant(fate, fate, place)
        odd = plant(HOSTILE, "later", None, "ClusterRole")
        stack.callback(admin.delete, odd)
        wait_for(lambda: len(system.cli("report", "-o", "json").json["held"]) == 4, "the objects to be judged")
        system.do("object.expire", namespace=ours, name="frozen", params={"kind": "ConfigMap"})  # A job that is held.
        system.rest()
        url = f"http://127.0.0.1:{port}/ops/deadhead/"
        yield SimpleNamespace(
            system=system,
            admin=admin,
            url=url,
            ours=ours,
            theirs=theirs,
            plant=plant,
            odd=odd,
            grants=grants,
            write_tokens=write_tokens,
        )
        assert "Traceback" not in api.output() and TOKEN not in api.output()


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert path, "Chromium is not on PATH: `make e2e` says how to get it"
    with sync_playwright() as playwright:
        flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def sign_in(world, browser):
    """No page may run a stranger's script, break its own policy or ask for anything from elsewhere."""
    trouble, contexts = [], []

    def sign_in(who, path="", **options):
        contexts.append(browser.new_context(base_url=world.url, **options))
        page = contexts[-1].new_page()
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on("pageerror", trouble.append)
        page.on("console", lambda line: "Content Security" in line.text and trouble.append(line.text))
        page.on("request", lambda call: call.url.startswith(world.url) or trouble.append(call.url))
        page.goto(f"./{path}")
        if who:
            page.get_by_label("Token").fill(who + TOKEN)
            page.keyboard.press("Enter")
            expect(page.get_by_role("button", name="Sign out").or_(page.get_by_role("alert"))).to_be_visible()
        return page

    yield sign_in
    for each in contexts:
        each.close()
    assert not trouble


def row(page, *words):
    found = page.get_by_role("row")
    for word in words:
        found = found.filter(has=page.get_by_text(word, exact=word.isalpha()))
    return found


def shown(page, path, locator):
    """Reloads until it is there."""
    wait_for(lambda: page.goto(f"./{path}") and locator.count(), "it to show", 60, 0.3)
    return locator


def confirm(page, button, says, **fields):
    for label, text in fields.items():
        page.get_by_label(re.compile(f"^{label.replace('_', ' ')}", re.I)).fill(text)
    page.get_by_role("button", name=button).click()
    expect(page.get_by_role("status").filter(has_text=says)).to_be_visible()


@pytest.mark.parametrize("width", [1280, 360])
def test_every_page_fits_and_shows_a_clusters_text_as_text(world, sign_in, width):
    page = sign_in("admin", viewport={"width": width, "height": 800})
    for path in PAGES:
        assert page.goto(f"./{path}").status == 200
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        assert not page.locator("main img, main script, .empty").count(), path
        assert (HOSTILE in page.inner_text("main")) == (path in ("", "objects", "upcoming", "approvals", "history")), (
            path
        )
    page.goto("./")
    expect(page.get_by_label("State")).to_contain_text(re.compile("Enforcing.*year end", re.S))
    assert re.search(r": [1-9]\d*\. ", page.locator(".chart").get_attribute("aria-label"))
    page.goto("./upcoming?rule=trial")
    expect(row(page, "trial", "dry run")).to_have_count(2)
    page.goto("./upcoming?rule=sized")
    expect(row(page, "web")).to_contain_text("frees 1Gi memory")
    page.goto("./policy")
    expect(row(page, "trial").get_by_role("link", name="2", exact=True)).to_be_visible()
    page.goto("./trees")
    row(page, world.ours).get_by_role("link").click()
    expect(page.locator(".tree")).to_contain_text(re.compile(r"Healthy\s+Service\s+front"))


def test_a_link_from_a_message_leads_through_signing_in_to_postponing(world, sign_in):
    obj = world.plant("linked", "later")
    page = sign_in("team", f"object?cluster=default&kind=ConfigMap&namespace={world.ours}&name=linked")
    expect(page.locator(".facts")).to_contain_text("rule later gives it 2d")
    page.get_by_role("link", name="Postpone").click()
    page.get_by_label("Keep it for").fill("99d")
    page.get_by_role("button", name="Postpone").click()
    expect(page.get_by_role("alert")).to_contain_text("at most 14d")
    page.go_back()
    confirm(page, "Postpone", "postponed until", keep_it_for="5d", reason="a demo")

    assert KEEP_UNTIL in annotations(world.admin.get(obj))
    expect(page.locator(".timeline")).to_contain_text("by team: a demo")


def test_an_action_is_bound_to_the_object_that_was_shown_whatever_its_name(world, sign_in):
    first, page = world.plant("again", "later"), sign_in("admin")
    shown(page, "upcoming", row(page, "again")).get_by_role("link", name="Postpone").click()
    world.admin.delete(first)
    second = world.plant("again", "later")
    confirm(page, "Postpone", re.compile("has its name now|was shown has gone"))
    assert KEEP_UNTIL not in annotations(world.admin.get(second))

    row(page, "ClusterRole · default").get_by_role("link", name=HOSTILE).first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(HOSTILE)
    page.get_by_role("link", name="Postpone").click()
    confirm(page, "Postpone", "postponed until")
    assert KEEP_UNTIL in annotations(world.admin.get(world.odd))


def test_reject_approve_several_find_export_and_restore(world, sign_in):
    objects, page = {name: world.plant(name, "asks") for name in ("one", "two", "three")}, sign_in("admin")
    for name in objects:
        shown(page, "approvals", row(page, name))
    row(page, "three").get_by_role("link", name="Reject").click()
    confirm(page, "Reject the deletion", "Rejected", reason="still needed")
    for name in ("one", "two"):
        row(page, name).get_by_role("checkbox").check()
    page.get_by_role("button", name="Approve selected").click()
    expect(page.get_by_role("listitem")).to_have_count(2)
    assert all(map(world.admin.get, objects.values()))
    confirm(page, "Approve the deletion", "Approved the deletion of 2 objects")
    wait_for(lambda: [name for name, each in objects.items() if world.admin.get(each)] == ["three"], "two to go")
    row(page, "three", "still needed").get_by_role("link", name="Approve after all").click()
    confirm(page, "Approve the deletion", "Approved")
    wait_for(lambda: not world.admin.get(objects["three"]), "the third to go")

    page.get_by_role("link", name="History").click()
    page.get_by_label("Name", exact=True).fill("two"), page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("name=two"))
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    [record] = csv.DictReader(download.value.path().read_text().splitlines())
    assert (record["name"], record["owner"]) == ("two", "'" + HOSTILE)
    row(page, "two").get_by_role("link", name="Restore").click()
    confirm(page, "Restore", "restored from the backup")
    assert world.admin.get(objects["two"])


def test_pause_resume_and_a_breaker_and_a_form_that_is_sent_twice(world, sign_in):
    page, pauses = sign_in("admin"), world.system.ledger.pauses
    page.get_by_role("link", name="Pause").click()
    confirm(page, "Pause", "Paused every cluster", reason="an incident")
    expect(page.get_by_label("State")).to_contain_text(re.compile("Paused.*by admin: an incident", re.S))
    page.get_by_role("link", name="Resume").click()
    with page.expect_request(lambda call: call.method == "POST") as sent:
        confirm(page, "Resume", "Lifted")
    pauses.add(None, "admin", "paused by admin: an incident")
    page.request.post(sent.value.url, data=sent.value.post_data)
    assert list(pauses.reasons()) == ["*"]
    page.goto("./"), page.get_by_role("link", name="Resume").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    pauses.add(None, "bo", "paused by bo: do not resume")
    confirm(page, "Resume", "Lifted")
    assert [pause.by for pause in pauses.standing()] == ["bo"]
    page.goto("./"), page.get_by_role("link", name="Resume").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    lift_pauses(world.system.ledger), pauses.add(None, "cy", "paused by cy: another incident")
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("status")).to_contain_text(re.compile("Nothing was lifted.*another incident"))
    lift_pauses(world.system.ledger)

    page.goto("./clusters"), row(page, "default").get_by_role("link", name="Pause").click()
    confirm(page, "Pause", "Paused cluster default until", **{"for": "1h"})
    row(page, "default", "paused").get_by_role("link", name="Resume").click()
    confirm(page, "Resume", "Lifted the pause of default")

    capped = [world.plant(f"capped-{each}", "capped") for each in "ab"]
    shown(page, "", page.get_by_role("link", name="Clear")).click()
    confirm(page, "Clear the breaker", "Opened a new window for the capped budget")
    wait_for(lambda: not any(map(world.admin.get, capped)), "the second to go")


def test_a_form_that_someone_else_has_overtaken_does_nothing_and_shows_why(world, sign_in):
    contested, page = world.plant("contested", "asks"), sign_in("admin")
    shown(page, "approvals", row(page, "contested"))
    row(page, "contested").get_by_role("link", name="Approve").click()
    expect(page.get_by_role("button", name="Approve the deletion")).to_be_visible()
    world.system.cli("reject", "cm/contested", "-n", world.ours, "--reason", "a customer is on it")

    page.get_by_role("button", name="Approve the deletion").click()

    expect(page.get_by_role("status")).to_contain_text(re.compile("Nothing was done.*a customer is on it"))
    page.goto("./objects?state=rejected")
    expect(row(page, "contested")).to_contain_text("a customer is on it")
    assert world.admin.get(contested)
    world.admin.delete(contested)


def test_retry_cancel_and_the_link_to_flower(world, sign_in, browser):
    world.plant("held", "frozen"), world.system.send("no.such.action")
    world.system.do("object.expire", namespace=world.ours, name="held", params={"kind": "ConfigMap"})
    page = sign_in("admin")
    shown(page, "jobs", page.get_by_role("row").filter(has=page.get_by_role("link", name="held")))
    ours = page.get_by_role("row").filter(has=page.get_by_role("link", name="held"))
    tasks = browser.new_page(http_credentials={"username": "admin", "password": flower_password().value})
    tasks.goto(ours.get_by_role("link", name="Flower").get_attribute("href"))
    expect(tasks.locator("#tasks-table tbody")).to_contain_text(f"{world.ours}/held")
    expect(tasks.locator("#tasks-table tbody")).not_to_contain_text(world.theirs)
    tasks.close()

    ours.get_by_role("link", name="Retry").click()
    confirm(page, "Retry the job", "Retrying job")
    shown(page, "jobs", ours).get_by_role("link", name="Cancel").click()
    confirm(page, "Cancel the job", "Cancelled", reason="not today")
    expect(ours).to_have_count(0)
    page.get_by_role("link", name="Discard").click()
    confirm(page, "Discard the event", "Discarded")


def test_a_page_refreshes_and_keeps_what_is_typed_and_ticked_and_long_lists_are_paged(world, sign_in):
    page = sign_in("admin")
    page.clock.install()
    page.goto("./approvals"), row(page, "asks", world.ours).get_by_role("checkbox").check()
    world.plant("newcomer", "asks")
    wait_for(lambda: page.clock.run_for(10_000) or row(page, "newcomer").count(), "a refresh", 60, 0.3)
    expect(row(page, "asks", world.ours).get_by_role("checkbox")).to_be_checked()
    expect(row(page, "asks", world.ours).get_by_role("checkbox")).to_be_focused()

    page.goto("./upcoming?owner=bulk"), page.get_by_label("Cluster").fill("half-typ")
    expect(page.get_by_role("heading", name="Nothing matches")).to_be_visible()
    bulk = in_parallel(lambda n: world.plant(f"b{n}", "later", annotations={"created-by": "bulk"}), range(55))
    wait_for(lambda: len(world.system.cli("report", "--owner=bulk", "-o", "json").json["upcoming"]) == 55, "them all")
    wait_for(lambda: page.clock.run_for(10_000) or row(page, "bulk").count() == 50, "a refresh", 60, 0.3)
    expect(page.get_by_label("Cluster")).to_have_value("half-typ")
    page.get_by_role("link", name="Next page").click()
    expect(row(page, "bulk")).to_have_count(5)
    in_parallel(world.admin.delete, bulk)

    page.route("**/upcoming*", lambda route: route.abort())
    page.clock.run_for(10_000)
    expect(page.get_by_text("could not be refreshed")).to_be_visible()


def test_a_restricted_token_sees_and_does_only_its_own(world, sign_in):
    page = sign_in("team")
    for path in (*PAGES, "history.csv", "history?verb=would-delete", "jobs?state=finished"):
        reply = page.request.get(f"./{path}")
        assert reply.ok and not any(each in reply.text() for each in (world.theirs, "ClusterRole ·", "private")), path
        assert not re.search(rf"\./({'|'.join(ACTIONS[1:])})\?", reply.text()), path
    page.goto("./upcoming")
    row(page, "later", world.ours).first.get_by_role("link", name="Postpone").click()
    form = page.evaluate("Object.fromEntries(new FormData(document.querySelector('main form')))")
    before, theirs = world.system.audit(), f"cluster=default&namespace={world.theirs}"

    assert page.request.get(f"./object?{theirs}&kind=cm&name=later").status == 403
    assert page.request.get(f"./tree?{theirs}&name=app").status == 404
    assert page.request.post("./postpone", form=form | {"namespace": world.theirs}).status == 403
    for action in ACTIONS[1:]:
        assert page.request.post(f"./{action}", form=form | {"id": "x"}).status == 403, action
    assert world.system.audit() == before


def test_a_form_needs_its_session_and_a_session_its_token(world, sign_in):
    page = sign_in("admin", "pause")
    form = page.evaluate("Object.fromEntries(new FormData(document.querySelector('main form')))")
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Lax", "/ops/deadhead")
    for action in ACTIONS:
        assert httpx.post(world.url + action, data=form, trust_env=False).status_code == 401
        assert page.request.post(f"./{action}", form=form | {"csrf": "guess"}).status == 403
        assert page.request.post(f"./{action}", form=form, headers={"Origin": "http://evil.test"}).status == 403
    assert page.request.get("./v1/jobs").status == 401 and not world.system.ledger.pauses.reasons()
    assert "default-src 'none'" in page.request.get("./").headers["content-security-policy"]
    elsewhere = page.request.post("./sign-in", form={"token": "admin" + TOKEN, "next": "//evil.test"}, max_redirects=0)
    assert elsewhere.headers["location"] == "./"
    page.goto("./"), page.get_by_role("button", name="Sign out").click()
    assert page.goto("./").status == 401

    expect(sign_in("released").get_by_role("alert")).to_contain_text("lacks the right")
    expect(sign_in("nobody").get_by_role("alert")).to_contain_text("unknown")
    page = sign_in("leaver")
    del world.grants["leaver"]
    world.write_tokens()
    wait_for(lambda: page.goto("./").status == 401, "the session to end")
    page.goto(world.system.cli("console", "--url", world.url).stdout.strip())
    expect(page.get_by_role("link", name="Pause")).to_be_visible()
