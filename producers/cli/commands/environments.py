"""apply and prune: Tanka environments."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from producers.cli.app import DEFAULT_TIMEOUT, ClusterOption, DryRun, Format, Output, PolicyFile, Timeout, Yes, app


def _path(text: str) -> Path:
    """An unset shell variable must not mean the current folder."""
    if not text.strip():
        raise typer.BadParameter("is blank")
    return Path(text)


Manifests = Annotated[
    Path,
    typer.Argument(
        parser=_path,
        metavar="PATH",
        help="A `tk export` folder, a file from `tk show` or `tk eval`, or - for standard input.",
    ),
]
Env = Annotated[
    Path | None,
    typer.Option(
        "--env", parser=_path, metavar="DIR", help="The environment's folder, for its label, defaults and cluster."
    ),
]
Name = Annotated[str | None, typer.Option("--name", help="Which inline environment of --env is meant.")]
Everywhere = Annotated[
    bool, typer.Option("--everywhere", help="Also prune cluster-scoped orphans, and those in other namespaces.")
]
AllowMassDelete = Annotated[
    bool, typer.Option("--allow-mass-delete", help="Prune even if over half of the environment goes.")
]


@dataclass
class _Command:
    """Typer reads the flags from the fields, and runs a command by making an instance."""

    path: Manifests
    env: Env = None
    name: Name = None
    everywhere: Everywhere = False
    allow_mass_delete: AllowMassDelete = False
    cluster: ClusterOption = None
    dry_run: DryRun = False
    yes: Yes = False
    timeout: Timeout = DEFAULT_TIMEOUT
    output: Output = Format.TABLE
    _policy: PolicyFile = None

    def send(self, action: str, **flags: bool) -> None:
        from deadhead.features.tanka.sources import load
        from producers.cli.tanka import carry_out

        if self.name is not None and self.env is None:
            raise typer.BadParameter("--name needs --env")
        source = load(self.path, self.env, self.name)
        flags |= {"everywhere": self.everywhere, "allowMassDelete": self.allow_mass_delete}
        carry_out(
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
class Apply(_Command):
    """Apply a Tanka environment, server-side and in Tanka's order."""

    force: Annotated[bool, typer.Option("--force", help="Take over fields that another manager has set.")] = False
    prune: Annotated[bool, typer.Option("--prune", help="Prune once every object is applied.")] = False

    def __post_init__(self) -> None:
        if (self.everywhere or self.allow_mass_delete) and not self.prune:
            raise typer.BadParameter("--everywhere and --allow-mass-delete need --prune")
        self.send("environment.apply", force=self.force, prune=self.prune)


@app.command("prune", epilog="Example: deadhead prune exported/ --dry-run")
@dataclass
class Prune(_Command):
    """Delete what has left a Tanka environment."""

    def __post_init__(self) -> None:
        self.send("environment.prune")
