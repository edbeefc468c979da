"""scan: what is left over on a cluster, before there is any policy."""

from enum import StrEnum
from typing import Annotated

import typer

from producers.cli.app import ClusterOption, NamespaceOption, PolicyFile, app


class Form(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    POLICY = "policy"


@app.command(epilog="Example: deadhead scan -o policy > proposed.yaml")
def scan(
    namespace: NamespaceOption = None,
    cluster: ClusterOption = None,
    output: Annotated[Form, typer.Option("--output", "-o", help="policy prints one for what was found.")] = Form.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Find leftovers, unused objects and dangling ones. Writes nothing and needs no policy or Redis."""
    from producers.cli.scanning import scan_fleet, show

    raise typer.Exit(show(*scan_fleet(cluster, namespace), output))
