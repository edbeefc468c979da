"""The routes that read what the chains have stored: KubeVela's resource trees, and the audit log.

They take no right. A token that may send an action may also read what that action has left.
"""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field

from deadhead.ledger.audit import AuditFilter, AuditRecord
from deadhead.operations import history
from deadhead.operations.history_pages import RECORD_ID, cut_to_visible, first_page
from deadhead.schema.fields import ClusterName, Duration, Moment, Name, Namespace
from deadhead.schema.results import About
from producers.api.auth import CurrentCaller
from producers.api.problems import documented_errors, errors_shown_to
from producers.api.service import CurrentService

router = APIRouter(prefix="/v1")

AuditRecordId = Annotated[str, Field(pattern=f"^{RECORD_ID}$")]


class AuditQuery(AuditFilter):
    """The query parameters of /v1/audit. FastAPI makes one from the URL, and refuses any unknown parameter."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    job: str | None = None
    """The id of a job or of an event. The jobs that it started count too."""
    since: Duration | None = None
    """How far back to look, as in 24h."""
    until: Moment | None = None
    before: AuditRecordId | None = None
    """The `next` of the page before."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


class AuditPage(BaseModel):
    """One page of the audit log. To get the next page, pass `next` as `before`. On the last page it is null."""

    records: list[AuditRecord]
    next: str | None
    errors: list[str]
    """Why older records are missing, if the archive cannot be read."""


@router.get("/trees/{cluster}/{namespace}/{name}", responses=documented_errors(404))
def tree(service: CurrentService, caller: CurrentCaller, cluster: ClusterName, namespace: Namespace, name: Name) -> Any:
    """Show the tree that `application.tree` last stored for an application."""
    reader = caller.where(lambda grant: grant.may_read("application.tree", cluster))
    # A tree does not say whose its application is.
    if not reader.has_object(About(cluster=cluster, kind="Application", namespace=namespace)):
        raise HTTPException(403, f"{caller.name} may not use application.tree on {cluster}")
    stored_tree = service.ledger.blobs.trees.get(f"{cluster}/{namespace}/{name}")
    if stored_tree is None:
        raise HTTPException(404, "no tree is stored for this application: submit application.tree")
    return stored_tree


@router.get("/audit")
def audit(service: CurrentService, caller: CurrentCaller, query: Annotated[AuditQuery, Query()]) -> AuditPage:
    """List the audit records within the token's actions, clusters, namespaces and owners, the newest first."""

    def is_readable(action: str, about: About) -> bool:
        return any(grant.may_read(action, about.cluster) and grant.has_object(about) for grant in caller.grants)

    matching = history.records(service.ledger, query, query.since, query.until, query.before, query.job, is_readable)
    page = first_page(matching, query.limit)
    prices = service.prices
    records = [cut_to_visible(record, is_readable).as_shown(prices) for record in page.records]
    return AuditPage(records=records, next=page.next, errors=errors_shown_to(caller, page.errors))
