"""`deadhead plan -o markdown` fits in a pull request's comment, in which text from a cluster stays text."""

import re

import pytest
from markdown_it import MarkdownIt

from deadhead.base.text import printable
from deadhead.operations.comparison import ChangedSavings, Comparison
from deadhead.operations.safeguard_changes import SafeguardChange
from deadhead.sandbox.admin import in_parallel
from deadhead.schema.results import Outcome, Result
from deadhead.schema.savings import RetainedDisk, SavingsTotal
from producers.cli.views.plan_comments import comparison_comment, plan_comment
from tests.receivers import OWNERS

GITHUB_LIMIT = 65_536
HOSTILE_OWNERS = [
    "a | b \\| c \\\\| d\\",
    "`@admins` ``x`` ```",
    "<img src=x onerror=alert(1)> </table> <!-- &amp;",
    "@admins #1 [pay](https://example.test) www.example.test :tada: **bold**",
    "one\n\n# two\r| three |\u202e",
]


def parse(comment):
    """Return the rows of the comment's last table, and all of its text that is not set as code."""
    rows = []
    prose = ""
    for token in MarkdownIt("commonmark").enable("table").parse(comment):
        assert token.type != "html_block"
        if token.type == "tbody_open":
            rows = []
        elif token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            assert {child.type for child in token.children} <= {"text", "code_inline", "strong_open", "strong_close"}
            prose += "".join(child.content for child in token.children if child.type == "text") + "\n"
            is_a_cell = token.level > 1
            if is_a_cell:
                rows[-1].append("".join(child.content for child in token.children))
    return rows, prose


@pytest.fixture(params=["plan", "comparison"])
def comment_on(request, system, against):
    """Give a function that returns the comment for a policy: its plan, or its comparison with an empty policy."""

    def comment_on(**sections):
        if request.param == "comparison":
            return against({}, sections, output="markdown").stdout
        system.policy(**sections)
        return system.cli("plan", "-o", "markdown").stdout

    return comment_on


def test_text_from_a_cluster_stays_text(rule, plant, comment_on):
    for number, owner in enumerate(HOSTILE_OWNERS):
        plant(f"c{number}", annotations={"created-by": owner})

    rows, prose = parse(comment_on(rules=[rule()], owners=OWNERS))

    assert len(rows) == len(HOSTILE_OWNERS)
    for row, owner in zip(rows, HOSTILE_OWNERS, strict=True):
        assert printable(owner) in [cell.replace("\u200b", "") for cell in row]
        assert row[-1].startswith("expired at"), "no cell has moved"
    assert not re.search("[@<#]|example", prose)


def test_a_long_plan_fits_and_counts_what_it_leaves_out(admin, namespace, rule, plant, comment_on):
    count = 80
    in_parallel(lambda number: plant(f"c{number}", annotations={"created-by": "\U0001f980" * 250}), range(count))
    admin.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": "lonely"}})

    comment = comment_on(rules=[rule(kinds=["cm", "secrets"])], owners=OWNERS)

    rows, prose = parse(comment)
    assert GITHUB_LIMIT * 0.9 < len(comment.encode()) <= GITHUB_LIMIT
    [left_out] = re.findall(r"Left out to fit in a comment: (\d+) ", prose)
    assert len(rows) + int(left_out) == count + 1
    assert f"Secret {namespace}/lonely" in comment


def test_no_number_of_errors_rules_or_safeguards_makes_a_comment_too_long():
    texts = [f"{number} " + "`" * 5000 for number in range(300)]
    results = [
        Result(cluster=text, kind=text, name=text, action="", outcome=Outcome.BLOCKED, reason=text, cause=text)
        for text in texts
    ]
    safeguards = [SafeguardChange(text, text, text) for text in texts]
    comparison = Comparison(blocked=results, errors=texts, safeguards=safeguards)

    total = SavingsTotal(None, retained=[RetainedDisk(text, text, 1, text) for text in texts])
    of_a_plan = plan_comment(results, total, texts, None, texts)
    of_a_comparison = comparison_comment(comparison, ChangedSavings(total, total), texts[0], None, texts)

    for comment in (of_a_plan, of_a_comparison):
        _, prose = parse(comment)
        assert len(comment.encode()) <= GITHUB_LIMIT
        assert "incomplete" in prose
        assert prose.count("Left out to fit in a comment") == 4
