"""Checks on each cluster that the rules' expressions read only fields which their kinds have."""

from collections.abc import Iterator

from deadhead.base.errors import DeadheadError
from deadhead.features import features_on
from deadhead.features.contract import ClusterView
from deadhead.fleet.membership import contact_problem, map_clusters
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import SHOOT, Resource
from deadhead.safety.fields import unknown_field
from deadhead.schema.policy.rules import BaseRule
from producers.doctor import Finding


def examine_fields(snapshot: Snapshot) -> Iterator[Finding]:
    """Report a failure for each rule, kind and cluster on which a field blocks the rule."""
    policy = snapshot.policy
    rules = [policy.rule_named(name) for name in policy.rule_names]
    if not any(rule and rule.expressions for rule in rules):
        return

    def findings_on(cluster: Cluster) -> list[Finding]:
        return list(_examine_cluster(snapshot, cluster))

    for findings in map_clusters(snapshot.clusters.values(), findings_on):
        yield from findings


def _examine_cluster(snapshot: Snapshot, cluster: Cluster) -> Iterator[Finding]:
    # `examine_clusters` reports a cluster that does not answer, and a kind that is not served.
    if contact_problem(cluster):
        return
    try:
        view = ClusterView(snapshot, cluster.name, cluster.discovery())
    except DeadheadError:
        return
    for rule, resource in _rules_with_kinds(view):
        if blocker := unknown_field(cluster, resource, rule):
            detail = f"{resource} are blocked: {blocker.problem}"
            yield Finding("failed", f"cluster {cluster.name}", detail, blocker.remedy)


def _rules_with_kinds(view: ClusterView) -> Iterator[tuple[BaseRule, Resource]]:
    """Pair each rule with the served kinds that it deletes."""
    policy = view.policy
    for feature in features_on(policy, view.cluster):
        yield from feature.rules_with_kinds(view)

    serves_shoots = any(str(resource) == str(SHOOT) for resource in view.discovery.resources)
    if policy.shoots and policy.covers("shoots", view.cluster) and serves_shoots:
        for shoot_rule in policy.shoots.rules:
            yield shoot_rule, SHOOT
