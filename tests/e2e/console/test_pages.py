"""The console's pages show how things stand, and keep themselves up to date."""

import re

import pytest
from playwright.sync_api import expect

from deadhead.base.processes import wait_for
from deadhead.sandbox.admin import in_parallel
from tests.e2e.console.browsing import PAGES, REFRESH_MILLISECONDS, refresh_until, row
from tests.e2e.console.world import HOSTILE

PAGES_WITH_HOSTILE_TEXT = ("", "objects", "upcoming", "approvals", "history")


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
    expect(row(page, "web")).to_contain_text("Frees 1Gi memory")
    page.goto("./policy")
    expect(row(page, "trial").get_by_role("link", name="2", exact=True)).to_be_visible()

    page.goto("./trees")
    row(page, world.own_namespace).get_by_role("link").click()
    expect(page.locator(".tree")).to_contain_text(re.compile(r"Healthy\s+Service\s+front"))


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
