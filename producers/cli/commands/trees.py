"""tree and resources: what a KubeVela application consists of. Both only read, and need no Redis."""

from enum import StrEnum
from typing import Annotated

import typer

from deadhead.base.errors import InvalidInput
from producers.cli.app import ClusterOption, Format, NamespaceOption, Output, PolicyFile, app


class TreeFormat(StrEnum):
    TREE = "tree"
    JSON = "json"
    MERMAID = "mermaid"


class Show(StrEnum):
    APPLIED = "applied"
    MANIFESTS = "manifests"
    LIVE = "live"
    PODS = "pods"
    SERVICES = "services"


Application = Annotated[str, typer.Argument(metavar="APP", help="The application's name.")]
Components = Annotated[
    list[str] | None, typer.Option("--component", metavar="NAME", help="Only this component. May be repeated.")
]
TargetCluster = Annotated[
    str | None, typer.Option("--target-cluster", help="Only what went to this cluster. The hub is `local`.")
]
TargetNamespace = Annotated[str | None, typer.Option("--target-namespace", help="Only what went to this namespace.")]
Kind = Annotated[str | None, typer.Option("--kind", help="Only this kind, such as Pod.")]
ApiVersion = Annotated[str | None, typer.Option("--api-version", help="Only this API version, such as apps/v1.")]
Newest = Annotated[bool, typer.Option("--newest", help="Leave out what only earlier revisions have.")]


@app.command(epilog="Example: deadhead tree shop -n prod --component web")
def tree(
    name: Application,
    namespace: NamespaceOption = "default",
    cluster: ClusterOption = None,
    component: Components = None,
    target_cluster: TargetCluster = None,
    target_namespace: TargetNamespace = None,
    kind: Kind = None,
    api_version: ApiVersion = None,
    newest: Newest = False,
    output: Annotated[TreeFormat, typer.Option("--output", "-o", help="tree for people, json or mermaid.")] = (
        TreeFormat.TREE
    ),
    _policy: PolicyFile = None,
) -> None:
    """Show a KubeVela application's objects as a tree, with their health."""
    from producers.cli.applications import Inquiry, filter_of, finish
    from producers.cli.tree_drawing import print_mermaid, print_tree

    only = filter_of(target_cluster, target_namespace, component, kind, api_version, newest)
    listing = Inquiry(cluster, namespace, name, only).tree()
    draw = {TreeFormat.TREE: print_tree, TreeFormat.MERMAID: print_mermaid}.get(output)
    finish(listing, (lambda: draw(f"Application {namespace}/{name}", listing)) if draw else None)


@app.command(epilog="Example: deadhead resources shop -n prod --show pods")
def resources(
    name: Application,
    namespace: NamespaceOption = "default",
    cluster: ClusterOption = None,
    show: Annotated[
        Show,
        typer.Option(
            "--show",
            help="applied: what its trackers name. manifests: those objects as dispatched. live: as they are now. "
            "pods, services: those anywhere in its tree.",
        ),
    ] = Show.APPLIED,
    events: Annotated[
        str | None, typer.Option("--events", metavar="KIND/NAME", help="List the Events of an object in its tree.")
    ] = None,
    component: Components = None,
    target_cluster: TargetCluster = None,
    target_namespace: TargetNamespace = None,
    kind: Kind = None,
    api_version: ApiVersion = None,
    newest: Newest = False,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """List a KubeVela application's objects, pods or services, or one object's events."""
    from producers.cli import application_tables as tables
    from producers.cli.applications import Inquiry, filter_of, finish

    if events is not None and show is not Show.APPLIED:
        raise InvalidInput("give --events or --show, not both")
    if (kind or api_version) and (events is not None or show in (Show.PODS, Show.SERVICES)):
        raise InvalidInput("--kind and --api-version do not go with --events, --show pods or --show services")
    only = filter_of(target_cluster, target_namespace, component, kind, api_version, newest)
    inquiry = Inquiry(cluster, namespace, name, only)
    if events is not None:
        listing, table = inquiry.events(events), tables.print_events
    elif show is Show.APPLIED:
        listing, table = inquiry.applied(), tables.print_applied
    elif show in (Show.MANIFESTS, Show.LIVE):
        listing, table = inquiry.objects(live=show is Show.LIVE), tables.print_objects
    else:
        listing, table = inquiry.flattened("Pod" if show is Show.PODS else "Service"), tables.print_flattened
    finish(listing, (lambda: table(listing.items)) if output is Format.TABLE else None)
