"""The command group, and the flags that mean the same on every command."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from deadhead.base.errors import InvalidInput
from deadhead.base.times import parse_duration, parse_time

TASKS = {
    "Look first, with no writes": "scan plan policy clusters doctor demo",
    "Run it": "run up watch api console",
    "See what went, and what will": "objects report explain audit jobs",
    "Hold it, or take something back": "pause resume postpone approve reject restore retry cancel",
    "Tanka, KubeVela and Snow": "apply prune tree resources snow",
    "For programs": "submit schema",
}


class _ByTask(TyperGroup):
    """Lists the commands by what people come to do, each with its whole first line."""

    def format_commands(self, _context: Any, formatter: Any) -> None:
        for task, names in TASKS.items():
            with formatter.section(task):
                formatter.write_dl(
                    [(f"{each:9}", (self.commands[each].help or "").partition("\n")[0]) for each in names.split()]
                )


app = typer.Typer(
    cls=_ByTask,
    help="Event-driven clean-up and care for Kubernetes fleets.\n\nStart with: deadhead scan",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"deadhead {version('deadhead')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


class Sheet(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def duration(text: str | float) -> float:
    try:
        return text if isinstance(text, float) else parse_duration(text)
    except InvalidInput as error:
        raise typer.BadParameter(str(error)) from None


def moment(text: str | float) -> float:
    if (found := text if isinstance(text, float) else parse_time(text)) is None or not 0 < found < 253_370_000_000:
        raise typer.BadParameter(f"{text!r:.60} is not a time, such as 2030-01-31T18:00:00Z")
    return found


def _use_policy(path: Path | None) -> None:
    if path:  # Through the environment, which the processes that a command starts inherit.
        os.environ["DEADHEAD_POLICY"] = str(path)


def _not_blank(value: str | None) -> str | None:
    """An unset shell variable must not turn "this one" into "all"."""
    if value is not None and not value.strip():
        raise typer.BadParameter("is blank")
    return value


PolicyFile = Annotated[
    Path | None,
    typer.Option(
        "--policy", callback=_use_policy, help="The policy file. [default: $DEADHEAD_POLICY, ./deadhead.yaml]"
    ),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="table for people, json for programs.")]
SheetOutput = Annotated[Sheet, typer.Option("--output", "-o", help="table for people, json and csv for programs.")]
Reason = Annotated[str, typer.Option("--reason", help="Why, for the audit log.")]
Timeout = Annotated[float, typer.Option("--timeout", parser=duration, metavar="DURATION", help="How long to wait.")]
ClusterOption = Annotated[
    str | None, typer.Option("--cluster", callback=_not_blank, help="A cluster, by its name in the policy.")
]
NamespaceOption = Annotated[str | None, typer.Option("--namespace", "-n", callback=_not_blank, help="A namespace.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Write nothing, even if the policy enforces.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]

Version = Annotated[
    int | None, typer.Option("--version", min=0, help="Refuse unless it still has this version, as it was shown.")
]

DEFAULT_TIMEOUT: float = "5m"  # type: ignore[assignment]  # Typer parses defaults too, and help shows this form.
