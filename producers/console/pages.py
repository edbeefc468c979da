"""The overview, and the pages about jobs, clusters, the policy and trees.

Each page asks an operation for what the visitor covers, and renders that. A list of jobs is paged by the position of
its last row, in `after`. A list that is held in memory anyway is paged by `offset`.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import yaml
from fastapi import APIRouter, HTTPException, Response

from deadhead.base.errors import InvalidInput
from deadhead.ledger.audit import AuditFilter, AuditRecord
from deadhead.ledger.queue.job import State
from deadhead.operations import jobs, overview
from deadhead.operations.archive_access import without_archive
from deadhead.operations.clusters import visible_clusters
from deadhead.operations.history_search import HistorySearch
from deadhead.operations.object_search import within
from deadhead.operations.rules import readable_policy, rule_summaries
from deadhead.operations.subjects import Visible
from deadhead.schema.results import About
from producers.console.filters import PAGE_SIZE, CurrentFilters, has_words
from producers.console.rendering import PageRoute, link, render, see_other
from producers.console.sessions import CurrentVisit, Visit

DELETIONS_ON_OVERVIEW = 5
"""How many of an owner's latest deletions the overview shows."""
READS_FOR_THE_OVERVIEW = 5000
"""It looks for those among this many of the newest audit records."""
MAX_JOB_PAGES = 100
"""The search for the last page of jobs reads at most this many pages."""
TROUBLED_STATES = (State.PARKED, State.STUCK, State.HELD, State.RETRYING)
"""The states that the Jobs page lists unless the visitor chooses one."""

router = APIRouter(route_class=PageRoute)


@router.get("/")
def overview_page(visit: CurrentVisit) -> Response:
    summary = overview.overview(visit.service.ledger, visit.service.policy, visit.caller)
    # Deletions are not counted by owner, so an owner is shown their latest instead of the chart.
    latest_deletions = [] if summary.deletions_by_day else _latest_deletions(visit)
    return visit.page("overview", overview=summary, latest_deletions=latest_deletions)


@router.get("/banners")
def banners_alone(visit: CurrentVisit) -> Response:
    """Answer the script of a page that does not refresh itself, such as a form."""
    return render("banners", visit=visit)


@router.get("/jobs")
def jobs_page(visit: CurrentVisit, filters: CurrentFilters) -> Response:
    ledger = visit.service.ledger
    query = filters.pick("q", "state", "cluster", "namespace")
    states: Sequence[State] = jobs.parse_states([query["state"]]) if "state" in query else TROUBLED_STATES
    wanted = AuditFilter(**filters.pick("cluster", "namespace"))

    def is_wanted(action: str, about: About) -> bool:
        text = f"{action} {about.cluster} {about.subject} {about.owner or ''}"
        return visit.caller.covers(action, about) and wanted.admits(about) and has_words(text, filters.get("q"))

    page = jobs.JobPage([], next=None)
    with suppress(InvalidInput):  # A position that makes no sense is treated as one past the end.
        page = jobs.page(ledger, states, PAGE_SIZE, filters.get("after"), is_wanted)
    if filters.get("after") and not (page.jobs or page.next):
        return see_other(link("jobs", **query, after=_last_page_of_jobs(visit, states, is_wanted)))

    # A dead letter counts as parked. It may be about anything, so only a caller with no limits sees it.
    dead_letters = []
    if visit.caller.is_unlimited and State.PARKED in states:
        dead_letters = [
            letter
            for letter in ledger.stream.dead_letters()
            if has_words(f"{letter.json} {letter.reason} {letter.sender}", filters.get("q"))
        ]
    operator = visit.caller.with_right("operate")
    stored_jobs = ledger.jobs.get_all([job["id"] for job in page.jobs]).values()
    return visit.page(
        "jobs",
        jobs=page.jobs,
        operable={job.id for job in stored_jobs if jobs.is_wholly_visible(job, operator.covers)},
        after=page.next,
        dead_letters=dead_letters[-PAGE_SIZE:],
        dead_letter_count=len(dead_letters),
        state_options=[(state, state.capitalize()) for state in State],
        query=query,
    )


@router.get("/clusters")
def clusters_page(visit: CurrentVisit, filters: CurrentFilters) -> Response:
    ledger = visit.service.ledger
    statuses = [
        status
        for status in visible_clusters(ledger, visit.service.policy, visit.caller)
        if has_words(f"{status.name} {status.source} {status.state} {status.mode}", filters.get("name"))
    ]
    # The clusters are in the order of their names. Unless that is asked for, those that are not ready come first.
    if filters.get("sort") != "name":
        statuses.sort(key=lambda status: status.state == "ready")
    return visit.page(
        "clusters",
        clusters=statuses,
        pauses=ledger.pauses.reasons(),
        offset=within(filters.offset, len(statuses), PAGE_SIZE),
        page_size=PAGE_SIZE,
        query=filters.pick("name", "sort"),
    )


@router.get("/policy")
def policy_page(visit: CurrentVisit) -> Response:
    policy = visit.service.policy
    # The whole policy names every cluster and rule, so only a caller with no limits sees it.
    yaml_lines = []
    if visit.caller.is_unlimited:
        yaml_lines = yaml.safe_dump(readable_policy(policy), sort_keys=False, allow_unicode=True).splitlines()
    rules = rule_summaries(visit.service.ledger, policy, visit.caller)
    return visit.page("policy", policy=policy, rules=rules, yaml_lines=yaml_lines)


@router.get("/trees")
def trees_page(visit: CurrentVisit, filters: CurrentFilters) -> Response:
    stored_trees = visit.service.ledger.blobs.trees
    words = filters.get("name")
    paths = sorted(path for path in stored_trees.names() if has_words(path, words) and _may_see_tree(visit, path))
    offset = within(filters.offset, len(paths), PAGE_SIZE)
    rows = []
    for path in paths[offset : offset + PAGE_SIZE]:
        # A tree may have gone since the names were read.
        if tree := stored_trees.get(path):
            rows.append((path.split("/"), tree))
    query = filters.pick("name")
    return visit.page("trees", trees=rows, total=len(paths), offset=offset, page_size=PAGE_SIZE, query=query)


@router.get("/tree")
def tree_page(visit: CurrentVisit, cluster: str, namespace: str, name: str) -> Response:
    path = f"{cluster}/{namespace}/{name}"
    is_well_formed = path.count("/") == 2
    tree = None
    if is_well_formed and _may_see_tree(visit, path):
        tree = visit.service.ledger.blobs.trees.get(path)
    if not tree:
        raise HTTPException(404, "No tree is stored for this application, or your access does not cover it.")
    return visit.page("tree", tree=tree, cluster=cluster, namespace=namespace, name=name)


def _latest_deletions(visit: Visit) -> list[AuditRecord]:
    search = HistorySearch(AuditFilter(verb="delete"), visit.caller.covers, max_reads=READS_FOR_THE_OVERVIEW)
    return list(islice(search.records(without_archive(visit.service.ledger)), DELETIONS_ON_OVERVIEW))


def _last_page_of_jobs(visit: Visit, states: Sequence[State], is_wanted: Visible) -> str:
    """Return the position at which the last page that has jobs starts. That of the first page is empty."""
    last_with_jobs = ""
    after: str | None = ""
    for _ in range(MAX_JOB_PAGES):
        if after is None:
            break
        page = jobs.page(visit.service.ledger, states, PAGE_SIZE, after, is_wanted)
        if page.jobs:
            last_with_jobs = after
        after = page.next
    return last_with_jobs


def _may_see_tree(visit: Visit, path: str) -> bool:
    """Tell whether the caller covers the tree under `path`, which is CLUSTER/NAMESPACE/NAME. A tree has no owner."""
    cluster, namespace, _ = path.split("/")
    return visit.caller.covers("application.tree", About(cluster=cluster, kind="Application", namespace=namespace))
