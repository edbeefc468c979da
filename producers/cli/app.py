"""The Typer application, and the flags that mean the same on every command.

Each shared flag is a type alias, with which a command annotates a parameter. Even `deadhead --help` imports this
module, so it must import nothing heavy.
"""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from deadhead.base.errors import InvalidInput
from deadhead.base.times import parse_duration

HELP_SECTIONS = {
    "Look first, and change no cluster": ("scan", "init", "plan", "policy", "clusters", "doctor", "demo"),
    "Run it": ("run", "up", "watch", "api", "console"),
    "See what went, and what will": ("objects", "report", "explain", "audit", "jobs"),
    "Hold it, or take something back": (
        "pause",
        "resume",
        "postpone",
        "approve",
        "reject",
        "restore",
        "retry",
        "cancel",
    ),
    "Tanka, KubeVela and Snow": ("apply", "prune", "tree", "resources", "snow"),
    "For programs": ("submit", "schema"),
}
"""The headings of `deadhead --help`, with the commands under each. A new command needs a place here."""


class _SectionedGroup(TyperGroup):
    """Lists the commands in `--help` by what people come to do, each with the whole first line of its help."""

    def format_commands(self, _context: Any, formatter: Any) -> None:
        for heading, names in HELP_SECTIONS.items():
            # Names are padded to the longest, so that the columns of all sections line up.
            rows = [(f"{name:9}", self._summary(name)) for name in names]
            with formatter.section(heading):
                formatter.write_dl(rows)

    def _summary(self, command_name: str) -> str:
        first_line, _, _ = (self.commands[command_name].help or "").partition("\n")
        return first_line


app = typer.Typer(
    cls=_SectionedGroup,
    help="Event-driven clean-up and care for Kubernetes fleets.\n\nStart with: deadhead scan",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version  # This is slow to import, and only `--version` needs it.

        print(f"deadhead {version('deadhead')}")
        raise typer.Exit


@app.callback()
def _declare_global_flags(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    # The flag's own callback does the work.
    pass


class Format(StrEnum):
    """The values of `--output` on most commands."""

    TABLE = "table"
    JSON = "json"


class PlanFormat(StrEnum):
    """The values of `--output` on `plan`."""

    TABLE = "table"
    JSON = "json"
    MARKDOWN = "markdown"


def parse_duration_flag(value: str | float) -> float:
    """Turn a value such as `5m` into seconds. Typer may also pass a value that is already parsed."""
    if isinstance(value, float):
        return value
    try:
        return parse_duration(value)
    except InvalidInput as error:
        raise typer.BadParameter(str(error)) from None


def parse_time_flag(value: str | float) -> float:
    """Turn a value such as `2030-01-31T18:00:00Z` into a Unix time. Typer may also pass one that is already parsed."""
    from deadhead.schema.fields import parse_moment

    if isinstance(value, float):
        return value
    try:
        return parse_moment(value)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def default_duration(text: str) -> float:
    """Let a duration flag have a default such as `5m`, which the help shows in that form.

    The text is returned as it is. Typer runs a default through the flag's parser too, so the command gets seconds.
    """
    return text  # type: ignore[return-value]


def _export_policy_path(path: Path | None) -> None:
    """Put `--policy` in the environment, where `load_policy` and the command's child processes find it."""
    if path:
        os.environ["DEADHEAD_POLICY"] = str(path)


def _refuse_blank(value: str | None) -> str | None:
    """Refuse a blank value. Otherwise an unset shell variable would turn "this cluster" into "all clusters"."""
    if value is not None and not value.strip():
        raise typer.BadParameter("is blank")
    return value


def _read_namespace(value: str | None) -> str | None:
    """Take `-n=shop` as kubectl does. Click leaves the equals sign in the value, which would match no namespace."""
    return _refuse_blank(value and value.removeprefix("="))


def _check_selector(text: str | None) -> str | None:
    if text is None:
        return None
    from deadhead.kube.selectors import Selector

    try:
        Selector.parse(text)
    except InvalidInput as error:
        raise typer.BadParameter(str(error)) from None
    return text


PolicyFile = Annotated[
    Path | None,
    typer.Option(
        "--policy", callback=_export_policy_path, help="The policy file. [default: $DEADHEAD_POLICY, ./deadhead.yaml]"
    ),
]
"""The flag's callback does all the work, so a command declares this as `_policy` and never reads it."""

Output = Annotated[Format, typer.Option("--output", "-o", help="table for people, json for programs.")]
Reason = Annotated[str, typer.Option("--reason", help="Why, for the audit log.")]
Timeout = Annotated[
    float, typer.Option("--timeout", parser=parse_duration_flag, metavar="DURATION", help="How long to wait.")
]
ClusterOption = Annotated[
    str | None, typer.Option("--cluster", callback=_refuse_blank, help="A cluster, by its name in the policy.")
]
ClusterSelectorOption = Annotated[
    str | None,
    typer.Option("--cluster-selector", callback=_check_selector, help="Only the clusters with these labels: env=dev."),
]
NamespaceOption = Annotated[
    str | None, typer.Option("--namespace", "-n", callback=_read_namespace, help="A namespace.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Write nothing, even if the policy enforces.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]

DEFAULT_TIMEOUT = default_duration("5m")
