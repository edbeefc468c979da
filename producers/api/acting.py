"""The routes by which a person acts on an object, a hold or a job. Each takes one of the rights in a token's `can`.

Postponing and restoring write to a cluster, so those routes enqueue an event for a worker and answer 202. The others
change the ledger, and have taken effect when they answer.
"""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from deadhead.operations import approvals, holds, jobs, objects, via_worker
from deadhead.operations.subjects import Subject
from deadhead.schema.fields import MAX_REASON_LENGTH, ClusterName, KindName, Moment, Namespace, Period, Strict, Token
from deadhead.schema.policy.expiry import AnyName
from producers.api.auth import CurrentCaller, requires_right
from producers.api.bodies import body_of, documented_body
from producers.api.jobs import Accepted, accepted
from producers.api.permissions import authorize_object, authorize_whole_cluster
from producers.api.restoring import restore_event_for
from producers.api.service import CurrentService

router = APIRouter(prefix="/v1")

Reason = Annotated[str, Field(max_length=MAX_REASON_LENGTH)]
Version = Annotated[int, Field(ge=0, strict=False)]


class NamedObject(Strict):
    """The fields by which a body names one object."""

    cluster: ClusterName | None = None
    """May be left out where the policy has one cluster."""
    kind: KindName
    namespace: Namespace | None = None
    name: AnyName
    uid: Token | None = None

    @property
    def subject(self) -> Subject:
        return Subject(self.kind, self.name, self.namespace, self.cluster, self.uid)


class VersionedObject(NamedObject):
    """The fields by which a body names one object, in the state in which a person has seen it."""

    version: Version | None = None
    """The version of the object's record that was shown. If it has changed, the answer is a 409 that says how."""

    @property
    def subject(self) -> Subject:
        return replace(super().subject, version=self.version)


class Postponement(VersionedObject):
    """An object to keep for longer. Give one of `for`, `until` and `cancel`."""

    length: str | None = Field(default=None, alias="for", examples=["3d"])
    until: str | None = Field(default=None, examples=["2030-01-31T18:00:00Z"])
    cancel: bool = False
    """Take back the postponement that the object has."""
    reason: Reason = ""


class Approval(VersionedObject):
    """An object whose deletion may go on."""

    uid: Token
    """The UID of the object that was shown. The approval does not hold for a later object of the same name."""
    reason: Reason = ""


class Rejection(VersionedObject):
    """An object that must not be deleted, and why."""

    reason: Reason


class Restoration(NamedObject):
    """A deleted object to recreate from its backup."""

    dry_run: bool = False


class Pause(Strict):
    """What to pause, and for how long. By default that is every cluster, until someone resumes."""

    cluster: ClusterName | None = None
    reason: Reason = ""
    length: Period | None = Field(default=None, alias="for")
    until: Moment | None = None


class Resumption(Strict):
    """Which hold to end.

    By default that is the caller's own pause or, if they have none, other people's where each cluster has just one.
    With no pause to lift, and with neither `cluster`, `budget` nor `onlyGlobal`, a loss of Redis's data is accepted,
    unless `version` names another hold.
    """

    cluster: ClusterName | None = None
    budget: Token | None = None
    """Clear the tripped breaker of this budget or rule, instead of lifting a pause."""
    owner: Annotated[str, Field(max_length=253)] | None = None
    """With `budget`, clear only this owner's breaker."""
    only_global: bool = False
    """Lift only a pause that is on every cluster."""
    version: Version | None = None
    """Names the one pause or trip that was shown. If that no longer stands, the answer is 409."""
    every_pause: bool = Field(default=False, alias="all")
    """Lift other people's pauses too."""


class Retry(Strict):
    """Why a job is retried, for the audit log."""

    reason: Reason = ""


class Said(BaseModel):
    """A sentence that says what was done."""

    detail: str


class Results(BaseModel):
    """The objects that were decided on, as they stand afterwards."""

    results: list[objects.Entry]


@router.post(
    "/postpone", status_code=202, dependencies=[requires_right("postpone")], **documented_body(Postponement, 409)
)
def postpone(
    service: CurrentService,
    caller: CurrentCaller,
    body: Annotated[Postponement, body_of(Postponement)],
    response: Response,
) -> Accepted:
    """Have a worker keep an object for longer, or cancel a postponement. Postponing voids an approval."""
    subject = authorize_object(caller, body.subject, service.policy)
    delay = via_worker.Delay(length=body.length, until=body.until, cancel=body.cancel, reason=body.reason)
    event = via_worker.postponement_event(service.ledger, service.policy, subject, delay, caller.covers)
    event_id = service.send(caller, event, subject.place)
    return accepted(service, response, event_id)


@router.post("/approve", dependencies=[requires_right("approve")], **documented_body(Approval, 404, 409))
def approve(service: CurrentService, caller: CurrentCaller, body: Annotated[Approval, body_of(Approval)]) -> Results:
    """Let the deletion of the object with that UID go on. This also lifts a rejection."""
    subject = authorize_object(caller, body.subject)
    return Results(results=approvals.approve(service.ledger, caller.name, [subject], body.reason, caller.covers))


@router.post("/reject", dependencies=[requires_right("approve")], **documented_body(Rejection, 404, 409))
def reject(service: CurrentService, caller: CurrentCaller, body: Annotated[Rejection, body_of(Rejection)]) -> Results:
    """Keep an object that waits to be deleted, until someone approves its deletion."""
    subject = authorize_object(caller, body.subject)
    return Results(results=approvals.reject(service.ledger, caller.name, [subject], body.reason, caller.covers))


@router.post("/pause", dependencies=[requires_right("operate")], **documented_body(Pause))
def pause(service: CurrentService, caller: CurrentCaller, body: Annotated[Pause, body_of(Pause)]) -> Said:
    """Hold every write, on one cluster or on all."""
    authorize_whole_cluster(caller, body.cluster)
    holds.require_known_cluster(service.ledger, service.policy, body.cluster)
    until = holds.pause_end_time(service.ledger, body.length, body.until)
    return Said(detail=holds.pause_replicated(service.ledger, caller.name, body.cluster, body.reason, until))


@router.post("/resume", dependencies=[requires_right("operate")], **documented_body(Resumption, 409))
def resume(service: CurrentService, caller: CurrentCaller, body: Annotated[Resumption, body_of(Resumption)]) -> Said:
    """Lift the caller's own pause or the pause that is named, or clear a tripped breaker."""
    authorize_whole_cluster(caller, body.cluster)
    asked = holds.ResumeOptions(
        cluster=body.cluster,
        budget=body.budget,
        owner=body.owner,
        only_global=body.only_global,
        version=body.version,
        every_pause=body.every_pause,
    )
    return Said(detail=holds.resume(service.ledger, caller.name, asked).message)


@router.post("/restore", status_code=202, dependencies=[requires_right("operate")], **documented_body(Restoration, 404))
def restore(
    service: CurrentService,
    caller: CurrentCaller,
    body: Annotated[Restoration, body_of(Restoration)],
    response: Response,
) -> Accepted:
    """Have a worker recreate a deleted object, and what went along with it. The job's results list failures first."""
    subject = authorize_object(caller, body.subject)
    event = restore_event_for(service.ledger, caller, subject, dry_run=body.dry_run)
    event_id = service.send(caller, event, subject.place)
    return accepted(service, response, event_id)


@router.post("/jobs/{id}/retry", dependencies=[requires_right("operate")], **documented_body(Retry, 404))
def retry(service: CurrentService, caller: CurrentCaller, id: str, body: Annotated[Retry, body_of(Retry)]) -> Said:
    """Start a job again now with fresh attempts, or send a dead-lettered event again."""
    messages = jobs.retry(service.ledger, caller.name, id, body.reason, caller.covers)
    return Said(detail="; ".join(messages))
