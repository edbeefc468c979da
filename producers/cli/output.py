"""Results on standard output, notes on standard error. Whatever came from a cluster is printed as plain text."""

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
from deadhead.base.text import printable, spreadsheet_cell
from deadhead.schema.results import Outcome, Result, exit_status, tally
from producers.cli.app import Format

ROWS_PER_GROUP = 50
NO_TERMINAL = "nothing was written: without a terminal to ask at, give --yes"
DRY_RUN_MODE = "Dry run: nothing was written. Set `mode: enforce` in the policy to act."

COLOURS = {
    Outcome.DELETED: "green",
    Outcome.DONE: "green",
    Outcome.WOULD_DELETE: "yellow",
    Outcome.DELETING: "yellow",
    Outcome.HELD: "magenta",
    Outcome.BLOCKED: "magenta",
    Outcome.STUCK: "red",
    Outcome.FAILED: "red",
}


def console(*, stderr: bool = False) -> Console:
    # In a pipe nothing is wrapped, so that grep sees whole rows.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def agrees(to: str) -> bool:
    if not sys.stdin.isatty():
        raise InvalidInput(NO_TERMINAL)
    print(f"\nType yes to {printable(to)}: ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip() == "yes"


def print_json(value: object) -> None:
    print(orjson.dumps(value, option=orjson.OPT_INDENT_2).decode())


def print_manifests(manifests: Iterable[object]) -> None:
    """Print objects as YAML documents for kubectl. YAML escapes whatever a terminal could act on."""
    print(yaml.safe_dump_all(manifests, explicit_start=True, explicit_end=True))


def print_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(headings)
    for row in rows:
        writer.writerow(map(spreadsheet_cell, row))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], drop_empty: bool = False) -> None:
    """The last column wraps. A cell that is an Outcome is coloured."""
    table, rows = Table(box=None, pad_edge=False, header_style="bold"), list(rows)
    kept = [at for at in range(len(headings)) if not drop_empty or any(row[at] for row in rows)]
    for at in kept:
        table.add_column(headings[at], overflow="fold")
    for row in ([row[at] for at in kept] for row in rows):
        styles = (COLOURS.get(cell, "") if isinstance(cell, Outcome) else "" for cell in row)
        table.add_row(*(Text(printable(cell or ""), style) for cell, style in zip(row, styles, strict=True)))
    out = console()
    with out.capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_entry(head: Iterable[tuple[str, str]], details: str) -> None:
    """For a terminal: a line of words, each with its style, and below it an indented paragraph if there is one."""
    out = console()
    out.print(Text("  ").join(Text(printable(words), style) for words, style in head if words))
    if details:
        out.print(Padding(Text(printable(details)), (0, 0, 0, 4), expand=False))


def print_results(results: Sequence[Result], errors: Sequence[str] = ()) -> None:
    shown: Counter[tuple[str, Outcome]] = Counter()
    rows = []
    for result in results:
        shown[result.kind, result.outcome] += 1
        if shown[result.kind, result.outcome] <= ROWS_PER_GROUP:
            rows.append((result.outcome, result.cluster, result.subject, result.owner, result.reason))
    if rows:
        print_table(("OUTCOME", "CLUSTER", "OBJECT", "OWNER", "REASON"), rows, drop_empty=True)
    hidden = f" ({len(results) - len(rows):,} not shown; -o json lists all)" if len(rows) < len(results) else ""
    if results or not errors:
        print(f"\n{tally(results)}{hidden}" if results else "Nothing to do.")
    for error in errors:
        note(f"deadhead: {error}")


def finish(results: Sequence[Result], errors: Sequence[str], output: Format, **extra: object) -> NoReturn:
    """Prints the results, and exits with the status that they call for. `extra` adds keys to the JSON."""
    if output is Format.JSON:
        print_json({"results": [result.model_dump() for result in results], "errors": list(errors), **extra})
    else:
        print_results(results, errors)
    raise typer.Exit(exit_status(results, errors))
