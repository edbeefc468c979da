"""Lists, retries and cancels jobs.

A parameter named `any_id` takes the id of a job, of an event or of a dead letter, since a person may hold any of them.

A batch can have the objects of several teams. A caller with a limited token is shown their own objects of such a job,
but may retry or cancel the job only if they may see all of its objects.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from deadhead.base.errors import InvalidInput, NotFound
from deadhead.base.times import format_time
from deadhead.kube.objects import object_name
from deadhead.ledger import Ledger
from deadhead.ledger.objects.record import ObjectRecord
from deadhead.ledger.objects.transitions import released
from deadhead.ledger.queue.job import Job, JobKind, Origin, State
from deadhead.ledger.stream import DeadLetter
from deadhead.operations.job_contents import addresses_of, batch_objects, target_of
from deadhead.operations.states import parse_state_names
from deadhead.operations.subjects import Visible, clean_reason, everything
from deadhead.operations.waiting import wait_until_settled
from deadhead.schema.events import parse_event
from deadhead.schema.results import About

UNDO_TIMEOUT = 5
"""How many seconds `cancel` waits for a worker to take back what the cancelled job had set."""
OBJECTS_IN_A_SUBJECT = 3
"""`job_subject` names this many objects of a batch, and counts the rest."""
PAGE_SIZE = 500
"""How many jobs `iter_jobs` reads at a time."""
MAX_READS_PER_PAGE = 5000
"""The most jobs that are read to fill one page. This bounds the cost of a page for a caller who may see few jobs."""

UNFINISHED_STATES = [
    State.PARKED,
    State.STUCK,
    State.HELD,
    State.WAITING,
    State.RETRYING,
    State.RUNNING,
    State.QUEUED,
    State.SLEEPING,
]
"""The states of a job that has not ended, in the order in which jobs are listed: what needs a person comes first."""


class JobPage(NamedTuple):
    """One page of a list of jobs. `page` makes it, and the API and the console show it."""

    jobs: list[dict[str, Any]]
    """The jobs, as `job_json` describes them."""
    next: str | None
    """The `after` that gives the next page, or None if this page is the last."""


def parse_states(names: Sequence[str] | None) -> list[State]:
    """Parse the names of job states. With no names, return the states of all jobs that have not ended."""
    return parse_state_names(names, State) or UNFINISHED_STATES


def page(
    ledger: Ledger, states: Sequence[State], limit: int, after: str = "", visible: Visible = everything
) -> JobPage:
    """Return up to `limit` jobs that follow the position `after`.

    Where few jobs are visible, a page can be short or empty, and yet not be the last.
    """
    # A position is STATE:SCORE:JOB-ID.
    if after and not re.fullmatch(rf"({'|'.join(states)}):[0-9]+(\.[0-9]+)?:[0-9a-f]+", after):
        raise InvalidInput("after: is not the `next` of a list of these states")
    max_reads = max(MAX_READS_PER_PAGE, limit)
    shown_jobs: list[dict[str, Any]] = []
    last_position = after
    for reads, (position, job) in enumerate(ledger.jobs.in_order(states, after)):
        if len(shown_jobs) == limit or reads == max_reads:
            return JobPage(shown_jobs, next=last_position)
        last_position = position
        if shown := job_json(job, visible):
            shown_jobs.append(shown)
    return JobPage(shown_jobs, next=None)


def iter_jobs(
    ledger: Ledger, states: Sequence[State], clusters: Collection[str] | None = None
) -> Iterator[dict[str, Any]]:
    """Yield the jobs of some clusters or of all. Each page is read only when its first job is asked for."""

    def is_in_cluster(_action: str, about: About) -> bool:
        return clusters is None or about.cluster in clusters

    after: str | None = ""
    while after is not None:
        shown_jobs, after = page(ledger, states, PAGE_SIZE, after, is_in_cluster)
        yield from shown_jobs


def job_json(job: Job, visible: Visible = everything) -> dict[str, Any]:
    """Describe a job as the API and `-o json` show it. Return an empty dict if the caller may see nothing of the job.

    Of a batch, only the objects that the caller may see are listed.
    """
    event = job.event
    visible_objects = [about for about in batch_objects(job) if visible(event.action, about)]
    if is_wholly_visible(job, visible):
        reason = job.summary.problem or job.summary.reason
    elif visible_objects:
        # The job's own reason may name someone else's object.
        reason = "its batch also has objects that your token does not cover: explain one of yours"
    else:
        return {}

    # The due time of a running job is only the end of its lease.
    due = format_time(job.due) if job.due and job.state is not State.RUNNING else None
    object_fields = set(About.model_fields) - {"cluster"}
    return {
        "id": job.id,
        "state": job.state,
        "jobKind": job.kind,
        "action": event.action,
        **_main_object(job, visible_objects).identifying_fields(),
        "objects": [about.model_dump(include=object_fields) for about in visible_objects],
        "dryRun": event.dry_run,
        "sender": job.origin.sender,
        "step": job.progress.step or None,
        "attempts": job.progress.attempts,
        "due": due,
        "outcome": job.summary.outcome,
        "reason": reason,
    }


def job_subject(shown: dict[str, Any]) -> str:
    """Say in a few words what a job from `job_json` is about: its object, its batch, or what it sweeps."""
    if shown["name"]:
        return object_name(shown["kind"], shown["namespace"], shown["name"])

    if objects := shown["objects"]:
        first_objects = objects[:OBJECTS_IN_A_SUBJECT]
        subject = ", ".join(object_name(obj["kind"], obj["namespace"], obj["name"]) for obj in first_objects)
        if len(objects) > OBJECTS_IN_A_SUBJECT:
            subject += f" and {len(objects) - OBJECTS_IN_A_SUBJECT:,} more"
        return subject

    if (shown["step"] or "").startswith("notify."):
        return "messages"

    subject = "all"
    if shown["kind"]:
        subject += f" {shown['kind']}"
    if shown["namespace"]:
        subject += f" in {shown['namespace']}"
    return subject


def is_wholly_visible(job: Job, visible: Visible) -> bool:
    """Tell whether the caller may see every object of the job's batch or, if the job has no batch, its target."""
    objects = batch_objects(job) or [target_of(job)]
    return all(visible(job.event.action, about) for about in objects)


def retry(ledger: Ledger, by: str, any_id: str, reason: str = "", visible: Visible = everything) -> list[str]:
    """Start jobs again now with fresh attempts, or send a dead letter again. Return a sentence for each thing done."""
    if dead_letter := _find_dead_letter(ledger, any_id, visible):
        event_id = ledger.send(parse_event(dead_letter.json), by)
        ledger.stream.drop_dead_letter(any_id)
        _audit(ledger, by, "retry", any_id, reason)
        return [f"Sent again as event {event_id}"]

    jobs = _find_jobs(ledger, any_id, visible)
    if not jobs:
        raise unknown_id_error(any_id)
    unfinished = [job for job in jobs if not job.state.ended]
    if not unfinished:
        raise InvalidInput(f"{any_id} has ended: submit its event again")
    _audit(ledger, by, "retry", any_id, reason)
    for job in unfinished:
        ledger.controls.retry(job.id, Origin(sender=by))
    return [f"Retrying job {job.id}" for job in unfinished]


def cancel(ledger: Ledger, by: str, any_id: str, reason: str = "", visible: Visible = everything) -> str:
    """Cancel a job or an event, or discard a dead letter. Return a sentence that says what was done."""
    if _find_dead_letter(ledger, any_id, visible):
        ledger.stream.drop_dead_letter(any_id)
        _audit(ledger, by, "cancel", any_id, reason)
        return f"Discarded event {any_id}"

    # An event that no worker has read has no job to check a token against. Only a caller with no token may go on.
    if not _find_jobs(ledger, any_id, visible) and visible is not everything:
        raise unknown_id_error(any_id)

    if stop(ledger, by, any_id, reason):
        if problem := _wait_for_undo(ledger, any_id):
            return f"Cancelled {any_id}, but what it wrote on the object has not been taken back yet: {problem}"
        return f"Cancelled {any_id}"
    if ledger.jobs.get(any_id) or ledger.status(any_id, brief=True):
        return f"{any_id} had ended already"
    raise unknown_id_error(any_id)


def stop(ledger: Ledger, by: str, any_id: str, reason: str = "") -> bool:
    """Cancel a job or an event, with no check of rights and no waiting. Return False if nothing was left to cancel."""
    # Read the jobs first, because a job that has ended no longer knows its batch.
    jobs = ledger.jobs.get_all(ledger.jobs_of(any_id))
    # Try the id as a job's, and then as an event's.
    stopped = ledger.controls.cancel(any_id, by) or ledger.cancel(any_id, by)
    if stopped:
        _release_objects(ledger, jobs.values())
        for job in jobs.values():
            ledger.postponements.abandon(job.event)
        _audit(ledger, by, "cancel", any_id, reason)
    return stopped


def unknown_id_error(any_id: str) -> NotFound:
    """Make the error for an id that Redis does not know, or that the caller may not see."""
    return NotFound(f"no job or event has the id {any_id!r:.60}; one that has ended is remembered for a day at most")


def _main_object(job: Job, objects: list[About]) -> About:
    """Return what a job is listed under. That is its target, except that a batch of one stands for its object."""
    if job.kind is JobKind.SUBTASK and len(objects) == 1:
        return objects[0]
    return target_of(job)


def _find_jobs(ledger: Ledger, any_id: str, visible: Visible) -> list[Job]:
    """Return the id's job and the jobs that it has started. Return none unless the caller may see all of them."""
    jobs = [job for job in map(ledger.jobs.get, ledger.jobs_of(any_id)) if job]
    return jobs if all(is_wholly_visible(job, visible) for job in jobs) else []


def _find_dead_letter(ledger: Ledger, any_id: str, visible: Visible) -> DeadLetter | None:
    is_event_id = "-" in any_id
    if not is_event_id:
        return None
    # An event that could not be read may be about anything, so only a caller with no limits may see it.
    if not visible("*", About(cluster="*", kind="")):
        return None
    return next((letter for letter in ledger.stream.dead_letters() if letter.id == any_id), None)


def _audit(ledger: Ledger, by: str, verb: str, any_id: str, reason: str) -> None:
    """Write a person's retry or cancellation to the audit log, under the job's object if there is a job."""
    status = ledger.status(any_id, brief=True)
    job_id = status.job if status and status.job else any_id
    job = ledger.jobs.get(job_id)

    evidence = f"{job.event.action} job {job.id}" if job else f"event {any_id}"
    if reason := clean_reason(reason):
        evidence += f": {reason}"
    if job:
        ledger.audit.note(by, verb, evidence, job=job.id, **_main_object(job, batch_objects(job)).identifying_fields())
    else:
        ledger.audit.note(by, verb, evidence)


def _wait_for_undo(ledger: Ledger, any_id: str) -> str:
    """Give a worker a moment to take back what cancelled jobs had set. Return why that is not done, or "" if it is."""
    job_ids = ledger.jobs_of(any_id)
    timeout = UNDO_TIMEOUT if ledger.processes.workers() else 0
    wait_until_settled(ledger, list(job_ids), timeout)

    unfinished = [job for job in ledger.jobs.get_all(job_ids).values() if not job.state.ended]
    if not unfinished:
        return ""
    problems = (job.summary.problem for job in unfinished if job.summary.problem)
    return next(problems, "that waits for a worker")


def _release_objects(ledger: Ledger, cancelled_jobs: Collection[Job]) -> None:
    """End the plans that cancelled jobs were waiting with. Otherwise the next look would start the same work again."""
    job_ids = {job.id for job in cancelled_jobs}
    names = [(job.cluster, address.namespace, address.name) for job in cancelled_jobs for address in addresses_of(job)]
    uids = [record.place.uid for record in ledger.objects.named(names)]

    def release(record: ObjectRecord, now: float) -> ObjectRecord | None:
        return released(record, now) if record.job in job_ids else record

    ledger.objects.edit(uids, release)
