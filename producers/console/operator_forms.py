"""The forms that take the right `operate`: restore, pause, resume, retry and cancel. `acting` explains forms."""

from functools import partial

from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from deadhead.base.errors import InvalidInput, NotFound
from deadhead.base.text import counted
from deadhead.base.times import parse_duration
from deadhead.ledger.results import Status
from deadhead.operations import history, holds, jobs, overview
from deadhead.operations.subjects import Subject
from deadhead.schema.fields import validate
from deadhead.schema.results import Outcome, tally
from producers.api.jobs import status as job_status
from producers.api.permissions import authorize_object, authorize_whole_cluster
from producers.api.restoring import restore_event_for
from producers.console.acting import RESULTS_IN_A_MESSAGE, Form, act_once, message_for, wait_for_workers
from producers.console.object_pages import ObjectLink, covers_any_owner_at
from producers.console.rendering import PageRoute, link, safe_page, see_other
from producers.console.sessions import CurrentVisit, FlashMessage, VerifiedForm, Visit
from producers.console.typed_values import blaming, parse_number

router = APIRouter(route_class=PageRoute)


@router.get("/restore")
def ask_to_restore(visit: CurrentVisit, request: Request) -> Response:
    """Show the form. With `preview` in the link, have a worker make a dry run first, and show its results."""
    visit.require("operate")
    return _show_restore(Form(visit, request.query_params))


@router.post("/restore")
def restore(visit: CurrentVisit, form: VerifiedForm) -> Response:
    """Restore an object. If one sentence cannot tell the whole result, go on to the page that follows the restore."""
    results_page = ""

    def act() -> FlashMessage:
        nonlocal results_page
        subject = _deleted_object(visit, form)
        event_id, status = _send_restore(visit, subject, dry_run=False)
        if not (status and status.state.ended and len(status.results) <= 1):
            results_page = link("restoration", id=event_id, back=safe_page(form.get("back", "")))
        return _restore_message(subject, status)

    way_back = act_once(visit, form, "operate", act, _show_restore)
    return see_other(results_page) if results_page else way_back


@router.get("/restoration")
def restoration_page(visit: CurrentVisit, id: str) -> Response:
    return visit.page("restoration", status_of_restore=job_status(visit.service, visit.caller, id))


@router.get("/pause")
def ask_to_pause(visit: CurrentVisit, request: Request) -> Response:
    visit.require("operate")
    return _show_pause(Form(visit, request.query_params))


@router.post("/pause")
def pause(visit: CurrentVisit, form: VerifiedForm) -> Response:
    def act() -> FlashMessage:
        ledger = visit.service.ledger
        cluster = form.get("cluster")
        authorize_whole_cluster(visit.caller, cluster)
        holds.require_known_cluster(ledger, visit.service.policy, cluster)
        with blaming("for"):
            typed_length = form.get("for", "").strip()
            length = parse_duration(typed_length) if typed_length else None
            until = holds.pause_end_time(ledger, length, until=None)
        text = holds.pause_replicated(ledger, visit.caller.name, cluster, form.get("reason", ""), until)
        return FlashMessage.success(text)

    return act_once(visit, form, "operate", act, _show_pause)


@router.get("/resume")
def ask_to_resume(visit: CurrentVisit, request: Request) -> Response:
    visit.require("operate")
    return _show_resume(Form(visit, request.query_params))


@router.post("/resume")
def resume(visit: CurrentVisit, form: VerifiedForm) -> Response:
    def act() -> FlashMessage:
        cluster = form.get("cluster")
        authorize_whole_cluster(visit.caller, cluster)
        version = parse_number(form.get("version", ""))
        if version is None:
            raise InvalidInput("nothing was lifted, since the form did not say which pause or trip it had shown")
        asked = holds.ResumeOptions(
            cluster=cluster, budget=form.get("budget"), owner=form.get("owner"), version=version
        )
        resumed = holds.resume(visit.service.ledger, visit.caller.name, asked)
        woken_jobs = counted(resumed.woken_jobs, "held job")
        return FlashMessage.success(f"{resumed.message}; {woken_jobs} will be checked again.")

    return act_once(visit, form, "operate", act, _show_resume)


@router.get("/retry")
def ask_to_retry(visit: CurrentVisit, request: Request) -> Response:
    visit.require("operate")
    return _show_job("retry", Form(visit, request.query_params))


@router.post("/retry")
def retry(visit: CurrentVisit, form: VerifiedForm) -> Response:
    def act() -> FlashMessage:
        caller = visit.caller
        texts = jobs.retry(visit.service.ledger, caller.name, form.get("id", ""), form.get("reason", ""), caller.covers)
        return FlashMessage.success("; ".join(texts))

    return act_once(visit, form, "operate", act, partial(_show_job, "retry"))


@router.get("/cancel")
def ask_to_cancel(visit: CurrentVisit, request: Request) -> Response:
    visit.require("operate")
    return _show_job("cancel", Form(visit, request.query_params))


@router.post("/cancel")
def cancel(visit: CurrentVisit, form: VerifiedForm) -> Response:
    def act() -> FlashMessage:
        caller = visit.caller
        text = jobs.cancel(visit.service.ledger, caller.name, form.get("id", ""), form.get("reason", ""), caller.covers)
        return FlashMessage.success(text)

    return act_once(visit, form, "operate", act, partial(_show_job, "cancel"))


def _show_restore(form: Form) -> Response:
    visit = form.visit
    subject = _deleted_object(visit, form.fields)
    is_previewed = "preview" in form.fields
    preview = None
    if is_previewed and visit.service.ledger.processes.workers():
        _, preview = _send_restore(visit, subject, dry_run=True)
    return form.page("restore", subject=subject, is_previewed=is_previewed, preview=preview)


def _show_pause(form: Form) -> Response:
    cluster = form.fields.get("cluster") or None
    authorize_whole_cluster(form.visit.caller, cluster)
    return form.page("pause", cluster=cluster)


def _show_resume(form: Form) -> Response:
    """Show the hold with the link's version or, if the link has none, the last hold on that cluster and budget.

    A form that was refused is not shown again with another hold, which a second click would then lift.
    """
    visit = form.visit
    cluster, budget, owner = (form.fields.get(name) or None for name in ("cluster", "budget", "owner"))
    authorize_whole_cluster(visit.caller, cluster)
    holds_there = [
        hold
        for hold in overview.list_holds(visit.service.ledger, visit.service.policy, visit.caller)
        if hold.can_be_lifted and (hold.cluster, hold.budget, hold.owner) == (cluster, budget, owner)
    ]
    candidates = [hold for hold in holds_there if form.fields.get("version") in (None, str(hold.version))]
    if not candidates:
        raise NotFound("That pause or trip no longer stands. The overview shows what holds work now.")
    return form.page("resume", hold=candidates[-1], other_holds=len(holds_there) - 1)


def _show_job(verb: str, form: Form) -> Response:
    """Show the form that retries or cancels a job, or a dead letter."""
    visit = form.visit
    any_id = form.fields.get("id", "")
    job = visit.service.ledger.jobs.get(any_id)
    if job:
        is_covered = jobs.is_wholly_visible(job, visit.caller.covers)
    else:
        # A dead letter has an event's id, and may be about anything.
        is_event_id = "-" in any_id
        is_covered = is_event_id and visit.caller.is_unlimited
    if not is_covered:
        raise NotFound("There is no such job, or it has objects that you may not act on.")
    return form.page("job", verb=verb, id=any_id, job=jobs.job_json(job) if job else None)


def _deleted_object(visit: Visit, fields: QueryParams) -> Subject:
    """Return the object that a link or a form names. Without a UID, a restore could reach another of that name."""
    caller = visit.caller
    subject = authorize_object(caller, validate(ObjectLink, dict(fields), "the link").subject)
    if not subject.uid:
        raise InvalidInput(
            "The link does not say which object was shown: open the object's page, and go on from there."
        )
    if not covers_any_owner_at(caller, subject):
        records = history.as_far_as_readable(history.records_about(visit.service.ledger, subject), problems=[])
        if not any(record.may_have_deleted and caller.covers(record.action, record) for record in records):
            raise NotFound("The history has no deletion of that object among those that you may restore.")
    return subject


def _send_restore(visit: Visit, subject: Subject, *, dry_run: bool) -> tuple[str, Status | None]:
    """Send the event, and wait a moment for a worker to carry it out. Return the event's id and its status."""
    event = restore_event_for(visit.service.ledger, visit.caller, subject, dry_run=dry_run)
    event_id = visit.service.send(visit.caller, event, subject.place)
    [status] = wait_for_workers(visit, [event_id])
    return event_id, status


def _restore_message(subject: Subject, status: Status | None) -> FlashMessage:
    """Say how a restore went. Failures come first, and a restore that is only queued has not failed."""
    if not (status and status.settled):
        return FlashMessage.success(f"The restore of {subject} is not finished yet. This page follows it.")

    failed = [result for result in status.results if result.outcome is Outcome.FAILED]
    failures = [*status.errors, *(f"{result.subject} failed: {result.reason}" for result in failed)]
    held = [result for result in status.results if result.outcome is Outcome.HELD]
    if not failures and not held and len(status.results) <= 1:
        return message_for([status])

    sentences = failures[:RESULTS_IN_A_MESSAGE]
    if len(failures) > RESULTS_IN_A_MESSAGE:
        sentences.append(counted(len(failures) - RESULTS_IN_A_MESSAGE, "more failure"))
    if held:
        sentences.append(f"The restore of {subject} is {held[0].reason}")
    elif len(status.results) > 1:
        sentences.append(f"The restore of {subject}: {tally(status.results)}")
    return FlashMessage(not failures, ". ".join(sentences))
