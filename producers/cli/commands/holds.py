"""pause and resume: what holds work, and what lets it go on."""

from typing import Annotated

import typer

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.text import counted, printable
from deadhead.base.times import format_time
from producers.cli.app import ClusterOption, PolicyFile, app, duration, moment

Local = Annotated[
    bool, typer.Option("--local", help="Act on the private Redis, although no `deadhead up` runs on this machine.")
]

_ONLY_HERE = "only for this user's `deadhead up` and commands on this machine"


@app.command(epilog='Example: deadhead pause --cluster garden --reason "incident review"')
def pause(
    cluster: ClusterOption = None,
    reason: Annotated[str, typer.Option(help="Shown on everything that is held.")] = "",
    length: Annotated[
        float | None, typer.Option("--for", parser=duration, metavar="DURATION", help="Lift it after this long.")
    ] = None,
    until: Annotated[float | None, typer.Option(parser=moment, metavar="TIME", help="Lift it at this time.")] = None,
    local: Local = False,
    _policy: PolicyFile = None,
) -> None:
    """Hold every write, on one cluster or on all, until `deadhead resume`."""
    from deadhead.base.settings import Settings
    from deadhead.fleet.snapshot import Snapshot
    from deadhead.operations import holds
    from deadhead.schema.policy import load_policy
    from producers.cli.connection import open_ledger, require_running_deadhead, sender
    from producers.cli.fleet import load_snapshot

    if length is not None and until:
        raise InvalidInput("give --for or --until, not both")
    require_running_deadhead("pause", local)
    if cluster:  # A misspelt name would pause nothing. Pausing everything needs no policy, even a broken one.
        policy = load_policy()
        snapshot = load_snapshot(policy) if policy.source_of(cluster) else Snapshot.of(policy)
        if cluster not in snapshot.members and policy.source_of(cluster) not in snapshot.problems:
            snapshot.cluster(cluster)
    private = not Settings().redis_url
    with open_ledger() as ledger:
        until = until if length is None else ledger.store.now() + length
        replicated = holds.pause(ledger, sender(), cluster, reason, until)
    where = f"cluster {cluster}" if cluster else "every cluster"
    if until:
        where += f" until {format_time(until)}"
    if private:
        where += f", {_ONLY_HERE}"
    lifting_command = "deadhead resume --local" if local else "deadhead resume"
    print(f"Paused {where}. `{lifting_command}` lifts it.")
    if not replicated:
        raise DeadheadError("no replica of Redis has the pause yet, so a failover could lose it: run this again")


@app.command(epilog="Example: deadhead resume --budget shoots")
def resume(
    cluster: ClusterOption = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="shoots|pods|objects|RULE", help="Clear this breaker, instead of lifting a pause."),
    ] = None,
    only_global: Annotated[bool, typer.Option("--only-global", help="Leave the pauses of single clusters.")] = False,
    version: Annotated[
        int | None, typer.Option("--version", min=0, help="Only the pause or the trip that was shown with this number.")
    ] = None,
    every_pause: Annotated[bool, typer.Option("--all", help="Lift other people's pauses too.")] = False,
    local: Local = False,
) -> None:
    """Lift your pause, or clear a tripped budget. Held jobs are checked again and go on."""
    from deadhead.base.settings import Settings
    from deadhead.operations import holds
    from producers.cli.connection import open_ledger, require_running_deadhead, sender
    from producers.cli.listing import say_what_is_left

    require_running_deadhead("resume", local)
    private = not Settings().redis_url
    with open_ledger() as ledger:
        what, woken = holds.resume(ledger, sender(), holds.Lifting(cluster, budget, only_global, version, every_pause))
        if private:
            what += f", {_ONLY_HERE}"
        print(printable(f"{what}; {counted(woken, 'held job')} will be checked again."))
        say_what_is_left(ledger)
