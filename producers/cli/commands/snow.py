"""The `snow` commands, for EKS Anywhere clusters on Snow devices.

Their bodies are in `producers.cli.snow_reading` and `producers.cli.snow_writing`.
"""

from pathlib import Path
from typing import Annotated

import typer

from producers.cli.app import DEFAULT_TIMEOUT, ClusterOption, DryRun, Format, Output, PolicyFile, Timeout, Yes, app

snow_app = typer.Typer(
    help="Check, render, apply and delete EKS Anywhere Snow configs.",
    epilog="Example: deadhead snow validate cluster.yaml",
    no_args_is_help=True,
)
app.add_typer(snow_app, name="snow")

ClusterFile = Annotated[Path, typer.Argument(metavar="FILE", help="One Cluster, with its Snow configs.")]
BundlesFile = Annotated[
    Path | None,
    typer.Option("--bundles", metavar="FILE", help="A Bundles object and its Releases. [default: from the cluster]"),
]
Offline = Annotated[bool, typer.Option("--offline", help="Read no cluster. Needs --bundles.")]
ShowSecrets = Annotated[bool, typer.Option("--show-secrets", help="Print the credentials, which are masked otherwise.")]


@snow_app.command(epilog="Example: deadhead snow validate cluster.yaml --online")
def validate(
    file: ClusterFile,
    online: Annotated[bool, typer.Option("--online", help="Also ask the devices, and probe the endpoint.")] = False,
    skip_ip_check: Annotated[bool, typer.Option("--skip-ip-check", help="Do not probe the endpoint.")] = False,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """List everything that is wrong with a cluster file. Changes nothing."""
    from producers.cli import snow_reading

    snow_reading.validate(file, output, online=online, probe_endpoint=not skip_ip_check)


@snow_app.command(epilog="Example: deadhead snow diff cluster.yaml -o json")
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


@snow_app.command(
    "facts",
    help="Describe the provider. Prints its version, environment, manifests, deployments and resource types.",
    epilog="Example: deadhead snow facts cluster.yaml --bundles bundles.yaml",
)
@snow_app.command(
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
    """Run `snow render` or `snow facts`. They take the same flags, so one function is registered under both names."""
    from producers.cli.snow_reading import RenderInputs, facts, render

    inputs = RenderInputs(file, bundles, cluster, offline=offline)
    if context.command.name == "render":
        render(inputs, output, show_secrets=show_secrets)
    else:
        facts(inputs, output, show_secrets=show_secrets)


@snow_app.command(
    "delete",
    help="Delete the Snow configs that no Cluster uses. Machine configs go first, then the datacenter config.",
    epilog="Example: deadhead snow delete cluster.yaml --dry-run",
)
@snow_app.command(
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
    """Run `snow apply` or `snow delete`. They take the same flags, so one function is registered under both names."""
    from producers.cli.snow_writing import run_request

    action = f"snow.{context.command.name}"
    run_request(action, file, cluster, output, dry_run=dry_run, yes=yes, timeout=timeout)
