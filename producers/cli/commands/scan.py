"""The command `scan`: what is left over on a cluster, before there is any policy."""

from enum import StrEnum
from typing import Annotated

import typer

from producers.cli.app import ClusterOption, NamespaceOption, PolicyFile, app


class ScanFormat(StrEnum):
    """The values of the scan's `--output`."""

    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    POLICY = "policy"


@app.command(epilog="Example: deadhead scan -o policy > proposed.yaml")
def scan(
    namespace: NamespaceOption = None,
    cluster: ClusterOption = None,
    output: Annotated[
        ScanFormat, typer.Option("--output", "-o", help="policy prints one for what was found.")
    ] = ScanFormat.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Find leftovers, unused objects and dangling ones. Writes nothing and needs no policy or Redis."""
    from producers.cli.scanning import scan_fleet
    from producers.cli.views.scan import print_scan

    fleet_scan = scan_fleet(cluster, namespace)
    print_scan(fleet_scan, output)
    raise typer.Exit(1 if fleet_scan.errors else 0)
