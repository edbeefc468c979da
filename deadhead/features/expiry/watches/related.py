"""The watches on other kinds, whose objects bear on the verdicts about a kind that can expire.

Each function takes the `scope` of the kind that can expire. Some of these watches ask for a sweep of that kind. Others
report a `Use`, by which the watcher itself restarts an object's clocks. A worker could look too late for that: a pod
that mounts a claim for a few seconds leaves no trace.
"""

import re
import sys
from collections.abc import Hashable, Iterator
from itertools import product

import orjson

from deadhead.base.patterns import matches, namespaces_to_list
from deadhead.features.contract import ClusterView, Use, Watch
from deadhead.features.expiry.rules.first_match import PODS_AS_USERS
from deadhead.features.expiry.ttl import claims
from deadhead.fleet.owners import owner_named_on
from deadhead.kube.objects import NAMESPACE, POD, Obj, Resource, labels
from deadhead.safety.contents import comes_with_a_namespace
from deadhead.safety.scope import Scope
from deadhead.safety.surveys import surveyed_kinds
from deadhead.schema.events import Event
from deadhead.schema.policy.rules import NAMESPACE_OBJECT, Rule

_REFERENCE = re.compile(r'"(?:name|secretName|claimName|serviceAccountName)":"([-a-z0-9.]+)"')
"""Finds, in the JSON of a pod spec, each name that may be that of a ConfigMap, Secret, claim or ServiceAccount."""


def watch_claim_users(scope: Scope, cluster: str, user_kind: Resource, *, throttled: bool) -> Watch:
    """Watch pods or workloads, whose use of a claim the rule file reads as `_context`.

    A change sweeps the claims of its namespace.
    """

    def event(user: Obj) -> Event:
        sweep = scope.sweep_event(cluster, user["metadata"]["namespace"])
        return _throttled(sweep) if throttled else sweep

    return Watch(
        user_kind,
        scope.sweep_event(cluster),
        change_key=lambda user: claims.claims_of(user_kind, user) or None,
        event_for=event,
        relists_on_resync=False,
        is_one_of_many=True,
    )


def watch_namespaces(scope: Scope, cluster: str, rules: list[Rule]) -> Watch:
    """Watch Namespaces for rules that read them. A change to what the rules read sweeps that namespace."""
    expressions = [expression for rule in rules for expression in rule.expressions.values()]

    def change_key(namespace: Obj) -> Hashable:
        digests = [expression.digest({NAMESPACE_OBJECT: namespace}) for expression in expressions]
        return str(labels(namespace)), owner_named_on(namespace, scope.policy.owner_sources), *digests

    return Watch(
        NAMESPACE,
        scope.sweep_event(cluster),
        change_key=change_key,
        event_for=lambda namespace: scope.sweep_event(cluster, namespace["metadata"]["name"]),
        # A Namespace that has just come holds nothing yet.
        needs_event=lambda old, new: bool(old and new),
        relists_on_resync=False,
        is_one_of_many=True,
    )


def watch_references(scope: Scope, cluster: str, rules: list[Rule]) -> Iterator[Watch]:
    """Watch pods and workloads for `unused` rules, as they may come and go between two searches for uses.

    Whatever one of them names is in use, and its clocks start again. Only a deletion asks for a sweep, because that may
    have left something unused.
    """
    namespaces = [name for rule in rules for name in rule.namespaces or ()]
    clocks = clocks_of(rules)
    sweep = _throttled(scope.sweep_event(cluster))

    def change_key(user: Obj) -> tuple[str, ...] | None:
        """List what a pod or workload names, each as NAMESPACE/NAME. Many pods name the same, so these are interned."""
        namespace = user["metadata"]["namespace"]
        if not matches(namespace, namespaces):
            return None
        names = set(_REFERENCE.findall(orjson.dumps(user.get("spec")).decode()))
        return tuple(sorted(sys.intern(f"{namespace}/{name}") for name in names)) or None

    def uses(old: tuple[str, ...] | None, new: tuple[str, ...] | None) -> list[Use]:
        """List what was in use until this change, and what is in use after it."""
        found = []
        for reference in {*(old or ()), *(new or ())}:
            namespace, _, name = reference.partition("/")
            found.append(Use(scope.resource.kind, namespace, name, clocks))
        return found

    for user_kind, watched_namespace in product(claims.USERS, namespaces_to_list(namespaces)):
        yield Watch(
            user_kind,
            sweep,
            change_key=change_key,
            event_for=lambda _: sweep,
            namespace=watched_namespace,
            # Deletions skip this test, so they still send the sweep.
            needs_event=lambda *_: False,
            used_objects=uses,
            relists_on_resync=False,
            is_one_of_many=True,
            # An unused claim's clock counts only the time in which pods were watched without a gap.
            witness_name=PODS_AS_USERS if user_kind == POD else "",
        )


def watch_occupants(scope: Scope, view: ClusterView, rules: list[Rule]) -> Iterator[Watch]:
    """For `empty` rules, watch every namespaced kind that can be deleted.

    A namespace in which anything comes and goes between looks is not empty.
    """
    namespaces = [name for rule in rules for name in rule.namespaces or ["*"]]
    clocks = clocks_of(rules)

    def occupies(obj: Obj) -> Use | None:
        namespace = obj["metadata"].get("namespace") or ""
        if not matches(namespace, namespaces) or comes_with_a_namespace(obj):
            return None
        return Use(NAMESPACE.kind, None, namespace, clocks)

    # Any name will do for the namespace: it only selects the namespaced kinds.
    for resource in surveyed_kinds(view.discovery, namespace="any"):
        yield Watch(
            resource,
            scope.sweep_event(view.cluster),
            metadata_only=True,
            lists_objects=False,
            namespace_use=occupies,
            relists_on_resync=False,
            is_one_of_many=True,
            optional=True,
        )


def clocks_of(rules: list[Rule]) -> tuple[tuple[str, str], ...]:
    """Pair each rule's name with the name of its clock, as a `Use` takes them."""
    return tuple((rule.name, rule.match_hash) for rule in rules)


def _throttled(sweep: Event) -> Event:
    """Make a sweep wait out the last search's cool-down. Pods come and go all the time, and a search is costly."""
    return sweep.model_copy(update={"params": sweep.params | {"throttled": True}})
