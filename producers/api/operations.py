"""The routes that take a right in a token's `can`: look at the fleet, postpone, approve and operate."""

from dataclasses import asdict, replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from deadhead.ledger.audit import Filter
from deadhead.operations import approvals, holds, jobs, objects, overview, report, via_worker
from deadhead.operations.clusters import known_clusters
from deadhead.operations.restore import restoration
from deadhead.operations.subjects import Subject, narrowed
from deadhead.schema.fields import ClusterName, Duration, KindName, Moment, Namespace, Period, Strict, Token
from deadhead.schema.policy.expiry import AnyName
from producers.api.auth import Calling, needs
from producers.api.bodies import body_of, documented_body
from producers.api.jobs import Accepted
from producers.api.permissions import require_cluster, require_object
from producers.api.service import Served, Service

router = APIRouter(prefix="/v1")
Reason = Annotated[str, Field(max_length=300)]
Version = Annotated[int, Field(ge=0, strict=False)]
Limit = Annotated[int, Field(ge=1, le=1000)]


class Named(Strict):
    cluster: ClusterName | None = None
    """May be left out where the policy has one cluster."""
    kind: KindName
    namespace: Namespace | None = None
    name: AnyName
    uid: Token | None = None

    @property
    def subject(self) -> Subject:
        return Subject(self.kind, self.name, self.namespace, self.cluster, self.uid)


class Shown(Named):
    version: Version | None = None
    """That of the object's record, as it was shown. If it has changed, the answer is 409 with the present state."""

    @property
    def subject(self) -> Subject:
        return replace(super().subject, version=self.version)


class Postponement(Shown):
    length: str | None = Field(default=None, alias="for", examples=["3d"])
    until: str | None = Field(default=None, examples=["2030-01-31T18:00:00Z"])
    cancel: bool = False
    """Take back the postponement that the object has."""
    reason: Reason = ""


class Approval(Shown):
    uid: Token
    """The one that was shown."""
    reason: Reason = ""


class Rejection(Shown):
    reason: Reason


class Restoration(Named):
    dry_run: bool = False


class Pause(Strict):
    cluster: ClusterName | None = None
    reason: Reason = ""
    length: Period | None = Field(default=None, alias="for")
    until: Moment | None = None


class Resumption(Strict):
    cluster: ClusterName | None = None
    budget: Token | None = None
    only_global: bool = False
    version: Version | None = None
    """Names the one pause or trip that was shown. If that no longer stands, the answer is 409."""
    every_pause: bool = Field(default=False, alias="all")


class Retry(Strict):
    reason: Reason = ""


class Narrowing(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    cluster: str | None = None
    namespace: str | None = None
    owner: str | None = None

    @property
    def wanted(self) -> Filter:
        return Filter(**self.model_dump(include=set(Filter.model_fields)))


class JobsQuery(Narrowing):
    state: list[str] = []
    """By default, all that have not ended."""
    after: str = ""
    """The `next` of the page before."""
    limit: Limit = 100


class UpcomingQuery(Narrowing):
    rule: str | None = None
    after: str = ""
    """The `next` of the page before."""
    limit: Limit = 100


class ObjectsQuery(UpcomingQuery):
    state: list[str] = []
    kind: str | None = None
    due_after: str | None = Field(default=None, alias="dueAfter")
    """A time, or a duration from now."""
    due_before: str | None = Field(default=None, alias="dueBefore")
    """A time, or a duration from now."""


class ReportQuery(Narrowing):
    rule: str | None = None
    since: Duration = Field(default="1d", validate_default=True)
    upcoming: Duration = Field(default="7d", validate_default=True)
    by: report.By = "cluster"
    limit: Limit = 1000
    """For each list of objects. The totals cover all."""


class ExplainQuery(BaseModel, extra="forbid"):
    cluster: ClusterName | None = None
    kind: KindName
    namespace: Namespace | None = None
    name: AnyName
    uid: Token | None = None


class Said(BaseModel):
    detail: str


class Results(BaseModel):
    results: list[objects.Entry]


@router.get("/jobs", dependencies=[needs("read")])
def list_jobs(service: Served, caller: Calling, query: Annotated[JobsQuery, Query()]) -> dict[str, Any]:
    """A page of jobs. Those that need a person come first."""
    visible = narrowed(caller.concerns, query.wanted)
    found, after = jobs.page(service.ledger, jobs.parse_states(query.state), query.limit, query.after, visible)
    return {"jobs": found, "next": after}


@router.get("/objects", dependencies=[needs("read")])
def list_objects(service: Served, caller: Calling, query: Annotated[ObjectsQuery, Query()]) -> dict[str, Any]:
    """A page of the objects that a policy has plans for: first those that have no time to go, then the soonest."""
    ledger, states = service.ledger, objects.parse_states(query.state)
    times = (objects.parse_moment(ledger, text) for text in (query.due_after, query.due_before))
    wanted = objects.Query(states, query.cluster, query.namespace, query.kind, query.owner, query.rule, *times)
    found, after = objects.page(ledger, wanted, query.limit, query.after, caller.concerns)
    return {"objects": [entry.model_dump() for entry in found], "next": after}


@router.get("/holds", dependencies=[needs("read", "operate")])
def list_holds(service: Served, caller: Calling) -> dict[str, Any]:
    """The pauses that stand and the breakers that are tripped, each with the `version` that `/v1/resume` takes."""
    found = overview.holds(service.ledger, service.policy, caller)
    fields = ("kind", "reason", "cluster", "budget", "version")
    return {"holds": [{field: getattr(hold, field) for field in fields} for hold in found]}


@router.get("/clusters", dependencies=[needs("read")])
def clusters(service: Served, caller: Calling) -> dict[str, Any]:
    """The fleet, as the workers and watchers last saw it."""
    found = known_clusters(service.ledger, service.policy)
    return {"clusters": [asdict(each) for each in found if caller.has_cluster(each.name)]}


@router.get("/upcoming", dependencies=[needs("read")])
def upcoming(service: Served, caller: Calling, query: Annotated[UpcomingQuery, Query()]) -> dict[str, Any]:
    """A page of what has a time to go, soonest first."""
    ledger = service.ledger
    found, after = report.upcoming_page(ledger, service.policy, query.wanted, query.limit, query.after, caller.concerns)
    return {"results": [each.model_dump() for each in found], "next": after}


@router.get("/approvals", dependencies=[needs("read", "approve")])
def list_approvals(service: Served, caller: Calling) -> dict[str, Any]:
    """What waits for approval, and the rejections that stand."""
    waiting = approvals.awaiting_approval(service.ledger, caller.concerns)
    rejected = approvals.rejected(service.ledger, caller.concerns)
    return {"waiting": [each.model_dump() for each in waiting], "rejected": [each.model_dump() for each in rejected]}


@router.get("/report", dependencies=[needs("read")], name="report")
def get_report(service: Served, caller: Calling, query: Annotated[ReportQuery, Query()]) -> dict[str, Any]:
    """What went and what will, as `deadhead report -o json` prints it."""
    since, until = (now := service.ledger.store.now()) - query.since, now + query.upcoming
    rows = report.report(service.ledger, service.policy, since, until, query.wanted, caller.concerns)
    return report.in_json(rows, query.by, since, until, query.limit)


@router.get("/explain", dependencies=[needs("read")])
def explain(service: Served, caller: Calling, query: Annotated[ExplainQuery, Query()]) -> dict[str, Any]:
    """Why an object went or stays, as `deadhead explain -o json` prints it. It waits for a worker to look."""
    subject = require_object(service.policy, caller, Subject(**dict(query)))
    return via_worker.explanation(service.ledger, service.policy, caller.name, subject, caller.concerns)


@router.post("/postpone", status_code=202, dependencies=[needs("postpone")], **documented_body(Postponement, 409))
def postpone(
    service: Served, caller: Calling, body: Annotated[Postponement, body_of(Postponement)], response: Response
) -> Accepted:
    """Has a worker keep an object for longer, or cancel that. It voids an approval."""
    subject = require_object(service.policy, caller, body.subject)
    delay = via_worker.Delay(body.length, body.until, body.cancel, body.reason)
    event = via_worker.postponement(service.ledger, service.policy, subject, delay, caller.concerns)
    return _accepted(service, response, service.send(caller, event, subject.place))


@router.post("/approve", dependencies=[needs("approve")], **documented_body(Approval, 404, 409))
def approve(service: Served, caller: Calling, body: Annotated[Approval, body_of(Approval)]) -> Results:
    """Lets the deletion of the object with that UID go on, and lifts a rejection."""
    require_object(None, caller, body.subject)
    return Results(
        results=[*approvals.approve(service.ledger, caller.name, [body.subject], body.reason, caller.concerns)]
    )


@router.post("/reject", dependencies=[needs("approve")], **documented_body(Rejection, 404, 409))
def reject(service: Served, caller: Calling, body: Annotated[Rejection, body_of(Rejection)]) -> Results:
    """Keeps an object that waits to be deleted, until someone approves."""
    require_object(None, caller, body.subject)
    return Results(
        results=[*approvals.reject(service.ledger, caller.name, [body.subject], body.reason, caller.concerns)]
    )


@router.post("/pause", dependencies=[needs("operate")], **documented_body(Pause))
def pause(service: Served, caller: Calling, body: Annotated[Pause, body_of(Pause)]) -> Said:
    """Holds every write, on one cluster or on all."""
    require_cluster(caller, body.cluster)
    holds.require_known(service.ledger, service.policy, body.cluster)
    until = holds.ending(service.ledger, body.length, body.until)
    return Said(detail=holds.pause_replicated(service.ledger, caller.name, body.cluster, body.reason, until))


@router.post("/resume", dependencies=[needs("operate")], **documented_body(Resumption, 409))
def resume(service: Served, caller: Calling, body: Annotated[Resumption, body_of(Resumption)]) -> Said:
    """Lifts the caller's own pause or the one that is named, or clears a tripped budget."""
    require_cluster(caller, body.cluster)
    asked = holds.Lifting(body.cluster, body.budget, body.only_global, body.version, body.every_pause)
    return Said(detail=holds.resume(service.ledger, caller.name, asked)[0])


@router.post("/restore", status_code=202, dependencies=[needs("operate")], **documented_body(Restoration, 404))
def restore(
    service: Served, caller: Calling, body: Annotated[Restoration, body_of(Restoration)], response: Response
) -> Accepted:
    """Has a worker make a deleted object again from its backup."""
    require_object(None, caller, subject := body.subject)
    event = restoration(service.ledger, subject, caller.concerns).model_copy(update={"dry_run": body.dry_run})
    return _accepted(service, response, service.send(caller, event, subject.place))


@router.post("/jobs/{id}/retry", dependencies=[needs("operate")], **documented_body(Retry, 404))
def retry(service: Served, caller: Calling, id: str, body: Annotated[Retry, body_of(Retry)]) -> Said:
    """Starts a job again now with fresh attempts, or sends a dead-lettered event again."""
    return Said(detail="; ".join(jobs.retry(service.ledger, caller.name, id, body.reason, caller.concerns)))


def _accepted(service: Service, response: Response, event_id: str) -> Accepted:
    response.headers["Location"] = f"{service.root_path}{router.prefix}/jobs/{event_id}"
    return Accepted(id=event_id)
