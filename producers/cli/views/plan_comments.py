"""Renders a plan or a comparison as a comment for a pull request, for `deadhead plan -o markdown`.

What a reviewer must not miss comes first: that the plan is incomplete, which safeguards differ, and the counts. The
objects fill the rest of the comment. Each table is followed by a count of the rows that did not fit.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from deadhead.base.times import format_time
from deadhead.operations.changes import Change, ChangedResult
from deadhead.operations.comparison import ChangedSavings, Comparison
from deadhead.schema.results import Outcome, Result, tally
from deadhead.schema.savings import SavingsTotal
from producers.cli.markdown import Comment, literal
from producers.cli.output import with_note_on_money
from producers.cli.views.plans import (
    COMPARISON_HEADINGS,
    blocking_causes,
    comparison_row,
    describe_changed_savings,
    describe_total,
    sum_up,
)

SECTION_SIZE = 8000
"""The most bytes of each table before that of the objects, so that none of them can crowd out the others."""
FIRST_OF_EACH_GROUP = 10
"""This many objects of each rule and kind are listed before any further ones."""
AnyResult = TypeVar("AnyResult", bound=Result)
_PLAN_HEADINGS = ("Outcome", "Cluster", "Object", "Owner", "Due", "Savings", "Reason")
_MOST_IMPORTANT_FIRST = (Outcome.FAILED, Outcome.STUCK, Outcome.WOULD_DELETE, Outcome.BLOCKED, Outcome.HELD)


def plan_comment(
    results: Sequence[Result], total: SavingsTotal, errors: Sequence[str], at: float | None, remarks: Sequence[str]
) -> str:
    """Render a plan. `remarks` say what may make it inexact, such as that there is no Redis."""
    comment = Comment()
    comment.add(f"### Deadhead plan{_for_time(at)}")
    if errors:
        comment.add("**The plan is incomplete, so more may go than it shows.**")
    if results:
        comment.add(f"**{tally(results)}.**")
    elif not errors:
        comment.add("Nothing to do.")
    _add_caveats(comment, errors, remarks)
    _add_savings(comment, describe_total(total), results)

    ordered = sorted(results, key=_rank)
    counts = Counter((result.outcome, result.rule, result.kind) for result in ordered)
    count_rows = [(*group, f"{count:,}") for group, count in counts.items()]
    _add_section(comment, "By rule", ("Outcome", "Rule", "Kind", "Objects"), count_rows)

    ordered = _taking_turns(ordered, [(_rank(result), result.rule, result.kind) for result in ordered])
    if ordered:
        comment.add("#### Objects")
    shown = _add_objects(comment, _PLAN_HEADINGS, [_plan_row(result) for result in ordered])
    _note_left_out(comment, tally(ordered[shown:]))
    return str(comment)


def comparison_comment(
    comparison: Comparison, savings: ChangedSavings, old_name: str, at: float | None, remarks: Sequence[str]
) -> str:
    """Render a comparison with the policy file `old_name`. `remarks` are as for `plan_comment`."""
    comment = Comment()
    comment.add(f"### Deadhead plan{_for_time(at)}, against {literal(old_name)}")
    comment.add(f"**{sum_up(comparison)}**")
    _add_caveats(comment, comparison.errors, remarks)
    _add_section(comment, "Safeguards", ("Setting", "Before", "After"), comparison.safeguards)
    _add_savings(comment, describe_changed_savings(savings), comparison.results)
    _add_section(comment, "Blocked under both policies", ("Objects", "Cause", "Remedy"), blocking_causes(comparison))

    results = comparison.results
    counts = Counter((result.change, _rule_behind(result), result.kind) for result in results)
    count_rows = [(*group, f"{count:,}") for group, count in counts.items()]
    _add_section(comment, "By rule", ("Change", "Rule", "Kind", "Objects"), count_rows)

    groups = [(list(Change).index(result.change), _rule_behind(result), result.kind) for result in results]
    ordered = _taking_turns(results, groups)
    if ordered:
        comment.add("#### Objects")
    shown = _add_objects(comment, COMPARISON_HEADINGS, [comparison_row(result) for result in ordered])
    left_out = Counter(result.change for result in ordered[shown:])
    _note_left_out(comment, ", ".join(f"{count:,} {change}" for change, count in left_out.items()))
    return str(comment)


def _plan_row(result: Result) -> tuple[object, ...]:
    where = (result.cluster, result.subject, result.owner)
    return result.outcome, *where, result.due, result.describe_savings(brief=True), result.reason


def _add_objects(comment: Comment, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> int:
    """Add the table of objects, and return how many fit. It has the column of savings only if anything is saved."""
    savings_column = headings.index("Savings")
    has_savings = any(row[savings_column] for row in rows)
    columns = [column for column in range(len(headings)) if has_savings or column != savings_column]
    cells = ([row[column] for column in columns] for row in rows)
    return comment.add_table([headings[column] for column in columns], cells)


def _add_savings(comment: Comment, totals: Sequence[str], results: Sequence[Result]) -> None:
    _add_section(comment, "Savings", ("In total",), [(line,) for line in with_note_on_money(totals, results)])


def _for_time(at: float | None) -> str:
    return f" for {format_time(at)}" if at else ""


def _rule_behind(result: ChangedResult) -> str | None:
    """Name the rule that the change is about. For a deletion that is removed, that is the old policy's."""
    if result.change is Change.REMOVED and result.before:
        return result.before.rule
    return result.rule


def _rank(result: Result) -> int:
    outcomes = _MOST_IMPORTANT_FIRST
    return outcomes.index(result.outcome) if result.outcome in outcomes else len(outcomes)


def _taking_turns(results: Sequence[AnyResult], groups: Sequence[tuple[int, str | None, str]]) -> list[AnyResult]:
    """Order the results so that a thousand dead pods cannot crowd out one Namespace.

    `groups` has each result's rank, rule and kind. The first few of every group come first, and then the rest by rank.
    """
    seen: Counter[tuple[int, str | None, str]] = Counter()
    sort_keys = []
    for index, group in enumerate(groups):
        seen[group] += 1
        rank, _, _ = group
        sort_keys.append((seen[group] > FIRST_OF_EACH_GROUP, rank, index))
    return [results[index] for _, _, index in sorted(sort_keys)]


def _add_caveats(comment: Comment, errors: Sequence[str], remarks: Sequence[str]) -> None:
    _add_section(comment, "Errors", ("Error",), [(error,) for error in errors])
    _add_section(comment, "Notes", ("Note",), [(remark,) for remark in remarks])


def _add_section(comment: Comment, title: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if not rows:
        return
    comment.add(f"#### {title}")
    shown = comment.add_table(headings, rows, SECTION_SIZE)
    if shown < len(rows):
        comment.add(f"Left out to fit in a comment: {len(rows) - shown:,} more.")


def _note_left_out(comment: Comment, counts: str) -> None:
    if counts:
        comment.add(f"Left out to fit in a comment: {counts}. `-o json` lists all.")
