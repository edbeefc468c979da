"""How the report is shown."""

import sys
from collections import Counter
from collections.abc import Iterable

from deadhead.base.text import shorten
from deadhead.base.times import format_time
from deadhead.kube.sizes import MEASURES
from deadhead.operations.report import STATUSES, By, Row, Totals, describe_sizes, size_key, sizes_in
from producers.cli.output import print_csv, print_entry, print_table

ROWS, GROUPS = 15, 40
_COLUMNS = ("status", "time", "cluster", "kind", "namespace", "name", "uid", "owner", "rule", "reason")
_HEADINGS = {
    "blocked": "Blocked",
    "stuck": "Stuck or failed",
    "held": "Held",
    "upcoming": "Upcoming",
    "deleted": "Deleted",
    "dry-run": "Only in dry run",
}


def print_report(rows: Iterable[Row], by: By, since: float, until: float) -> None:
    totals, shown = Totals(by), {each: list[Row]() for each in _HEADINGS}
    for row in rows:
        totals.add(row)
        shown[row.status] += [row] * (len(shown[row.status]) < ROWS)
    print(f"From {format_time(since)} to {format_time(until)}\n")
    if not (groups := totals.groups()):
        print("Nothing went, and nothing is due, held or stuck.")
        return
    more = [(f"and {len(groups) - GROUPS:,} more", *[""] * (len(STATUSES) + 2))] * (len(groups) > GROUPS)
    lines = [*(_line(name or "(none)", sums) for name, sums in groups[:GROUPS]), *more]
    headings = [by.upper(), *map(str.upper, STATUSES), "FREED", "TO BE FREED"]
    print_table(headings, lines + [_line("total", totals.overall)] * (len(groups) > 1), drop_empty=True)
    for status, its in shown.items():
        if its:
            count = totals.overall[status]
            print(f"\n{_HEADINGS[status]}{f' ({ROWS} of {count:,}; -o csv lists all)' if count > ROWS else ''}")
            _print_rows(its)


def print_rows_as_csv(rows: Iterable[Row]) -> None:
    cells = (
        [*(getattr(row, each) for each in _COLUMNS), *(row.freed.get(each, 0) for each in MEASURES)] for row in rows
    )
    print_csv((*_COLUMNS, *MEASURES), cells)


def print_totals_as_csv(rows: Iterable[Row], by: By) -> None:
    totals = Totals(by)
    for row in rows:
        totals.add(row)
    keys = [*STATUSES, *(size_key(prefix, each) for prefix in ("freed", "toFree") for each in MEASURES)]
    print_csv([by, *keys], ([name, *(sums[key] for key in keys)] for name, sums in totals.groups()))


def _print_rows(rows: list[Row]) -> None:
    """In a pipe, a line each. A terminal has no room for a reason beside all the rest."""
    if not sys.stdout.isatty():
        cells = ((row.time, row.cluster, row.subject, row.owner, row.rule, shorten(row.reason, 200)) for row in rows)
        print_table(("TIME", "CLUSTER", "OBJECT", "OWNER", "RULE", "WHY"), cells, drop_empty=True)
        return
    for row in rows:
        place = f"on {row.cluster}" + f", owner {row.owner}" * bool(row.owner)
        print_entry([(row.time or "", "dim"), (row.subject, "bold"), (place, "dim")], shorten(row.reason, 300))


def _line(name: str, sums: Counter[str]) -> tuple[str, ...]:
    return (
        name,
        *(f"{sums[each]:,}" for each in STATUSES),
        describe_sizes(sizes_in(sums, "freed")),
        describe_sizes(sizes_in(sums, "toFree")),
    )
