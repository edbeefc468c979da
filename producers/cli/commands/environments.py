"""The commands `apply` and `prune`, for Tanka environments. `producers.cli.tanka` has their body."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from producers.cli.app import DEFAULT_TIMEOUT, ClusterOption, DryRun, Format, Output, PolicyFile, Timeout, Yes, app


def _parse_path(text: str) -> Path:
    """Refuse a blank path. Otherwise an unset shell variable would mean the current folder."""
    if not text.strip():
        raise typer.BadParameter("is blank")
    return Path(text)


Manifests = Annotated[
    Path,
    typer.Argument(
        parser=_parse_path,
        metavar="PATH",
        help="A `tk export` folder, a file from `tk show` or `tk eval`, or - for standard input.",
    ),
]
EnvironmentFolder = Annotated[
    Path | None,
    typer.Option(
        "--env",
        parser=_parse_path,
        metavar="DIR",
        help="The environment's folder, for its label, defaults and cluster.",
    ),
]
EnvironmentName = Annotated[str | None, typer.Option("--name", help="Which inline environment of --env is meant.")]
Everywhere = Annotated[
    bool, typer.Option("--everywhere", help="Also prune cluster-scoped orphans, and those in other namespaces.")
]
AllowMassDelete = Annotated[
    bool,
    typer.Option(
        "--allow-mass-delete", help="Prune even if over half of the environment, and three objects or more, go."
    ),
]


@dataclass
class _EnvironmentCommand:
    """The flags that `apply` and `prune` share.

    These two commands are dataclasses instead of functions, so that they can inherit their flags. Typer reads the flags
    from the fields. It runs a command by making an instance, so `__post_init__` is the command's body.
    """

    path: Manifests
    env: EnvironmentFolder = None
    name: EnvironmentName = None
    everywhere: Everywhere = False
    allow_mass_delete: AllowMassDelete = False
    cluster: ClusterOption = None
    dry_run: DryRun = False
    yes: Yes = False
    timeout: Timeout = DEFAULT_TIMEOUT
    output: Output = Format.TABLE
    _policy: PolicyFile = None

    def run(self, action: str, **flags: bool) -> None:
        """Read the manifests, and carry out the action. `flags` are those that only this action has."""
        from deadhead.features.tanka.sources import load_source
        from producers.cli.tanka import run_request

        if self.name is not None and self.env is None:
            raise typer.BadParameter("--name needs --env")
        source = load_source(self.path, self.env, self.name)
        flags |= {"everywhere": self.everywhere, "allowMassDelete": self.allow_mass_delete}
        run_request(
            action,
            source,
            flags,
            self.cluster,
            dry_run=self.dry_run,
            yes=self.yes,
            timeout=self.timeout,
            output=self.output,
        )


@app.command("apply", epilog="Example: deadhead apply exported/ --env environments/prod --prune")
@dataclass
class Apply(_EnvironmentCommand):
    """Apply a Tanka environment, server-side and in Tanka's order."""

    force: Annotated[bool, typer.Option("--force", help="Take over fields that another manager has set.")] = False
    prune: Annotated[bool, typer.Option("--prune", help="Prune once every object is applied.")] = False

    def __post_init__(self) -> None:
        if (self.everywhere or self.allow_mass_delete) and not self.prune:
            raise typer.BadParameter("--everywhere and --allow-mass-delete need --prune")
        self.run("environment.apply", force=self.force, prune=self.prune)


@app.command("prune", epilog="Example: deadhead prune exported/ --dry-run")
@dataclass
class Prune(_EnvironmentCommand):
    """Delete what has left a Tanka environment."""

    def __post_init__(self) -> None:
        self.run("environment.prune")
