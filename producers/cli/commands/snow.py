"""snow: EKS Anywhere clusters on Snow devices."""

from pathlib import Path
from typing import Annotated

import typer

from producers.cli.app import DEFAULT_TIMEOUT, ClusterOption, DryRun, Format, Output, PolicyFile, Timeout, Yes, app

snow = typer.Typer(
    help="Check, render, apply and delete EKS Anywhere Snow configs.",
    epilog="Example: deadhead snow validate cluster.yaml",
    no_args_is_help=True,
)
app.add_typer(snow, name="snow")

ClusterFile = Annotated[Path, typer.Argument(metavar="FILE", help="One Cluster, with its Snow configs.")]
BundlesFile = Annotated[
    Path | None,
    typer.Option("--bundles", metavar="FILE", help="A Bundles object and its Releases. [default: from the cluster]"),
]
Offline = Annotated[bool, typer.Option("--offline", help="Read no cluster. Needs --bundles.")]
ShowSecrets = Annotated[bool, typer.Option("--show-secrets", help="Print the credentials, which are masked otherwise.")]


@snow.command(epilog="Example: deadhead snow validate cluster.yaml --online")
def validate(
    file: ClusterFile,
    online: Annotated[bool, typer.Option("--online", help="Also ask the devices, and probe the endpoint.")] = False,
    skip_ip_check: Annotated[bool, typer.Option("--skip-ip-check", help="Do not probe the endpoint.")] = False,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """List everything that is wrong with a cluster file. Changes nothing."""
    from producers.cli import snow_reading

    snow_reading.validate(file, output, online=online, probe=not skip_ip_check)


@snow.command(epilog="Example: deadhead snow diff cluster.yaml -o json")
def diff(
    file: ClusterFile,
    bundles: BundlesFile = None,
    cluster: ClusterOption = None,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Say whether the file calls for an upgrade, and why."""
    from producers.cli import snow_reading

    snow_reading.diff(file, bundles, cluster, output)


@snow.command(
    "facts",
    help="Describe the provider. Prints its version, environment, manifests, deployments and resource types.",
    epilog="Example: deadhead snow facts cluster.yaml --bundles bundles.yaml",
)
@snow.command(
    "render",
    help="Print the cluster's Cluster API objects (v1beta1). They are YAML, or with -o json a List.",
    epilog="Example: deadhead snow render cluster.yaml --bundles bundles.yaml",
)
def render_or_facts(
    context: typer.Context,
    file: ClusterFile,
    bundles: BundlesFile = None,
    offline: Offline = False,
    show_secrets: ShowSecrets = False,
    cluster: ClusterOption = None,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    from producers.cli.snow_reading import Sources, facts, render

    show = render if context.command.name == "render" else facts
    show(Sources(file, bundles, cluster, offline=offline), output, reveal=show_secrets)


@snow.command(
    "delete",
    help="Delete the Snow configs that no Cluster uses. Machine configs go first, then the datacenter config.",
    epilog="Example: deadhead snow delete cluster.yaml --dry-run",
)
@snow.command(
    "apply",
    help="Write the Secret and the Snow configs, where they differ.",
    epilog="Example: deadhead snow apply cluster.yaml --yes",
)
def apply_or_delete(
    context: typer.Context,
    file: ClusterFile,
    yes: Yes = False,
    dry_run: DryRun = False,
    cluster: ClusterOption = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    from producers.cli.snow_writing import carry_out

    carry_out(f"snow.{context.command.name}", file, cluster, output, dry_run=dry_run, yes=yes, timeout=timeout)
