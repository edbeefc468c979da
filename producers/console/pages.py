"""The pages that only show something. Each asks an operation for what the visitor's token covers, and renders that.

A long list from the ledger is paged by the position of its last row, in `after` or `before`. A list that is held in
memory anyway is paged by `offset`.

Templates get `query`, the filters that are in effect. They fill the filter form from it, and keep it in their links.

A page reads through to the archive when a person opens it, and never when it refreshes itself. So a page that shows
anything which only the archive has is not live.
"""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from typing import Annotated, Any

import yaml
from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, Field, model_validator

from deadhead.base.text import spreadsheet_cell
from deadhead.base.times import format_duration
from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditFilter, AuditRecord
from deadhead.ledger.objects.record import ObjectState
from deadhead.ledger.queue.job import State
from deadhead.ledger.stream_ids import position
from deadhead.operations import approvals, history, jobs, objects, overview, report, via_worker
from deadhead.operations.archive_access import HISTORY_IS_MISSING, noting_gaps, without_archive
from deadhead.operations.clusters import known_clusters
from deadhead.operations.history_pages import first_page, not_freed_yet, worth_restoring
from deadhead.operations.rules import readable_policy, rule_summaries
from deadhead.operations.savings_columns import cells_of_freed, cells_of_retained, columns_of_freed, columns_of_retained
from deadhead.operations.subjects import Subject, narrowed
from deadhead.schema.fields import Duration
from deadhead.schema.results import About
from producers.api.permissions import authorize_object
from producers.api.problems import errors_shown_to
from producers.api.records import AuditRecordId
from producers.console.rendering import PageRoute
from producers.console.sessions import CurrentVisit, Visit

PAGE_SIZE = 50
"""How many rows a page has."""
UPCOMING_ON_OVERVIEW = 5
"""How many of the next objects to go the overview shows."""
MAX_EXPORTED_ROWS = 100_000
"""The most rows of a CSV export, which is built in memory."""
TROUBLED_STATES = (State.PARKED, State.STUCK, State.HELD, State.RETRYING)
"""The states that the Jobs page lists unless the visitor chooses one."""
_NOT_IN_ONE_CELL = ("dependents", "freed", "retained", "currency", "holders", "contents", "repeated")
"""The fields of an audit record that an export leaves out, or spreads over columns of their own."""

router = APIRouter(route_class=PageRoute)
Offset = Annotated[int, Query(ge=0)]


class PageFilters(AuditFilter):
    """The query parameters of the pages with a filter form. FastAPI makes it, and each page uses what it needs."""

    after: Annotated[str, Field(max_length=200)] = ""
    """In a list of objects or jobs, the position of the last row of the page before."""
    state: str = ""
    since: Duration | None = None
    before: AuditRecordId | None = None
    """In the history, the id of the last record of the page before."""

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Drop the blank fields, because a browser sends those of a form too."""
        return {key: value.strip() for key, value in fields.items() if isinstance(value, str) and value.strip()}


Filters = Annotated[PageFilters, Query()]


class ObjectLink(BaseModel):
    """The fields by which a link or a form names one object. Templates make them with `object_query`."""

    cluster: str | None = None
    kind: str
    namespace: str | None = None
    name: str
    uid: str | None = None

    @property
    def subject(self) -> Subject:
        return Subject(self.kind, self.name, self.namespace or None, self.cluster or None, self.uid or None)


@router.get("/")
def overview_page(visit: CurrentVisit) -> Response:
    ledger = visit.service.ledger
    policy = visit.service.policy
    next_to_go = report.upcoming_page(ledger, policy, AuditFilter(), UPCOMING_ON_OVERVIEW, visible=visit.caller.covers)
    summary = overview.overview(ledger, policy, visit.caller)
    return visit.page("overview", overview=summary, next_to_go=next_to_go.entries)


@router.get("/upcoming")
def upcoming_page(visit: CurrentVisit, filters: Filters) -> Response:
    service = visit.service
    page = report.upcoming_page(service.ledger, service.policy, filters, PAGE_SIZE, filters.after, visit.caller.covers)
    return visit.page("upcoming", entries=page.entries, after=page.next, query=_link_query(filters))


@router.get("/objects")
def objects_page(visit: CurrentVisit, filters: Filters) -> Response:
    wanted = objects.Query(
        states=objects.parse_states([filters.state] if filters.state else []),
        cluster=filters.cluster,
        namespace=filters.namespace,
        kind=filters.kind,
        owner=filters.owner,
        rule=filters.rule,
    )
    page = objects.page(
        visit.service.ledger, wanted, PAGE_SIZE, filters.after, visit.caller.covers, visit.service.prices
    )
    query = _link_query(filters, with_state=True)
    return visit.page("objects", entries=page.entries, after=page.next, states=list(ObjectState), query=query)


@router.get("/approvals")
def approvals_page(visit: CurrentVisit, offset: Offset = 0) -> Response:
    ledger = visit.service.ledger
    waiting = sorted(approvals.awaiting_approval(ledger, visit.caller.covers), key=_by_cluster_and_name)
    rejected = sorted(approvals.rejected(ledger, visit.caller.covers), key=_by_cluster_and_name)
    return visit.page("approvals", waiting=waiting, rejected=rejected, offset=offset, page_size=PAGE_SIZE)


@router.get("/history")
def history_page(visit: CurrentVisit, filters: Filters) -> Response:
    page = first_page(_search_history(_ledger_for(visit), visit, filters), PAGE_SIZE)
    prices = visit.service.prices
    return visit.page(
        "history",
        records=[record.as_shown(prices) for record in page.records],
        yet_to_free=not_freed_yet(visit.service.ledger, page.records),
        before=page.next,
        gaps=errors_shown_to(visit.caller, page.errors),
        is_live=_redis_has_all(visit, page.records, lambda ledger: _search_history(ledger, visit, filters)),
        restorable=worth_restoring(visit.service.ledger, visit.service.policy, page.records),
        query=_link_query(filters),
    )


@router.get("/history.csv")
def history_export(visit: CurrentVisit, filters: Filters) -> Response:
    """Export the records. If some are left out, both the file's name and its last row say so."""
    columns = [name for name in AuditRecord.model_fields if name not in _NOT_IN_ONE_CELL]
    prices = visit.service.prices
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow([*columns, *columns_of_freed(prices), *columns_of_retained(prices)])
    gaps: list[str] = []
    records = noting_gaps(_search_history(visit.service.ledger, visit, filters), gaps)
    for record in islice(records, MAX_EXPORTED_ROWS):
        cells = [getattr(record, column) for column in columns]
        cells += cells_of_freed(record.as_shown(prices).freed, prices)
        cells += cells_of_retained(record.retained.items(), prices)
        writer.writerow(map(spreadsheet_cell, cells))

    if next(records, None):
        gaps.append(f"these are only the newest {MAX_EXPORTED_ROWS:,} records; `deadhead audit --limit 0` has all")
    for gap in errors_shown_to(visit.caller, gaps):
        writer.writerow([spreadsheet_cell(f"INCOMPLETE: {gap}")])
    file_name = "deadhead-history-incomplete.csv" if gaps else "deadhead-history.csv"
    headers = {"Content-Disposition": f"attachment; filename={file_name}"}
    return Response(output.getvalue(), headers=headers, media_type="text/csv")


@router.get("/object")
def object_page(visit: CurrentVisit, link: Annotated[ObjectLink, Query()]) -> Response:
    """Show whichever object has the name now. If the link had another UID, the page says that its object has gone."""
    policy = visit.service.policy
    subject = authorize_object(visit.caller, replace(link.subject, uid=None), policy)
    explanation = via_worker.explanation(_ledger_for(visit), policy, visit.caller.name, subject, visit.caller.covers)
    newest_first = [AuditRecord(**fields) for fields in reversed(explanation["records"])]
    errors = errors_shown_to(visit.caller, explanation["errors"])
    gaps = [error for error in errors if error.startswith(HISTORY_IS_MISSING)]
    return visit.page(
        "object",
        subject=subject,
        explanation=explanation,
        errors=[error for error in errors if error not in gaps],
        gaps=gaps,
        records=newest_first,
        is_live=_redis_has_all(visit, newest_first, lambda ledger: history.records_about(ledger, subject)),
        restorable=worth_restoring(visit.service.ledger, policy, newest_first),
        entries_by_uid={entry["uid"]: entry for entry in explanation["objects"]},
        linked_uid=link.uid,
    )


@router.get("/jobs")
def jobs_page(visit: CurrentVisit, filters: Filters) -> Response:
    ledger = visit.service.ledger
    states: Sequence[State] = jobs.parse_states([filters.state]) if filters.state else TROUBLED_STATES
    page = jobs.page(ledger, states, PAGE_SIZE, filters.after, narrowed(visit.caller.covers, filters))

    # A dead letter counts as parked. It may be about anything, so only a token with no limits sees it.
    dead_letters = []
    if visit.caller.is_unlimited and State.PARKED in states:
        dead_letters = ledger.stream.dead_letters()[-PAGE_SIZE:]
    return visit.page(
        "jobs",
        jobs=page.jobs,
        after=page.next,
        dead_letters=dead_letters,
        states=list(State),
        query=_link_query(filters, with_state=True),
    )


@router.get("/clusters")
def clusters_page(visit: CurrentVisit, name: str = "", offset: Offset = 0) -> Response:
    ledger = visit.service.ledger
    statuses = [
        status
        for status in known_clusters(ledger, visit.service.policy)
        if visit.caller.has_cluster(status.name) and name.strip() in status.name
    ]
    # The clusters that are not ready come first.
    statuses.sort(key=lambda status: status.state == "ready")
    return visit.page(
        "clusters",
        clusters=statuses,
        pauses=ledger.pauses.reasons(),
        offset=offset,
        page_size=PAGE_SIZE,
        query={"name": name},
    )


@router.get("/policy")
def policy_page(visit: CurrentVisit) -> Response:
    policy = visit.service.policy
    # The whole policy names every cluster and rule, so only a token with no limits sees it.
    yaml_lines = []
    if visit.caller.is_unlimited:
        yaml_lines = yaml.safe_dump(readable_policy(policy), sort_keys=False, allow_unicode=True).splitlines()
    rules = rule_summaries(visit.service.ledger, policy, visit.caller)
    return visit.page("policy", policy=policy, rules=rules, yaml_lines=yaml_lines)


@router.get("/trees")
def trees_page(visit: CurrentVisit, name: str = "", offset: Offset = 0) -> Response:
    stored_trees = visit.service.ledger.blobs.trees
    paths = sorted(path for path in stored_trees.names() if name.strip() in path and _may_see_tree(visit, path))
    rows = []
    for path in paths[offset : offset + PAGE_SIZE]:
        # A tree may have gone since the names were read.
        if tree := stored_trees.get(path):
            rows.append((path.split("/"), tree))
    return visit.page("trees", trees=rows, total=len(paths), offset=offset, page_size=PAGE_SIZE, query={"name": name})


@router.get("/tree")
def tree_page(visit: CurrentVisit, cluster: str, namespace: str, name: str) -> Response:
    path = f"{cluster}/{namespace}/{name}"
    is_well_formed = path.count("/") == 2
    tree = None
    if is_well_formed and _may_see_tree(visit, path):
        tree = visit.service.ledger.blobs.trees.get(path)
    if not tree:
        raise HTTPException(404, "No tree is stored for this application, or your token does not cover it.")
    return visit.page("tree", tree=tree, cluster=cluster, namespace=namespace, name=name)


def _may_see_tree(visit: Visit, path: str) -> bool:
    """Tell whether the token covers the tree that is stored under `path`, which is CLUSTER/NAMESPACE/NAME."""
    cluster, namespace, _ = path.split("/")
    return visit.caller.covers("application.tree", About(cluster=cluster, kind="Application", namespace=namespace))


def _ledger_for(visit: Visit) -> Ledger:
    return without_archive(visit.service.ledger) if visit.is_refresh else visit.service.ledger


def _redis_has_all(visit: Visit, shown: list[AuditRecord], search: Callable[[Ledger], Iterator[AuditRecord]]) -> bool:
    """Tell whether a refresh would find the shown records again, by repeating their search without the archive."""
    ledger = visit.service.ledger
    if visit.is_refresh or not shown or not ledger.archive.url():
        return True
    oldest_shown = min(position(record.id) for record in shown)
    in_redis = takewhile(lambda record: position(record.id) >= oldest_shown, search(without_archive(ledger)))
    return {record.id for record in shown} <= {record.id for record in in_redis}


def _search_history(ledger: Ledger, visit: Visit, filters: PageFilters) -> Iterator[AuditRecord]:
    since = filters.since or None
    return history.records(ledger, filters, since, before=filters.before, visible=visit.caller.covers)


def _link_query(filters: PageFilters, *, with_state: bool = False) -> dict[str, str]:
    """Return the filters as a person would type them, for the form and the links. The page's position is left out."""
    query = filters.model_dump(include=set(AuditFilter.model_fields), exclude_none=True)
    if filters.since:
        query["since"] = format_duration(filters.since, units=4)
    if with_state and filters.state:
        query["state"] = filters.state
    return query


def _by_cluster_and_name(about: About) -> tuple[str, str]:
    return about.cluster, about.subject
