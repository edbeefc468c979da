"""apply and prune: Tanka environments."""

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


@app.command(epilog="Example: deadhead apply exported/ --env environments/prod --prune")
def apply(
    path: Manifests,
    env: Env = None,
    name: Name = None,
    force: Annotated[bool, typer.Option("--force", help="Take over fields that another manager has set.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Prune once every object is applied.")] = False,
    everywhere: Everywhere = False,
    allow_mass_delete: AllowMassDelete = False,
    cluster: ClusterOption = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Apply a Tanka environment, server-side and in Tanka's order."""
    from producers.cli.tanka import carry_out, read_source

    if (everywhere or allow_mass_delete) and not prune:
        raise typer.BadParameter("--everywhere and --allow-mass-delete need --prune")
    params = {"force": force, "prune": prune, "everywhere": everywhere, "allowMassDelete": allow_mass_delete}
    source = read_source(path, env, name)
    carry_out("environment.apply", source, params, cluster, dry_run=dry_run, yes=yes, timeout=timeout, output=output)


@app.command(epilog="Example: deadhead prune exported/ --dry-run")
def prune(
    path: Manifests,
    env: Env = None,
    name: Name = None,
    everywhere: Everywhere = False,
    allow_mass_delete: AllowMassDelete = False,
    cluster: ClusterOption = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Delete what has left a Tanka environment."""
    from producers.cli.tanka import carry_out, read_source

    params = {"everywhere": everywhere, "allowMassDelete": allow_mass_delete}
    source = read_source(path, env, name)
    carry_out("environment.prune", source, params, cluster, dry_run=dry_run, yes=yes, timeout=timeout, output=output)
