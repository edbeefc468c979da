"""The routes that show how things stand. They show only what the token covers.

They take the right `read`. The right `operate` also opens /v1/holds, and `approve` opens /v1/approvals.
"""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from deadhead.ledger.audit import AuditFilter
from deadhead.operations import approvals, jobs, objects, overview, report, via_worker
from deadhead.operations.clusters import visible_clusters
from deadhead.operations.subjects import Subject, narrowed
from deadhead.schema.fields import ClusterName, Duration, KindName, Namespace, Token
from deadhead.schema.policy.expiry import AnyName
from producers.api.auth import CurrentCaller, requires_right
from producers.api.permissions import authorize_object
from producers.api.problems import errors_shown_to
from producers.api.service import CurrentService

router = APIRouter(prefix="/v1")

Limit = Annotated[int, Field(ge=1, le=1000)]
"""How many items a page has."""


class ListQuery(BaseModel):
    """The query parameters that all lists share. FastAPI makes one from the URL, and refuses any unknown parameter."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    cluster: str | None = None
    namespace: str | None = None
    owner: str | None = None

    def as_filter(self) -> AuditFilter:
        """Return those parameters that an audit filter has too, which includes `rule` in a subclass that has it."""
        return AuditFilter(**self.model_dump(include=set(AuditFilter.model_fields)))


class JobsQuery(ListQuery):
    """The query parameters of /v1/jobs."""

    state: list[str] = []
    """The states to list. By default, all jobs that have not ended are listed."""
    after: str = ""
    """The `next` of the page before."""
    limit: Limit = 100


class UpcomingQuery(ListQuery):
    """The query parameters of /v1/upcoming."""

    rule: str | None = None
    after: str = ""
    """The `next` of the page before."""
    limit: Limit = 100


class ObjectsQuery(UpcomingQuery):
    """The query parameters of /v1/objects."""

    state: list[str] = []
    kind: str | None = None
    due_after: str | None = Field(default=None, alias="dueAfter")
    """A time, or a duration from now."""
    due_before: str | None = Field(default=None, alias="dueBefore")
    """A time, or a duration from now."""


class ReportQuery(ListQuery):
    """The query parameters of /v1/report."""

    rule: str | None = None
    since: Duration = Field(default="1d", validate_default=True)
    """How far back to look."""
    upcoming: Duration = Field(default="7d", validate_default=True)
    """How far ahead to look."""
    by: report.By = "cluster"
    """What to group the totals by."""
    limit: Limit = 1000
    """The most objects in each list. The totals still cover all objects."""


class ExplainQuery(BaseModel, extra="forbid"):
    """The query parameters of /v1/explain, which name one object."""

    cluster: ClusterName | None = None
    kind: KindName
    namespace: Namespace | None = None
    name: AnyName
    uid: Token | None = None


@router.get("/jobs", dependencies=[requires_right("read")])
def list_jobs(service: CurrentService, caller: CurrentCaller, query: Annotated[JobsQuery, Query()]) -> dict[str, Any]:
    """List a page of jobs. Those that need a person come first."""
    visible = narrowed(caller.covers, query.as_filter())
    page = jobs.page(service.ledger, jobs.parse_states(query.state), query.limit, query.after, visible)
    return {"jobs": page.jobs, "next": page.next}


@router.get("/objects", dependencies=[requires_right("read")])
def list_objects(
    service: CurrentService, caller: CurrentCaller, query: Annotated[ObjectsQuery, Query()]
) -> dict[str, Any]:
    """List a page of the objects that a policy has plans for: first those with no time to go, then the soonest."""
    ledger = service.ledger
    wanted = objects.Query(
        states=objects.parse_states(query.state),
        cluster=query.cluster,
        namespace=query.namespace,
        kind=query.kind,
        owner=query.owner,
        rule=query.rule,
        due_after=objects.parse_moment(ledger, query.due_after),
        due_before=objects.parse_moment(ledger, query.due_before),
    )
    page = objects.page(ledger, wanted, query.limit, query.after, caller.covers, service.prices)
    return {"objects": [entry.model_dump() for entry in page.entries], "next": page.next}


@router.get("/holds", dependencies=[requires_right("read", "operate")])
def list_holds(service: CurrentService, caller: CurrentCaller) -> dict[str, Any]:
    """List what holds deletions. Each pause and each tripped breaker has the `version` that `/v1/resume` takes."""
    holds = [
        {
            "kind": hold.kind,
            "reason": hold.reason,
            "cluster": hold.cluster,
            "budget": hold.budget,
            "owner": hold.owner,
            "version": hold.version,
        }
        for hold in overview.list_holds(service.ledger, service.policy, caller)
    ]
    return {"holds": holds}


@router.get("/clusters", dependencies=[requires_right("read")])
def clusters(service: CurrentService, caller: CurrentCaller) -> dict[str, Any]:
    """List the fleet, as the workers and watchers last saw it."""
    statuses = visible_clusters(service.ledger, service.policy, caller)
    return {"clusters": [asdict(status) for status in statuses]}


@router.get("/upcoming", dependencies=[requires_right("read")])
def upcoming(
    service: CurrentService, caller: CurrentCaller, query: Annotated[UpcomingQuery, Query()]
) -> dict[str, Any]:
    """List a page of the objects that have a time to go, the soonest first."""
    wanted = query.as_filter()
    page = report.upcoming_page(service.ledger, service.policy, wanted, query.limit, query.after, caller.covers)
    return {"results": [entry.model_dump() for entry in page.entries], "next": page.next}


@router.get("/approvals", dependencies=[requires_right("read", "approve")])
def list_approvals(service: CurrentService, caller: CurrentCaller) -> dict[str, Any]:
    """List the deletions that wait for approval, and the rejections that stand."""
    waiting = approvals.awaiting_approval(service.ledger, caller.covers)
    rejected = approvals.rejected(service.ledger, caller.covers)
    return {
        "waiting": [entry.model_dump() for entry in waiting],
        "rejected": [entry.model_dump() for entry in rejected],
    }


@router.get("/report", dependencies=[requires_right("read")], name="report")
def get_report(
    service: CurrentService, caller: CurrentCaller, query: Annotated[ReportQuery, Query()]
) -> dict[str, Any]:
    """Report what went and what will go, as `deadhead report -o json` prints it."""
    now = service.ledger.store.now()
    since = now - query.since
    until = now + query.upcoming
    errors: list[str] = []
    rows = report.report(service.ledger, service.policy, since, until, query.as_filter(), caller.covers, errors)
    answer = report.report_json(rows, query.by, since, until, query.limit, errors, service.prices)
    return answer | {"errors": errors_shown_to(caller, errors)}


@router.get("/explain", dependencies=[requires_right("read")])
def explain(service: CurrentService, caller: CurrentCaller, query: Annotated[ExplainQuery, Query()]) -> dict[str, Any]:
    """Explain why an object went or stays, as `deadhead explain -o json` does. This waits for a worker to look."""
    subject = Subject(query.kind, query.name, query.namespace, query.cluster, query.uid)
    subject = authorize_object(caller, subject, service.policy)
    answer = via_worker.explanation(service.ledger, service.policy, caller.name, subject, caller.covers)
    return answer | {"errors": errors_shown_to(caller, answer["errors"])}
