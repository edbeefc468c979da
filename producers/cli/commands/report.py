"""report: what went, and what will."""

from enum import StrEnum
from typing import Annotated

import typer

from producers.cli.app import ClusterOption, NamespaceOption, PolicyFile, Sheet, SheetOutput, app, duration


class By(StrEnum):
    CLUSTER = "cluster"
    NAMESPACE = "namespace"
    OWNER = "owner"
    RULE = "rule"


@app.command(epilog="Example: deadhead report --since 1d --upcoming 7d --by owner")
def report(
    since: Annotated[float, typer.Option(parser=duration, metavar="DURATION", help="How far back.")] = "1d",  # type: ignore[assignment]
    upcoming: Annotated[float, typer.Option(parser=duration, metavar="DURATION", help="How far ahead.")] = "7d",  # type: ignore[assignment]
    by: Annotated[
        By | None, typer.Option(help="What to total by. With it, CSV has the totals. [default: cluster]")
    ] = None,
    cluster: ClusterOption = None,
    namespace: NamespaceOption = None,
    owner: Annotated[str | None, typer.Option(help="An owner.")] = None,
    rule: Annotated[str | None, typer.Option(help="A rule.")] = None,
    output: SheetOutput = Sheet.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Show what went and what will, what that frees, and what is held, stuck or only dry."""
    from deadhead.ledger.audit import Filter
    from deadhead.operations import report
    from deadhead.schema.policy import load_policy
    from producers.cli import reporting
    from producers.cli.connection import open_ledger
    from producers.cli.listing import say_what_is_left
    from producers.cli.output import print_json
    from producers.cli.records import require_known_cluster

    wanted, local = Filter(cluster=cluster, namespace=namespace, owner=owner, rule=rule), load_policy()
    grouping: report.By = (by or By.CLUSTER).value
    with open_ledger() as ledger:
        require_known_cluster(ledger, cluster)
        start, end = (now := ledger.store.now()) - since, now + upcoming
        rows = report.report(ledger, ledger.policies.in_force(local), start, end, wanted)
        if output is Sheet.JSON:
            print_json(report.in_json(rows, grouping, start, end, 0))
        elif output is Sheet.CSV:
            reporting.print_totals_as_csv(rows, grouping) if by else reporting.print_rows_as_csv(rows)
        else:
            reporting.print_report(rows, grouping, start, end)
            say_what_is_left(ledger, workers=False)
