"""List jobs a page at a time. Retry and cancel them, by the id of a job, an event or a dead letter."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from deadhead.base.errors import InvalidInput, NotFound
from deadhead.base.times import format_time
from deadhead.kube.objects import object_name
from deadhead.ledger import Ledger
from deadhead.ledger.objects.transitions import released
from deadhead.ledger.queue.job import Job, Kind, Origin, State
from deadhead.ledger.stream import DeadLetter
from deadhead.operations.job_contents import addresses_of, named_by
from deadhead.operations.subjects import Visible, everything, given_reason
from deadhead.operations.waiting import wait_until_settled
from deadhead.schema.events import parse_event
from deadhead.schema.fields import nearest
from deadhead.schema.results import About, Outcome

UNDO_WAIT = 5
NAMED = 3
PAGE = 500
READ_FOR_A_PAGE = 5000
UNFINISHED = sorted((each for each in reversed(State) if not each.ended), key=lambda each: each is State.SLEEPING)
"""What needs a person comes first."""


def parse_states(names: Sequence[str] | None) -> list[State]:
    for name in set(names or ()) - set(State):
        raise InvalidInput(f"unknown state {name:.60} ({nearest(name, list(State))})")
    return [State(name) for name in dict.fromkeys(names or ())] or UNFINISHED


def page(
    ledger: Ledger, states: Sequence[State], limit: int, after: str = "", visible: Visible = everything
) -> tuple[list[dict[str, Any]], str | None]:
    """With the `after` of the next page. Where few are visible, a page can be short and yet not the last."""
    if after and not re.fullmatch(rf"({'|'.join(states)}):[0-9]+(\.[0-9]+)?:[0-9a-f]+", after):
        raise InvalidInput("after: is not the `next` of a list of these states")
    found: list[dict[str, Any]] = []
    for read, (position, job) in enumerate(ledger.jobs.in_order(states, after)):
        if len(found) == limit or read == max(READ_FOR_A_PAGE, limit):
            return found, after
        after = position
        if shown := job_json(job, visible):
            found.append(shown)
    return found, None


def listed(ledger: Ledger, states: Sequence[State], cluster: str | None = None) -> Iterator[dict[str, Any]]:
    """Yield the jobs of all pages, as they are asked for."""
    after: str | None = ""
    while after is not None:
        found, after = page(ledger, states, PAGE, after, lambda _, about: cluster in (None, about.cluster))
        yield from found


def job_json(job: Job, visible: Visible = everything) -> dict[str, Any]:
    """Empty if the caller has nothing to do with it. Of a batch it shows the caller's own objects."""
    event, named = job.event, named_by(job)
    own, target = [each for each in named if visible(event.action, each)], job.result(Outcome.DONE, "")
    if not (whole := is_wholly_visible(job, visible)) and not own:
        return {}
    about: About = own[0] if job.kind is Kind.SUBTASK and len(own) == 1 else target
    return {
        "id": job.id,
        "state": job.state,
        "jobKind": job.kind,
        "action": event.action,
        **about.about(),
        "objects": [each.model_dump(include=set(About.model_fields) - {"cluster"}) for each in own],
        "dryRun": event.dry_run,
        "sender": job.origin.sender,
        "step": job.progress.step or None,
        "attempts": job.progress.attempts,
        "due": format_time(job.due) if job.due and job.state is not State.RUNNING else None,
        "outcome": job.summary.outcome,
        "reason": job.summary.problem or job.summary.reason
        if whole
        else "its batch has others' objects too: explain one of yours",
    }


def job_subject(shown: dict[str, Any]) -> str:
    """For people: a job's object, the first ones of its batch, or what it sweeps."""
    if shown["name"]:
        return object_name(shown["kind"], shown["namespace"], shown["name"])
    if objects := shown["objects"]:
        names = ", ".join(object_name(each["kind"], each["namespace"], each["name"]) for each in objects[:NAMED])
        return names + f" and {len(objects) - NAMED:,} more" * (len(objects) > NAMED)
    if (shown["step"] or "").startswith("notify."):
        return "messages"
    return " ".join(filter(None, ("all", shown["kind"], shown["namespace"] and f"in {shown['namespace']}")))


def is_wholly_visible(job: Job, visible: Visible) -> bool:
    return all(visible(job.event.action, each) for each in named_by(job) or [job.result(Outcome.DONE, "")])


def retry(ledger: Ledger, by: str, any_id: str, reason: str = "", visible: Visible = everything) -> list[str]:
    if letter := _dead_letter(ledger, any_id, visible):
        event_id = ledger.send(parse_event(letter.json), by)
        ledger.stream.drop_dead_letter(any_id)
        _note(ledger, by, "retry", any_id, reason)
        return [f"Sent again as event {event_id}"]
    if not (found := _jobs(ledger, any_id, visible)):
        raise unknown(any_id)
    if not (unfinished := [job for job in found if not job.state.ended]):
        raise InvalidInput(f"{any_id} has ended: submit its event again")
    _note(ledger, by, "retry", any_id, reason)
    for job in unfinished:
        ledger.controls.retry(job.id, Origin(sender=by))
    return [f"Retrying job {job.id}" for job in unfinished]


def cancel(ledger: Ledger, by: str, any_id: str, reason: str = "", visible: Visible = everything) -> str:
    if _dead_letter(ledger, any_id, visible):
        ledger.stream.drop_dead_letter(any_id)
        _note(ledger, by, "cancel", any_id, reason)
        return f"Discarded event {any_id}"
    if not _jobs(ledger, any_id, visible) and visible is not everything:
        raise unknown(any_id)
    if stop(ledger, by, any_id, reason):
        return f"Cancelled {any_id}{_not_taken_back(ledger, any_id)}"
    if ledger.jobs.get(any_id) or ledger.status(any_id, brief=True):
        return f"{any_id} had ended already"
    raise unknown(any_id)


def stop(ledger: Ledger, by: str, any_id: str, reason: str = "") -> bool:
    """False if nothing was left to cancel."""
    jobs = ledger.jobs.get_all(ledger.jobs_of(any_id))
    if stopped := ledger.controls.cancel(any_id, by) or ledger.cancel(any_id, by):
        _release_their_objects(ledger, jobs.values())
        _note(ledger, by, "cancel", any_id, reason)
    return stopped


def unknown(any_id: str) -> NotFound:
    return NotFound(f"no job or event has the id {any_id!r:.60}; one that has ended is remembered for a day at most")


def _jobs(ledger: Ledger, any_id: str, visible: Visible) -> list[Job]:
    """It and those that it started, or none unless the caller has to do with all of them."""
    found = [job for job in map(ledger.jobs.get, ledger.jobs_of(any_id)) if job]
    return found if all(is_wholly_visible(each, visible) for each in found) else []


def _note(ledger: Ledger, by: str, verb: str, any_id: str, reason: str) -> None:
    status = ledger.status(any_id, brief=True)
    job = ledger.jobs.get(status.job if status and status.job else any_id)
    about = (
        (
            named_by(job)[0] if job.kind is Kind.SUBTASK and len(named_by(job)) == 1 else job.result(Outcome.DONE, "")
        ).about()
        if job
        else {}
    )
    what = f"{job.event.action} job {job.id}" if job else f"event {any_id}"
    ledger.audit.note(
        by, verb, ": ".join(filter(None, (what, given_reason(reason)))), job=job.id if job else "", **about
    )


def _not_taken_back(ledger: Ledger, any_id: str) -> str:
    """Give a worker a moment to undo what the job had set."""
    ids = ledger.jobs_of(any_id)
    wait_until_settled(ledger, list(ids), UNDO_WAIT if ledger.processes.workers() else 0)
    if not (left := [job for job in ledger.jobs.get_all(ids).values() if not job.state.ended]):
        return ""
    problem = next((job.summary.problem for job in left if job.summary.problem), "that waits for a worker")
    return f", but what it set is not taken back yet: {problem}"


def _release_their_objects(ledger: Ledger, jobs: Collection[Job]) -> None:
    """End the plans that cancelled jobs were waiting with, or the next look would start the same work again."""
    names = [(job.cluster, address.namespace, address.name) for job in jobs for address in addresses_of(job)]
    ids = {job.id for job in jobs}
    uids = [record.place.uid for record in ledger.objects.named(names)]
    ledger.objects.edit(uids, lambda record, now: released(record, now) if record.job in ids else record)


def _dead_letter(ledger: Ledger, any_id: str, visible: Visible) -> DeadLetter | None:
    """Only an event's id has a hyphen. What could not be read may be about anything."""
    if "-" not in any_id or not visible("*", About(cluster="*", kind="")):
        return None
    return next((each for each in ledger.stream.dead_letters() if each.id == any_id), None)
