"""Checks a page with axe-core, which npm fetches once into the user's cache. `axe/package-lock.json` pins it."""

from functools import cache
from pathlib import Path

from tests import npm

PINS = Path(__file__).with_name("axe")


@cache
def axe_source():
    folder = npm.installed("axe-core", [PINS / "package.json", PINS / "package-lock.json"])
    return (folder / "node_modules/axe-core/axe.min.js").read_text()


def serious_findings(page):
    """Return a line for each serious or critical finding on the page as it stands."""
    # The browser's debugger runs this, so the page's content security policy stays in force.
    page.evaluate(axe_source() + ";0")
    violations = page.evaluate("axe.run({resultTypes: ['violations']}).then((results) => results.violations)")
    return [
        f"{violation['id']}: {node['html'][:200]}"
        for violation in violations
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"]
    ]


def assert_usable(page):
    """Require that the page has no serious finding, and needs no sideways scrolling."""
    assert serious_findings(page) == [], page.url
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
