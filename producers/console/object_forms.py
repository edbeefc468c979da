"""The forms that postpone, approve and reject deletions, of one object or of several. `acting` explains forms.

Their links name objects by UID. The link for a postponement may instead name one object as its page's link does, and
that object need not have a record.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from deadhead.base.errors import InvalidInput, NotFound, StaleVersion
from deadhead.base.text import counted
from deadhead.base.times import format_time, parse_duration
from deadhead.fleet.owners import qualified_kind
from deadhead.ledger.results import Status
from deadhead.operations import approvals, via_worker
from deadhead.operations.object_view import records_named
from deadhead.operations.objects import Entry, entry_of
from deadhead.operations.subjects import Subject, clean_reason
from deadhead.operations.via_worker import CHANGES_NOTHING, Delay, postponement_problem
from deadhead.schema.fields import validate
from producers.api.permissions import authorize_object
from producers.console.acting import Form, act_once, go_back, has_succeeded, message_for, wait_for_workers
from producers.console.buttons import RIGHT_BY_VERB, Verb, applies
from producers.console.object_pages import ObjectLink, covers_any_owner_at
from producers.console.rendering import PageRoute
from producers.console.sessions import CurrentVisit, FlashMessage, VerifiedForm, Visit
from producers.console.typed_values import InvalidField, blaming, parse_end_of_day, parse_number

MAX_SELECTED = 200
"""One form acts on at most this many objects."""
NOTHING_SELECTED = "Nothing was selected. Tick at least one row first."
NOT_THERE = "That object has gone, no longer has a time to go, or is not among those that you may act on."

router = APIRouter(route_class=PageRoute)


class Selection(NamedTuple):
    """The objects that a link or a form names, as they stand now. `_selection_in` makes it."""

    entries: list[Entry]
    missing_count: int = 0
    """How many of the objects have gone. Those that the caller does not cover count alike."""
    unrecorded: Subject | None = None
    """The one object that is named, if it has no record."""


@router.get("/postpone")
def ask_to_postpone(visit: CurrentVisit, request: Request) -> Response:
    return _ask("postpone", Form(visit, request.query_params))


@router.post("/postpone")
def postpone(visit: CurrentVisit, form: VerifiedForm) -> Response:
    return act_once(visit, form, "postpone", lambda: _postpone(visit, form), partial(_show_form, "postpone"))


@router.get("/approve")
def ask_to_approve(visit: CurrentVisit, request: Request) -> Response:
    return _ask("approve", Form(visit, request.query_params))


@router.post("/approve")
def approve(visit: CurrentVisit, form: VerifiedForm) -> Response:
    return act_once(visit, form, "approve", lambda: _decide("approve", visit, form), partial(_show_form, "approve"))


@router.get("/reject")
def ask_to_reject(visit: CurrentVisit, request: Request) -> Response:
    return _ask("reject", Form(visit, request.query_params))


@router.post("/reject")
def reject(visit: CurrentVisit, form: VerifiedForm) -> Response:
    return act_once(visit, form, "approve", lambda: _decide("reject", visit, form), partial(_show_form, "reject"))


def _ask(verb: Verb, form: Form) -> Response:
    form.visit.require(RIGHT_BY_VERB[verb])
    try:
        return _show_form(verb, form)
    except NotFound:
        raise
    except InvalidInput as error:
        # The list that the person has come from is where they can choose again.
        return go_back(form.visit, form.fields, FlashMessage.failure(str(error)))


def _show_form(verb: Verb, form: Form) -> Response:
    """Show the form for those of the selected objects to which the act applies."""
    selection = _selection_in(verb, form.visit, form.fields)
    entries = [entry for entry in selection.entries if applies(verb, entry)]
    left_out = [entry for entry in selection.entries if not applies(verb, entry)]
    if len(left_out) == 1 and not entries:
        raise InvalidInput(f"There is nothing to {verb}: {left_out[0].subject} is {left_out[0].state}.")
    if left_out and not entries:
        states = " or ".join(sorted({entry.state for entry in left_out}))
        raise InvalidInput(f"There is nothing to {verb}: each of those objects is {states}.")
    return form.page(
        "postpone" if verb == "postpone" else "decide",
        verb=verb,
        entries=entries,
        left_out=left_out,
        missing_count=selection.missing_count,
        unrecorded=selection.unrecorded,
        limit=form.visit.service.policy.max_postpone,
    )


def _selection_in(verb: Verb, visit: Visit, fields: QueryParams) -> Selection:
    """Find the objects that the fields name. Fail in one and the same way if none exists, or if none is covered."""
    if verb == "postpone" and "name" in fields:
        return _named_object(visit, validate(ObjectLink, dict(fields), "the link"))

    uids = list(dict.fromkeys(fields.getlist("uid")))
    if not uids:
        raise InvalidInput(NOTHING_SELECTED)
    if len(uids) > MAX_SELECTED:
        raise InvalidInput(f"Select at most {MAX_SELECTED} objects at a time.")
    records = visit.service.ledger.objects.get_all(uids).values()
    prices = visit.service.prices
    entries = [
        entry_of(record, prices)
        for record in records
        if record.state and visit.caller.covers(record.place.action, record.about())
    ]
    if not entries:
        raise NotFound(NOT_THERE)
    return Selection(entries, missing_count=len(uids) - len(entries))


def _named_object(visit: Visit, link: ObjectLink) -> Selection:
    subject = authorize_object(visit.caller, link.subject, visit.service.policy)
    if records := records_named(visit.service.ledger, subject, visit.caller.covers):
        return Selection([entry_of(records[0], visit.service.prices)])
    # Without a UID, the act could reach a later object of that name. Without a record, the owner is unknown.
    if not (subject.uid and covers_any_owner_at(visit.caller, subject)):
        raise NotFound(NOT_THERE)
    return Selection([], unrecorded=subject)


def _subjects_as_shown(verb: Verb, visit: Visit, form: QueryParams) -> list[Subject]:
    """Return the form's objects, each with the version of its record that the form has shown."""
    selection = _selection_in(verb, visit, form)
    if selection.missing_count:
        raise StaleVersion("nothing was done, since not all of the objects that were shown are still there")
    if selection.unrecorded:
        return [selection.unrecorded]

    subjects = []
    for entry in selection.entries:
        version = parse_number(form.get(f"version-{entry.uid}", ""))
        if version is None:
            raise InvalidInput("nothing was done, since the form did not say what it had shown: check it again")
        kind = qualified_kind({"apiVersion": entry.api_version, "kind": entry.kind})
        subjects.append(Subject(kind, entry.name or "", entry.namespace, entry.cluster, entry.uid, version))
    return subjects


def _decide(verb: Verb, visit: Visit, form: QueryParams) -> FlashMessage:
    subjects = _subjects_as_shown(verb, visit, form)
    reason = form.get("reason", "")
    if verb == "reject" and not reason.strip():
        raise InvalidField("reason", "a rejection needs a reason")

    decide = approvals.approve if verb == "approve" else approvals.reject
    entries = decide(visit.service.ledger, visit.caller.name, subjects, reason, visit.caller.covers)
    decided_on = entries[0].subject if len(entries) == 1 else counted(len(entries), "object")
    past_tense = "Approved" if verb == "approve" else "Rejected"
    return FlashMessage.success(f"{past_tense} the deletion of {decided_on}.")


def _postpone(visit: Visit, form: QueryParams) -> FlashMessage:
    service = visit.service
    policy = service.policy
    subjects = _subjects_as_shown("postpone", visit, form)
    delay = replace(_delay_in(visit, form), reason=clean_reason(form.get("reason", "")))

    # Every event is made before any is sent, so that one object which has changed stops them all.
    events = [
        via_worker.postponement_event(service.ledger, policy, subject, delay, visit.caller.covers)
        for subject in subjects
    ]
    event_ids = [
        service.send(visit.caller, event, subject.place) for event, subject in zip(events, subjects, strict=True)
    ]
    return _postponement_message(delay, wait_for_workers(visit, event_ids))


def _delay_in(visit: Visit, form: QueryParams) -> Delay:
    """Read the date or the period. A date includes its whole day."""
    if form.get("cancel"):
        return Delay(cancel=True)
    day = form.get("until", "").strip()
    period = form.get("for", "").strip()
    if day and period:
        raise InvalidField("for", "give a date or a period, and not both")
    if not (day or period):
        raise InvalidField("until", "give a date or a period")

    now = visit.service.ledger.store.now()
    limit = visit.service.policy.max_postpone
    with blaming("until" if day else "for"):
        end = parse_end_of_day(day, form.get("zone", "")) if day else now + parse_duration(period)
        if problem := postponement_problem(end - now, limit):
            raise InvalidInput(f"{problem}, which is until {format_time(now + limit)}" if end > now else problem)
    return Delay(until=format_time(end)) if day else Delay(length=period)


def _postponement_message(delay: Delay, statuses: list[Status | None]) -> FlashMessage:
    """Say how the postponements went. If a worker has refused them all, raise that, so that the form comes back."""
    settled = [status for status in statuses if status and status.settled]
    failed = [status for status in settled if not has_succeeded(status)]
    if len(failed) == len(statuses):
        raise InvalidInput(message_for(failed).text)
    if len(settled) == len(statuses) == 1:
        return message_for(settled)
    if delay.cancel:
        return FlashMessage.success("The cancellation is queued, and will be done when a worker can.")

    how_long = f"until {delay.until}" if delay.until else f"for {delay.length}"
    sentences = [f"Postponed {counted(len(statuses) - len(failed), 'object')} {how_long}."]
    results = [result for status in settled for result in status.results]
    if unmoved := sum(CHANGES_NOTHING in result.reason for result in results):
        sentences.append(f"That changes nothing for {unmoved:,}, whose time is later anyway.")
    if len(settled) < len(statuses):
        sentences.append("This holds from now on. A worker will write it in the cluster when one can.")
    if failed:
        sentences.append(f"{counted(len(failed), 'other object')} could not be postponed. {message_for(failed).text}")
    return FlashMessage(not failed, " ".join(sentences))
