"""objects: what a policy has plans for."""

from typing import Annotated

import typer

from producers.cli.app import ClusterOption, Format, NamespaceOption, Output, app

When = Annotated[str | None, typer.Option(metavar="TIME|DURATION", help="A time, or that long from now.")]


@app.command(epilog="Example: deadhead objects --owner shop --due-before 2d")
def objects(
    states: Annotated[
        list[str] | None,
        typer.Option(
            "--state",
            help="scheduled, warned, awaiting-approval, rejected, held, blocked, refused, deleting or stuck. "
            "Repeatable.",
        ),
    ] = None,
    cluster: ClusterOption = None,
    namespace: NamespaceOption = None,
    kind: Annotated[str | None, typer.Option(help="A kind, spelt as for kubectl.")] = None,
    owner: Annotated[str | None, typer.Option(help="An owner.")] = None,
    rule: Annotated[str | None, typer.Option(help="A rule.")] = None,
    due_after: When = None,
    due_before: When = None,
    limit: Annotated[
        int | None, typer.Option(min=0, help="At most so many; 0 for all. [default: 200 in a table, all in JSON]")
    ] = None,
    after: Annotated[str, typer.Option(metavar="NEXT", help="Go on where an earlier page has ended.")] = "",
    output: Output = Format.TABLE,
) -> None:
    """List the objects that are to go: when, why, and what each waits for."""
    import sys

    from deadhead.operations import objects
    from producers.cli.connection import open_ledger
    from producers.cli.listing import ROWS, print_objects
    from producers.cli.output import note, print_json
    from producers.cli.records import require_known_cluster

    chosen = objects.parse_states(states)
    if limit is None and output is Format.TABLE:
        limit = ROWS
    with open_ledger() as ledger:
        times = (objects.parse_moment(ledger, text) for text in (due_after, due_before))
        query = objects.Query(chosen, cluster, namespace, kind, owner, rule, *times)
        entries, position = objects.page(ledger, query, limit or sys.maxsize - 1, after)
        if not entries and "*" not in (cluster or ""):
            require_known_cluster(ledger, cluster)
    if output is Format.JSON:
        print_json({"objects": [entry.model_dump() for entry in entries], "next": position})
    elif not entries:
        print("No object matches." if query != objects.Query([]) else "No policy has plans for any object.")
    else:
        print_objects(entries)
        if position:
            note(f"There are more: add --after {position}, or --limit 0 for all.")
