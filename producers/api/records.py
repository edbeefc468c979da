"""Read what the chains have stored: resource trees and the audit log."""

from itertools import dropwhile, islice
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field

from deadhead.ledger.audit import Filter, Record
from deadhead.schema.fields import ClusterName, Duration, Name, Namespace
from producers.api.auth import Calling, Served
from producers.api.problems import documented

RESULT_LAG_MS = 15 * 60 * 1000

router = APIRouter(prefix="/v1")


class AuditQuery(Filter):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    job: str | None = None
    """The id of a job or of an event. The jobs that it started count too."""
    since: Duration | None = None
    """How far back to look, as in 24h."""
    before: Annotated[str, Field(pattern=r"^[0-9]{1,15}-[0-9]{1,15}$")] | None = None
    """The `next` of the page before."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


class AuditPage(BaseModel):
    records: list[Record]
    next: str | None


@router.get("/trees/{cluster}/{namespace}/{name}", responses=documented(404))
def tree(service: Served, caller: Calling, cluster: ClusterName, namespace: Namespace, name: Name) -> Any:
    """The tree that `application.tree` last stored for an application."""
    if not caller.may("application.tree", cluster):
        raise HTTPException(403, f"{caller.name} may not use application.tree on {cluster}")
    if (stored := service.ledger.blobs.trees.get(f"{cluster}/{namespace}/{name}")) is None:
        raise HTTPException(404, "no tree is stored for this application: submit application.tree")
    return stored


@router.get("/audit")
def audit(service: Served, caller: Calling, query: Annotated[AuditQuery, Query()]) -> AuditPage:
    """Writes, newest first, within the caller's actions and clusters."""
    ledger, before = service.ledger, _position(query.before) if query.before else None
    since = 0 if query.since is None else ledger.store.now() - query.since
    # A write's result is a later entry than its record, so a page is read from a little after its start.
    records = ledger.audit.newest_first(since, until=str(before[0] + RESULT_LAG_MS) if before else "+")
    if before:
        records = dropwhile(lambda record: _position(record.id) >= before, records)
    if query.job is not None:
        jobs = ledger.jobs_of(query.job)
        records = (each for each in records if each.job in jobs)
    found = list(
        islice((each for each in query.select(records) if caller.may(each.action, each.cluster)), query.limit + 1)
    )
    page = found[: query.limit]
    return AuditPage(records=page, next=page[-1].id if len(found) > len(page) else None)


def _position(record_id: str) -> list[int]:
    return [int(part) for part in record_id.split("-")]
