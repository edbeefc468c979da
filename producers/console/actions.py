"""What a person can do. A GET says what will happen, and the POST of its form does that, once."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Response
from starlette.datastructures import QueryParams

from deadhead.base.errors import InvalidInput, NotFound, StaleVersion
from deadhead.base.text import counted
from deadhead.base.times import parse_duration
from deadhead.operations import approvals, holds, jobs, objects, overview, via_worker
from deadhead.operations.objects import Entry, entry_of
from deadhead.operations.restore import restoration
from deadhead.operations.subjects import Subject
from deadhead.operations.via_worker import Delay
from deadhead.schema.fields import validate
from deadhead.schema.results import Outcome
from producers.api.permissions import require_cluster, require_object
from producers.api.tokens import Right
from producers.console.pages import Named
from producers.console.rendering import PageRoute, safe_page, see_other
from producers.console.sessions import OwnForm, Visit, Visiting

router = APIRouter(route_class=PageRoute)


@router.get("/postpone")
def ask_to_postpone(visit: Visiting, named: Annotated[Named, Query()]) -> Response:
    visit.require("postpone")
    subject = require_object(policy := visit.service.policy, visit.caller, _shown(named))
    entry = next(map(entry_of, objects.named(visit.service.ledger, subject, visit.caller.concerns)), None)
    return visit.page("postpone", subject=subject, entry=entry, limit=policy.max_postpone)


@router.post("/postpone")
def postpone(visit: Visiting, form: OwnForm) -> Response:
    def act() -> tuple[bool, str]:
        service = visit.service
        subject = replace(require_object(service.policy, visit.caller, _named_in(form)), version=_version_in(form))
        reason = form.get("reason", "")
        delay = Delay(cancel=True, reason=reason) if form.get("cancel") else Delay(form.get("for", ""), reason=reason)
        event = via_worker.postponement(service.ledger, service.policy, subject, delay, visit.caller.concerns)
        return _carried_out(visit, service.send(visit.caller, event, subject.place))

    return _once(visit, form, "postpone", act)


@router.get("/approve")
def ask_to_approve(visit: Visiting, uid: Annotated[list[str], Query()] = []) -> Response:  # noqa: B006
    return visit.page("decide", verb="approve", entries=_entries(visit, uid))


@router.get("/reject")
def ask_to_reject(visit: Visiting, uid: Annotated[list[str], Query()] = []) -> Response:  # noqa: B006
    return visit.page("decide", verb="reject", entries=_entries(visit, uid))


@router.post("/approve")
def approve(visit: Visiting, form: OwnForm) -> Response:
    return _once(visit, form, "approve", lambda: _decide(visit, form, approvals.approve, "Approved"))


@router.post("/reject")
def reject(visit: Visiting, form: OwnForm) -> Response:
    return _once(visit, form, "approve", lambda: _decide(visit, form, approvals.reject, "Rejected"))


@router.get("/restore")
def ask_to_restore(visit: Visiting, named: Annotated[Named, Query()]) -> Response:
    visit.require("operate")
    return visit.page("restore", subject=require_object(None, visit.caller, _shown(named)))


@router.post("/restore")
def restore(visit: Visiting, form: OwnForm) -> Response:
    def act() -> tuple[bool, str]:
        subject = require_object(None, visit.caller, _named_in(form))
        event = restoration(visit.service.ledger, subject, visit.caller.concerns)
        return _carried_out(visit, visit.service.send(visit.caller, event, subject.place))

    return _once(visit, form, "operate", act)


@router.get("/pause")
def ask_to_pause(visit: Visiting, cluster: str | None = None) -> Response:
    visit.require("operate")
    require_cluster(visit.caller, cluster)
    return visit.page("pause", cluster=cluster)


@router.post("/pause")
def pause(visit: Visiting, form: OwnForm) -> Response:
    def act() -> tuple[bool, str]:
        ledger, cluster, length = visit.service.ledger, form.get("cluster"), form.get("for", "").strip()
        require_cluster(visit.caller, cluster)
        holds.require_known(ledger, visit.service.policy, cluster)
        until = holds.ending(ledger, parse_duration(length) if length else None, None)
        return True, holds.pause_replicated(ledger, visit.caller.name, cluster, form.get("reason", ""), until)

    return _once(visit, form, "operate", act)


@router.get("/resume")
def ask_to_resume(
    visit: Visiting, cluster: str | None = None, budget: str | None = None, version: int | None = None
) -> Response:
    visit.require("operate")
    require_cluster(visit.caller, cluster)
    standing = overview.holds(visit.service.ledger, visit.service.policy, visit.caller)
    meant = [hold for hold in standing if hold.liftable and (hold.cluster, hold.budget) == (cluster, budget)]
    if not (hold := next((hold for hold in reversed(meant) if version in (None, hold.version)), None)):
        raise NotFound("That pause or trip no longer stands. The overview shows what holds work now.")
    return visit.page("resume", hold=hold, others=len(meant) - 1)


@router.post("/resume")
def resume(visit: Visiting, form: OwnForm) -> Response:
    def act() -> tuple[bool, str]:
        cluster, version = form.get("cluster"), _version_in(form)
        require_cluster(visit.caller, cluster)
        if version is None:
            raise InvalidInput("The form does not say which pause or trip was shown: open it again from the overview.")
        asked = holds.Lifting(cluster, form.get("budget"), version=version)
        what, woken = holds.resume(visit.service.ledger, visit.caller.name, asked)
        return True, f"{what}; {counted(woken, 'held job')} will be checked again."

    return _once(visit, form, "operate", act)


@router.get("/retry")
def ask_to_retry(visit: Visiting, id: str) -> Response:
    return _ask_about_job(visit, "retry", id)


@router.get("/cancel")
def ask_to_cancel(visit: Visiting, id: str) -> Response:
    return _ask_about_job(visit, "cancel", id)


@router.post("/retry")
def retry(visit: Visiting, form: OwnForm) -> Response:
    asked = visit.service.ledger, visit.caller.name, form.get("id", ""), form.get("reason", ""), visit.caller.concerns
    return _once(visit, form, "operate", lambda: (True, "; ".join(jobs.retry(*asked))))


@router.post("/cancel")
def cancel(visit: Visiting, form: OwnForm) -> Response:
    asked = visit.service.ledger, visit.caller.name, form.get("id", ""), form.get("reason", ""), visit.caller.concerns
    return _once(visit, form, "operate", lambda: (True, jobs.cancel(*asked)))


def _once(visit: Visit, form: QueryParams, right: Right, act: Callable[[], tuple[bool, str]]) -> Response:
    """A form that has been acted on is not acted on again, however the world has changed since."""
    visit.require(right)
    sessions, once = visit.service.ledger.sessions, form.get("once", "")
    if not sessions.use_form(visit.session, once):
        sessions.leave_message(
            visit.session, True, "That had been sent already, and was not done again.", replace=False
        )
        return see_other(safe_page(form.get("back", "")))
    try:
        sessions.leave_message(visit.session, *act())
    except StaleVersion as error:
        sessions.leave_message(visit.session, False, f"{str(error)[0].upper()}{str(error)[1:]}")
    except Exception:
        sessions.free_form(visit.session, once)
        raise
    return see_other(safe_page(form.get("back", "")))


def _carried_out(visit: Visit, event_id: str) -> tuple[bool, str]:
    ledger = visit.service.ledger
    status = via_worker.settled(ledger, event_id, 10 if ledger.processes.workers() else 0)
    if not (status and status.settled):
        return False, "No worker has done this yet. It is queued, and will be done when one can."
    said = [*status.errors, *(f"{each.subject}: {each.reason}" for each in status.results)]
    more = f" (and {len(said) - 3:,} more)" * (len(said) > 3)
    done = not status.errors and all(each.outcome is Outcome.DONE for each in status.results)
    return done, ". ".join(said[:3]) + more


def _entries(visit: Visit, uids: list[str]) -> list[Entry]:
    visit.require("approve")
    if not uids:
        raise InvalidInput("Nothing was selected. Go back, and tick at least one.")
    return approvals.undecided(visit.service.ledger, uids, visit.caller.concerns)


def _decide(visit: Visit, form: QueryParams, decide: Callable[..., list[Entry]], done: str) -> tuple[bool, str]:
    entries = _entries(visit, form.getlist("uid"))
    versions = [_version_in(form, f"version-{entry.uid}") for entry in entries]
    if None in versions:
        raise InvalidInput("The form does not say what was shown: open it again from the object's page.")
    subjects = [
        Subject(entry.kind, entry.name or "", entry.namespace, entry.cluster, entry.uid, version)
        for entry, version in zip(entries, versions, strict=True)
    ]
    decide(visit.service.ledger, visit.caller.name, subjects, form.get("reason", ""), visit.caller.concerns)
    what = entries[0].subject if len(entries) == 1 else counted(len(entries), "object")
    return True, f"{done} the deletion of {what}."


def _ask_about_job(visit: Visit, verb: str, job_id: str) -> Response:
    visit.require("operate")
    job = visit.service.ledger.jobs.get(job_id)
    if not (jobs.is_wholly_visible(job, visit.caller.concerns) if job else "-" in job_id and visit.caller.is_unlimited):
        raise NotFound("There is no such job, or it has objects that your token does not cover.")
    return visit.page("job", verb=verb, id=job_id, job=job and jobs.job_json(job))


def _version_in(form: QueryParams, field: str = "version") -> int | None:
    text = form.get(field, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 20 else None


def _named_in(form: QueryParams) -> Subject:
    return _shown(validate(Named, dict(form), "the form"))


def _shown(named: Named) -> Subject:
    if not named.uid:
        raise InvalidInput(
            "The link does not say which object was shown: open the object's page, and go on from there."
        )
    return named.subject
