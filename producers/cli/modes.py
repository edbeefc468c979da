"""Tells the user whether a command's events will write to their clusters.

An event writes only if both the command's policy and that of the worker which runs it enforce.
"""

from collections.abc import Sequence

from deadhead.fleet.snapshot import Snapshot
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from producers.cli.output import note


def note_where_it_writes(snapshot: Snapshot, events: Sequence[Event], workers_policies: Sequence[Policy]) -> None:
    """Name the clusters that will be written to, and say where only the workers' policy keeps that from happening."""
    notes = []
    for event in events:
        if event.dry_run:
            continue
        cluster = snapshot.cluster(event.cluster or "")
        reasons = [policy.why_dry_run(cluster.name, event.spec.section) for policy in workers_policies]
        # Workers that disagree write nothing until they agree, and then either policy may be the one in force.
        if all(reasons):
            notes.append(
                f"Dry run: in the running workers' policy, {reasons[0]}. "
                "To act, restart them with this command's policy. Add `reload: true`, and they follow later edits."
            )
        else:
            notes.append(f"Enforcing on {cluster.describe_target()}")
    for text in dict.fromkeys(notes):
        note(text)
