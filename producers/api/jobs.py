"""Submit an event, follow its job, cancel it."""

import hashlib
import json
import threading
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Annotated

import msgspec
from fastapi import APIRouter, Header, HTTPException, Query, Response
from pydantic import BaseModel, Field

from deadhead.base.documents import refuse_if_dense
from deadhead.base.errors import InvalidInput
from deadhead.client.submission import PREPARE, Submission
from deadhead.ledger.event_scopes import EventScope
from deadhead.ledger.queue.job import Job as StoredJob
from deadhead.ledger.queue.job import State
from deadhead.ledger.results import May, Status
from deadhead.ledger.stream import KeyReused
from deadhead.operations.jobs import is_wholly_visible, stop
from deadhead.schema.events import MAX_EVENT_BYTES, Event, read_json
from deadhead.schema.json_schemas import submission_schema
from producers.api.auth import Calling
from producers.api.bodies import MAX_BODY_BYTES, JsonBody
from producers.api.permissions import permitted
from producers.api.problems import documented
from producers.api.service import Served, Service
from producers.api.tokens import ALL, Caller, Right

MAX_BACKLOG = 10_000
SMALL_BODY = 2**16

_one_large_body = threading.Lock()
"""Parsing holds the interpreter anyway. In turn, bodies take less memory, and a repeated key is seen in time."""

router = APIRouter(prefix="/v1")


class _Flags(msgspec.Struct):
    prune: bool = False


class _Head(msgspec.Struct):
    action: str = ""
    cluster: str | None = None
    params: _Flags = msgspec.field(default_factory=_Flags)


class Accepted(BaseModel):
    id: str


class Job(Status):
    """Where an event's work stands."""

    is_settled: bool = Field(serialization_alias="settled")
    """Nothing more will happen until a time is reached or a person acts."""


@router.post(
    "/events",
    status_code=202,
    responses=documented(400, 409, 413, 415, 429)
    | {202: {"headers": {"Location": {"description": "Where to follow the job.", "schema": {"type": "string"}}}}},
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": submission_schema()}}}},
)
def submit(
    service: Served,
    caller: Calling,
    body: JsonBody,
    response: Response,
    idempotency_key: Annotated[str | None, Header(alias="Idempotency-Key")] = None,
) -> Accepted:
    """Enqueues an event. The same event with the same Idempotency-Key is answered with the same id."""
    with _one_large_body if len(body) > SMALL_BODY else nullcontext():
        _check_head(service, caller, body)
        event_id = _enqueue(service, caller, _read(body, idempotency_key))
    response.headers["Location"] = f"{service.root_path}{router.prefix}/jobs/{event_id}"
    return Accepted(id=event_id)


@router.get("/jobs/{id}", responses=documented(404))
def status(service: Served, caller: Calling, id: str) -> Job:
    """Where the work stands, by the id that any way of enqueueing has answered with, or one from the list of jobs."""
    ledger = service.ledger
    if not _listed_job(service, caller, id, "read", "operate"):
        _subject(service, caller, id, caller.may_follow)
    # A job may start others, with other actions and on other clusters.
    if not (found := ledger.status(id, may=caller.may_follow) or ledger.job_status(id, caller.may_follow)):
        raise _no_such_job()
    found.results = [each for each in found.results if caller.has_namespace(each.place) or not each.name]
    found.details.pop("explanation", None)  # /v1/explain gives each caller its own part of that.
    return Job(**dict(found), is_settled=found.settled)


@router.post("/jobs/{id}/cancel", responses=documented(404, 409))
def cancel(service: Served, caller: Calling, id: str, reason: Annotated[str, Query(max_length=300)] = "") -> Job:
    """Stops the job before its next write. Cancelling twice is harmless."""
    if not _listed_job(service, caller, id, "operate") and (
        subject := _subject(service, caller, id, caller.may_cancel)
    ):
        service.event_scopes.note(id, subject)
    stopped = stop(service.ledger, caller.name, id, reason)
    job = status(service, caller, id)
    if not stopped and job.settled and job.state is not State.CANCELLED:
        raise HTTPException(409, f"the job is {job.state}: nothing is left to cancel")
    return job


def _enqueue(service: Service, caller: Caller, submission: Submission) -> str:
    submission = replace(submission, event=permitted(service.policies(), caller, submission.event))
    if key := submission.event.idempotency_key:
        submission = submission.having(idempotency_key=hashlib.sha256(f"{caller.name} {key}".encode()).hexdigest())
    event, ledger = submission.event, service.ledger
    if ledger.backlog()[0] >= MAX_BACKLOG and not ledger.stream.knows_key(event):
        raise HTTPException(429, f"{MAX_BACKLOG:,} events and jobs are waiting for a worker", {"Retry-After": "10"})
    try:
        event_id = submission.send(ledger, caller.name)
    except KeyReused:
        raise HTTPException(409, f"the idempotency key {key} was used for another event") from None
    service.event_scopes.note(event_id, EventScope(event.action, event.cluster or "", event.namespace))
    return event_id


def _check_head(service: Service, caller: Caller, body: bytes) -> None:
    """Applies the token's limits to a large body without building its manifests."""
    if len(body) <= SMALL_BODY:
        return
    with suppress(msgspec.MsgspecError, UnicodeDecodeError, RecursionError):  # `_read` says what is wrong with it.
        head = msgspec.json.decode(body.decode(json.detect_encoding(body)), type=_Head)
        if head.action in PREPARE:
            fields = {"action": head.action, "cluster": head.cluster, "params": msgspec.to_builtins(head.params)}
            permitted(service.policies(), caller, Event.model_construct(**fields))
        elif len(body) > MAX_EVENT_BYTES:
            raise HTTPException(413, f"without manifests, the limit is {MAX_EVENT_BYTES // 2**20} MiB")
    try:
        refuse_if_dense(body, "the body", MAX_BODY_BYTES)
    except InvalidInput as error:
        raise HTTPException(413, str(error)) from None


def _read(body: bytes, key: str | None) -> Submission:
    try:
        data = read_json(body)
    except InvalidInput as error:
        raise HTTPException(400, str(error)) from None
    if len(body) > MAX_EVENT_BYTES and not (isinstance(data, dict) and data.get("manifests")):
        raise HTTPException(413, f"without manifests, the limit is {MAX_EVENT_BYTES // 2**20} MiB")
    if key is not None and isinstance(data, dict):
        if data.get("idempotencyKey") not in (None, key):
            raise InvalidInput("the header Idempotency-Key and the event's idempotencyKey differ")
        data["idempotencyKey"] = key
    return Submission.read(data)


def _listed_job(service: Service, caller: Caller, id: str, *rights: Right) -> StoredJob | None:
    """A job's own id takes one of these rights."""
    if (job := service.ledger.jobs.get(id)) and (
        caller.can.isdisjoint(rights) or not is_wholly_visible(job, caller.concerns)
    ):
        raise _no_such_job()
    return job


def _subject(service: Service, caller: Caller, event_id: str, may: May) -> EventScope | None:
    """A job outside the caller's limits looks like none. Without a subject, only an unlimited caller sees it."""
    subject = service.event_scopes.of(event_id)
    action, cluster, namespace = subject or (ALL, ALL, None)
    if not (may(action, cluster) and caller.has_namespace(namespace)):
        raise _no_such_job()
    return subject


def _no_such_job() -> HTTPException:
    return HTTPException(404, "no job is known by this id: results are kept for a day")
