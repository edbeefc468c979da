"""Tells the watcher what to watch for TTLs and rules.

Each kind that can expire has a watch of its own, which `expiring` builds. Some verdicts also depend on objects of other
kinds, such as the pods that use a claim, and `related` builds the watches on those. `deploys` and `targets` do so
for `idle` and `dangling`. Two more watches notice when the cluster's kinds change.

A cluster can have dozens of these watches, so each is kept cheap. It is renewed seldom, sweeps only if it knows an
object of interest, and lists again at a resync only if work is overdue.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from deadhead.base.patterns import namespaces_to_list
from deadhead.features.contract import ClusterView, Watch
from deadhead.features.expiry import scopes
from deadhead.features.expiry.dangling.references import TARGET_KINDS
from deadhead.features.expiry.watches import related
from deadhead.features.expiry.watches.deploys import watch_deploys
from deadhead.features.expiry.watches.expiring import ExpiringKind
from deadhead.features.expiry.watches.targets import TargetWatches
from deadhead.kube.objects import API_SERVICE, CRD
from deadhead.safety.scope import Scope
from deadhead.schema.events import Event


def watches(view: ClusterView) -> Iterator[Watch]:
    """Yield every watch that the policy's TTLs and rules need on one cluster."""
    yield from _watch_for_new_kinds(view.cluster)
    for covered in scopes.coverage(view):
        if any(rule.owner for rule in covered.rules):
            yield from _watches_with_teams(view, covered)
        else:
            yield from _watches_for_kind(view, covered)


def _watches_with_teams(view: ClusterView, covered: scopes.Coverage) -> Iterator[Watch]:
    """Yield the watches for a kind that teams' rules are about. One that only they need may be forbidden.

    A team's rule can widen a watch from one namespace to all. The main policy then keeps its narrower one too.
    """

    def by_place(watches: Iterable[Watch]) -> dict[Hashable, list[Watch]]:
        grouped = defaultdict[Hashable, list[Watch]](list)
        for watch in watches:
            grouped[watch.resource, watch.namespace].append(watch)
        return grouped

    main = covered.without_teams
    for_the_main_policy = by_place(_watches_for_kind(view, main)) if main else {}
    for place, watches in (for_the_main_policy | by_place(_watches_for_kind(view, covered))).items():
        for watch in watches:
            yield watch if place in for_the_main_policy else replace(watch, optional=True)


def _watch_for_new_kinds(cluster: str) -> Iterator[Watch]:
    # These two only tell when to run discovery again. Their sweep names their cluster and action, and is never sent.
    sweep = Event(action="object.expire", cluster=cluster)
    for definitions in (CRD, API_SERVICE):
        yield Watch(
            definitions,
            sweep,
            metadata_only=True,
            lists_objects=False,
            relists_on_resync=False,
            is_one_of_many=True,
            optional=True,
            triggers_discovery=True,
        )


def _watches_for_kind(view: ClusterView, covered: scopes.Coverage) -> Iterator[Watch]:
    # The watcher uses this scope only to make events, so the scope needs no judge.
    scope = Scope(view.policy, "object.expire", covered.resource, lambda *_: None)
    rules_for_unused_objects = [rule for rule in covered.rules if rule.unused]
    namespace_rules = [rule for rule in covered.rules if rule.reads_namespace]
    rules_for_empty_namespaces = [rule for rule in covered.rules if rule.empty]

    kind = ExpiringKind(view, covered, scope)
    for namespace in namespaces_to_list(covered.namespaces) or [None]:
        yield from kind.watches(namespace)

    for user_kind in covered.claim_users:
        yield related.watch_claim_users(scope, view.cluster, user_kind, throttled=bool(rules_for_unused_objects))
    if namespace_rules and covered.resource.namespaced:
        yield related.watch_namespaces(scope, view.cluster, namespace_rules)
    if rules_for_unused_objects:
        yield from related.watch_references(scope, view.cluster, rules_for_unused_objects)
    if rules_for_empty_namespaces:
        yield from related.watch_occupants(scope, view, rules_for_empty_namespaces)
    if idle_rules := [rule for rule in covered.rules if rule.idle]:
        yield from watch_deploys(scope, view.cluster, idle_rules)
    dangling_rules = [rule for rule in covered.rules if rule.dangling]
    if dangling_rules and str(covered.resource) in TARGET_KINDS:
        yield from TargetWatches(view, scope, dangling_rules).watches()
