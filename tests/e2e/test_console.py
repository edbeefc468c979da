"""The console in headless Chromium, behind a path prefix, with a real worker, watcher and Flower.

The tests share one system. Each plants the objects that it changes under names of its own.
"""

import csv
import re
import secrets
import shutil
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from deadhead.base.local_secrets import flower_password
from deadhead.base.processes import free_port, python, wait_for
from deadhead.kube.objects import annotations
from deadhead.safety.marks import KEEP_UNTIL
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.kubevela import install_kubevela, plant_application, service, tracker_entry
from deadhead.sandbox.redis_server import RedisServer
from tests.api import TOKEN_SUFFIX, write_tokens_file
from tests.environments import workload
from tests.harness import System
from tests.holds import lift_pauses
from tests.monitoring import answers
from tests.receivers import OWNERS

HOSTILE = "=1+1\"'><img src=x onerror=alert(1)>{{7*7}}`<b>`&amp;#?"
"""Text that would be taken for a formula, for HTML, for a template or for a part of a URL, unless it is escaped."""
PREFIX = "/ops/deadhead"
PAGES = ("", "objects", "upcoming", "approvals", "history", "jobs", "clusters", "policy", "trees")
PAGES_WITH_HOSTILE_TEXT = ("", "objects", "upcoming", "approvals", "history")
FORMS_BEYOND_POSTPONE = ("approve", "reject", "restore", "pause", "resume", "retry", "cancel")
FORMS = ("postpone", *FORMS_BEYOND_POSTPONE)
REFRESH_MILLISECONDS = 10_000
TERMS_BY_FATE = {
    "now": {},
    "later": {"after": "2d"},
    "asks": {"approval": True},
    "trial": {"after": "1d", "mode": "dry-run"},
    "capped": {"budget": 1},
    "frozen": {"schedule": {"freezes": [{"from": "2020-01-01", "until": "2099-01-01", "reason": "year end"}]}},
}
"""The policy has a rule for each fate, and an object's label `console` chooses one."""

expect.set_options(timeout=30_000)


class World:
    """The system that the tests share. The caller `team` covers `own_namespace`, but not `other_namespace`."""

    def __init__(self, system, admin):
        self.system = system
        self.admin = admin
        self.own_namespace = admin.namespace(f"console-shop-{secrets.token_hex(3)}")
        self.other_namespace = admin.namespace(f"console-pay-{secrets.token_hex(3)}")
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}{PREFIX}/"
        self.grants = {
            "admin": {"can": ["read", "postpone", "approve", "operate"]},
            "team": {"can": ["read", "postpone"], "namespaces": [self.own_namespace]},
            "leaver": {"can": ["read"]},
            "sender": {"actions": ["*"], "clusters": ["*"]},
        }
        # A ClusterRole may have any name, so this one has the hostile text. `plant_first_objects` creates it.
        self.hostile_role = None

    def write_tokens(self):
        return write_tokens_file(self.system.folder / "tokens.json", self.grants)

    def plant(self, name, fate, namespace=None, owner=HOSTILE):
        """Create a ConfigMap, by default in the team's namespace."""
        metadata = self._metadata(name, fate, owner) | {"namespace": namespace or self.own_namespace}
        return self.admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    def plant_held_job(self, name):
        """Leave a held job for a frozen ConfigMap. Only a job that a sender follows waits with its object."""
        self.system.do("object.expire", namespace=self.own_namespace, name=name, params={"kind": "ConfigMap"})

    def rules(self):
        rules = [
            {"name": fate, "kinds": ["cm", "ClusterRole"], "selector": f"console={fate}", "after": "0s"} | terms
            for fate, terms in TERMS_BY_FATE.items()
        ]
        # The team must not see these two rules.
        elsewhere = {"namespaces": [self.other_namespace], "after": "9d"}
        rules.append({"name": "private", "kinds": ["cm"], "selector": "private"} | elsewhere)
        rules.append({"name": "sized", "kinds": ["deploy"]} | elsewhere)
        return rules

    def plant_workloads(self):
        """Create a KubeVela application in each namespace, and a Deployment that asks for memory."""
        install_kubevela(self.admin)
        for namespace in (self.own_namespace, self.other_namespace):
            front = self.admin.create(service(namespace, "front"))
            plant_application(self.admin, namespace, "app", [tracker_entry(front)])
        spec = workload()
        spec["template"]["spec"]["containers"][0]["resources"] = {"requests": {"memory": "1Gi"}}
        metadata = {"namespace": self.other_namespace, "name": "web"}
        self.admin.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})

    def plant_first_objects(self):
        """Give every page something to show."""
        for namespace in (self.own_namespace, self.other_namespace):
            for fate in ("now", "later", "asks", "trial", "frozen"):
                self.plant(fate, fate, namespace)
        metadata = self._metadata(HOSTILE, "later", owner=HOSTILE)
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata}
        self.hostile_role = self.admin.create(role)

    def report(self, *flags):
        return self.system.cli("report", *flags, "-o", "json").json

    def _metadata(self, name, fate, owner):
        return {"name": name, "labels": {"console": fate}, "annotations": {"created-by": owner}}


@pytest.fixture(scope="module")
def world(plane, tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    with RedisServer(folder / "redis") as redis, ExitStack() as stack:
        system = System(plane, redis.url, folder, stack)
        world = World(system, plane.admin)
        world.plant_workloads()
        system.policy(reload=True, rules=world.rules(), owners=OWNERS, applications={})

        flower_port = free_port()
        flower_url = f"http://127.0.0.1:{flower_port}"
        env = {"DEADHEAD_API_TOKENS_FILE": str(world.write_tokens()), "DEADHEAD_FLOWER_URL": flower_url}
        api = system.start("api", python("producers", "api", "--port", world.port, "--root-path", PREFIX), env)
        system.start("flower", python("celery", "-A", "workers", "flower", f"--port={flower_port}"))
        system.worker()
        system.watcher()
        api.wait_until(lambda: "api ready" in api.output() and answers(f"{flower_url}/healthcheck"))

        world.plant_first_objects()
        stack.callback(plane.admin.delete, world.hostile_role)
        # In each namespace, `asks` and `frozen` are held.
        wait_for(lambda: len(world.report()["held"]) == 4, "the objects to be judged")
        world.plant_held_job("frozen")
        system.rest()

        yield world

        assert "Traceback" not in api.output()
        assert TOKEN_SUFFIX not in api.output()


@pytest.fixture(scope="module")
def browser():
    """A Chromium that can reach only loopback."""
    paths = [shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome")]
    path = next(filter(None, paths), None)
    assert path, "Chromium is not on PATH: `make e2e` says how to get it"
    with sync_playwright() as playwright:
        flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def sign_in(world, browser):
    """A function that opens a page in a new browser context, and signs in on it as the named caller.

    The test fails if any such page runs a stranger's script, breaks its own policy or asks for anything from elsewhere.
    """
    violations = []
    contexts = []

    def note_policy_violation(line):
        if "Content Security" in line.text:
            violations.append(line.text)

    def note_foreign_request(request):
        if not request.url.startswith(world.url):
            violations.append(request.url)

    def sign_in(caller, path="", **options):
        context = browser.new_context(base_url=world.url, **options)
        contexts.append(context)
        page = context.new_page()
        page.on("dialog", lambda dialog: violations.append(dialog.message))
        page.on("pageerror", violations.append)
        page.on("console", note_policy_violation)
        page.on("request", note_foreign_request)

        page.goto(f"./{path}")
        page.get_by_label("Token").fill(caller + TOKEN_SUFFIX)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out").or_(page.get_by_role("alert"))).to_be_visible()
        return page

    yield sign_in
    for context in contexts:
        context.close()
    assert not violations


def row(page, *texts):
    """Locate the table rows that have all of the texts. A single word must be the whole text of some element."""
    rows = page.get_by_role("row")
    for text in texts:
        rows = rows.filter(has=page.get_by_text(text, exact=text.isalpha()))
    return rows


def reload_until_shown(page, path, locator):
    """Load a page again and again until the locator finds something. Return the locator."""

    def is_shown():
        page.goto(f"./{path}")
        return locator.count()

    wait_for(is_shown, f"the page ./{path} to show it", timeout=60, interval=0.3)
    return locator


def refresh_until(page, condition):
    """Move the browser's clock from one of the page's own refreshes to the next, until the condition holds."""

    def holds_after_a_refresh():
        page.clock.run_for(REFRESH_MILLISECONDS)
        return condition()

    wait_for(holds_after_a_refresh, "a refresh", timeout=60, interval=0.3)


def submit_form(page, button, *, expect_message, fields=None):
    """Fill in the fields, each named by the start of its label. Then press the button, and check the message."""
    for label, text in (fields or {}).items():
        page.get_by_label(re.compile(f"^{label}")).fill(text)
    page.get_by_role("button", name=button).click()
    expect(page.get_by_role("status").filter(has_text=expect_message)).to_be_visible()


def form_fields(page):
    """Return what the page's form would send."""
    return page.evaluate("Object.fromEntries(new FormData(document.querySelector('main form')))")


def open_resume_form(page):
    page.goto("./")
    page.get_by_role("link", name="Resume").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()


@pytest.mark.parametrize("width", [1280, 360])
def test_every_page_fits_and_shows_a_clusters_text_as_text(world, sign_in, width):
    page = sign_in("admin", viewport={"width": width, "height": 800})

    for path in PAGES:
        assert page.goto(f"./{path}").status == 200
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        # The hostile text has not become an element, and no page is empty.
        assert not page.locator("main img, main script, .empty").count(), path
        assert (HOSTILE in page.inner_text("main")) == (path in PAGES_WITH_HOSTILE_TEXT), path

    page.goto("./")
    expect(page.get_by_label("State")).to_contain_text(re.compile("Enforcing.*year end", re.S))
    some_day_has_deletions = r": [1-9]\d*\. "
    assert re.search(some_day_has_deletions, page.locator(".chart").get_attribute("aria-label"))

    page.goto("./upcoming?rule=trial")
    expect(row(page, "trial", "dry run")).to_have_count(2)
    page.goto("./upcoming?rule=sized")
    expect(row(page, "web")).to_contain_text("frees 1Gi memory")
    page.goto("./policy")
    expect(row(page, "trial").get_by_role("link", name="2", exact=True)).to_be_visible()

    page.goto("./trees")
    row(page, world.own_namespace).get_by_role("link").click()
    expect(page.locator(".tree")).to_contain_text(re.compile(r"Healthy\s+Service\s+front"))


def test_a_link_from_a_message_leads_through_signing_in_to_postponing(world, sign_in):
    obj = world.plant("linked", "later")
    page = sign_in("team", f"object?cluster=default&kind=ConfigMap&namespace={world.own_namespace}&name=linked")
    expect(page.locator(".facts")).to_contain_text("rule later gives it 2d")

    # A form that was refused can be corrected and sent again.
    page.get_by_role("link", name="Postpone").click()
    page.get_by_label("Keep it for").fill("99d")
    page.get_by_role("button", name="Postpone").click()
    expect(page.get_by_role("alert")).to_contain_text("at most 14d")
    page.go_back()
    submit_form(page, "Postpone", fields={"Keep it for": "5d", "Reason": "a demo"}, expect_message="postponed until")

    assert KEEP_UNTIL in annotations(world.admin.get(obj))
    expect(page.locator(".timeline")).to_contain_text("by team: a demo")


def test_a_form_does_not_reach_a_later_object_of_the_same_name(world, sign_in):
    shown = world.plant("again", "later")
    page = sign_in("admin")
    reload_until_shown(page, "upcoming", row(page, "again")).get_by_role("link", name="Postpone").click()

    world.admin.delete(shown)
    successor = world.plant("again", "later")
    # The worker refuses it, or else the console does, if the watcher has ended the record by then.
    submit_form(page, "Postpone", expect_message=re.compile("has its name now|was shown has gone"))

    assert KEEP_UNTIL not in annotations(world.admin.get(successor))


def test_an_object_can_be_postponed_whatever_its_name(world, sign_in):
    page = sign_in("admin", "upcoming")

    row(page, "ClusterRole · default").get_by_role("link", name=HOSTILE).first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(HOSTILE)
    page.get_by_role("link", name="Postpone").click()
    submit_form(page, "Postpone", expect_message="postponed until")

    assert KEEP_UNTIL in annotations(world.admin.get(world.hostile_role))


def test_deletions_are_rejected_and_approved_and_then_found_exported_and_restored(world, sign_in):
    objects = {name: world.plant(name, "asks") for name in ("one", "two", "three")}
    page = sign_in("admin")
    for name in objects:
        reload_until_shown(page, "approvals", row(page, name))

    def names_left():
        return [name for name, obj in objects.items() if world.admin.get(obj)]

    # Reject one.
    row(page, "three").get_by_role("link", name="Reject").click()
    submit_form(page, "Reject the deletion", fields={"Reason": "still needed"}, expect_message="Rejected")

    # Approve the other two together. Nothing goes before that is confirmed.
    for name in ("one", "two"):
        row(page, name).get_by_role("checkbox").check()
    page.get_by_role("button", name="Approve selected").click()
    expect(page.get_by_role("listitem")).to_have_count(2)
    assert names_left() == ["one", "two", "three"]
    submit_form(page, "Approve the deletion", expect_message="Approved the deletion of 2 objects")
    wait_for(lambda: names_left() == ["three"], "two objects to go")

    # Lift the rejection.
    row(page, "three", "still needed").get_by_role("link", name="Approve after all").click()
    submit_form(page, "Approve the deletion", expect_message="Approved")
    wait_for(lambda: not names_left(), "the third object to go")

    # Find one of the deletions, and export it. An apostrophe keeps a spreadsheet from running the owner's name.
    page.get_by_role("link", name="History").click()
    page.get_by_label("Name", exact=True).fill("two")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("name=two"))
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    [record] = csv.DictReader(download.value.path().read_text().splitlines())
    assert (record["name"], record["owner"]) == ("two", "'" + HOSTILE)

    row(page, "two").get_by_role("link", name="Restore").click()
    submit_form(page, "Restore", expect_message="restored from the backup")
    assert world.admin.get(objects["two"])


def test_a_form_that_someone_else_has_overtaken_does_nothing_and_shows_why(world, sign_in):
    contested = world.plant("contested", "asks")
    page = sign_in("admin")
    reload_until_shown(page, "approvals", row(page, "contested")).get_by_role("link", name="Approve").click()
    expect(page.get_by_role("button", name="Approve the deletion")).to_be_visible()
    world.system.cli("reject", "cm/contested", "-n", world.own_namespace, "--reason", "a customer is on it")

    page.get_by_role("button", name="Approve the deletion").click()

    expect(page.get_by_role("status")).to_contain_text(re.compile("Nothing was done.*a customer is on it"))
    page.goto("./objects?state=rejected")
    expect(row(page, "contested")).to_contain_text("a customer is on it")
    assert world.admin.get(contested)
    world.admin.delete(contested)


class TestPausesAndBreakers:
    @pytest.fixture
    def pauses(self, world):
        """The ledger's pauses. None is left standing for the next test."""
        yield world.system.ledger.pauses
        lift_pauses(world.system.ledger)

    def test_a_pause_is_set_and_lifted_and_sending_the_form_again_lifts_no_later_pause(self, sign_in, pauses):
        page = sign_in("admin")
        page.get_by_role("link", name="Pause").click()
        submit_form(page, "Pause", fields={"Reason": "an incident"}, expect_message="Paused every cluster")
        expect(page.get_by_label("State")).to_contain_text(re.compile("Paused.*by admin: an incident", re.S))
        page.get_by_role("link", name="Resume").click()
        with page.expect_request(lambda request: request.method == "POST") as sent_form:
            submit_form(page, "Resume", expect_message="Lifted")

        pauses.add(None, "admin", "paused by admin: an incident")
        page.request.post(sent_form.value.url, data=sent_form.value.post_data)

        assert list(pauses.reasons()) == ["*"]

    def test_resuming_leaves_a_pause_that_was_added_after_the_form_was_shown(self, sign_in, pauses):
        pauses.add(None, "admin", "paused by admin: an incident")
        page = sign_in("admin")
        open_resume_form(page)
        pauses.add(None, "bo", "paused by bo: do not resume")

        submit_form(page, "Resume", expect_message="Lifted")

        assert [pause.by for pause in pauses.standing()] == ["bo"]

    def test_resuming_lifts_nothing_if_another_pause_has_replaced_the_one_shown(self, world, sign_in, pauses):
        pauses.add(None, "bo", "paused by bo: do not resume")
        page = sign_in("admin")
        open_resume_form(page)
        lift_pauses(world.system.ledger)
        pauses.add(None, "cy", "paused by cy: another incident")

        page.get_by_role("button", name="Resume").click()

        expect(page.get_by_role("status")).to_contain_text(re.compile("Nothing was lifted.*another incident"))

    @pytest.mark.usefixtures("pauses")
    def test_one_cluster_is_paused_for_a_time_and_resumed(self, sign_in):
        page = sign_in("admin", "clusters")

        row(page, "default").get_by_role("link", name="Pause").click()
        submit_form(page, "Pause", fields={"For": "1h"}, expect_message="Paused cluster default until")

        row(page, "default", "paused").get_by_role("link", name="Resume").click()
        submit_form(page, "Resume", expect_message="Lifted the pause of default")

    def test_clearing_a_breaker_lets_the_held_deletion_go_on(self, world, sign_in):
        # The rule's budget is 1, so the second deletion trips its breaker.
        objects = [world.plant(name, "capped") for name in ("capped-a", "capped-b")]
        page = sign_in("admin")

        reload_until_shown(page, "", page.get_by_role("link", name="Clear")).click()
        submit_form(page, "Clear the breaker", expect_message="Opened a new window for the capped budget")

        wait_for(lambda: not any(map(world.admin.get, objects)), "the second object to go")


def test_a_job_links_to_its_tasks_in_flower_and_can_be_retried_and_cancelled(world, sign_in, browser):
    world.plant("held", "frozen")
    world.plant_held_job("held")
    page = sign_in("admin")
    job_row = page.get_by_role("row").filter(has=page.get_by_role("link", name="held"))
    reload_until_shown(page, "jobs", job_row)

    flower = browser.new_page(http_credentials={"username": "admin", "password": flower_password().value})
    flower.goto(job_row.get_by_role("link", name="Flower").get_attribute("href"))
    tasks = flower.locator("#tasks-table tbody")
    expect(tasks).to_contain_text(f"{world.own_namespace}/held")
    expect(tasks).not_to_contain_text(world.other_namespace)
    flower.close()

    job_row.get_by_role("link", name="Retry").click()
    submit_form(page, "Retry the job", expect_message="Retrying job")

    reload_until_shown(page, "jobs", job_row).get_by_role("link", name="Cancel").click()
    submit_form(page, "Cancel the job", fields={"Reason": "not today"}, expect_message="Cancelled")
    expect(job_row).to_have_count(0)


def test_a_dead_letter_can_be_discarded(world, sign_in):
    world.system.send("no.such.action")
    page = sign_in("admin")

    reload_until_shown(page, "jobs", page.get_by_role("link", name="Discard")).click()

    submit_form(page, "Discard the event", expect_message="Discarded")


class TestRefreshing:
    @pytest.fixture
    def page(self, sign_in):
        """A signed-in page whose clock the test can move."""
        page = sign_in("admin")
        page.clock.install()
        return page

    def test_a_refresh_keeps_what_is_ticked_and_focused(self, world, page):
        page.goto("./approvals")
        checkbox = row(page, "asks", world.own_namespace).get_by_role("checkbox")
        checkbox.check()

        world.plant("newcomer", "asks")
        refresh_until(page, lambda: row(page, "newcomer").count())

        expect(checkbox).to_be_checked()
        expect(checkbox).to_be_focused()

    def test_a_refresh_keeps_what_is_typed_and_a_long_list_is_paged(self, world, page):
        page.goto("./upcoming?owner=bulk")
        page.get_by_label("Cluster").fill("half-typ")
        expect(page.get_by_role("heading", name="Nothing matches")).to_be_visible()

        # A page has 50 rows.
        objects = in_parallel(lambda number: world.plant(f"b{number}", "later", owner="bulk"), range(55))
        wait_for(lambda: len(world.report("--owner=bulk")["upcoming"]) == 55, "all objects to be judged")
        refresh_until(page, lambda: row(page, "bulk").count() == 50)

        expect(page.get_by_label("Cluster")).to_have_value("half-typ")
        page.get_by_role("link", name="Next page").click()
        expect(row(page, "bulk")).to_have_count(5)
        in_parallel(world.admin.delete, objects)

    def test_a_page_says_so_when_it_cannot_be_refreshed(self, page):
        page.goto("./upcoming")
        page.route("**/upcoming*", lambda route: route.abort())

        page.clock.run_for(REFRESH_MILLISECONDS)

        expect(page.get_by_text("could not be refreshed")).to_be_visible()


class TestALimitedToken:
    def test_is_shown_only_its_own_objects_and_no_form_that_it_may_not_use(self, world, sign_in):
        page = sign_in("team")
        link_to_another_form = rf"\./({'|'.join(FORMS_BEYOND_POSTPONE)})\?"

        for path in (*PAGES, "history.csv", "history?verb=would-delete", "jobs?state=finished"):
            reply = page.request.get(f"./{path}")
            assert reply.ok, path
            for foreign_text in (world.other_namespace, "ClusterRole ·", "private"):
                assert foreign_text not in reply.text(), path
            assert not re.search(link_to_another_form, reply.text()), path

    def test_gets_no_further_with_a_link_or_a_form_of_its_own_making(self, world, sign_in):
        page = sign_in("team", "upcoming")
        row(page, "later", world.own_namespace).first.get_by_role("link", name="Postpone").click()
        expect(page.get_by_role("button", name="Postpone")).to_be_visible()
        form = form_fields(page)
        elsewhere = f"cluster=default&namespace={world.other_namespace}"
        # Work that an earlier test has caused must not add to the audit log from here on.
        world.system.rest()
        audit_before = world.system.audit()

        assert page.request.get(f"./object?{elsewhere}&kind=cm&name=later").status == 403
        assert page.request.get(f"./tree?{elsewhere}&name=app").status == 404
        assert page.request.post("./postpone", form=form | {"namespace": world.other_namespace}).status == 403
        for path in FORMS_BEYOND_POSTPONE:
            assert page.request.post(f"./{path}", form=form | {"id": "x"}).status == 403, path

        assert world.system.audit() == audit_before


class TestSessions:
    def test_a_form_needs_its_session_and_its_site(self, world, sign_in):
        page = sign_in("admin", "pause")
        form = form_fields(page)

        for path in FORMS:
            without_cookie = httpx.post(world.url + path, data=form, trust_env=False)
            assert without_cookie.status_code == 401
            assert page.request.post(f"./{path}", form=form | {"csrf": "guess"}).status == 403
            for origin in ("http://evil.test", "null", "http://["):
                assert page.request.post(f"./{path}", form=form, headers={"Origin": origin}).status == 403

        assert not world.system.ledger.pauses.reasons()

    def test_a_session_is_kept_to_the_console_and_ends_with_signing_out(self, sign_in):
        page = sign_in("admin")

        [cookie] = page.context.cookies()
        assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Lax", PREFIX)
        assert page.request.get("./v1/jobs").status == 401
        assert "default-src 'none'" in page.request.get("./").headers["content-security-policy"]

        # Signing in leads to no other site.
        form = {"token": "admin" + TOKEN_SUFFIX, "next": "//evil.test"}
        assert page.request.post("./sign-in", form=form, max_redirects=0).headers["location"] == "./"

        page.goto("./")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.goto("./").status == 401

    def test_signing_in_takes_a_known_token_with_the_right_to_read(self, sign_in):
        expect(sign_in("sender").get_by_role("alert")).to_contain_text("lacks the right")
        expect(sign_in("nobody").get_by_role("alert")).to_contain_text("unknown")

    def test_a_session_ends_with_its_token_and_a_printed_link_needs_no_token(self, world, sign_in):
        page = sign_in("leaver")

        del world.grants["leaver"]
        world.write_tokens()
        wait_for(lambda: page.goto("./").status == 401, "the session to end")

        link = world.system.cli("console", "--url", world.url).stdout.strip()
        page.goto(link)
        expect(page.get_by_role("link", name="Pause")).to_be_visible()
