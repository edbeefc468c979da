"""Gathers the console's first page: whether Deadhead is deleting and if not why, its budgets, and what needs a person.

Everything is read from the ledger, and cut to what the viewer's token covers. Figures that belong to the whole fleet,
such as the budgets and the backlog, are only for a viewer with no limits.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from deadhead.base.time_sources import skew_warning
from deadhead.base.times import DAY, format_day, format_time
from deadhead.ledger import Ledger
from deadhead.ledger.breakers import NO_OWNER, Breaker
from deadhead.ledger.continuity import LOST_REASON
from deadhead.ledger.limits import BUDGETS
from deadhead.ledger.pauses import EVERYWHERE
from deadhead.ledger.queue.job import State
from deadhead.operations import object_search
from deadhead.operations.clusters import ClusterStatus, visible_clusters
from deadhead.operations.holds import loss_version
from deadhead.operations.jobs import job_json
from deadhead.operations.objects import Entry
from deadhead.operations.rules import visible_rules
from deadhead.operations.subjects import Viewer
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import BaseRule
from deadhead.schema.policy.schedule import closed
from deadhead.schema.policy.section import Section
from deadhead.schema.results import About
from deadhead.schema.savings import SavingsTotal

CHART_DAYS = 14
"""For how many days the deletions are counted, including today. The ledger keeps each day's counts a little longer."""
NEXT_TO_GO = 5
"""How many of the next objects to go are shown."""


class Hold(NamedTuple):
    """One thing that holds deletions. `list_holds` makes it, and the console and `GET /v1/holds` show it."""

    kind: str
    """`paused` for a person's pause, `frozen` for a closed schedule, and `held` for anything else."""
    reason: str
    stops_everything: bool = False
    """Whether it holds every deletion of the whole fleet."""
    can_be_lifted: bool = False
    """Whether `resume` can end it."""
    cluster: str | None = None
    budget: str | None = None
    """For a tripped breaker, the name of its budget or rule."""
    version: int | None = None
    """The number by which `resume` can name this very pause, trip or loss of data."""
    owner: str | None = None
    """The one owner whose objects it holds, by that owner's breaker or broken file of rules."""


class BudgetUsage(NamedTuple):
    """How much of one of the fleet's budgets is spent in its present window. It is part of the `Overview`."""

    name: str
    spent: int
    limit: int
    tripped: bool


@dataclass
class Overview:
    """How things stand for one viewer. `overview` makes it, and the console's `overview.html` renders it."""

    state: str
    """`enforcing`, `dry run`, or the kind of the first hold that stops everything."""
    holds: list[Hold]
    budgets: list[BudgetUsage]
    budget_window: float
    """The length of the budgets' window, in seconds."""
    deletions_by_day: dict[str, int]
    """The oldest day comes first. Deletions are not counted by owner, so a viewer who is limited to some gets none."""
    objects_by_state: Counter[str]
    """Objects in dry run are not counted."""
    next_to_go: list[Entry]
    """The first few objects that have a time to go."""
    due_within_a_day: int
    refused_events: int
    """How many dead letters there are. Only a viewer with no limits is told."""
    jobs_by_state: Counter[str]
    """For a limited viewer, only held, stuck and parked jobs are counted."""
    cluster_count: int
    troubled_clusters: list[ClusterStatus]
    worker_count: int
    backlog: int
    """How many events and due jobs wait for a worker."""
    troubled_processes: list[tuple[str, str]]
    """The name and the problem of each process that has a problem."""
    to_free: SavingsTotal
    """What all upcoming deletions will free."""


def overview(ledger: Ledger, policy: Policy, viewer: Viewer) -> Overview:
    holds = list(list_holds(ledger, policy, viewer))
    clusters = visible_clusters(ledger, policy, viewer)

    prices = ledger.policies.prices(policy)
    listings = object_search.visible_listings(ledger, viewer)
    timed = [listing for listing in object_search.upcoming(ledger, policy, listings) if listing.due]
    tomorrow = ledger.store.now() + DAY

    budgets: list[BudgetUsage] = []
    backlog = 0
    refused_events = 0
    troubled_processes: list[tuple[str, str]] = []
    if viewer.is_unlimited:
        refused_events = ledger.stream.dead_letter_count()
        budgets = _budget_usage(ledger, policy)
        backlog, _ = ledger.backlog()
        troubled_processes = list(_troubled_processes(ledger))

    return Overview(
        state=_overall_state(policy, holds),
        holds=holds,
        budgets=budgets,
        budget_window=policy.budget.per,
        deletions_by_day=_count_deletions_by_day(ledger, viewer),
        objects_by_state=object_search.count_by_state(listing for listing in listings if not listing.dry_run),
        next_to_go=object_search.page_of(ledger, timed, object_search.Order(), 0, NEXT_TO_GO, prices).entries,
        due_within_a_day=sum((listing.due or 0) <= tomorrow and not listing.dry_run for listing in timed),
        refused_events=refused_events,
        jobs_by_state=_count_jobs(ledger, viewer),
        cluster_count=len(clusters),
        troubled_clusters=[status for status in clusters if status.state not in ("ready", "unknown", "asleep")],
        worker_count=sum(len(workers) for workers in ledger.processes.policies().values()),
        backlog=backlog,
        troubled_processes=troubled_processes,
        to_free=object_search.upcoming_savings(listings, prices),
    )


def list_holds(ledger: Ledger, policy: Policy, viewer: Viewer) -> Iterator[Hold]:
    """Yield everything that holds deletions which the viewer's token covers."""
    yield from _pauses(ledger, viewer)
    yield from _system_holds(ledger, viewer)
    rules = visible_rules(ledger, policy, viewer)
    yield from _tripped_breakers(ledger, viewer, rules)
    yield from _broken_rule_files(policy, viewer)
    yield from _closed_schedules(ledger, policy, viewer, rules)


def _pauses(ledger: Ledger, viewer: Viewer) -> Iterator[Hold]:
    for pause in sorted(ledger.pauses.standing(), key=lambda pause: pause.cluster):
        if pause.cluster == EVERYWHERE:
            yield Hold("paused", pause.reason, stops_everything=True, can_be_lifted=True, version=pause.version)
        elif viewer.has_cluster(pause.cluster):
            yield Hold("paused", pause.reason, can_be_lifted=True, cluster=pause.cluster, version=pause.version)


def _system_holds(ledger: Ledger, viewer: Viewer) -> Iterator[Hold]:
    """Yield the troubles of Deadhead itself: lost data, workers whose policies differ, and the lack of any worker."""
    if version := loss_version(ledger):
        yield Hold("held", LOST_REASON, stops_everything=True, can_be_lifted=True, version=version)
    if policy_mismatch := ledger.processes.policy_mismatch():
        # The full text names workers, which a limited viewer is not shown.
        reason = policy_mismatch if viewer.is_unlimited else "the workers do not agree on a policy"
        yield Hold("held", reason, stops_everything=True)
    if not ledger.processes.policies():
        yield Hold("held", "no worker is running: start one with `celery -A workers worker`", stops_everything=True)


def _tripped_breakers(ledger: Ledger, viewer: Viewer, rules: dict[str, BaseRule]) -> Iterator[Hold]:
    for name, trip in ledger.limits.breakers().items():
        breaker = Breaker.parse(name)
        budget, cluster, owner = breaker
        may_see_budget = budget in BUDGETS or budget in rules or viewer.is_unlimited
        may_see_cluster = not cluster or viewer.has_cluster(cluster)
        # To a viewer with other limits, an owner's name would tell of objects that it does not cover.
        may_see_owner = (
            not owner or viewer.is_unlimited or (viewer.owners and owner != NO_OWNER and viewer.has_owner(owner))
        )
        if may_see_budget and may_see_cluster and may_see_owner:
            spent = breaker.describe("budget") if owner else f"{budget} budget"
            reason = f"the {spent} was spent at {format_time(trip.time)}"
            yield Hold(
                "held", reason, can_be_lifted=True, cluster=cluster, budget=budget, version=trip.version, owner=owner
            )


def _broken_rule_files(policy: Policy, viewer: Viewer) -> Iterator[Hold]:
    for owner, team in policy.broken_teams.items():
        if viewer.is_unlimited or (viewer.owners and viewer.has_owner(owner)):
            yield Hold("held", team.describe_problem(), owner=owner)


def _closed_schedules(ledger: Ledger, policy: Policy, viewer: Viewer, rules: dict[str, BaseRule]) -> Iterator[Hold]:
    # Collect each part of the policy that can have a schedule, under the path of that schedule in the policy's file.
    parts: dict[str, Section | Policy] = {"schedule": policy}
    for key, section in policy:
        if isinstance(section, Section):
            parts[f"{key}.schedule"] = section
    for name, access in policy.clusters.items():
        if viewer.has_cluster(name):
            parts[f"clusters.{name}.schedule"] = access
    if viewer.is_unlimited:
        for name, source in policy.discover.items():
            parts[f"discover.{name}.schedule"] = source
    for name, rule in rules.items():
        parts[f"rules.{name}.schedule"] = rule

    for path, part in parts.items():
        if part.schedule and (closure := closed([(path, part.schedule)], ledger.store.now())):
            yield Hold("frozen", closure.reason, stops_everything=part is policy)


def _overall_state(policy: Policy, holds: list[Hold]) -> str:
    if not policy.enforcing:
        return "dry run"
    return next((hold.kind for hold in holds if hold.stops_everything), "enforcing")


def _budget_usage(ledger: Ledger, policy: Policy) -> list[BudgetUsage]:
    trips = ledger.limits.breakers()
    return [
        BudgetUsage(
            name=name,
            spent=ledger.limits.spent(name, policy.budget.per),
            limit=getattr(policy.budget, name),
            tripped=name in trips,
        )
        for name in BUDGETS
    ]


def _count_jobs(ledger: Ledger, viewer: Viewer) -> Counter[str]:
    if viewer.is_unlimited:
        return Counter({str(state): count for state, count in ledger.jobs.counts().items()})
    troubled_jobs = ledger.jobs.in_states(State.HELD, State.STUCK, State.PARKED)
    return Counter(str(job.state) for job in troubled_jobs if job_json(job, viewer.covers))


def _count_deletions_by_day(ledger: Ledger, viewer: Viewer) -> dict[str, int]:
    if not viewer.is_unlimited and any(limits.owners is not None for limits in viewer.grants):
        return {}
    is_limited_to_namespaces = any(limits.namespaces is not None for limits in viewer.grants)
    counts = {}
    for days_ago in reversed(range(CHART_DAYS)):
        day = format_day(ledger.store.now() - days_ago * DAY)
        counts[day] = 0
        for (action, cluster, namespace), count in ledger.totals.deletions(day, is_limited_to_namespaces):
            if viewer.covers(action, About(cluster=cluster, kind="", namespace=namespace or None)):
                counts[day] += count
    return counts


def _troubled_processes(ledger: Ledger) -> Iterator[tuple[str, str]]:
    for process in ledger.processes.alive():
        if problem := process.problem or skew_warning("its", process.skew):
            yield process.name, problem
