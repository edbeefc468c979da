"""pause, resume and approve: what holds work, and what lets it go on."""

from typing import TYPE_CHECKING, Annotated

import typer

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.text import counted, printable
from deadhead.base.times import format_time
from producers.cli.app import ClusterOption, NamespaceOption, PolicyFile, app, duration, moment

if TYPE_CHECKING:
    from deadhead.ledger import Ledger


@app.command(epilog='Example: deadhead pause --cluster garden --reason "incident review"')
def pause(
    cluster: ClusterOption = None,
    reason: Annotated[str, typer.Option(help="Shown on everything that is held.")] = "",
    length: Annotated[
        float | None, typer.Option("--for", parser=duration, metavar="DURATION", help="Lift it after this long.")
    ] = None,
    until: Annotated[float | None, typer.Option(parser=moment, metavar="TIME", help="Lift it at this time.")] = None,
    _policy: PolicyFile = None,
) -> None:
    """Hold every write, on one cluster or on all, until `deadhead resume`."""
    from deadhead.base.settings import Settings
    from deadhead.fleet.snapshot import Snapshot
    from deadhead.operations import holds
    from deadhead.schema.policy import load_policy
    from producers.cli.fleet import load_snapshot
    from producers.cli.session import open_ledger, sender

    if length is not None and until:
        raise InvalidInput("give --for or --until, not both")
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
    if private:
        print(f"Paused only this user's local runs on {where}: set DEADHEAD_REDIS_URL to pause a running Deadhead.")
    else:
        print(f"Paused {where}{f' until {format_time(until)}' if until else ''}. `deadhead resume` lifts it.")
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
) -> None:
    """Lift pauses, or clear a tripped budget. Held jobs are checked again and go on."""
    from deadhead.operations import holds
    from producers.cli.session import open_ledger, sender

    with open_ledger() as ledger:
        what, woken = holds.resume(ledger, sender(), cluster, budget, only_global)
        print(printable(f"{what}; {counted(woken, 'held job')} will be checked again."))
        _say_what_is_left(ledger)


@app.command(epilog="Example: deadhead approve dev-1 -n garden-dev")
def approve(
    name: Annotated[str, typer.Argument(metavar="SHOOT", help="KIND/NAME, or the name of a shoot.")],
    namespace: NamespaceOption = None,
    cluster: ClusterOption = None,
    uid: Annotated[str | None, typer.Option(help="Refuse unless the waiting object has this UID.")] = None,
) -> None:
    """Let a deletion go on. The approval is for that very object, not a later one of its name."""
    from deadhead.operations import holds
    from deadhead.operations.explain import Subject
    from producers.cli.session import open_ledger, sender

    with open_ledger() as ledger:
        subject = Subject.parse(name if "/" in name else f"shoot/{name}", namespace)
        held = holds.approve(ledger, sender(), subject, uid, cluster)
        print(printable(f"Approved {held.subject} ({held.uid}). It is checked again first."))
        _say_what_is_left(ledger)


def _say_what_is_left(ledger: "Ledger") -> None:
    from deadhead.ledger.limits import resume_command
    from deadhead.operations.holds import fleet_holds
    from producers.cli.output import note

    for hold in fleet_holds(ledger):
        note(f"Work is still held: {hold}.")
    for cluster, why in ledger.limits.pauses().items():
        note(f"Still {why} ({'every cluster' if cluster == '*' else cluster})")
    for budget in ledger.limits.breakers():
        note(f"The {budget} breaker is still tripped: `{resume_command(budget)}` clears it.")
    if not ledger.workers.alive():
        note("No worker is running: start one, or repeat the command whose work was held.")
