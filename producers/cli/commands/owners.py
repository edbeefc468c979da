"""postpone, approve and reject: what people say about a deletion that lies ahead."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.text import printable
from producers.cli.app import (
    DEFAULT_TIMEOUT,
    ClusterOption,
    Format,
    NamespaceOption,
    Output,
    PolicyFile,
    Reason,
    Timeout,
    Version,
    app,
)

if TYPE_CHECKING:
    from deadhead.ledger import Ledger
    from deadhead.operations.subjects import Subject
    from deadhead.schema.events import Event

WRITE_TIMEOUT = 15

Names = Annotated[list[str], typer.Argument(metavar="KIND/NAME...", help="A bare name is that of a shoot.")]
Uid = Annotated[str | None, typer.Option("--uid", help="Refuse unless the object has this UID.")]


@app.command(epilog="Example: deadhead postpone deployment/web -n preview-12 --for 3d")
def postpone(
    name: Annotated[str, typer.Argument(metavar="KIND/NAME")],
    length: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="From now, up to owners.maxPostpone.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 2030-01-31T18:00:00Z.")] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Take back its postponement.")] = False,
    namespace: NamespaceOption = None,
    cluster: ClusterOption = None,
    uid: Uid = None,
    version: Version = None,
    reason: Reason = "",
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Keep an object for longer. It is warned again before it goes, and needs a new approval."""
    from deadhead.operations.via_worker import Delay, postponement
    from producers.cli.fleet import load_snapshot
    from producers.cli.output import DRY_RUN_MODE, finish, note
    from producers.cli.session import open_session

    snapshot, [subject] = load_snapshot(), _subjects([name], namespace, cluster, uid, version)
    if (length is not None) + (until is not None) + cancel != 1:
        raise InvalidInput("give exactly one of --for, --until and --cancel")
    with open_session(snapshot) as session:
        event = postponement(session.ledger, snapshot.policy, subject, Delay(length, until, cancel, reason))
        report = session.run([event], timeout)
    if not snapshot.policy.enforcing:
        note(DRY_RUN_MODE)
    finish(report.results, report.errors, output)


@app.command(epilog="Example: deadhead approve dev-1 dev-2 -n garden-dev")
def approve(
    name: Names,
    namespace: NamespaceOption = None,
    cluster: ClusterOption = None,
    uid: Uid = None,
    version: Version = None,
    reason: Reason = "",
) -> None:
    """Let deletions go on, or lift a rejection. It is for that very object, not a later one of its name."""
    from deadhead.operations import approvals
    from producers.cli.connection import open_ledger, sender
    from producers.cli.listing import say_what_is_left

    with open_ledger() as ledger:
        for each in approvals.approve(ledger, sender(), _subjects(name, namespace, cluster, uid, version), reason):
            print(printable(f"Approved {each.subject} ({each.uid}). It is checked again first."))
        say_what_is_left(ledger)


@app.command(epilog='Example: deadhead reject shoot/dev-1 -n garden-dev --reason "still in use"')
def reject(
    name: Names,
    reason: Annotated[str, typer.Option(help="Why. It is shown wherever the object is.")],
    namespace: NamespaceOption = None,
    cluster: ClusterOption = None,
    uid: Uid = None,
    version: Version = None,
) -> None:
    """Refuse a deletion that waits for approval or lies ahead. That stands until `deadhead approve`."""
    from deadhead.operations import approvals
    from producers.cli.connection import open_ledger, sender

    with open_ledger() as ledger:
        rejected = approvals.reject(ledger, sender(), _subjects(name, namespace, cluster, uid, version), reason)
        for entry in rejected:
            print(printable(f"Rejected the deletion of {entry.subject} ({entry.uid}). `deadhead approve` lifts that."))
        _see_them_written(ledger, [approvals.rejection_event(entry) for entry in rejected])


def _see_them_written(ledger: "Ledger", events: list["Event"]) -> None:
    """Wait until the rejections are on their objects. If no worker is running, bring one, as `run` does."""
    from producers.cli.connection import sender
    from producers.cli.fleet import load_snapshot
    from producers.cli.output import note
    from producers.cli.session import await_events, open_session

    try:
        if ledger.processes.workers():
            report = await_events(ledger, [ledger.send(event, sender(), fresh=True) for event in events], WRITE_TIMEOUT)
        else:
            with open_session(load_snapshot()) as session:
                report = session.run(events, WRITE_TIMEOUT)
        problems = [*report.errors, *(result.reason for result in report.results if result.outcome == "failed")]
    except DeadheadError as error:
        problems = [str(error)]
    if problems:
        note(f"The rejection holds, but is not written on the object yet: {problems[0]}")


def _subjects(
    names: list[str], namespace: str | None, cluster: str | None, uid: str | None, version: int | None
) -> list["Subject"]:
    from deadhead.operations.subjects import Subject

    if uid is not None and (len(names) > 1 or not uid.strip()):
        raise InvalidInput("--uid takes one UID, and goes with one object")
    if version is not None and len(names) > 1:
        raise InvalidInput("--version goes with one object")
    return [
        replace(Subject.parse(each if "/" in each else f"shoot/{each}", namespace, cluster, uid), version=version)
        for each in dict.fromkeys(names)
    ]
