"""Retry and cancel, by the id of a job, of an event, or of a dead letter. Each says what it did."""

import time

from deadhead.base.errors import InvalidInput
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import Origin
from deadhead.ledger.stream import DeadLetter
from deadhead.schema.events import parse_event

UNDO_WAIT = 5


def retry(ledger: Ledger, by: str, any_id: str) -> list[str]:
    if letter := _dead_letter(ledger, any_id):
        event_id = ledger.send(parse_event(letter.json), by)
        ledger.stream.drop_dead_letter(any_id)
        return [f"Sent again as event {event_id}"]
    if not (found := [job for job in map(ledger.jobs.get, ledger.jobs_of(any_id)) if job]):
        raise unknown(any_id)
    if not (unfinished := [job for job in found if not job.state.ended]):
        raise InvalidInput(f"{any_id} has ended: submit its event again")
    for job in unfinished:
        ledger.controls.retry(job.id, Origin(sender=by, fresh=True))
    return [f"Retrying job {job.id}" for job in unfinished]


def cancel(ledger: Ledger, by: str, any_id: str) -> str:
    if _dead_letter(ledger, any_id):
        ledger.stream.drop_dead_letter(any_id)
        return f"Discarded event {any_id}"
    if ledger.controls.cancel(any_id, by) or ledger.cancel(any_id, by):
        return f"Cancelled {any_id}{_not_taken_back(ledger, any_id)}"
    if ledger.jobs.get(any_id) or ledger.status(any_id, brief=True):
        return f"{any_id} had ended already"
    raise unknown(any_id)


def _not_taken_back(ledger: Ledger, any_id: str) -> str:
    """Gives a worker a moment to undo what the job had set."""
    ids, deadline = {any_id, *ledger.jobs_of(any_id)}, time.monotonic() + (UNDO_WAIT if ledger.workers.alive() else 0)
    while left := [job for job in map(ledger.jobs.get, ids) if job and not job.state.ended]:
        if (problems := [job.problem for job in left if job.problem]) or time.monotonic() > deadline:
            return f", but what it set is not taken back yet: {problems[0] if problems else 'that waits for a worker'}"
        time.sleep(0.05)
    return ""


def unknown(any_id: str) -> InvalidInput:
    return InvalidInput(
        f"no job or event has the id {any_id!r:.60}; one that has ended is remembered for a day at most"
    )


def _dead_letter(ledger: Ledger, any_id: str) -> DeadLetter | None:
    """Only an event's id has a hyphen."""
    return next((each for each in ledger.stream.dead_letters() if each.id == any_id), None) if "-" in any_id else None
