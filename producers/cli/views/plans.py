"""Prints the tables of `deadhead plan --against`, and holds the words and rows that its Markdown shares."""

from collections import Counter

from deadhead.base.text import counted, printable
from deadhead.operations.changes import Change, ChangedResult
from deadhead.operations.comparison import ChangedSavings, Comparison
from deadhead.schema.savings import SavingsTotal
from producers.cli.output import ROWS_PER_GROUP, note_errors, print_table, with_note_on_money

INCOMPLETE = "The comparison is incomplete, so there may be changes that it does not show."
COMPARISON_HEADINGS = ("Change", "Outcome", "Cluster", "Object", "Owner", "Due", "Difference", "Savings", "Reason")


def sum_up(comparison: Comparison) -> str:
    """Say in a few sentences what a comparison has found. It says "No change" only if nothing is in doubt."""
    sentences = []
    if comparison.errors:
        sentences.append(INCOMPLETE)
    counts = Counter(result.change for result in comparison.results)
    if counts:
        sentences.append(", ".join(f"{counts[change]:,} {change}" for change in Change if counts[change]) + ".")
    if comparison.blocked:
        blocked = counted(len(comparison.blocked), "object")
        sentences.append(f"Blocked under both policies, and so not fully compared: {blocked}.")
    if sentences:
        return " ".join(sentences)
    if comparison.safeguards:
        return "The safeguards differ, but every present object goes or stays as before."
    return "No change: every present object goes or stays as before."


def describe_total(total: SavingsTotal, lead_in: str = "Would free") -> list[str]:
    """Word what some deletions free, and which disks they leave, in a line for each that is not nothing."""
    lines = []
    if freed := total.describe_freed():
        lines.append(f"{lead_in}: {freed}.")
    if retained := total.describe_retained():
        lines.append(f"Would stay billed: {retained}.")
    return lines


def describe_changed_savings(savings: ChangedSavings) -> list[str]:
    lines = describe_total(savings.gained, "Would also free")
    if lost := savings.lost.describe_freed():
        lines.append(f"Would no longer free: {lost}.")
    return lines


def print_comparison(comparison: Comparison, savings: ChangedSavings) -> None:
    """Print the safeguards that differ, the objects that differ, what blocks others, a summary and the errors."""
    if comparison.safeguards:
        print_table(("SAFEGUARD", "BEFORE", "AFTER"), comparison.safeguards)
        print()

    counts: Counter[tuple[str, Change]] = Counter()
    rows = []
    for result in comparison.results:
        group = (result.kind, result.change)
        counts[group] += 1
        if counts[group] <= ROWS_PER_GROUP:
            rows.append(comparison_row(result))
    if rows:
        print_table([heading.upper() for heading in COMPARISON_HEADINGS], rows, drop_empty=True)
        print()

    if comparison.blocked:
        print_table(("BLOCKED", "CAUSE", "REMEDY"), blocking_causes(comparison))
        print()

    summary = sum_up(comparison)
    if hidden := len(comparison.results) - len(rows):
        summary += f" ({hidden:,} not shown; -o json lists all)"
    print(summary)
    for line in with_note_on_money(describe_changed_savings(savings), comparison.results):
        print(printable(line))
    note_errors(comparison.errors)


def comparison_row(result: ChangedResult) -> tuple[object, ...]:
    """Return the cells that stand under `COMPARISON_HEADINGS`."""
    where = (result.cluster, result.subject, result.owner)
    why = ("; ".join(result.differences), result.describe_savings(brief=True), result.reason)
    return result.change, result.outcome, *where, result.due, *why


def blocking_causes(comparison: Comparison) -> list[tuple[str, str | None, str | None]]:
    """List what blocks objects under both policies: the number of objects, the cause and its remedy."""
    counts = Counter((result.cause, result.remedy) for result in comparison.blocked)
    return [(f"{count:,}", cause, remedy) for (cause, remedy), count in counts.most_common()]
