"""Prints object records, for `deadhead objects`."""

import sys

from deadhead.base.text import shorten
from deadhead.operations.objects import Entry
from deadhead.schema.savings import MONEY_IS_AN_ESTIMATE
from producers.cli.output import print_entry, print_table

REASON_LENGTH = 300
"""The most characters of a reason that are shown. `-o json` has the whole reason."""


def print_objects(entries: list[Entry]) -> None:
    """Print a table in a pipe. A terminal has no room for a reason beside all the rest, so there it goes below."""
    if sys.stdout.isatty():
        for entry in entries:
            _print_at_terminal(entry)
    else:
        headings = ("STATE", "DUE", "CLUSTER", "OBJECT", "OWNER", "RULE", "VERSION", "SAVINGS", "REASON")
        print_table(headings, map(_table_row, entries), drop_empty=True)
    if any(entry.has_a_cost for entry in entries):
        print(f"\n{MONEY_IS_AN_ESTIMATE}")


def _print_at_terminal(entry: Entry) -> None:
    place = f"on {entry.cluster}"
    if entry.owner:
        place += f", owner {entry.owner}"
    headline = [(_describe_state(entry), "bold"), (entry.due or "", ""), (entry.subject, ""), (place, "dim")]
    details = "; ".join(filter(None, [shorten(entry.reason, REASON_LENGTH), entry.describe_savings(brief=True)]))
    print_entry(headline, f"{details} (version {entry.version})")


def _table_row(entry: Entry) -> tuple[object, ...]:
    state = _describe_state(entry)
    reason = shorten(entry.reason, REASON_LENGTH)
    savings = entry.describe_savings(brief=True)
    return state, entry.due, entry.cluster, entry.subject, entry.owner, entry.rule, entry.version, savings, reason


def _describe_state(entry: Entry) -> str:
    return f"{entry.state} (dry run)" if entry.dry_run else entry.state
