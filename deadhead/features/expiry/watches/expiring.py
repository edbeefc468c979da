"""The watch on a kind whose objects can expire.

The watcher does not judge objects, because that takes reads and clocks. It only decides whether a worker should look.
For that it keeps a small change key of each object, which holds all that can alter the verdict as far as the object
alone tells. A change that leaves the key as it was causes no event. An object that no TTL or rule is about has no key.
"""

import time
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from deadhead.base.cel import NOW, EvaluationError
from deadhead.base.patterns import matches
from deadhead.features.contract import ClusterView, Watch
from deadhead.features.expiry.dangling.references import references_of
from deadhead.features.expiry.rules.matching import stated_start
from deadhead.features.expiry.scopes import Coverage
from deadhead.features.expiry.ttl import claims
from deadhead.features.expiry.ttl.rules import judge_expiry
from deadhead.fleet.clocks import WARNINGS
from deadhead.fleet.owners import owner_named_on
from deadhead.fleet.selection import why_not_selected
from deadhead.kube.helm.releases import (
    DRIVERS,
    RECORDS,
    holds_releases,
    is_release,
    parse_record_name,
    release_from,
    status_of,
)
from deadhead.kube.objects import Obj, controller, labels, terminating
from deadhead.safety.marks import keep_marks
from deadhead.safety.protection import apply_protection, protection_of
from deadhead.safety.safeguards import skipped_for_its_manager
from deadhead.safety.scope import Scope
from deadhead.schema.events import Event
from deadhead.schema.policy.rules import NAMESPACE_OBJECT, Rule


class ChangeKey(NamedTuple):
    """All of an object that can alter its verdict. `ExpiringKind` makes it, and the watcher keeps it."""

    ttl_looks: tuple[float | None, ...]
    """When the object's TTL next calls for a look: None for never, and below zero for now.

    It has one entry, or none if `ttl` does not cover the kind. A claim has one for each `_context` that it could have.
    """
    rule_keys: tuple[Any, ...]
    """For each rule of the kind, in order, what `_rule_key` returns."""
    protection: str
    """The object's keep marks as text, if it is protected and its kind has rules. Otherwise it is empty."""


class ExpiringKind:
    """Supplies the functions of the watch on one kind. `watches` makes it, and the watcher calls those functions."""

    def __init__(self, view: ClusterView, covered: Coverage, scope: Scope) -> None:
        self._policy = view.policy
        self._cluster = view.cluster
        self._covered = covered
        self._rules = covered.rules
        self._ranking_rules = [rule for rule in covered.rules if rule.keep_newest]
        self._scope = scope
        self._has_match_clocks = any(rule.counts_from_first_match for rule in covered.rules)
        self._warns = covered.warns
        # Only a worker finds out whether a claim is used. So the watcher tries every answer, and sends an event if
        # the verdict changes under any of them.
        self._contexts = (claims.MOUNTED, claims.REFERENCED, claims.UNUSED) if covered.claim_users else ({},)

    def watches(self, namespace: str | None) -> list[Watch]:
        """Build the watches on this kind in one namespace, or in all of them for None. Most kinds need one."""
        watches = [self._watch(namespace)]
        if self._ranking_rules:
            watches.append(self._watch_on_peers(namespace))
        if not holds_releases(self._covered.resource):
            return watches

        # The records' metadata is all that is watched, so a release's clock counts no change as seen.
        return [
            replace(
                watch, resource=storage, selector=RECORDS, metadata_only=True, stands_for=_as_release, witness_name=""
            )
            for watch, storage in product(watches, DRIVERS.values())
        ]

    def _watch_on_peers(self, namespace: str | None) -> Watch:
        """Watch for `keepNewest`. An object that comes, changes or goes can alter the verdict on any of its peers."""
        selectors = {rule.selector for rule in self._ranking_rules}
        return Watch(
            self._covered.resource,
            self._scope.sweep_event(self._cluster),
            change_key=self._peer_key,
            event_for=lambda obj: self._scope.sweep_event(self._cluster, obj["metadata"].get("namespace")),
            namespace=namespace,
            selector=selectors.pop() if len(selectors) == 1 else None,
            metadata_only=self._covered.metadata_only,
            needs_event=lambda old, new: bool(old or new),
            relists_on_resync=False,
            is_one_of_many=True,
        )

    def _peer_key(self, obj: Obj) -> tuple[Hashable, ...] | None:
        """Return all of an object that can alter where its peers stand.

        Any other object in reach has an empty key. With none, no event would tell that it has ceased to be a peer.
        """
        namespace = obj["metadata"].get("namespace")
        is_in_reach = not namespace or any(matches(namespace, rule.namespaces or ["*"]) for rule in self._ranking_rules)
        if not is_in_reach or self._is_only_history(obj):
            return None
        if all(_rule_key(rule, obj) is None for rule in self._ranking_rules):
            return ()
        expressions = [expression for rule in self._ranking_rules for expression in rule.expressions.values()]
        digests = [expression.digest({"object": obj}) for expression in expressions]
        helm_status = status_of(obj) if is_release(obj) else ""
        return self._change_key(obj), helm_status, *digests

    def _is_only_history(self, obj: Obj) -> bool:
        """Tell whether a watch on Helm's records has met something other than a release as it is now."""
        return holds_releases(self._covered.resource) and (not is_release(obj) or status_of(obj) == "superseded")

    def _watch(self, namespace: str | None) -> Watch:
        resource = self._covered.resource
        periods = [rule.sweep_period for rule in self._rules if rule.sweep_period]
        return Watch(
            resource,
            self._scope.sweep_event(self._cluster),
            change_key=self._change_key,
            event_for=self._event,
            namespace=namespace,
            metadata_only=self._covered.metadata_only,
            sends_event_on_deletion=False,
            bundle=_bundle,
            needs_event=_calls_for_an_event,
            stopped_clocks=self._clocks_to_stop,
            has_records=True,
            is_overdue=self._is_overdue,
            relists_on_resync=False,
            is_one_of_many=True,
            # `ttl` covers every kind that it does not exclude, and the account need not be allowed to watch them all.
            optional=bool(self._covered.ttl),
            witness_name=str(resource) if self._has_match_clocks else "",
            sweep_period=min(periods, default=None),
        )

    def _change_key(self, obj: Obj) -> ChangeKey | None:
        if self._is_only_history(obj):
            return None
        ttl_looks = tuple(self._ttl_looks(obj, time.time()))
        rule_keys = tuple(self._key_for(rule, obj) for rule in self._rules)
        if all(part is None for part in (*ttl_looks, *rule_keys)):
            return None
        matching = [rule for rule, key in zip(self._rules, rule_keys, strict=True) if key is not None] or self._rules
        is_protected = matching and all(
            protection_of(self._policy, "", obj, time.time(), rule.name) for rule in matching
        )
        protection = str(list(keep_marks(obj))) if is_protected else ""
        return ChangeKey(ttl_looks, rule_keys, protection)

    def _key_for(self, rule: Rule, obj: Obj) -> Hashable:
        """Do as `_rule_key` does. For a team's rule, add the owner that the object itself names."""
        if rule.owner is None:
            return _rule_key(rule, obj)
        owner = owner_named_on(obj, self._policy.owner_sources)
        key = _rule_key(rule, obj) if owner in (None, rule.owner) else None
        # Without an owner of its own, the object has its Namespace's, which only a worker reads.
        return None if key is None else (owner, key)

    def _ttl_looks(self, obj: Obj, now: float) -> Iterator[float | None]:
        ttl = self._covered.ttl
        if not ttl:
            return
        for context in self._contexts:
            verdict = judge_expiry(obj, self._covered.resource, ttl, partial(_fixed_context, context), _no_copies, now)
            verdict = apply_protection(verdict, self._policy, self._scope.action, obj, now)
            if not verdict:
                yield None
            elif verdict.delete:
                yield -1
            elif verdict.warn_now and verdict.due:
                yield -verdict.due  # The warning is due now. With the expiry in it, a new expiry changes the key.
            else:
                yield verdict.due

    def _clocks_to_stop(self, old: ChangeKey | None, new: ChangeKey | None) -> list[str]:
        """Name the clocks that a change stops: those of rules that no longer match, and that of a lapsed warning."""
        if not old or not (self._has_match_clocks or self._warns):
            return []
        clock_names = []
        for index, rule in enumerate(self._rules):
            matched_before = old.rule_keys[index] is not None
            matches_now = new is not None and new.rule_keys[index] is not None
            if rule.counts_from_first_match and matched_before and not matches_now:
                clock_names.append(rule.match_hash)
        if self._warns and (not new or new.protection):
            clock_names.append(WARNINGS)
        return clock_names

    def _event(self, obj: Obj) -> Event:
        """Make the event that asks a worker to look at an object."""
        # An `unused` rule needs a search of the cluster. One search answers for all objects, so all are swept.
        if any(rule.unused and not why_not_selected(rule, obj) for rule in self._rules):
            return self._scope.sweep_event(self._cluster)
        try:
            return self._scope.event_for(self._cluster, obj)
        except ValueError:
            # An event's `name` refuses this object's name. The names in `params.objects` may be almost anything.
            kind = self._scope.sweep_event(self._cluster).params
            address = kind | {"namespace": obj["metadata"].get("namespace"), "name": obj["metadata"]["name"]}
            return event_for_objects(self._cluster, [address])

    def _is_overdue(self, key: ChangeKey) -> bool:
        """Tell whether an object should have been warned or deleted more than `watch.resync` ago."""
        due_times = [look for look in key.ttl_looks if look is not None]
        for rule, rule_key in zip(self._rules, key.rule_keys, strict=True):
            if isinstance(rule_key, float) and not key.protection and rule.mode != "dry-run":
                due_times.append(rule_key + rule.warn_for)
        return any(due < time.time() - self._policy.watch.resync for due in due_times)


def _rule_key(rule: Rule, obj: Obj) -> Hashable:
    """Sum up what one rule makes of an object, as far as the object alone tells.

    | Returns | If |
    |---|---|
    | None | The rule does not match |
    | A float | The rule matches, and this is the object's expiry |
    | A tuple | Only a worker can tell. The tuple changes whenever a change to the object may change the answer |
    """
    if terminating(obj) or why_not_selected(rule, obj) or skipped_for_its_manager(obj, rule, rule.name):
        return None
    variables = {"object": obj}
    # Unless the rule says `owned`, it matches only once the object's controller is gone.
    controller_uid = "" if rule.owned else (controller(obj) or {}).get("uid", "")

    # What a `dangling` rule makes of an object can change with the targets that the object names.
    targets = references_of(obj) if rule.dangling else None

    if is_release(obj) and rule.reads_body:
        return controller_uid, obj["status"], str(labels(obj))  # Its chart cannot change, and is not watched.

    if rule.reads(NOW) or rule.reads(NAMESPACE_OBJECT):
        # The expressions cannot be evaluated here, so the key holds a digest of the fields that they read.
        digests = [expression.digest(variables) for expression in rule.expressions.values()]
        return controller_uid, targets, *digests

    with suppress(EvaluationError):
        if rule.condition and not rule.condition.holds(variables):
            return None
        if rule.counts_from_first_match or rule.idle:
            # The expiry follows from a clock or from other objects, which only a worker reads.
            return controller_uid, targets
        expiry = stated_start(rule, obj, namespace=None, now=0) + rule.after
        depends_on_other_objects = controller_uid or rule.namespace_selector or rule.empty or rule.keep_newest
        return (controller_uid, expiry) if depends_on_other_objects else expiry
    return None


def _calls_for_an_event(old: ChangeKey | None, new: ChangeKey) -> bool:
    """Tell whether a change from one key to another needs a worker's look."""
    if old is None or old.ttl_looks != new.ttl_looks or old.protection != new.protection:
        return True
    for before, after in zip(old.rule_keys, new.rule_keys, strict=True):
        if isinstance(before, float) and isinstance(after, float):
            # A later expiry needs no event, as the look at the earlier time finds it. A Lease's moves all the time.
            if after < before:
                return True
        elif after is not None and after != before:
            return True
    return False


def _as_release(obj: Obj) -> Obj:
    """Return the release that a record makes. Anything else that has Helm's label stays as it is."""
    return release_from(obj) if parse_record_name(obj) else obj


def _no_copies(_obj: Obj, _key: str) -> None:
    """Take no TTL for a copy. Telling would take a read of the owning object, and the watcher only asks for a look."""


def _fixed_context(context: Obj, _claim: Obj) -> Obj:
    return context


def _bundle(events: list[Event]) -> Event:
    """Merge events about single objects on one cluster into one event."""
    addresses = [event.params | {"namespace": event.namespace, "name": event.name} for event in events]
    return event_for_objects(events[0].cluster, addresses)


def event_for_objects(cluster: str | None, addresses: list[Obj]) -> Event:
    """Make one event that asks a worker to look at all of the addressed objects."""
    return Event(action="object.expire", cluster=cluster, params={"objects": addresses})
