"""The routes that submit an event, follow its job and cancel it.

The routes under /jobs take two sorts of id. An event's id is what a sender was answered with, and is open to a token
that covers the event's action, cluster and namespace, and that may send the action or has the right `read` or
`operate`. A job's own id comes from the list of jobs, and takes a right. Either way, a job that the token does not
cover is answered as if it did not exist.
"""

import hashlib
import json
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Annotated

import msgspec
from fastapi import APIRouter, Header, HTTPException, Query, Response
from pydantic import BaseModel, Field

from deadhead.base.documents import refuse_if_dense
from deadhead.base.errors import InvalidInput
from deadhead.client.conclusions import Conclusion, conclusion_of, has_failures
from deadhead.client.submission import PREPARE, Submission
from deadhead.ledger.event_scopes import EventScope
from deadhead.ledger.queue.job import Job as StoredJob
from deadhead.ledger.queue.job import State
from deadhead.ledger.results import Status
from deadhead.ledger.stream import KeyReused
from deadhead.operations.jobs import is_wholly_visible, stop
from deadhead.operations.restore import RESTORE_ACTION
from deadhead.operations.waiting import status_of
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import MAX_EVENT_BYTES, Event, read_json
from deadhead.schema.fields import MAX_REASON_LENGTH
from deadhead.schema.json_schemas import submission_schema
from deadhead.schema.results import Result
from producers.api.auth import CurrentCaller
from producers.api.bodies import MAX_BODY_BYTES, MIB, JsonBody
from producers.api.callers import ALL, Caller, Grant, Right
from producers.api.owned_events import confined_to_owners
from producers.api.permissions import authorize_event, home_namespace
from producers.api.problems import documented_errors
from producers.api.service import CurrentService, Service

MAX_BACKLOG = 10_000
"""A cluster's new events are refused while this many of its events and due jobs wait for a worker."""
MAX_BACKLOG_OF_THE_FLEET = 500_000
"""The same for all clusters together, so that senders cannot fill Redis. It is well above what watchers can queue."""
SMALL_BODY_BYTES = 2**16
"""A body up to this size is so cheap to parse that it needs no precautions."""

_large_body_lock = threading.Lock()
"""Makes large bodies take turns.

That costs no time, since parsing holds the interpreter's lock anyway. It bounds the memory in use, and a repeated
idempotency key is seen before the same manifests are stored a second time.
"""

_LOCATION_HEADER = {"Location": {"description": "Where to follow the job.", "schema": {"type": "string"}}}

router = APIRouter(prefix="/v1")


class _OutlineParams(msgspec.Struct):
    prune: bool = False


class _EventOutline(msgspec.Struct):
    """The fields of an event that a token is checked against. msgspec skips all other fields without building them."""

    action: str = ""
    cluster: str | None = None
    params: _OutlineParams = msgspec.field(default_factory=_OutlineParams)


class Accepted(BaseModel):
    """An event has been enqueued. Follow it at /v1/jobs/{id}."""

    id: str


class Job(Status):
    """Where an event's work stands."""

    # `Status.settled` is a property, which pydantic would leave out of the response.
    is_settled: bool = Field(serialization_alias="settled")
    """Nothing more will happen until a time is reached or a person acts."""
    conclusion: Conclusion
    """What has come of all the work, including any part whose results the token may not see."""


@router.post(
    "/events",
    status_code=202,
    responses=documented_errors(400, 409, 413, 415, 429) | {202: {"headers": _LOCATION_HEADER}},
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": submission_schema()}}}},
)
def submit(
    service: CurrentService,
    caller: CurrentCaller,
    body: JsonBody,
    response: Response,
    idempotency_key: Annotated[str | None, Header(alias="Idempotency-Key")] = None,
) -> Accepted:
    """Enqueue an event. The same event with the same Idempotency-Key is answered with the same id."""
    is_large = len(body) > SMALL_BODY_BYTES
    with _large_body_lock if is_large else nullcontext():
        if is_large:
            _check_before_parsing(service, caller, body)
        submission = _parse_submission(body, idempotency_key)
        event_id = _enqueue(service, caller, submission)
    return accepted(service, response, event_id)


@router.get("/jobs/{id}", responses=documented_errors(404))
def status(service: CurrentService, caller: CurrentCaller, id: str) -> Job:
    """Show where the work stands. The id comes from any way of enqueueing, or from the list of jobs."""
    ledger = service.ledger
    # Several rights and actions let a caller follow a job, so each check below asks for those itself.
    caller = caller.with_all_grants()
    is_an_event = not _authorize_job_id(service, caller, id, "read", "operate")
    if is_an_event:
        _authorize_event_id(service, caller, id, Grant.may_follow)

    # A job may start others, with other actions and on other clusters. So the token is checked for each of them.
    hidden_jobs = []

    def may_follow(action: str, cluster: str) -> bool:
        is_covered = caller.may_follow(action, cluster)
        if not is_covered:
            hidden_jobs.append((action, cluster))
        return is_covered

    job_status = ledger.status(id, may=may_follow) or ledger.job_status(id, may_follow)
    if not job_status:
        raise _no_such_job()

    # What the token may not see still counts, so that a failure there does not pass for a success.
    whole_status = status_of(ledger, id) if hidden_jobs else None
    conclusion = conclusion_of(ledger, whole_status or job_status)
    has_failed = conclusion is Conclusion.FAILED and has_failures(whole_status or job_status)
    job_status.results = [result for result in job_status.results if _may_see(caller, result, is_an_event)]
    if has_failed and not has_failures(job_status):
        job_status.errors.append(f"work outside this token's limits has failed or is stuck: see `deadhead jobs {id}`")
    # A worker's explanation is not cut to any token's limits. /v1/explain gives each caller their own part of it.
    job_status.details.pop("explanation", None)
    return Job(**dict(job_status), is_settled=job_status.settled, conclusion=conclusion)


@router.post("/jobs/{id}/cancel", responses=documented_errors(404, 409))
def cancel(
    service: CurrentService,
    caller: CurrentCaller,
    id: str,
    reason: Annotated[str, Query(max_length=MAX_REASON_LENGTH)] = "",
) -> Job:
    """Stop the job, and the jobs that it started, before their next write. Cancelling twice is harmless."""
    _authorize_cancelling(service, caller, id)
    stopped = stop(service.ledger, caller.name, id, reason)
    job = status(service, caller, id)
    if not stopped and job.settled and job.state is not State.CANCELLED:
        raise HTTPException(409, f"the job is {job.state}: nothing is left to cancel")
    return job


def accepted(service: Service, response: Response, event_id: str) -> Accepted:
    """Answer for an event that has been enqueued, with the path of its job in the Location header."""
    response.headers["Location"] = f"{service.root_path}{router.prefix}/jobs/{event_id}"
    return Accepted(id=event_id)


def _may_see(caller: Caller, result: Result, is_of_an_event: bool) -> bool:
    """Tell whether the token covers the result, or it is about the job as a whole, as a restore's hold is."""
    is_about_the_restore = result.action == RESTORE_ACTION and result.kind == ACTIONS[RESTORE_ACTION].kind
    follower = caller.where(lambda grant: grant.may_follow(result.action, result.cluster))
    follower = follower.where(lambda grant: grant.has_namespace(result.home_namespace))
    # A caller who is limited to owners follows only their own events, whose object may be gone and have no owner now.
    has_its_owner = follower.has_owner(result.owner) or (follower.grants and is_of_an_event and not result.owner)
    return bool(has_its_owner or not result.name or is_about_the_restore)


def _check_before_parsing(service: Service, caller: Caller, body: bytes) -> None:
    """Refuse a large body that the token does not cover, or that is too costly, without building its manifests."""
    # If the body is malformed, `_parse_submission` says what is wrong with it.
    with suppress(msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        outline = msgspec.json.decode(body.decode(json.detect_encoding(body)), type=_EventOutline)
        takes_manifests = outline.action in PREPARE
        if takes_manifests:
            params = msgspec.to_builtins(outline.params)
            event = Event.model_construct(action=outline.action, cluster=outline.cluster, params=params)
            authorize_event(service.policies(), caller, event)
        elif len(body) > MAX_EVENT_BYTES:
            raise _too_large_without_manifests()
    try:
        refuse_if_dense(body, "the body", MAX_BODY_BYTES)
    except InvalidInput as error:
        raise HTTPException(413, str(error)) from None


def _parse_submission(body: bytes, key_in_header: str | None) -> Submission:
    """Parse and validate an event, and give it the idempotency key from the header if there is one."""
    try:
        data = read_json(body)
    except InvalidInput as error:
        raise HTTPException(400, str(error)) from None
    has_manifests = isinstance(data, dict) and data.get("manifests")
    if len(body) > MAX_EVENT_BYTES and not has_manifests:
        raise _too_large_without_manifests()
    if key_in_header is not None and isinstance(data, dict):
        if data.get("idempotencyKey") not in (None, key_in_header):
            raise InvalidInput("the header Idempotency-Key and the event's idempotencyKey differ")
        data["idempotencyKey"] = key_in_header
    return Submission.read(data)


def _why_backlog_is_full(service: Service, event: Event) -> str:
    """Say why no more work is accepted for the event's cluster, or return an empty string if there is room."""
    ledger = service.ledger
    fleets_backlog, _ = ledger.backlog()
    if fleets_backlog < MAX_BACKLOG:
        return ""
    if fleets_backlog >= MAX_BACKLOG_OF_THE_FLEET:
        return f"{MAX_BACKLOG_OF_THE_FLEET:,} events and jobs are waiting for a worker"
    policies = service.policies()

    def is_for_the_same_cluster(action: str, cluster: str) -> bool:
        if cluster or action not in ACTIONS:
            return cluster == event.cluster
        # An event that names no cluster is for the only one on which its action is on.
        return any(policy.covers(ACTIONS[action].section, event.cluster or "") for policy in policies)

    due_jobs, _ = ledger.scheduler.overdue(event.cluster)
    if due_jobs + ledger.event_backlogs.count(is_for_the_same_cluster) < MAX_BACKLOG:
        return ""
    return f"{MAX_BACKLOG:,} events and jobs of cluster {event.cluster} are waiting for a worker"


def _enqueue(service: Service, caller: Caller, submission: Submission) -> str:
    """Put the event on the stream if the token covers it and the workers keep up. Return the event's id."""
    ledger = service.ledger
    authorized = authorize_event(service.policies(), caller, submission.event)
    submission = replace(submission, event=confined_to_owners(service, caller, authorized))

    key = submission.event.idempotency_key
    if key:
        # With the caller's name mixed in, each token has keys of its own, which no other token can see or block.
        private_key = hashlib.sha256(f"{caller.name} {key}".encode()).hexdigest()
        submission = submission.with_fields(idempotency_key=private_key)
    event = submission.event

    # An event with a known key adds no work, so it is answered however long the backlog is.
    if (problem := _why_backlog_is_full(service, event)) and not ledger.stream.knows_key(event):
        raise HTTPException(429, problem, {"Retry-After": "10"})

    try:
        event_id = submission.send(ledger, caller.name)
    except KeyReused:
        raise HTTPException(409, f"the idempotency key {key} was used for another event") from None
    scope = EventScope(event.action, event.cluster or "", home_namespace(event), caller.name)
    service.event_scopes.note(event_id, scope)
    return event_id


def _authorize_cancelling(service: Service, caller: Caller, any_id: str) -> None:
    """Refuse unless the token covers the job or event, and each job that it has started, since those stop with it."""
    ledger = service.ledger
    jobs = ledger.jobs.get_all(ledger.jobs_of(any_id)).values()
    if _authorize_job_id(service, caller, any_id, "operate"):
        covers_all = all(is_wholly_visible(job, caller.with_right("operate").covers) for job in jobs)
    elif scope := _authorize_event_id(service, caller, any_id, Grant.may_cancel):
        # Cancelling may remove the event from the stream, and its status must still be checked against tokens.
        service.event_scopes.note(any_id, scope)
        job_scopes = {scope._replace(action=job.event.action, cluster=job.cluster) for job in jobs}
        covers_all = all(_covers_scope(caller, job_scope, Grant.may_cancel) for job_scope in job_scopes)
    else:
        covers_all = True  # Only a caller with no limits gets past an event whose scope is unknown.
    if not covers_all:
        raise HTTPException(403, f"the job has started work that the token of {caller.name} may not cancel")


def _authorize_job_id(service: Service, caller: Caller, any_id: str, *rights: Right) -> StoredJob | None:
    """Return the job that has this id, or None if it is not a job's own id.

    The caller must have one of the rights, and cover all of the job's objects.
    """
    job = service.ledger.jobs.get(any_id)
    if not job:
        return None
    if caller.can.isdisjoint(rights) or not is_wholly_visible(job, caller.with_right(*rights).covers):
        raise _no_such_job()
    return job


def _authorize_event_id(
    service: Service, caller: Caller, event_id: str, is_allowed: Callable[[Grant, str, str], bool]
) -> EventScope | None:
    """Check the token against the event's action, cluster and namespace, and return those if they are known.

    An event of which they are not known may be about anything, so only a caller with no limits passes.
    """
    scope = service.event_scopes.of(event_id)
    if not _covers_scope(caller, scope or EventScope(ALL, ALL, None), is_allowed):
        raise _no_such_job()
    return scope


def _covers_scope(caller: Caller, scope: EventScope, is_allowed: Callable[[Grant, str, str], bool]) -> bool:
    action, cluster, namespace, sender = scope
    follower = caller.where(lambda grant: is_allowed(grant, action, cluster) and grant.has_namespace(namespace))
    return follower.has_owner(None) or (bool(follower.grants) and sender == caller.name)


def _no_such_job() -> HTTPException:
    return HTTPException(404, "no job is known by this id: results are kept for a day")


def _too_large_without_manifests() -> HTTPException:
    return HTTPException(413, f"without manifests, the limit is {MAX_EVENT_BYTES // MIB} MiB")
