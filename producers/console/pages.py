"""The pages. Each asks an operation for what its visitor's token covers, and renders that."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

import yaml
from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, Field, model_validator

from deadhead.base.text import spreadsheet_cell
from deadhead.base.times import format_duration
from deadhead.ledger.audit import Filter, Record
from deadhead.ledger.objects.record import ObjectState
from deadhead.ledger.queue.job import State
from deadhead.operations import approvals, history, jobs, objects, overview, report, via_worker
from deadhead.operations.clusters import known_clusters
from deadhead.operations.rules import readable, rule_summaries
from deadhead.operations.subjects import Subject, narrowed
from deadhead.schema.fields import Duration
from deadhead.schema.results import About
from producers.api.permissions import require_object
from producers.console.rendering import PageRoute
from producers.console.sessions import Visit, Visiting

PAGE, MOST_EXPORTED = 50, 100_000
TROUBLED = (State.PARKED, State.STUCK, State.HELD, State.RETRYING)

router = APIRouter(route_class=PageRoute)
Offset = Annotated[int, Query(ge=0)]


class Filters(Filter):
    after: Annotated[str, Field(max_length=200)] = ""
    state: str = ""
    since: Duration | None = None
    before: Annotated[str, Field(pattern=r"^[0-9]{1,15}-[0-9]{1,15}$")] | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too."""
        return {key: value.strip() for key, value in fields.items() if isinstance(value, str) and value.strip()}


Filtered = Annotated[Filters, Query()]


class Named(BaseModel):
    cluster: str | None = None
    kind: str
    namespace: str | None = None
    name: str
    uid: str | None = None

    @property
    def subject(self) -> Subject:
        return Subject(self.kind, self.name, self.namespace or None, self.cluster or None, self.uid or None)


@router.get("/")
def home(visit: Visiting) -> Response:
    ledger, policy, caller = visit.service.ledger, visit.service.policy, visit.caller
    soon, _ = report.upcoming_page(ledger, policy, Filter(), 5, visible=caller.concerns)
    return visit.page("overview", it=overview.overview(ledger, policy, caller), soon=soon)


@router.get("/upcoming")
def upcoming(visit: Visiting, wanted: Filtered) -> Response:
    service = visit.service
    entries, after = report.upcoming_page(
        service.ledger, service.policy, wanted, PAGE, wanted.after, visit.caller.concerns
    )
    return visit.page("upcoming", entries=entries, after=after, query=_query(wanted))


@router.get("/objects")
def all_objects(visit: Visiting, wanted: Filtered) -> Response:
    states = objects.parse_states([wanted.state] if wanted.state else [])
    query = objects.Query(states, wanted.cluster, wanted.namespace, wanted.kind, wanted.owner, wanted.rule)
    entries, after = objects.page(visit.service.ledger, query, PAGE, wanted.after, visit.caller.concerns)
    typed = _query(wanted) | ({"state": wanted.state} if wanted.state else {})
    return visit.page("objects", entries=entries, after=after, states=list(ObjectState), query=typed)


@router.get("/approvals")
def awaiting(visit: Visiting, offset: Offset = 0) -> Response:
    ledger, concerns = visit.service.ledger, visit.caller.concerns
    waiting = sorted(approvals.awaiting_approval(ledger, concerns), key=_by_place)
    rejected = sorted(approvals.rejected(ledger, concerns), key=_by_place)
    return visit.page("approvals", waiting=waiting, rejected=rejected, offset=offset, size=PAGE)


@router.get("/history")
def past(visit: Visiting, wanted: Filtered) -> Response:
    records = list(islice(_records(visit, wanted), PAGE + 1))
    before = records[PAGE - 1].id if len(records) > PAGE else None
    restorable = history.restorable(visit.service.ledger, records)
    return visit.page("history", records=records[:PAGE], before=before, restorable=restorable, query=_query(wanted))


@router.get("/history.csv")
def export(visit: Visiting, wanted: Filtered) -> Response:
    columns = [name for name in Record.model_fields if name not in ("dependents", "freed", "repeated")]
    sheet = io.StringIO()
    rows = ([spreadsheet_cell(getattr(each, name)) for name in columns] for each in _records(visit, wanted))
    csv.writer(sheet).writerows([columns, *islice(rows, MOST_EXPORTED)])
    return Response(
        sheet.getvalue(), 200, {"Content-Disposition": "attachment; filename=deadhead-history.csv"}, "text/csv"
    )


@router.get("/object")
def one_object(visit: Visiting, named: Annotated[Named, Query()]) -> Response:
    ledger, policy, caller = visit.service.ledger, visit.service.policy, visit.caller
    subject = require_object(policy, caller, named.model_copy(update={"uid": None}).subject)
    found = via_worker.explanation(ledger, policy, caller.name, subject, caller.concerns)
    records = [Record(**each) for each in reversed(found["records"])]
    return visit.page(
        "object",
        subject=subject,
        found=found,
        records=records,
        restorable=history.restorable(ledger, records),
        entries={entry["uid"]: entry for entry in found["objects"]},
        shown_uid=named.uid,
    )


@router.get("/jobs")
def troubled_jobs(visit: Visiting, wanted: Filtered) -> Response:
    state = wanted.state
    ledger, caller = visit.service.ledger, visit.caller
    visible = narrowed(caller.concerns, wanted)
    found, after = jobs.page(ledger, jobs.parse_states([state]) if state else TROUBLED, PAGE, wanted.after, visible)
    letters = ledger.stream.dead_letters()[-PAGE:] if caller.is_unlimited and state in ("", State.PARKED) else []
    query = _query(wanted) | ({"state": state} if state else {})
    return visit.page("jobs", jobs=found, after=after, letters=letters, states=list(State), query=query)


@router.get("/clusters")
def clusters(visit: Visiting, name: str = "", offset: Offset = 0) -> Response:
    ledger = visit.service.ledger
    known = known_clusters(ledger, visit.service.policy)
    found = [each for each in known if visit.caller.has_cluster(each.name) and name.strip() in each.name]
    found.sort(key=lambda each: each.state == "ready")
    return visit.page(
        "clusters", clusters=found, pauses=ledger.pauses.reasons(), offset=offset, size=PAGE, query={"name": name}
    )


@router.get("/policy")
def policy_in_force(visit: Visiting) -> Response:
    ledger, policy = visit.service.ledger, visit.service.policy
    text = yaml.safe_dump(readable(policy), sort_keys=False, allow_unicode=True) if visit.caller.is_unlimited else ""
    return visit.page(
        "policy", policy=policy, rules=rule_summaries(ledger, policy, visit.caller), lines=text.splitlines()
    )


@router.get("/trees")
def trees(visit: Visiting, name: str = "", offset: Offset = 0) -> Response:
    stored = visit.service.ledger.blobs.trees
    names = sorted(each for each in stored.names() if name.strip() in each and _may_see_tree(visit, each))
    shown = [(each.split("/"), tree) for each in names[offset : offset + PAGE] if (tree := stored.get(each))]
    return visit.page("trees", trees=shown, total=len(names), offset=offset, size=PAGE, query={"name": name})


@router.get("/tree")
def tree(visit: Visiting, cluster: str, namespace: str, name: str) -> Response:
    path = f"{cluster}/{namespace}/{name}"
    if not (
        found := path.count("/") == 2 and _may_see_tree(visit, path) and visit.service.ledger.blobs.trees.get(path)
    ):
        raise HTTPException(404, "No tree is stored for this application, or your token does not cover it.")
    return visit.page("tree", tree=found, cluster=cluster, namespace=namespace, name=name)


def _may_see_tree(visit: Visit, path: str) -> bool:
    cluster, namespace, _ = path.split("/")
    return visit.caller.concerns("application.tree", About(cluster=cluster, kind="Application", namespace=namespace))


def _records(visit: Visit, wanted: Filters) -> Iterator[Record]:
    ledger, concerns = visit.service.ledger, visit.caller.concerns
    return history.records(ledger, wanted, wanted.since or None, before=wanted.before, visible=concerns)


def _query(wanted: Filters) -> dict[str, str]:
    """For the form and the links, as they were typed."""
    since = {"since": format_duration(wanted.since, units=4)} if wanted.since else {}
    return wanted.model_dump(include=set(Filter.model_fields), exclude_none=True) | since


def _by_place(about: About) -> tuple[str, str]:
    return about.cluster, about.subject
