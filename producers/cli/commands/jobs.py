"""jobs, retry and cancel."""

from typing import Annotated

import typer

from deadhead.errors import InvalidInput
from producers.cli.app import ClusterOption, Format, Output, app

Ids = Annotated[list[str] | None, typer.Argument(metavar="ID...", help="Ids of jobs, or of events on the stream.")]


@app.command(epilog="Example: deadhead jobs --state parked")
def jobs(
    any_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Show just this job, or what came of this event.")
    ] = None,
    states: Annotated[
        list[str] | None,
        typer.Option(
            "--state",
            help="queued, running, retrying, waiting, sleeping, held, stuck, parked, finished or cancelled. "
            "Repeatable. [default: all that have not ended]",
        ),
    ] = None,
    cluster: ClusterOption = None,
    output: Output = Format.TABLE,
) -> None:
    """List jobs and dead-lettered events, or show one."""
    from producers.cli import listing
    from producers.cli.session import open_ledger

    chosen = listing.parse_states(states)
    with open_ledger() as ledger:
        if any_id is None:
            listing.show_jobs(ledger, chosen, cluster, output)
        else:
            listing.show_one(ledger, any_id, output)


@app.command(epilog="Example: deadhead retry --parked")
def retry(ids: Ids = None, parked: Annotated[bool, typer.Option("--parked", help="Every parked job.")] = False) -> None:
    """Start a job again now with fresh attempts, or send a dead-lettered event again."""
    from deadhead.events import parse_event
    from deadhead.ledger.job import Origin, State
    from producers.cli.listing import unknown
    from producers.cli.session import open_ledger, sender

    if not ids and not parked:
        raise InvalidInput("give the id of a job or an event, or --parked")
    with open_ledger() as ledger:
        letters = {letter.id: letter for letter in ledger.stream.dead_letters()}
        for any_id in [*(ids or ()), *(job.id for job in ledger.jobs.having(State.PARKED) if parked)]:
            if letter := letters.get(any_id):
                event = parse_event(letter.json)
                print(f"Sent again as event {ledger.stream.append(event, sender())}")
                ledger.stream.drop_dead_letter(any_id)
                continue
            found = [job for job in map(ledger.jobs.get, ledger.jobs_of(any_id)) if job]
            if not found:
                raise unknown(any_id)
            if all(job.state.ended for job in found):
                raise InvalidInput(f"{any_id} has ended: submit its event again")
            for job in found:
                if not job.state.ended:
                    ledger.controls.retry(job.id, Origin(sender=sender(), fresh=True))
                    print(f"Retrying job {job.id}")


@app.command(epilog="Example: deadhead cancel 4f7a39c387fe3ec54ebf")
def cancel(ids: Ids = None) -> None:
    """Stop a job and take back what it has set, or discard a dead-lettered event.

    A later event starts the work anew. To keep an object for good, annotate it deadhead.io/keep=true.
    """
    from producers.cli.listing import unknown
    from producers.cli.session import open_ledger, sender

    if not ids:
        raise InvalidInput("give the id of a job or an event")
    with open_ledger() as ledger:
        letters = {letter.id for letter in ledger.stream.dead_letters()}
        for any_id in ids:
            if any_id in letters:
                ledger.stream.drop_dead_letter(any_id)
                print(f"Discarded event {any_id}")
            elif ledger.controls.cancel(any_id, sender()) or ledger.cancel(any_id, sender()):
                print(f"Cancelled {any_id}")
            elif ledger.jobs.get(any_id) or ledger.status(any_id, brief=True):
                print(f"{any_id} had ended already")
            else:
                raise unknown(any_id)
