"""Read what the chains have stored: resource trees and the audit log."""

from itertools import dropwhile, islice
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field

from deadhead.ledger.audit import Record
from deadhead.ledger.audit_filter import Filter
from deadhead.schema import ClusterName, Duration, Name, Namespace
from producers.api.door import Calling, Served
from producers.api.problems import documented

router = APIRouter(prefix="/v1")


class AuditQuery(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    cluster: str | None = None
    namespace: str | None = None
    kind: str | None = None
    name: str | None = None
    uid: str | None = None
    job: str | None = None
    action: str | None = None
    sender: str | None = None
    since: Duration | None = None
    """How far back to look, as in 24h."""
    before: Annotated[str, Field(pattern=r"^[0-9]{1,20}-[0-9]{1,20}$")] | None = None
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
    if (stored := service.ledger.shelves.trees.get(f"{cluster}/{namespace}/{name}")) is None:
        raise HTTPException(404, "no tree is stored for this application: submit application.tree")
    return stored


@router.get("/audit")
def audit(service: Served, caller: Calling, query: Annotated[AuditQuery, Query()]) -> AuditPage:
    """Writes, newest first, within the caller's actions and clusters."""
    since = 0 if query.since is None else service.ledger.store.now() - query.since
    records = service.ledger.audit.newest_first(since)
    if before := query.before:
        records = dropwhile(lambda record: _position(record.id) >= _position(before), records)
    wanted = Filter(**query.model_dump(exclude={"since", "before", "limit"})).select(records)
    found = list(islice((each for each in wanted if caller.may(each.action, each.cluster)), query.limit + 1))
    page = found[: query.limit]
    return AuditPage(records=page, next=page[-1].id if len(found) > len(page) else None)


def _position(record_id: str) -> list[int]:
    return [int(part) for part in record_id.split("-")]
