"""Prints `deadhead report` as tables or as CSV."""

import sys
from collections import Counter
from collections.abc import Iterable

from deadhead.base.text import shorten
from deadhead.base.times import format_time
from deadhead.kube.sizes import MEASURES
from deadhead.operations.report import STATUSES, By, ReportRow, ReportTotals, size_key, sizes_in
from deadhead.schema.savings import describe_amounts
from producers.cli.output import print_csv, print_entry, print_table

ROWS_PER_STATUS = 15
"""The most objects that are listed under one heading. `-o csv` lists all."""
MAX_GROUPS = 40
"""The most clusters, namespaces, owners or rules that the table of totals shows."""

_CSV_COLUMNS = ("status", "time", "cluster", "kind", "namespace", "name", "uid", "owner", "rule", "reason")
_HEADINGS = {
    "blocked": "Blocked",
    "stuck": "Stuck or failed",
    "held": "Held",
    "upcoming": "Upcoming",
    "deleted": "Deleted",
    "dry-run": "Only in dry run",
}
"""The heading of each status, in the order of printing. What needs a person comes first."""


def print_report(rows: Iterable[ReportRow], by: By, since: float, until: float) -> None:
    """Print a table of totals, and then the first few objects of each status."""
    # The rows are read once, and only those to be shown are kept, because there may be very many.
    totals = ReportTotals(by)
    first_rows: dict[str, list[ReportRow]] = {status: [] for status in _HEADINGS}
    for row in rows:
        totals.add(row)
        if len(first_rows[row.status]) < ROWS_PER_STATUS:
            first_rows[row.status].append(row)

    print(f"From {format_time(since)} to {format_time(until)}\n")
    groups = totals.groups()
    if not groups:
        print("Nothing went, and nothing is due, held or stuck.")
        return
    _print_totals(by, groups, totals.overall)

    for status, shown in first_rows.items():
        if not shown:
            continue
        heading = _HEADINGS[status]
        count = totals.overall[status]
        if count > ROWS_PER_STATUS:
            heading += f" ({ROWS_PER_STATUS} of {count:,}; -o csv lists all)"
        print(f"\n{heading}")
        _print_rows(shown)


def print_rows_as_csv(rows: Iterable[ReportRow]) -> None:
    """Print a line for each object, with what its deletion frees."""
    print_csv((*_CSV_COLUMNS, *MEASURES), map(_csv_row, rows))


def print_totals_as_csv(rows: Iterable[ReportRow], by: By) -> None:
    """Print a line for each group, with its count for each status and what was and will be freed."""
    totals = ReportTotals(by)
    for row in rows:
        totals.add(row)

    columns: list[str] = list(STATUSES)
    for prefix in ("freed", "toFree"):
        columns += [size_key(prefix, measure) for measure in MEASURES]

    lines = []
    for name, sums in totals.groups():
        lines.append([name, *(sums[column] for column in columns)])
    print_csv([by, *columns], lines)


def _csv_row(row: ReportRow) -> list[object]:
    fields = [getattr(row, column) for column in _CSV_COLUMNS]
    sizes = [row.freed.get(measure, 0) for measure in MEASURES]
    return fields + sizes


def _print_totals(by: By, groups: list[tuple[str | None, Counter[str]]], overall: Counter[str]) -> None:
    headings = [by.upper(), *map(str.upper, STATUSES), "FREED", "TO BE FREED"]
    lines = [_totals_row(name or "(none)", sums) for name, sums in groups[:MAX_GROUPS]]
    if len(groups) > MAX_GROUPS:
        empty_cells = [""] * (len(headings) - 1)
        lines.append((f"and {len(groups) - MAX_GROUPS:,} more", *empty_cells))
    if len(groups) > 1:
        lines.append(_totals_row("total", overall))
    print_table(headings, lines, drop_empty=True)


def _totals_row(name: str, sums: Counter[str]) -> tuple[str, ...]:
    counts = [f"{sums[status]:,}" for status in STATUSES]
    freed = describe_amounts(sizes_in(sums, "freed"))
    to_free = describe_amounts(sizes_in(sums, "toFree"))
    return name, *counts, freed, to_free


def _print_rows(rows: list[ReportRow]) -> None:
    """Print a table in a pipe. A terminal has no room for a reason beside all the rest, so there it goes below."""
    if not sys.stdout.isatty():
        cells = ((row.time, row.cluster, row.subject, row.owner, row.rule, shorten(row.reason, 200)) for row in rows)
        print_table(("TIME", "CLUSTER", "OBJECT", "OWNER", "RULE", "WHY"), cells, drop_empty=True)
        return

    for row in rows:
        place = f"on {row.cluster}"
        if row.owner:
            place += f", owner {row.owner}"
        print_entry([(row.time or "", "dim"), (row.subject, "bold"), (place, "dim")], shorten(row.reason, 300))
