"""The commands `tree` and `resources`: what a KubeVela application consists of. Both only read, and need no Redis."""

from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from deadhead.base.errors import InvalidInput
from producers.cli.app import ClusterOption, Format, NamespaceOption, Output, PolicyFile, app


class TreeFormat(StrEnum):
    """The values of the tree's `--output`."""

    TREE = "tree"
    JSON = "json"
    MERMAID = "mermaid"


class Show(StrEnum):
    """The values of `resources --show`."""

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
    from producers.cli.applications import ApplicationReader, exit_with_listing, filter_from_flags
    from producers.cli.views.application_tree import print_mermaid, print_tree

    resource_filter = filter_from_flags(target_cluster, target_namespace, component, kind, api_version, newest=newest)
    listing = ApplicationReader(cluster, namespace, name, resource_filter).tree()

    draw = print_mermaid if output is TreeFormat.MERMAID else print_tree
    title = f"Application {namespace}/{name}"
    exit_with_listing(listing, partial(draw, title, listing), as_json=output is TreeFormat.JSON)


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
    from producers.cli.applications import ApplicationReader, exit_with_listing, filter_from_flags
    from producers.cli.views import application_tables

    if events is not None and show is not Show.APPLIED:
        raise InvalidInput("give --events or --show, not both")
    kind_is_implied = events is not None or show in (Show.PODS, Show.SERVICES)
    if kind_is_implied and (kind or api_version):
        raise InvalidInput("--kind and --api-version do not go with --events, --show pods or --show services")

    resource_filter = filter_from_flags(target_cluster, target_namespace, component, kind, api_version, newest=newest)
    reader = ApplicationReader(cluster, namespace, name, resource_filter)
    if events is not None:
        listing = reader.events(events)
        print_items = partial(application_tables.print_events, listing.items)
    elif show is Show.APPLIED:
        listing = reader.applied()
        print_items = partial(application_tables.print_applied, listing.items)
    elif show in (Show.MANIFESTS, Show.LIVE):
        listing = reader.objects(live=show is Show.LIVE)
        print_items = partial(application_tables.print_objects, listing.items)
    else:
        listing = reader.flattened("Pod" if show is Show.PODS else "Service")
        print_items = partial(application_tables.print_flattened, listing.items)
    exit_with_listing(listing, print_items, as_json=output is Format.JSON)
