"""Prometheus metrics. All come from the ledger, so they are fleet-wide, and every process serves the same ones."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from deadhead.base.errors import Transient
from deadhead.features import watched_clusters
from deadhead.ledger import Ledger
from deadhead.ledger.limits import BUDGETS
from deadhead.ledger.objects.record import ObjectState
from deadhead.ledger.pauses import EVERYWHERE
from deadhead.schema.actions import ACTIONS
from deadhead.schema.policy import Policy
from deadhead.schema.results import Outcome

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def exposition(ledger: Ledger, policy: Policy) -> bytes:
    """The body of /metrics. While Redis is away it holds `deadhead_redis_up 0` alone: unknown is not zero."""
    try:
        families, up = [*_work(ledger), *_limits(ledger, policy), *_processes(ledger, policy), *_redis(ledger)], 1
    except Transient:
        families, up = [], 0
    return generate_latest(_Snapshot([_gauge("redis_up", "1 if this process can use Redis.", up), *families]))


def _work(ledger: Ledger) -> Iterator[Metric]:
    # Counters start at zero, or `increase` would miss the first failure.
    outcomes = dict.fromkeys(product(ACTIONS, map(str, Outcome)), 0) | ledger.totals.outcomes()
    yield _by("action outcome", "outcomes_total", "Results that steps have reported.", outcomes)
    meaning = "What became of the objects that a rule decided on. `would-delete` counts each object once."
    yield _by("rule cluster outcome", "rule_results_total", meaning, ledger.totals.rule_results())
    retries = dict.fromkeys(ACTIONS, 0) | ledger.totals.retries()
    yield _by("action", "retries_total", "Failed steps that were given another attempt.", retries)
    yield _by("state", "jobs", "Jobs in each state, parked and stuck among them.", ledger.jobs.counts())
    by_state = dict.fromkeys(product(ObjectState, ("false", "true")), 0)
    blocked = Counter[tuple[str, str, str]]()
    for tally, count in ledger.objects.counts().items():
        by_state[tally.state, str(tally.dry_run).lower()] += count
        if tally.cause:
            blocked[tally.cluster, tally.cause, tally.remedy] += count
    yield _by("state dry_run", "objects", "Objects that a policy has plans for, in each state.", by_state)
    meaning = "Objects that are due, and that missing evidence or a missing opt-in blocks."
    yield _by("cluster cause remedy", "blocked_objects", meaning, blocked)
    size, age = ledger.backlog()
    yield _gauge("backlog", "Events and due jobs that wait for a worker.", size)
    yield _gauge("backlog_age_seconds", "How long the oldest of the backlog has waited.", age)
    yield _gauge("dead_letters", "Refused events that are on record.", ledger.stream.dead_letter_count())


def _limits(ledger: Ledger, policy: Policy) -> Iterator[Metric]:
    limits = {each: getattr(policy.budget, each) for each in BUDGETS}
    tripped, pauses = ledger.limits.breakers(), ledger.pauses.reasons()
    left = {
        each: 0 if each in tripped else max(0, limit - ledger.limits.spent(each, policy.budget.per))
        for each, limit in limits.items()
    }
    yield _by("budget", "budget_limit", "Deletions allowed in one window.", limits)
    yield _by("budget", "budget_left", "Deletions that the budget still allows.", left)
    breakers = {each: each in tripped for each in (*BUDGETS, *(name for name in tripped if "/" not in name))}
    yield _by("budget", "breaker_tripped", "1 from overspending until `deadhead resume --budget`.", breakers)
    own = {tuple(each.split("/")): 1 for each in tripped if "/" in each}
    yield _by("budget cluster", "cluster_breaker_tripped", "1 while a cluster's own budget holds it.", own)
    known = [
        *policy.named_clusters,
        *filter(policy.source_of, [*pauses, *(name for name, _ in ledger.watchers.syncs())]),
    ]
    paused = {each: each in pauses or EVERYWHERE in pauses for each in known}
    yield _by("cluster", "paused", "1 while writes to the cluster are paused.", paused)
    yield _gauge("failing_clusters", "Clusters that workers have set aside.", len(ledger.clusters.failing()))


def _processes(ledger: Ledger, policy: Policy) -> Iterator[Metric]:
    heard: dict[str, float] = {}
    for (cluster, _), moment in ledger.watchers.syncs().items():
        heard[cluster] = min(moment, heard.get(cluster, moment))
    stalest = {name: heard.get(name, 0) for name in watched_clusters(policy, heard)}
    meaning = "When a watcher last heard from the cluster, going by its stalest watch. 0 if never."
    yield _by("cluster", "last_sync_timestamp_seconds", meaning, stalest)
    policies = ledger.processes.policies()
    yield _gauge("workers", "Live workers.", sum(map(len, policies.values())))
    yield _gauge("worker_policies", "Different policies among the live workers.", len(policies))
    processes = ledger.processes.alive()
    unsure = sum(bool(each.problem) for each in processes)
    yield _gauge(
        "processes_with_stale_config", "Processes whose policy or tokens file has changed, or is broken.", unsure
    )
    skew = max(abs(each) for each in (ledger.store.skew(), *(each.skew for each in processes)))
    yield _gauge(
        "clock_skew_seconds", "The largest difference between a live process's clock and Redis's.", round(skew)
    )


def _redis(ledger: Ledger) -> Iterator[Metric]:
    yield _gauge(
        "redis_memory_ratio",
        "Redis's memory as a share of its maxmemory; 0 if it has none.",
        ledger.store.server().fullness,
    )
    yield _gauge(
        "ledger_lost",
        "1 from when Redis is found to have lost data until `deadhead resume`.",
        bool(ledger.continuity.lost()),
    )
    yield _gauge("redis_unreplicated", "1 while Redis has replicas and none answers.", ledger.continuity.unreplicated)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"deadhead_{name}", meaning, value)


def _by(labels: str, name: str, meaning: str, values: Mapping[Any, float]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"deadhead_{name}", meaning, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key if isinstance(key, tuple) else [str(key)], value)
    return family


@dataclass
class _Snapshot(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families
