"""Every link in the README, the changelog, CONTRIBUTING.md and docs/ leads to a file, and to a heading in it."""

import re

import pytest

from tests.policies import PAGES, ROOT

LOCAL_LINK = re.compile(r"\]\((?!https?:)(?P<path>[^)#]*)#?(?P<anchor>[^)]*)\)")


def anchors_of(page):
    """Return the anchor that GitHub gives each heading: in lower case, with hyphens and without punctuation."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_every_link_leads_somewhere(page):
    for path, anchor in LOCAL_LINK.findall(page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in anchors_of(target)
