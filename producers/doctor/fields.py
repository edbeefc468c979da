"""Checks on each cluster that the rules' expressions read only fields which their kinds have."""

from collections.abc import Iterator

from deadhead.base.errors import DeadheadError
from deadhead.features import features_on
from deadhead.features.contract import View
from deadhead.fleet.membership import across, contact_problem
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
    for findings in across(snapshot.clusters.values(), lambda cluster: list(_examine(snapshot, cluster))):
        yield from findings


def _examine(snapshot: Snapshot, cluster: Cluster) -> Iterator[Finding]:
    # `examine_clusters` reports a cluster that does not answer, and a kind that is not served.
    if contact_problem(cluster):
        return
    try:
        view = View(snapshot, cluster.name, cluster.discovery())
    except DeadheadError:
        return
    for rule, resource in _rules_with_kinds(view):
        if blocker := unknown_field(cluster, resource, rule):
            detail = f"{resource} are blocked: {blocker.problem}"
            yield Finding("failed", f"cluster {cluster.name}", detail, blocker.remedy)


def _rules_with_kinds(view: View) -> Iterator[tuple[BaseRule, Resource]]:
    """Pair each rule with the served kinds that it deletes. For `rules`, the features' permissions name those."""
    policy = view.policy
    pairs: dict[tuple[str, Resource], BaseRule] = {}
    for feature in features_on(policy, view.cluster):
        for permission in feature.permissions(view):
            rule = policy.rule_named(permission.rule)
            if rule and permission.section == "rules" and "delete" in permission.verbs:
                pairs[rule.name, permission.resource] = rule
    for (_, resource), rule in pairs.items():
        yield rule, resource

    serves_shoots = any(str(resource) == str(SHOOT) for resource in view.discovery.resources)
    if policy.shoots and policy.covers("shoots", view.cluster) and serves_shoots:
        for shoot_rule in policy.shoots.rules:
            yield shoot_rule, SHOOT
