"""The pages by which a person acts.

Each act has two routes under one path. The GET, named `ask_to_...`, says what will happen and shows a form. The POST
of that form does it, leaves a message in the session, and redirects to the page that the person came from. That page
shows the message.

An act holds only for what was shown. So a form carries the UID of its object and the version of the record, the pause
or the trip. It also carries a random value, `once`, by which a form that is sent twice acts only once.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Response
from starlette.datastructures import QueryParams

from deadhead.base.errors import InvalidInput, NotFound, StaleVersion
from deadhead.base.text import counted
from deadhead.base.times import parse_duration
from deadhead.ledger.results import Status
from deadhead.operations import approvals, holds, jobs, objects, overview, via_worker
from deadhead.operations.objects import Entry, entry_of
from deadhead.operations.subjects import Subject
from deadhead.operations.via_worker import Delay
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.results import Outcome, tally
from producers.api.callers import Right
from producers.api.jobs import status as job_status
from producers.api.permissions import authorize_object, authorize_whole_cluster
from producers.api.restoring import restore_event_for
from producers.console.pages import ObjectLink
from producers.console.rendering import PageRoute, link, safe_page, see_other
from producers.console.sessions import CurrentVisit, FlashMessage, VerifiedForm, Visit

WORKER_TIMEOUT = 10
"""How many seconds a form waits for a worker to carry out its event, before it says that the event is queued."""
RESULTS_IN_A_MESSAGE = 3
"""The message after an act quotes this many of a worker's errors and results, and counts the rest."""
MAX_VERSION_DIGITS = 19
"""No version is longer. `int` would raise an error for a text of thousands of digits."""

router = APIRouter(route_class=PageRoute)


@router.get("/postpone")
def ask_to_postpone(visit: CurrentVisit, link: Annotated[ObjectLink, Query()]) -> Response:
    visit.require("postpone")
    policy = visit.service.policy
    subject = authorize_object(visit.caller, _subject_with_uid(link), policy)
    records = objects.records_matching(visit.service.ledger, subject, visit.caller.covers)
    entry = entry_of(records[0]) if records else None
    return visit.page("postpone", subject=subject, entry=entry, limit=policy.max_postpone)


@router.post("/postpone")
def postpone(visit: CurrentVisit, form: VerifiedForm) -> Response:
    def act() -> FlashMessage:
        service = visit.service
        subject = authorize_object(visit.caller, _subject_in(form), service.policy)
        subject = replace(subject, version=_version_in(form))
        reason = form.get("reason", "")
        if form.get("cancel"):
            delay = Delay(cancel=True, reason=reason)
        else:
            delay = Delay(length=form.get("for", ""), reason=reason)
        event = via_worker.postponement_event(service.ledger, service.policy, subject, delay, visit.caller.covers)
        _, status = _send_and_wait(visit, event, subject)
        return _message_for(status)

    return _act_once(visit, form, "postpone", act)


@router.get("/approve")
def ask_to_approve(visit: CurrentVisit, uid: Annotated[list[str], Query()] = []) -> Response:  # noqa: B006
    return visit.page("decide", verb="approve", entries=_selected_entries(visit, uid))


@router.post("/approve")
def approve(visit: CurrentVisit, form: VerifiedForm) -> Response:
    return _act_once(visit, form, "approve", lambda: _decide(visit, form, approvals.approve, "Approved"))


@router.get("/reject")
def ask_to_reject(visit: CurrentVisit, uid: Annotated[list[str], Query()] = []) -> Response:  # noqa: B006
    return visit.page("decide", verb="reject", entries=_selected_entries(visit, uid))


@router.post("/reject")
def reject(visit: CurrentVisit, form: VerifiedForm) -> Response:
    return _act_once(visit, form, "approve", lambda: _decide(visit, form, approvals.reject, "Rejected"))


class RestoreLink(ObjectLink):
    """The query of the restore form."""

    preview: bool = False
    """Have a worker make a dry run first, and show its results."""


@router.get("/restore")
def ask_to_restore(visit: CurrentVisit, query: Annotated[RestoreLink, Query()]) -> Response:
    visit.require("operate")
    subject = authorize_object(visit.caller, _subject_with_uid(query))
    preview = None
    if query.preview and visit.service.ledger.processes.workers():
        event = restore_event_for(visit.service.ledger, visit.caller, subject, dry_run=True)
        _, preview = _send_and_wait(visit, event, subject)
    return visit.page("restore", subject=subject, is_previewed=query.preview, preview=preview)


@router.post("/restore")
def restore(visit: CurrentVisit, form: VerifiedForm) -> Response:
    """Restore an object. If one sentence cannot tell the whole result, go on to the page that follows the restore."""
    results_page = ""

    def act() -> FlashMessage:
        nonlocal results_page
        subject = authorize_object(visit.caller, _subject_in(form))
        event = restore_event_for(visit.service.ledger, visit.caller, subject, dry_run=False)
        event_id, status = _send_and_wait(visit, event, subject)
        if not (status and status.state.ended and len(status.results) <= 1):
            results_page = link("restoration", id=event_id, back=safe_page(form.get("back", "")))
        return _restore_message(subject, status)

    way_back = _act_once(visit, form, "operate", act)
    return see_other(results_page) if results_page else way_back


@router.get("/restoration")
def restoration_page(visit: CurrentVisit, id: str) -> Response:
    return visit.page("restoration", status_of_restore=job_status(visit.service, visit.caller, id))


@router.get("/pause")
def ask_to_pause(visit: CurrentVisit, cluster: str | None = None) -> Response:
    visit.require("operate")
    authorize_whole_cluster(visit.caller, cluster)
    return visit.page("pause", cluster=cluster)


@router.post("/pause")
def pause(visit: CurrentVisit, form: VerifiedForm) -> Response:
    def act() -> FlashMessage:
        ledger = visit.service.ledger
        cluster = form.get("cluster")
        authorize_whole_cluster(visit.caller, cluster)
        holds.require_known_cluster(ledger, visit.service.policy, cluster)
        typed_length = form.get("for", "").strip()
        length = parse_duration(typed_length) if typed_length else None
        until = holds.pause_end_time(ledger, length, until=None)
        text = holds.pause_replicated(ledger, visit.caller.name, cluster, form.get("reason", ""), until)
        return FlashMessage.success(text)

    return _act_once(visit, form, "operate", act)


@router.get("/resume")
def ask_to_resume(
    visit: CurrentVisit, cluster: str | None = None, budget: str | None = None, version: int | None = None
) -> Response:
    """Show the hold with that version or, if the link has none, the last hold on that cluster and budget."""
    visit.require("operate")
    authorize_whole_cluster(visit.caller, cluster)
    holds_there = [
        hold
        for hold in overview.list_holds(visit.service.ledger, visit.service.policy, visit.caller)
        if hold.can_be_lifted and hold.cluster == cluster and hold.budget == budget
    ]
    candidates = [hold for hold in holds_there if version in (None, hold.version)]
    if not candidates:
        raise NotFound("That pause or trip no longer stands. The overview shows what holds work now.")
    return visit.page("resume", hold=candidates[-1], other_holds=len(holds_there) - 1)


@router.post("/resume")
def resume(visit: CurrentVisit, form: VerifiedForm) -> Response:
    def act() -> FlashMessage:
        cluster = form.get("cluster")
        authorize_whole_cluster(visit.caller, cluster)
        version = _version_in(form)
        if version is None:
            raise InvalidInput("The form does not say which pause or trip was shown: open it again from the overview.")
        asked = holds.ResumeOptions(cluster=cluster, budget=form.get("budget"), version=version)
        resumed = holds.resume(visit.service.ledger, visit.caller.name, asked)
        woken_jobs = counted(resumed.woken_jobs, "held job")
        return FlashMessage.success(f"{resumed.message}; {woken_jobs} will be checked again.")

    return _act_once(visit, form, "operate", act)


@router.get("/retry")
def ask_to_retry(visit: CurrentVisit, id: str) -> Response:
    return _ask_about_job(visit, "retry", id)


@router.post("/retry")
def retry(visit: CurrentVisit, form: VerifiedForm) -> Response:
    def act() -> FlashMessage:
        caller = visit.caller
        texts = jobs.retry(visit.service.ledger, caller.name, form.get("id", ""), form.get("reason", ""), caller.covers)
        return FlashMessage.success("; ".join(texts))

    return _act_once(visit, form, "operate", act)


@router.get("/cancel")
def ask_to_cancel(visit: CurrentVisit, id: str) -> Response:
    return _ask_about_job(visit, "cancel", id)


@router.post("/cancel")
def cancel(visit: CurrentVisit, form: VerifiedForm) -> Response:
    def act() -> FlashMessage:
        caller = visit.caller
        text = jobs.cancel(visit.service.ledger, caller.name, form.get("id", ""), form.get("reason", ""), caller.covers)
        return FlashMessage.success(text)

    return _act_once(visit, form, "operate", act)


def _act_once(visit: Visit, form: QueryParams, right: Right, act: Callable[[], FlashMessage]) -> Response:
    """Call `act` unless this form has been acted on before, and send the person back to where they came from.

    A form is not acted on twice however things have changed since, so a reload cannot undo someone else's later act.
    """
    visit.require(right)
    sessions = visit.service.ledger.sessions
    form_id = form.get("once", "")
    redirect = see_other(safe_page(form.get("back", "")))

    if not sessions.use_form(visit.session, form_id):
        # After a double click, the first click's message says more than this one, and so is not replaced.
        repeated = FlashMessage.success("That had been sent already, and was not done again.")
        sessions.leave_message(visit.session, *repeated, replace=False)
        return redirect

    try:
        sessions.leave_message(visit.session, *act())
    except StaleVersion as error:
        # The page that the person goes back to shows how things stand now.
        problem = str(error)
        sessions.leave_message(visit.session, *FlashMessage.failure(problem[0].upper() + problem[1:]))
    except Exception:
        # The person gets an error page, and may go back to correct the form and send it again.
        sessions.free_form(visit.session, form_id)
        raise
    return redirect


def _send_and_wait(visit: Visit, event: Event, subject: Subject) -> tuple[str, Status | None]:
    """Send an event, and wait a moment for a worker to carry it out. Return the event's id and its status."""
    ledger = visit.service.ledger
    event_id = visit.service.send(visit.caller, event, subject.place)
    timeout = WORKER_TIMEOUT if ledger.processes.workers() else 0
    return event_id, via_worker.wait_for_worker(ledger, event_id, timeout)


def _restore_message(subject: Subject, status: Status | None) -> FlashMessage:
    """Say how a restore went. Failures come first, and a restore that is only queued has not failed."""
    if not (status and status.settled):
        return FlashMessage.success(f"The restore of {subject} is not finished yet. This page follows it.")

    failed = [result for result in status.results if result.outcome is Outcome.FAILED]
    failures = [*status.errors, *(f"{result.subject} failed: {result.reason}" for result in failed)]
    held = [result for result in status.results if result.outcome is Outcome.HELD]
    if not failures and not held and len(status.results) <= 1:
        return _message_for(status)

    sentences = failures[:RESULTS_IN_A_MESSAGE]
    if len(failures) > RESULTS_IN_A_MESSAGE:
        sentences.append(counted(len(failures) - RESULTS_IN_A_MESSAGE, "more failure"))
    if held:
        sentences.append(f"The restore of {subject} is {held[0].reason}")
    elif len(status.results) > 1:
        sentences.append(f"The restore of {subject}: {tally(status.results)}")
    return FlashMessage(not failures, ". ".join(sentences))


def _message_for(status: Status | None) -> FlashMessage:
    """Say how the work of an event about one object went."""
    if not (status and status.settled):
        return FlashMessage.failure("No worker has done this yet. It is queued, and will be done when one can.")

    sentences = [*status.errors, *(f"{result.subject}: {result.reason}" for result in status.results)]
    text = ". ".join(sentences[:RESULTS_IN_A_MESSAGE])
    if len(sentences) > RESULTS_IN_A_MESSAGE:
        text += f" (and {len(sentences) - RESULTS_IN_A_MESSAGE:,} more)"
    is_success = not status.errors and all(result.outcome is Outcome.DONE for result in status.results)
    return FlashMessage(is_success, text)


def _selected_entries(visit: Visit, uids: list[str]) -> list[Entry]:
    """Return the entries of the objects that a person has selected to approve or reject."""
    visit.require("approve")
    if not uids:
        raise InvalidInput("Nothing was selected. Go back, and tick at least one.")
    return approvals.entries_to_decide_on(visit.service.ledger, uids, visit.caller.covers)


def _decide(visit: Visit, form: QueryParams, decide: Callable[..., list[Entry]], past_tense: str) -> FlashMessage:
    """Approve or reject the form's objects, each in the version that the form has shown."""
    entries = _selected_entries(visit, form.getlist("uid"))
    subjects = []
    for entry in entries:
        version = _version_in(form, f"version-{entry.uid}")
        if version is None:
            raise InvalidInput("The form does not say what was shown: open it again from the object's page.")
        subjects.append(Subject(entry.kind, entry.name or "", entry.namespace, entry.cluster, entry.uid, version))

    decide(visit.service.ledger, visit.caller.name, subjects, form.get("reason", ""), visit.caller.covers)
    decided_on = entries[0].subject if len(entries) == 1 else counted(len(entries), "object")
    return FlashMessage.success(f"{past_tense} the deletion of {decided_on}.")


def _ask_about_job(visit: Visit, verb: str, any_id: str) -> Response:
    """Show the form that retries or cancels a job, or a dead letter."""
    visit.require("operate")
    job = visit.service.ledger.jobs.get(any_id)
    if job:
        is_covered = jobs.is_wholly_visible(job, visit.caller.covers)
    else:
        # A dead letter has an event's id, and may be about anything.
        is_event_id = "-" in any_id
        is_covered = is_event_id and visit.caller.is_unlimited
    if not is_covered:
        raise NotFound("There is no such job, or it has objects that your token does not cover.")
    return visit.page("job", verb=verb, id=any_id, job=jobs.job_json(job) if job else None)


def _version_in(form: QueryParams, field: str = "version") -> int | None:
    """Return the version in a field of the form, or None if the field is missing or is no number."""
    text = form.get(field, "")
    is_number = text.isascii() and text.isdecimal() and len(text) <= MAX_VERSION_DIGITS
    return int(text) if is_number else None


def _subject_in(form: QueryParams) -> Subject:
    return _subject_with_uid(validate(ObjectLink, dict(form), "the form"))


def _subject_with_uid(link: ObjectLink) -> Subject:
    """Return the object that a link or a form names. Without a UID, an act could reach a later object of that name."""
    if not link.uid:
        raise InvalidInput(
            "The link does not say which object was shown: open the object's page, and go on from there."
        )
    return link.subject
