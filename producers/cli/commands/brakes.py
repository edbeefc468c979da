"""pause, resume and approve: what holds work, and what lets it go on."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from deadhead.errors import InvalidInput
from producers.cli.app import ClusterOption, NamespaceOption, PolicyFile, app

if TYPE_CHECKING:
    from deadhead.ledger import Ledger


class Budget(StrEnum):
    SHOOTS = "shoots"
    PODS = "pods"
    OBJECTS = "objects"


@app.command(epilog='Example: deadhead pause --cluster garden --reason "incident review"')
def pause(
    cluster: ClusterOption = None,
    reason: Annotated[str, typer.Option(help="Shown on everything that is held.")] = "",
    _policy: PolicyFile = None,
) -> None:
    """Hold every write, on one cluster or on all, until `deadhead resume`."""
    from deadhead.kube.fleet import Fleet
    from deadhead.policy import load_policy
    from deadhead.text import printable, shorten
    from producers.cli.session import open_ledger, sender

    if cluster:  # A misspelt name would pause nothing. Pausing everything needs no policy, even a broken one.
        cluster = Fleet(load_policy())[cluster].name
    why = shorten(printable(f"paused by {sender()}{': ' if reason else ''}{reason}"), 300)
    with open_ledger() as ledger:
        ledger.brakes.pause(cluster, why)
        print(f"Paused {f'cluster {cluster}' if cluster else 'every cluster'}. `deadhead resume` lifts it.", flush=True)
        ledger.audit.note(sender(), "pause", why, cluster)
        ledger.controls.hold_retries(cluster, why)


@app.command(epilog="Example: deadhead resume --budget shoots")
def resume(
    cluster: ClusterOption = None,
    budget: Annotated[
        Budget | None, typer.Option(help="Clear this breaker and open a new window, instead of lifting a pause.")
    ] = None,
) -> None:
    """Lift pauses, or clear a tripped budget. Held jobs are checked again and go on."""
    from deadhead.ledger.job import State
    from deadhead.text import counted
    from producers.cli.session import open_ledger, sender

    if budget and cluster:
        raise InvalidInput("a budget is fleet-wide: give --budget or --cluster, not both")
    with open_ledger() as ledger:
        brakes = ledger.brakes
        if cluster and cluster not in brakes.pauses():
            hint = "; the pause of every cluster is lifted without --cluster" if "*" in brakes.pauses() else ""
            raise InvalidInput(f"cluster {cluster} has no pause of its own{hint}")
        if budget:
            what = f"Opened a new window for the {budget} budget"
            brakes.reset(budget)
        else:
            what = "Lifted the pause" if brakes.pauses() else "Nothing was paused"
            brakes.lift_pause(cluster)
        ledger.audit.note(sender(), "resume", what.lower(), cluster)
        paused = brakes.pauses()  # A job may have been held by the pause of another cluster than its own.
        woken = ledger.controls.wake([State.HELD], lambda job: job.cluster not in paused)
        print(f"{what}; {counted(woken, 'held job')} will be checked again.")
        _say_what_is_left(ledger)


@app.command(epilog="Example: deadhead approve dev-1 -n garden-dev")
def approve(
    name: Annotated[str, typer.Argument(metavar="SHOOT", help="The name of a shoot that waits for approval.")],
    namespace: NamespaceOption = None,
    uid: Annotated[str | None, typer.Option(help="Refuse unless the waiting shoot has this UID.")] = None,
) -> None:
    """Let a shoot's retirement go on. The approval is for that very shoot, not a later one of its name."""
    from deadhead.ledger.job import State
    from deadhead.ledger.records import LIFETIME
    from deadhead.text import printable
    from producers.cli.session import open_ledger, sender

    name = name.removeprefix("shoot/").removeprefix("Shoot/")
    with open_ledger() as ledger:
        waiting = [
            job
            for job in ledger.jobs.having(State.HELD, State.QUEUED, State.RUNNING)
            if (job.event.action, job.event.name, job.outcome) == ("shoot.retire", name, "held")
            and namespace in (None, job.event.namespace)
            and uid in (None, job.event.uid or job.uid)
        ]
        if not (uids := {job.event.uid or job.uid or "" for job in waiting} - {""}):
            raise InvalidInput(f"no shoot {name} is waiting for approval: see `deadhead jobs --state held`")
        if len(uids) > 1:
            raise InvalidInput(f"several shoots named {name} are waiting: give -n or --uid ({', '.join(sorted(uids))})")
        job, uid = waiting[0], uids.pop()
        about = {"kind": "Shoot", "namespace": job.event.namespace, "name": name, "uid": uid}
        ledger.audit.note(sender(), "approve", job.reason, job.cluster, **about)
        ledger.shelves.approvals.put(uid, sender(), LIFETIME)
        ledger.brakes.note_release()
        ledger.controls.wake([State.HELD], lambda each: each.target == job.target)
        print(printable(f"Approved Shoot {job.event.namespace}/{name} ({uid}). It is checked again first."))
        _say_what_is_left(ledger)


def _say_what_is_left(ledger: "Ledger") -> None:
    from producers.cli.output import note

    for cluster, why in ledger.brakes.pauses().items():
        note(f"Still {why} ({'every cluster' if cluster == '*' else cluster})")
    for budget in ledger.brakes.breakers():
        note(f"The {budget} breaker is still tripped: `deadhead resume --budget {budget}` clears it.")
    if not ledger.roster.workers():
        note("No worker is running: start one, or repeat the command whose work was held.")
