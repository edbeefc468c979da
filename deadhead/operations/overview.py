"""How things stand: whether Deadhead is deleting and if not why, its budgets, and what needs a person."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from deadhead.base.clocks import skew_warning
from deadhead.base.times import DAY, format_time
from deadhead.ledger import Ledger
from deadhead.ledger.continuity import LOST_REASON
from deadhead.ledger.limits import BUDGETS
from deadhead.ledger.objects.record import ObjectState
from deadhead.ledger.pauses import EVERYWHERE
from deadhead.ledger.queue.job import State
from deadhead.operations import objects
from deadhead.operations.clusters import ClusterStatus, known_clusters
from deadhead.operations.holds import loss_version
from deadhead.operations.jobs import job_json
from deadhead.operations.rules import rule_concerns
from deadhead.operations.subjects import Viewer
from deadhead.schema.policy import Policy
from deadhead.schema.policy.schedule import closed
from deadhead.schema.policy.section import Section
from deadhead.schema.results import About

DAYS = 14


class Hold(NamedTuple):
    kind: str
    """`paused`, `frozen` or `held`."""
    reason: str
    everything: bool = False
    liftable: bool = False
    cluster: str | None = None
    budget: str | None = None
    version: int | None = None
    """Names the one pause, trip or loss of data that this is."""


class Budget(NamedTuple):
    name: str
    spent: int
    limit: int
    tripped: bool


@dataclass
class Overview:
    state: str
    holds: list[Hold]
    budgets: list[Budget]
    budget_window: float
    deletions: dict[str, int]
    """By day, oldest first."""
    objects: Counter[str]
    """The objects that are not in dry run, by state. A limited viewer gets only the states that need a person."""
    jobs: Counter[str]
    clusters: int
    troubled_clusters: list[ClusterStatus]
    workers: int
    backlog: int
    troubled_processes: list[tuple[str, str]]


def overview(ledger: Ledger, policy: Policy, viewer: Viewer) -> Overview:
    """What is the fleet's own, such as its budgets, takes a viewer without limits."""
    standing, tripped, whole = list(holds(ledger, policy, viewer)), ledger.limits.breakers(), viewer.is_unlimited
    clusters = [each for each in known_clusters(ledger, policy) if viewer.has_cluster(each.name)]
    troubled = ledger.jobs.having(State.HELD, State.STUCK, State.PARKED)
    counts = (
        ledger.jobs.counts() if whole else Counter(each.state for each in troubled if job_json(each, viewer.concerns))
    )
    spent = {each: ledger.limits.spent(each, policy.budget.per) for each in BUDGETS if whole}
    return Overview(
        state=next((each.kind for each in standing if each.everything), "enforcing") if policy.enforcing else "dry run",
        holds=standing,
        budgets=[Budget(name, count, getattr(policy.budget, name), name in tripped) for name, count in spent.items()],
        budget_window=policy.budget.per,
        deletions=_deletions(ledger, viewer),
        objects=_object_counts(ledger, viewer),
        jobs=Counter({str(state): count for state, count in counts.items()}),
        clusters=len(clusters),
        troubled_clusters=[each for each in clusters if each.state not in ("ready", "unknown", "asleep")],
        workers=sum(map(len, ledger.processes.policies().values())),
        backlog=ledger.backlog()[0] if whole else 0,
        troubled_processes=list(_troubled_processes(ledger)) if whole else [],
    )


def _object_counts(ledger: Ledger, viewer: Viewer) -> Counter[str]:
    counts = Counter[str]()
    if viewer.is_unlimited:
        for tally, count in ledger.objects.counts().items():
            counts[tally.state] += 0 if tally.dry_run else count
    else:
        troubled = objects.Query([state for state in ObjectState if not state.is_ahead])
        records = objects.records(ledger, troubled, visible=viewer.concerns)
        counts.update(str(record.state) for record in records if not record.dry_run)
    return counts


def holds(ledger: Ledger, policy: Policy, viewer: Viewer) -> Iterator[Hold]:
    for pause in sorted(ledger.pauses.standing(), key=lambda pause: pause.cluster):
        cluster = None if pause.cluster == EVERYWHERE else pause.cluster
        if not cluster or viewer.has_cluster(cluster):
            yield Hold("paused", pause.reason, not cluster, True, cluster, version=pause.version)
    if loss := loss_version(ledger):
        yield Hold("held", LOST_REASON, everything=True, liftable=True, version=loss)
    if dispute := ledger.processes.dispute():
        yield Hold("held", dispute if viewer.is_unlimited else "the workers do not agree on a policy", everything=True)
    if not ledger.processes.policies():
        yield Hold("held", "no worker is running: start one with `celery -A workers worker`", everything=True)
    rules = {
        name: rule
        for name in policy.rule_names
        if (rule := policy.rule_named(name)) and rule_concerns(policy, rule, viewer)
    }
    for breaker, trip in ledger.limits.breakers().items():
        budget, _, cluster = breaker.partition("/")
        if (budget in BUDGETS or budget in rules or viewer.is_unlimited) and (
            not cluster or viewer.has_cluster(cluster)
        ):
            yield Hold(
                "held",
                f"the {budget} budget was spent at {format_time(trip.time)}",
                False,
                True,
                cluster or None,
                budget,
                trip.version,
            )
    parts: dict[str, Section | Policy] = {
        "": policy,
        **{f"{key}.": each for key, each in policy if isinstance(each, Section)},
    }
    parts |= {f"clusters.{name}.": each for name, each in policy.clusters.items() if viewer.has_cluster(name)}
    parts |= {f"discover.{name}.": each for name, each in policy.discover.items() if viewer.is_unlimited}
    for key, part in (parts | {f"rules.{name}.": each for name, each in rules.items()}).items():
        if part.schedule and (found := closed([(f"{key}schedule", part.schedule)], ledger.store.now())):
            yield Hold("frozen", found.reason, everything=part is policy)


def _deletions(ledger: Ledger, viewer: Viewer) -> dict[str, int]:
    days = [format_time(ledger.store.now() - back * DAY)[:10] for back in reversed(range(DAYS))]
    return {
        day: sum(
            count
            for (action, cluster, namespace), count in ledger.totals.deletions(day, not viewer.has_namespace(None))
            if viewer.concerns(action, About(cluster=cluster, kind="", namespace=namespace or None))
        )
        for day in days
    }


def _troubled_processes(ledger: Ledger) -> Iterator[tuple[str, str]]:
    for each in ledger.processes.alive():
        if problem := each.problem or skew_warning("its", each.skew):
            yield each.name, problem
