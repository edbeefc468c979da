"""Prints what commands have to say: results on standard output, and notes on standard error.

So `-o json` can be piped to another program, whatever notes come with it. Text that came from a cluster may hold
terminal escapes or Rich markup. It goes through `printable`, and is never read as markup.
"""

import csv
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NoReturn

import orjson
import typer
import yaml
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from deadhead.base.errors import InvalidInput
from deadhead.base.text import printable, printable_json, spreadsheet_cell
from deadhead.schema.results import Outcome, Result, exit_status, tally
from deadhead.schema.savings import AN_ESTIMATE, MONEY_IS_AN_ESTIMATE
from producers.cli.app import Format

ROWS_PER_GROUP = 50
"""The most results that a table shows for one kind and outcome, so that many dead pods cannot bury one failure."""
PIPE_WIDTH = 10_000
"""The columns of a line in a pipe. Nothing is wrapped there, so that grep sees whole rows."""
DETAILS_INDENT = 4
"""The columns by which an entry's details are indented."""

NO_TERMINAL = "nothing was written: without a terminal to ask at, give --yes"
DRY_RUN_MODE = "Dry run: nothing was written. Set `mode: enforce` at the top of the policy to act."

OUTCOME_COLOURS = {
    Outcome.DELETED: "green",
    Outcome.DONE: "green",
    Outcome.WOULD_DELETE: "yellow",
    Outcome.DELETING: "yellow",
    Outcome.HELD: "magenta",
    Outcome.BLOCKED: "magenta",
    Outcome.STUCK: "red",
    Outcome.FAILED: "red",
}

StyledText = tuple[str, str]
"""A text, and the Rich style to print it in. The empty style is the terminal's usual one."""


def make_console(*, stderr: bool = False) -> Console:
    """Make a Rich console that takes all text literally."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else PIPE_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def note(message: str) -> None:
    """Print a line that is not part of the command's result, on standard error."""
    print(printable(message), file=sys.stderr)


def note_errors(errors: Iterable[str]) -> None:
    """Print errors that did not end the command, in the same form as one that does."""
    for error in errors:
        note(f"deadhead: {error}")


def ask_to_confirm(action: str) -> bool:
    """Ask the user to type `yes` to an action, such as "delete 3 objects". Fail if there is no terminal to ask at."""
    if not sys.stdin.isatty():
        raise InvalidInput(NO_TERMINAL)
    print(f"\nType yes to {printable(action)}: ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip() == "yes"


def print_json(value: object) -> None:
    print(printable_json(orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()))


def print_manifests(manifests: Iterable[object]) -> None:
    """Print objects as YAML documents for kubectl. YAML escapes whatever a terminal could act on."""
    print(yaml.safe_dump_all(manifests, explicit_start=True, explicit_end=True))


def print_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print CSV in which a spreadsheet takes no cell for a formula."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(headings)
    for row in rows:
        writer.writerow(map(spreadsheet_cell, row))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, drop_empty: bool = False) -> None:
    """Print a table without borders. Long cells are wrapped, and a cell that is an Outcome is coloured.

    With `drop_empty`, leave out the columns in which every cell is empty.
    """
    rows = list(rows)
    columns = list(range(len(headings)))
    if drop_empty:
        columns = [column for column in columns if any(row[column] for row in rows)]

    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        table.add_column(headings[column], overflow="fold")
    for row in rows:
        table.add_row(*(_table_cell(row[column]) for column in columns))

    # Rich pads every line to the width of the table, so the table is captured and its lines are trimmed.
    console = make_console()
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _table_cell(value: object) -> Text:
    style = OUTCOME_COLOURS.get(value, "") if isinstance(value, Outcome) else ""
    return Text(printable("" if value is None else value), style)


def styled_line(parts: Iterable[StyledText]) -> Text:
    """Join the parts that are not empty into one line, with two spaces between them."""
    return Text("  ").join(Text(printable(text), style) for text, style in parts if text)


def print_entry(headline: Iterable[StyledText], details: str) -> None:
    """Print a headline, and any details indented below it. Callers use this where a table would be too wide."""
    console = make_console()
    console.print(styled_line(headline))
    if details:
        console.print(Padding(Text(printable(details)), (0, 0, 0, DETAILS_INDENT), expand=False))


def print_results(
    results: Sequence[Result], errors: Sequence[str] = (), *, with_due: bool = False, totals: Sequence[str] = ()
) -> None:
    """Print a table of results, a count of each outcome, the lines in `totals` and the errors.

    `with_due` adds when each object goes.
    """
    counts: Counter[tuple[str, Outcome]] = Counter()
    rows = []
    for result in results:
        group = (result.kind, result.outcome)
        counts[group] += 1
        if counts[group] <= ROWS_PER_GROUP:
            due = result.due if with_due else None
            savings = result.describe_savings(brief=True)
            rows.append((result.outcome, result.cluster, result.subject, result.owner, due, savings, result.reason))

    if results:
        print_table(("OUTCOME", "CLUSTER", "OBJECT", "OWNER", "DUE", "SAVINGS", "REASON"), rows, drop_empty=True)
        summary = tally(results)
        if hidden := len(results) - len(rows):
            summary += f" ({hidden:,} not shown; -o json lists all)"
        print(f"\n{summary}")
        for line in with_note_on_money(totals, results):
            print(printable(line))
    elif not errors:
        print("Nothing to do.")
    note_errors(errors)


def with_note_on_money(totals: Sequence[str], shown: Iterable[Result]) -> list[str]:
    """Return the lines below a table of results, of which one says that the money in its cells is an estimate."""
    is_said = any(AN_ESTIMATE in line for line in totals)
    if is_said or not any(result.has_a_cost for result in shown):
        return list(totals)
    return [*totals, MONEY_IS_AN_ESTIMATE]


def exit_with_results(
    results: Sequence[Result], errors: Sequence[str], output: Format, **extra_json: object
) -> NoReturn:
    """Print the results, and exit with the status that they call for. `extra_json` adds keys to the JSON output."""
    if output is Format.JSON:
        print_json({"results": [result.model_dump() for result in results], "errors": list(errors), **extra_json})
    else:
        print_results(results, errors)
    raise typer.Exit(exit_status(results, errors))
