"""Read what the chains have stored: resource trees and the audit log."""

from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field

from deadhead.ledger.audit import Filter, Record
from deadhead.operations import history
from deadhead.schema.fields import ClusterName, Duration, Moment, Name, Namespace
from deadhead.schema.results import About
from producers.api.auth import Calling
from producers.api.problems import documented
from producers.api.service import Served

router = APIRouter(prefix="/v1")


class AuditQuery(Filter):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    job: str | None = None
    """The id of a job or of an event. The jobs that it started count too."""
    since: Duration | None = None
    """How far back to look, as in 24h."""
    until: Moment | None = None
    before: Annotated[str, Field(pattern=r"^[0-9]{1,15}-[0-9]{1,15}$")] | None = None
    """The `next` of the page before."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


class AuditPage(BaseModel):
    records: list[Record]
    next: str | None


@router.get("/trees/{cluster}/{namespace}/{name}", responses=documented(404))
def tree(service: Served, caller: Calling, cluster: ClusterName, namespace: Namespace, name: Name) -> Any:
    """The tree that `application.tree` last stored for an application."""
    if not (caller.may_read("application.tree", cluster) and caller.has_namespace(namespace)):
        raise HTTPException(403, f"{caller.name} may not use application.tree on {cluster}")
    if (stored := service.ledger.blobs.trees.get(f"{cluster}/{namespace}/{name}")) is None:
        raise HTTPException(404, "no tree is stored for this application: submit application.tree")
    return stored


@router.get("/audit")
def audit(service: Served, caller: Calling, query: Annotated[AuditQuery, Query()]) -> AuditPage:
    """Writes, newest first, within the caller's actions, clusters and namespaces."""

    def readable(action: str, about: About) -> bool:
        return caller.may_read(action, about.cluster) and caller.has_namespace(about.place)

    records = history.records(service.ledger, query, query.since, query.until, query.before, query.job, readable)
    found = list(islice(records, query.limit + 1))
    page = found[: query.limit]
    return AuditPage(records=page, next=page[-1].id if len(found) > len(page) else None)
