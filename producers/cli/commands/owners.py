"""The commands `postpone`, `approve` and `reject`, by which people decide on a deletion that lies ahead."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from deadhead.base.errors import DeadheadError, InvalidInput, NotFound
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
    app,
)

if TYPE_CHECKING:
    from deadhead.ledger import Ledger
    from deadhead.operations.subjects import Subject
    from deadhead.schema.events import Event

WRITE_TIMEOUT = 15
"""The seconds that `reject` waits for a worker to write the rejection on its object. The rejection holds regardless."""
BARE_NAME_HINT = "A bare name means a shoot. Write any other object as KIND/NAME, such as namespace/preview-12."

Names = Annotated[list[str], typer.Argument(metavar="KIND/NAME...", help="A bare name is that of a shoot.")]
Uid = Annotated[str | None, typer.Option("--uid", help="Refuse unless the object has this UID.")]
Version = Annotated[
    int | None, typer.Option("--version", min=0, help="Refuse unless it still has this version, as it was shown.")
]


@app.command(epilog="Example: deadhead postpone deployment/web -n preview-12 --for 3d")
def postpone(
    name: Annotated[str, typer.Argument(metavar="KIND/NAME", help="The object, as in deployment/web.")],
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
    from deadhead.operations.via_worker import Delay, postponement_event
    from producers.cli.fleet import load_snapshot
    from producers.cli.output import DRY_RUN_MODE, exit_with_results, note
    from producers.cli.session import open_session

    snapshot = load_snapshot()
    [subject] = _parse_subjects([name], namespace, cluster, uid, version)
    flags_given = [length is not None, until is not None, cancel]
    if flags_given.count(True) != 1:
        raise InvalidInput("give exactly one of --for, --until and --cancel")

    # A postponement is a mark on the object, so it takes a worker to write it.
    with open_session(snapshot) as session, _explaining_bare_names([name]):
        event = postponement_event(session.ledger, snapshot.policy, subject, Delay(length, until, cancel, reason))
        report = session.run([event], timeout)
    if not snapshot.policy.enforcing:
        note(DRY_RUN_MODE)
    if "/" not in name and any(result.outcome == "failed" for result in report.results):
        note(BARE_NAME_HINT)
    exit_with_results(report.results, report.errors, output)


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
    from producers.cli.connection import open_ledger, sender_name
    from producers.cli.views.holds import note_if_no_worker, note_remaining_holds

    with open_ledger() as ledger, _explaining_bare_names(name):
        subjects = _parse_subjects(name, namespace, cluster, uid, version)
        for entry in approvals.approve(ledger, sender_name(), subjects, reason):
            print(printable(f"Approved {entry.subject} ({entry.uid}). It is checked again first."))
        note_remaining_holds(ledger)
        note_if_no_worker(ledger)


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
    from producers.cli.connection import open_ledger, sender_name

    with open_ledger() as ledger, _explaining_bare_names(name):
        subjects = _parse_subjects(name, namespace, cluster, uid, version)
        rejected = approvals.reject(ledger, sender_name(), subjects, reason)
        for entry in rejected:
            print(printable(f"Rejected the deletion of {entry.subject} ({entry.uid}). `deadhead approve` lifts that."))
        _write_rejections(ledger, [approvals.rejection_event(entry) for entry in rejected])


def _write_rejections(ledger: "Ledger", events: list["Event"]) -> None:
    """Have a worker write the rejections on their objects, and wait for that. If none is running, start one.

    The rejections are in the ledger already and hold from there, so a failure here is only noted.
    """
    from producers.cli.connection import sender_name
    from producers.cli.fleet import load_snapshot
    from producers.cli.output import note
    from producers.cli.session import await_events, open_session

    try:
        if ledger.processes.workers():
            event_ids = [ledger.send(event, sender_name(), fresh=True) for event in events]
            report = await_events(ledger, event_ids, WRITE_TIMEOUT)
        else:
            with open_session(load_snapshot()) as session:
                report = session.run(events, WRITE_TIMEOUT)
        failures = [result.reason for result in report.results if result.outcome == "failed"]
        problems = report.errors + failures
    except DeadheadError as error:
        problems = [str(error)]

    if problems:
        note(f"The rejection holds, but is not written on the object yet: {problems[0]}")


@contextmanager
def _explaining_bare_names(names: list[str]) -> Iterator[None]:
    """Say what a bare name means if an object is not found, as the user may have forgotten its kind."""
    try:
        yield
    except NotFound as error:
        if all("/" in name for name in names):
            raise
        raise NotFound(f"{error}. {BARE_NAME_HINT}") from None


def _parse_subjects(
    names: list[str], namespace: str | None, cluster: str | None, uid: str | None, version: int | None
) -> list["Subject"]:
    """Parse the KIND/NAME arguments. A bare name is that of a shoot, and a repeated one counts once."""
    from deadhead.operations.subjects import Subject

    if uid is not None and (len(names) > 1 or not uid.strip()):
        raise InvalidInput("--uid takes one UID, and goes with one object")
    if version is not None and len(names) > 1:
        raise InvalidInput("--version goes with one object")

    subjects = []
    for name in dict.fromkeys(names):
        kind_and_name = name if "/" in name else f"shoot/{name}"
        subject = Subject.parse(kind_and_name, namespace, cluster, uid)
        subjects.append(replace(subject, version=version))
    return subjects
