"""Prints `deadhead report` as tables or as CSV."""

import sys
from collections.abc import Iterable

from deadhead.base.text import shorten
from deadhead.base.times import format_time
from deadhead.kube.sizes import STORAGE
from deadhead.operations.report import STATUSES, By, ReportRow, ReportTotals, Sums
from deadhead.operations.savings_columns import cells_of_freed, cells_of_retained, columns_of_freed, columns_of_retained
from deadhead.schema.savings import (
    MONEY_IS_AN_ESTIMATE,
    Prices,
    RetainedDisk,
    SavingsTotal,
    describe_priced,
    describe_savings,
    priced,
)
from producers.cli.output import print_csv, print_entry, print_table

ROWS_PER_STATUS = 15
"""The most objects that are listed under one heading. `-o csv` lists all."""
MAX_GROUPS = 40
"""The most clusters, namespaces, owners or rules that the table of totals shows."""
MAX_DISKS = 40
"""The most retained disks that are listed."""

_CSV_COLUMNS = ("status", "time", "cluster", "kind", "namespace", "name", "uid", "owner", "rule", "reason")
_HEADINGS = {
    "blocked": "Blocked",
    "stuck": "Stuck or failed",
    "held": "Held",
    "deleting": "Still being deleted",
    "upcoming": "Upcoming",
    "deleted": "Deleted",
    "dry-run": "Only in dry run",
}
"""The heading of each status, in the order of printing. What needs a person comes first."""


def print_report(rows: Iterable[ReportRow], by: By, since: float, until: float, prices: Prices | None) -> None:
    """Print a table of totals, the disks that are still billed, and then the first few objects of each status."""
    # The rows are read once, and only those to be shown are kept, because there may be very many.
    totals = ReportTotals(by, prices)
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
    _print_retained(totals.overall.past)

    for status, shown in first_rows.items():
        if not shown:
            continue
        heading = _HEADINGS[status]
        count = totals.overall.counts[status]
        if count > ROWS_PER_STATUS:
            heading += f" ({ROWS_PER_STATUS} of {count:,}; -o csv lists all)"
        print(f"\n{heading}")
        _print_rows(shown, totals.overall.past.currency)
    if prices:
        print(f"\n{MONEY_IS_AN_ESTIMATE}")


def print_rows_as_csv(rows: Iterable[ReportRow], prices: Prices | None) -> None:
    """Print a line for each object, with what its deletion frees and retains."""

    def line_of(row: ReportRow) -> list[object]:
        fields = [getattr(row, column) for column in _CSV_COLUMNS]
        return fields + cells_of_freed(row.freed, prices) + cells_of_retained(row.retained.items(), prices)

    print_csv((*_CSV_COLUMNS, *columns_of_freed(prices), *columns_of_retained(prices)), map(line_of, rows))


def print_totals_as_csv(rows: Iterable[ReportRow], by: By, prices: Prices | None) -> None:
    """Print a line for each group, with its count for each status, what was and will be freed, and what is retained."""
    totals = ReportTotals(by, prices)
    for row in rows:
        totals.add(row)

    columns: list[str] = [by, *STATUSES]
    for prefix in ("freed", "toFree"):
        columns += [prefix + column[0].upper() + column[1:] for column in columns_of_freed(prices)]

    lines = []
    for name, sums in totals.groups():
        line: list[object] = [name, *(sums.counts[status] for status in STATUSES)]
        for total in (sums.past, sums.upcoming):
            line += cells_of_freed(total.priced_freed(), prices)
        lines.append(line + cells_of_retained(((disk.name, disk.size) for disk in sums.past.retained), prices))
    print_csv([*columns, *columns_of_retained(prices)], lines)


def _print_totals(by: By, groups: list[tuple[str | None, Sums]], overall: Sums) -> None:
    """Print a line for each group. A status that no row has gets no column, which leaves room for the savings."""
    statuses = [status for status in STATUSES if overall.counts[status]]
    headings = [by.upper(), *map(str.upper, statuses), "FREED", "TO BE FREED"]
    lines = [_totals_row(name or "(none)", sums, statuses) for name, sums in groups[:MAX_GROUPS]]
    if len(groups) > MAX_GROUPS:
        empty_cells = [""] * (len(headings) - 1)
        lines.append((f"and {len(groups) - MAX_GROUPS:,} more", *empty_cells))
    if len(groups) > 1:
        lines.append(_totals_row("total", overall, statuses))
    print_table(headings, lines, drop_empty=True)


def _totals_row(name: str, sums: Sums, statuses: Iterable[str]) -> tuple[str, ...]:
    counts = [f"{sums.counts[status]:,}" for status in statuses]
    return name, *counts, sums.past.describe_freed(brief=True), sums.upcoming.describe_freed(brief=True)


def _print_retained(total: SavingsTotal) -> None:
    """Print the largest of the disks that deletions have left."""
    if not total.retained:
        return

    def cells_of(disk: RetainedDisk) -> tuple[str, ...]:
        amounts = describe_priced(priced({STORAGE: disk.size}, total.prices), total.currency, brief=True)
        return disk.name, disk.cluster, amounts, disk.left_by

    heading = f"Still billed: {describe_priced(total.priced_retained(), total.currency, brief=True)}"
    if len(total.retained) > MAX_DISKS:
        heading += f" ({MAX_DISKS} of {len(total.retained):,} disks; -o csv lists all)"
    print(f"\n{heading}")
    largest = sorted(total.retained, key=lambda disk: -disk.size)[:MAX_DISKS]
    print_table(("VOLUME", "CLUSTER", "SIZE", "LEFT BY"), map(cells_of, largest))


def _print_rows(rows: list[ReportRow], currency: str | None) -> None:
    """Print a table in a pipe. A terminal has no room for a reason beside all the rest, so there it goes below."""

    def savings_of(row: ReportRow) -> list[str]:
        return describe_savings(row.freed, row.retained, currency, brief=True)

    def cells_of(row: ReportRow) -> tuple[object, ...]:
        savings = "; ".join(savings_of(row))
        return row.time, row.cluster, row.subject, row.owner, row.rule, savings, shorten(row.reason, 200)

    if not sys.stdout.isatty():
        headings = ("TIME", "CLUSTER", "OBJECT", "OWNER", "RULE", "SAVINGS", "WHY")
        print_table(headings, map(cells_of, rows), drop_empty=True)
        return

    for row in rows:
        place = f"on {row.cluster}"
        if row.owner:
            place += f", owner {row.owner}"
        details = "; ".join([shorten(row.reason, 300), *savings_of(row)])
        print_entry([(row.time or "", "dim"), (row.subject, "bold"), (place, "dim")], details)
