"""Helpers that find things on the console's pages, wait for them, and fill in forms."""

import re

from playwright.sync_api import expect

from deadhead.base.processes import wait_for

PAGES = ("", "objects", "upcoming", "approvals", "history", "jobs", "clusters", "policy", "trees")
REFRESH_MILLISECONDS = 15_000
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
IN_TOKYO = {"timezone_id": "Asia/Tokyo", "locale": "en-GB"}
"""Options for a browser's context. Tokyo is nine hours ahead of UTC all year."""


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


def names_in_rows(page):
    return page.locator("tbody .name").all_inner_texts()


def form_fields(page):
    """Return what the page's form would send."""
    return page.evaluate("Object.fromEntries(new FormData(document.querySelector('main form')))")
