"""The commands `pause` and `resume`, which hold all writes and let them go on."""

from typing import TYPE_CHECKING, Annotated

import typer

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.text import counted, printable
from producers.cli.app import (
    ClusterOption,
    ClusterSelectorOption,
    PolicyFile,
    app,
    parse_duration_flag,
    parse_time_flag,
)

if TYPE_CHECKING:
    from deadhead.ledger import Ledger

Local = Annotated[
    bool, typer.Option("--local", help="Act on the private Redis, although no `deadhead up` runs on this machine.")
]

_ONLY_HERE = "only for this user's `deadhead up` and commands on this machine"
"""Added to the answer on the private Redis, so that no one takes it for an answer about the workers in a cluster."""


@app.command(epilog='Example: deadhead pause --cluster garden --reason "incident review"')
def pause(
    cluster: ClusterOption = None,
    cluster_selector: ClusterSelectorOption = None,
    reason: Annotated[str, typer.Option(help="Shown on everything that is held.")] = "",
    length: Annotated[
        float | None,
        typer.Option("--for", parser=parse_duration_flag, metavar="DURATION", help="Lift it after this long."),
    ] = None,
    until: Annotated[
        float | None, typer.Option(parser=parse_time_flag, metavar="TIME", help="Lift it at this time.")
    ] = None,
    local: Local = False,
    _policy: PolicyFile = None,
) -> None:
    """Hold every write, on one cluster or on all, until `deadhead resume`."""
    from deadhead.base.settings import Settings
    from deadhead.operations import holds
    from producers.cli.connection import open_ledger, require_running_deadhead, sender_name

    require_running_deadhead("pause", local)
    # Pausing everything reads no policy, so it works even while the policy is broken.
    if cluster:
        _require_cluster_in_fleet(cluster)

    # This is read first, because `open_ledger` puts the URL of the private Redis in the same variable.
    uses_private_redis = not Settings().redis_url
    with open_ledger() as ledger:
        until = holds.pause_end_time(ledger, length, until)
        names = _chosen_clusters(ledger, cluster, cluster_selector)
        replicated = [holds.pause(ledger, sender_name(), name, reason, until) for name in names]

    summary = holds.describe_new_pause(names, until)
    if uses_private_redis:
        summary += f", {_ONLY_HERE}"
    lifting_command = "deadhead resume --local" if local else "deadhead resume"
    print(f"{summary}. `{lifting_command}` lifts it.")
    if not all(replicated):
        raise DeadheadError(f"{holds.NOT_REPLICATED}: run this again")


def _chosen_clusters(ledger: "Ledger", cluster: str | None, selector: str | None) -> list[str | None]:
    """Name the clusters to pause or resume, where None is the whole fleet. A selector takes those that match now."""
    from producers.cli.cluster_names import clusters_with_labels

    if cluster and selector:
        raise InvalidInput("give --cluster or --cluster-selector, not both")
    return [*sorted(clusters_with_labels(ledger, selector) or ())] or [cluster]


def _require_cluster_in_fleet(name: str) -> None:
    """Refuse a misspelt name, which would pause nothing."""
    from deadhead.fleet.snapshot import Snapshot
    from deadhead.schema.policy import load_policy
    from producers.cli.fleet import load_snapshot

    # The sources are listed only for a name that could come from one, so that a slow source delays no other pause.
    policy = load_policy()
    source = policy.source_of(name)
    snapshot = load_snapshot(policy) if source else Snapshot.of(policy)

    # A discovered cluster can be paused while it is out of service, and also while its source cannot be listed.
    if name in snapshot.members or source in snapshot.problems:
        return
    snapshot.cluster(name)  # This raises for an unknown name, and suggests the nearest one.


@app.command(epilog="Example: deadhead resume --budget shoots")
def resume(
    cluster: ClusterOption = None,
    cluster_selector: ClusterSelectorOption = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="shoots|pods|objects|RULE", help="Clear this breaker, instead of lifting a pause."),
    ] = None,
    owner: Annotated[str | None, typer.Option(help="With --budget, clear only this owner's breaker.")] = None,
    only_global: Annotated[bool, typer.Option("--only-global", help="Leave the pauses of single clusters.")] = False,
    version: Annotated[
        int | None, typer.Option("--version", min=0, help="Only the pause or the trip that was shown with this number.")
    ] = None,
    every_pause: Annotated[bool, typer.Option("--all", help="Lift other people's pauses too.")] = False,
    local: Local = False,
) -> None:
    """Lift your pause, or clear a tripped budget. Held jobs are checked again and go on.

    If it has no pause to lift, it lifts the hold that follows a loss of Redis's data.
    """
    from deadhead.base.settings import Settings
    from deadhead.operations import holds
    from producers.cli.connection import open_ledger, require_running_deadhead, sender_name
    from producers.cli.views.holds import note_if_no_worker, note_remaining_holds

    require_running_deadhead("resume", local)
    uses_private_redis = not Settings().redis_url
    with open_ledger() as ledger:
        names = _chosen_clusters(ledger, cluster, cluster_selector)
        if cluster_selector:
            held = holds.clusters_with_a_hold(ledger, budget, version)
            # If none is held, the first one gets the error that says so.
            names = [name for name in names if name in held] or names[:1]

        # A refusal for one cluster must not leave the others held.
        refusals = []
        for name in names:
            lifting = holds.ResumeOptions(name, budget, only_global, version, every_pause, owner)
            try:
                summary, woken_jobs = holds.resume(ledger, sender_name(), lifting)
            except InvalidInput as error:
                refusals.append(str(error))
                continue
            if uses_private_redis:
                summary += f", {_ONLY_HERE}"
            print(printable(f"{summary}; {counted(woken_jobs, 'held job')} will be checked again."))
        if refusals:
            raise InvalidInput("; ".join(dict.fromkeys(refusals)))
        note_remaining_holds(ledger)
        note_if_no_worker(ledger)
