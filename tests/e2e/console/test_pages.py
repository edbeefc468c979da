"""The console's pages show how things stand, and keep themselves up to date."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from deadhead.ledger import keys
from deadhead.sandbox.admin import in_parallel
from tests.admission import deletions_denied
from tests.api import TOKEN_SUFFIX
from tests.e2e.console.accessibility import assert_usable, serious_findings
from tests.e2e.console.browsing import (
    IN_TOKYO,
    PAGES,
    PHONE,
    REFRESH_MILLISECONDS,
    names_in_rows,
    refresh_until,
    reload_until_shown,
    row,
)
from tests.e2e.console.world import HOSTILE
from tests.holds import lift_pauses

PAGES_WITH_HOSTILE_TEXT = ("", "objects", "upcoming", "approvals", "history")


def last_event_id(world):
    return world.system.ledger.store.redis.xinfo_stream(keys.EVENTS)["last-generated-id"]


@pytest.mark.parametrize("device", [{}, PHONE | {"color_scheme": "dark"}], ids=["desktop", "dark-phone"])
def test_every_page_fits_is_accessible_and_shows_a_clusters_text_as_text(world, sign_in, device):
    page = sign_in("admin", **device)

    for path in PAGES:
        assert page.goto(f"./{path}").status == 200
        assert_usable(page)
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
    expect(row(page, "web")).to_contain_text("Frees 1Gi memory")
    page.goto("./policy")
    expect(row(page, "trial").get_by_role("link", name="2", exact=True)).to_be_visible()

    page.goto("./trees")
    row(page, world.own_namespace).get_by_role("link").click()
    expect(page.locator(".tree")).to_contain_text(re.compile(r"Healthy\s+Service\s+front"))
    assert_usable(page)


def test_the_check_of_accessibility_finds_a_field_with_no_label(sign_in):
    page = sign_in("admin", "pause")

    page.evaluate("document.querySelector('main form').append(document.createElement('input'))")

    assert serious_findings(page) == ["label: <input>"]


def test_the_overview_names_everything_that_needs_a_person(world, sign_in):
    page = sign_in("admin")
    needs = page.get_by_role("region", name="Needs attention")
    expect(needs).not_to_contain_text("refused")
    namespace = world.admin.namespace(f"{world.own_namespace}-audited")
    undeletable = world.plant("undeletable", "unmatched", namespace)

    with deletions_denied(world.admin, namespace, undeletable):
        world.admin.patch(undeletable, {"metadata": {"labels": {"console": "now"}}})
        world.system.send("no.such.action")
        reload_until_shown(page, "", needs.get_by_role("link", name="1 event refused")).click()
        expect(row(page, "no.such.action")).to_be_visible()
        assert_usable(page)

        refused = reload_until_shown(page, "", needs.get_by_role("link", name="1 deletion refused"))
        expect(needs).to_contain_text("2 deletions awaiting approval")
        assert_usable(page)
        refused.click()
        expect(row(page, "undeletable")).to_contain_text("audit hold")


def test_an_objects_page_leads_with_its_state_its_local_time_and_its_buttons_and_adds_no_job(world, sign_in):
    [record] = world.system.ledger.objects.named([("default", world.own_namespace, "later")])
    world.system.rest()
    last_event_before = last_event_id(world)

    page = sign_in("team", world.link_to("later"), **PHONE, **IN_TOKYO)

    time_in_tokyo = datetime.fromtimestamp(record.due, ZoneInfo("Asia/Tokyo"))
    for leading in (
        page.get_by_text("scheduled", exact=True),
        page.get_by_role("heading", name="Goes in 1d 23h"),
        page.locator(".when").get_by_text(f"{time_in_tokyo:%H:%M} GMT+9"),
        page.get_by_role("link", name="Postpone"),
    ):
        expect(leading).to_be_in_viewport(ratio=1)
    expect(page.locator("main")).not_to_contain_text(re.compile("does not match|Verdict|UTC"))
    assert last_event_id(world) == last_event_before
    assert_usable(page)

    page.get_by_role("button", name="Explain it now").click()
    expect(page.locator("#explanation")).to_contain_text("rule later gives it 2d")
    assert last_event_id(world) != last_event_before
    assert_usable(page)


def test_a_mistyped_address_gets_a_page_and_a_program_still_gets_json(world, sign_in):
    page = sign_in("admin")

    for path in ("histroy", "history/", "a/b/c", "sign-out"):
        assert page.goto(f"./{path}").status in (404, 405)
        expect(page.get_by_role("heading", name="Not found")).to_be_visible()
        assert page.evaluate("document.styleSheets[0].cssRules.length")
    assert_usable(page)
    page.goto("./a/b/c")
    page.get_by_role("link", name="Upcoming").click()
    expect(page).to_have_url(f"{world.url}upcoming")

    assert page.request.get("./v1/histroy", headers={"Accept": "text/html"}).json() == {"detail": "Not Found"}


class TestRefreshing:
    @pytest.fixture
    def page(self, sign_in):
        """A signed-in page whose clock the test can move."""
        page = sign_in("admin")
        page.clock.install()
        return page

    def test_a_refresh_keeps_what_is_ticked_and_focused(self, world, page):
        page.goto("./approvals")
        checkbox = page.get_by_label(f"Select ConfigMap {world.own_namespace}/asks")
        checkbox.check()

        world.plant("newcomer", "asks")
        refresh_until(page, lambda: row(page, "newcomer").count())

        expect(checkbox).to_be_checked()
        expect(checkbox).to_be_focused()

    def test_a_refresh_keeps_what_is_typed_and_a_long_list_is_sorted_searched_and_paged(self, world, page):
        page.goto("./approvals?owner=bulk")
        page.get_by_label("Cluster").fill("half-typ")
        expect(page.get_by_role("heading", name="Nothing matches")).to_be_visible()

        # A page has 50 rows.
        names = [f"b{number:02}" for number in range(55)]
        objects = in_parallel(lambda name: world.plant(name, "asks", owner="bulk"), names)
        refresh_until(page, lambda: page.get_by_role("link", name="Awaiting approval 55").count())
        expect(page.get_by_label("Cluster")).to_have_value("half-typ")

        page.goto("./approvals?owner=bulk&q=/B5")
        assert names_in_rows(page) == names[50:]

        page.goto("./approvals?owner=bulk&sort=name")
        page.get_by_role("link", name="Object", exact=True).click()
        expect(page).to_have_url(re.compile("sort=-name"))
        page.wait_for_load_state()
        assert names_in_rows(page) == names[:4:-1]
        page.get_by_role("link", name="Next page").click()
        expect(page.get_by_text("51 to 55 of 55")).to_be_visible()
        assert names_in_rows(page) == names[4::-1]

        # Once its last page is emptied, the list shows the last that has rows.
        page.get_by_label("Select all").check()
        page.get_by_role("button", name="Approve selected").click()
        page.get_by_role("button", name="Approve the deletion").click()
        expect(page.get_by_role("status")).to_contain_text("5 objects")
        expect(row(page, "bulk")).to_have_count(50)

        page.get_by_role("link", name="History").click()
        expect(page.get_by_label("Owner")).to_have_value("bulk")
        in_parallel(world.admin.delete, objects[5:])

    def test_a_page_says_so_when_it_cannot_be_refreshed(self, page):
        page.goto("./upcoming")
        page.route("**/upcoming*", lambda route: route.abort())

        page.clock.run_for(REFRESH_MILLISECONDS)

        expect(page.get_by_text("could not be refreshed")).to_be_visible()


class TestBanners:
    @pytest.fixture
    def page(self, sign_in):
        page = sign_in("admin")
        page.clock.install()
        return page

    @pytest.fixture
    def every_page(self, world):
        tree = f"tree?cluster=default&namespace={world.own_namespace}&name=app"
        return (*PAGES, tree, world.link_to("later"), "pause", "retry?id=unknown", "mistyped")

    def test_a_pause_shows_on_every_page_and_on_one_that_is_open(self, world, page, every_page):
        banner = page.locator("#banners").get_by_text("an incident")
        page.goto("./pause")
        page.get_by_label("Reason").fill("half-typ")

        world.system.ledger.pauses.add(None, "bo", "paused by bo: an incident")
        try:
            refresh_until(page, banner.count)
            expect(page.get_by_label("Reason")).to_have_value("half-typ")
            for path in every_page:
                page.goto(f"./{path}")
                assert banner.is_visible(), path
            assert_usable(page)
        finally:
            lift_pauses(world.system.ledger)

    @pytest.mark.parametrize("path", ["upcoming", "pause"])
    def test_an_open_page_says_that_its_session_has_ended(self, page, path):
        page.goto(f"./{path}")

        page.context.clear_cookies()

        refresh_until(page, page.get_by_text("Your session has ended").is_visible)
        page.reload()
        page.get_by_label("Token").fill("admin" + TOKEN_SUFFIX)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_contain_text(path, ignore_case=True)

    def test_a_missing_worker_shows_on_every_page_and_the_buttons_stay(self, world, page, every_page):
        world.worker.stop()
        try:
            banner = reload_until_shown(page, "", page.locator("#banners").get_by_text("No worker is running"))
            for path in every_page:
                page.goto(f"./{path}")
                assert banner.is_visible(), path

            page.goto(f"./{world.link_to('later')}")
            page.get_by_role("link", name="Postpone").click()
            page.get_by_label("Or keep for").fill("3d")
            page.keyboard.press("Enter")
            expect(page.get_by_role("status")).to_contain_text("This holds from now on")
        finally:
            world.worker = world.system.worker()

    def test_a_missing_redis_shows_on_every_page_and_a_form_outlasts_it(self, world, sign_in, page, every_page):
        banner = page.locator("#banners").get_by_text("Redis is away")
        form = sign_in("admin", "pause")
        form.get_by_label("Reason").fill("an incident")
        page.goto("./upcoming")

        world.redis.stop()
        try:
            refresh_until(page, banner.count)
            for path in (*every_page, "upcoming"):
                page.goto(f"./{path}")
                assert banner.is_visible(), path
            assert_usable(page)
            form.get_by_role("button", name="Pause").click()
            expect(form.locator(".facts")).to_contain_text("an incident")
        finally:
            world.redis.start()

        refresh_until(page, page.get_by_role("heading", name="Upcoming").count)
        form.get_by_role("link", name="Back to the form").click()
        expect(form.get_by_label("Reason")).to_have_value("an incident")
        assert not world.system.ledger.pauses.standing()
