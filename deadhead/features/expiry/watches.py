"""One watch on each kind that can expire, and two that notice when the cluster's kinds change."""

import re
import sys
import time
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import orjson

from deadhead.base.cel import NOW, EvaluationError
from deadhead.base.patterns import matches, places
from deadhead.features.contract import Use, View, Watch
from deadhead.features.expiry import scopes
from deadhead.features.expiry.rules.first_match import PODS_AS_USERS
from deadhead.features.expiry.rules.matching import stated_start
from deadhead.features.expiry.scopes import Coverage
from deadhead.features.expiry.ttl import claims
from deadhead.features.expiry.ttl.rules import judge_expiry
from deadhead.fleet.clocks import WARNINGS
from deadhead.fleet.selection import left_out
from deadhead.kube.objects import API_SERVICE, CRD, NAMESPACE, POD, Obj, Resource, controller, labels, terminating
from deadhead.safety.contents import comes_with_a_namespace
from deadhead.safety.marks import keep_marks
from deadhead.safety.protection import objection, protected
from deadhead.safety.safeguards import skipped_for_its_manager
from deadhead.safety.scope import Scope
from deadhead.safety.surveys import surveyed_kinds
from deadhead.schema.events import Event
from deadhead.schema.policy import switched_on
from deadhead.schema.policy.rules import NAMESPACE_OBJECT, Rule

_NAMED = re.compile(r'"(name|secretName|claimName|serviceAccountName)":"([-a-z0-9.]+)"')


class Key(NamedTuple):
    """All of an object that can alter its verdict, as far as the object alone tells."""

    looks: tuple[float | None, ...]
    """By its TTL, whatever uses it."""
    by_rule: tuple[Any, ...]
    """For each rule: None if it does not match, the time of expiry if that is plain, or else something that varies."""
    protection: str


def watches(view: View) -> Iterator[Watch]:
    # These two watches only tell when to look for new kinds, so their sweep does nothing.
    due = Event(action="object.expire", cluster=view.cluster, params={"due": True})
    for each in (CRD, API_SERVICE):
        yield Watch(
            each, due, metadata_only=True, lists=False, resyncs=False, one_of_many=True, optional=True, rediscover=True
        )
    for covered in scopes.coverage(view):
        scope = Scope(view.policy, "object.expire", covered.resource, lambda *_: None)
        yield from (_own(view, covered, scope, place) for place in places(covered.namespaces) or [None])
        searching = [each for each in covered.rules if each.unused]
        yield from (_users(scope, view.cluster, user, bool(searching)) for user in covered.read_beside)
        if covered.resource.namespaced and (readers := [each for each in covered.rules if each.reads_namespace]):
            yield _namespaces(scope, view.cluster, readers)
        if searching:
            yield from _users_by_name(scope, view.cluster, searching)
        if emptiness := [rule for rule in covered.rules if rule.empty]:
            yield from _occupants(view, scope, emptiness)


def _own(view: View, covered: Coverage, scope: Scope, namespace: str | None) -> Watch:
    policy, resource, rules = view.policy, covered.resource, covered.rules
    # Only a worker finds out whether a claim is used. The watcher speaks if the verdict changes in any case.
    contexts = (claims.MOUNTED, claims.REFERENCED, claims.UNUSED) if covered.read_beside else ({},)
    remembers = covered.warns or any(each.counts_from_first_match for each in rules)

    def next_look(obj: Obj, now: float) -> Iterator[float | None]:
        """Below zero for "now", and None for "never"."""
        for context in contexts if covered.ttl else ():
            # No mark counts as a copy here. The watcher only asks for a look.
            by_ttl = judge_expiry(obj, resource, switched_on(covered.ttl), partial(_given, context), _no_original, now)
            if verdict := protected(by_ttl, policy, scope.action, obj, now):
                yield -1 if verdict.delete else -verdict.due if verdict.due and verdict.warn else verdict.due
            else:
                yield None

    def change_key(obj: Obj) -> Key | None:
        looks, by_rule = tuple(next_look(obj, time.time())), tuple(_match(rule, obj) for rule in rules)
        if all(each is None for each in (*looks, *by_rule)):
            return None
        protection = str([*keep_marks(obj)]) if rules and objection(policy, "", obj, time.time()) else ""
        return Key(looks, by_rule, protection)

    def matters(old: Key | None, new: Key | None) -> bool:
        """A later expiry needs no event, as the look at the earlier one finds it. A Lease's moves all the time."""
        if not (old and new) or (old.looks, old.protection) != (new.looks, new.protection):
            return new is not None
        pairs = zip(old.by_rule, new.by_rule, strict=True)
        return any(
            after < before if _are_times(before, after) else after not in (before, None) for before, after in pairs
        )

    def stops(old: Key | None, new: Key | None) -> list[str]:
        if not (old and remembers):
            return []
        ended = [rule for at, rule in enumerate(rules) if old.by_rule[at] is not None and not (new and new.by_rule[at])]
        meanings = [each.meaning for each in ended if each.counts_from_first_match]
        if covered.warns and (not new or new.protection):
            meanings.append(WARNINGS)
        return meanings

    def event(obj: Obj) -> Event:
        """One search answers for all objects, so it is worth a sweep."""
        searches = any(each.unused and not left_out(each, obj) for each in rules)
        return scope.sweep(view.cluster) if searches else _event(scope, view.cluster, obj)

    def overdue(key: Key) -> bool:
        times = [each for each in key.looks if each is not None]
        for rule, match in zip(rules, key.by_rule, strict=True):
            if isinstance(match, float) and not (key.protection or rule.mode == "dry-run"):
                times.append(match + rule.warn_for)
        return any(each < time.time() - policy.watch.resync for each in times)

    return Watch(
        resource,
        scope.sweep(view.cluster),
        change_key,
        event,
        namespace,
        metadata_only=covered.metadata_only,
        deletions_matter=False,
        bundle=_bundle,
        matters=matters,
        stops=stops,
        has_records=True,
        overdue=overdue,
        resyncs=False,
        one_of_many=True,
        optional=bool(covered.ttl),
        witnesses=str(resource) if any(rule.counts_from_first_match for rule in rules) else "",
        period=min((each.period for each in rules if each.period), default=None),
    )


def _match(rule: Rule, obj: Obj) -> Hashable:
    if terminating(obj) or left_out(rule, obj) or skipped_for_its_manager(obj, rule, rule.name):
        return None
    data, owner = {"object": obj}, "" if rule.owned else (controller(obj) or {}).get("uid", "")
    if rule.reads(NOW) or rule.reads(NAMESPACE_OBJECT):
        return owner, *(each.digest(data) for each in (rule.condition, rule.start) if each)
    with suppress(EvaluationError):
        if not rule.condition or rule.condition.holds(data):
            end = 0 if rule.counts_from_first_match else stated_start(rule, obj, None, 0) + rule.after
            return end if end and not (owner or rule.namespace_selector or rule.empty) else (owner, end)
    return None


def _are_times(*found: Hashable) -> bool:
    return all(isinstance(each, float) for each in found)


def _users(scope: Scope, cluster: str, user: Resource, searches: bool) -> Watch:
    return Watch(
        user,
        scope.sweep(cluster),
        change_key=lambda obj: claims.claims_of(user, obj) or None,
        event=lambda obj: _throttled(scope.sweep(cluster, obj["metadata"]["namespace"]), searches),
        resyncs=False,
        one_of_many=True,
    )


def _users_by_name(scope: Scope, cluster: str, rules: list[Rule]) -> Iterator[Watch]:
    """Watch pods and workloads, which may come and go between two searches. What one of them names is not unused."""
    namespaces = [name for rule in rules for name in rule.namespaces or ()]
    clocks = tuple((rule.name, rule.meaning) for rule in rules)

    def change_key(user: Obj) -> tuple[str, ...] | None:
        if not matches(namespace := user["metadata"]["namespace"], namespaces):
            return None
        names = {name for _, name in _NAMED.findall(orjson.dumps(user.get("spec")).decode())}
        return tuple(sorted(sys.intern(f"{namespace}/{name}") for name in names)) or None

    def uses(old: tuple[str, ...] | None, new: tuple[str, ...] | None) -> list[Use]:
        names = (named.partition("/") for named in {*(old or ()), *(new or ())})
        return [Use(scope.resource.kind, namespace, name, clocks) for namespace, _, name in names]

    sweep = _throttled(scope.sweep(cluster))
    for kind, place in product(claims.USERS, places(namespaces)):
        yield Watch(
            kind,
            sweep,
            change_key,
            lambda _: sweep,
            place,
            matters=lambda *_: False,
            uses=uses,
            resyncs=False,
            one_of_many=True,
            witnesses=PODS_AS_USERS if kind == POD else "",
        )


def _occupants(view: View, scope: Scope, rules: list[Rule]) -> Iterator[Watch]:
    """Watch every kind, since a namespace in which anything comes and goes between two looks is not empty."""
    namespaces = [name for rule in rules for name in rule.namespaces or ["*"]]
    clocks = tuple((rule.name, rule.meaning) for rule in rules)

    def occupies(obj: Obj) -> Use | None:
        namespace = obj["metadata"].get("namespace") or ""
        if not matches(namespace, namespaces) or comes_with_a_namespace(obj):
            return None
        return Use(NAMESPACE.kind, None, namespace, clocks)

    for kind in surveyed_kinds(view.discovery, namespace="any"):
        yield Watch(
            kind,
            scope.sweep(view.cluster),
            metadata_only=True,
            lists=False,
            occupies=occupies,
            resyncs=False,
            one_of_many=True,
            optional=True,
        )


def _throttled(sweep: Event, searches: bool = True) -> Event:
    """Pods come and go all the time, and each may call for a search of the whole cluster."""
    return sweep.model_copy(update={"params": sweep.params | {"throttled": True}}) if searches else sweep


def _namespaces(scope: Scope, cluster: str, readers: list[Rule]) -> Watch:
    expressions = [each for rule in readers for each in (rule.condition, rule.start) if each]

    def change_key(namespace: Obj) -> Hashable:
        return str(labels(namespace)), *(each.digest({NAMESPACE_OBJECT: namespace}) for each in expressions)

    return Watch(
        NAMESPACE,
        scope.sweep(cluster),
        change_key,
        lambda namespace: scope.sweep(cluster, namespace["metadata"]["name"]),
        matters=lambda old, new: bool(old and new),
        resyncs=False,
        one_of_many=True,
    )


def _no_original(_obj: Obj, _key: str) -> None:
    return None


def _given(context: Obj, _claim: Obj) -> Obj:
    return context


def _event(scope: Scope, cluster: str, obj: Obj) -> Event:
    try:
        return scope.event(cluster, obj)
    except ValueError:  # A bundle can spell names that an event cannot.
        kind, metadata = scope.sweep(cluster).params, obj["metadata"]
        return _about(cluster, [kind | {"namespace": metadata.get("namespace"), "name": metadata["name"]}])


def _bundle(events: list[Event]) -> Event:
    return _about(
        events[0].cluster, [each.params | {"namespace": each.namespace, "name": each.name} for each in events]
    )


def _about(cluster: str | None, objects: list[Obj]) -> Event:
    return Event(action="object.expire", cluster=cluster, params={"objects": objects})
