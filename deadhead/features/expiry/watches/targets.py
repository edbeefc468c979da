"""The watches for `dangling` rules, which restart an object's clock whenever one of its targets comes or goes.

A worker could look too late for that: a pod that serves a Service for a few seconds leaves no trace. But a pod does not
say which Services select it. So one watch follows the kind that can dangle, and fills an index of what each object
refers to. The watches on the targets' kinds look each change up in that index.

All of these watches report under one name since when they have missed nothing. A Service's clock counts only that time.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple
from weakref import WeakKeyDictionary

from deadhead.base.patterns import namespaces_to_list
from deadhead.features.contract import ClusterView, Use, Watch
from deadhead.features.expiry.dangling.references import (
    AUTOSCALERS,
    SELECTING_PODS,
    TARGET_KINDS,
    Name,
    References,
    is_built_in_or_owned,
    references_of,
    template_labels_in,
)
from deadhead.features.expiry.rules.first_match import targets_of
from deadhead.features.expiry.watches.expiring import event_for_objects
from deadhead.features.expiry.watches.related import clocks_of
from deadhead.fleet.selection import why_not_selected
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import POD, SERVICE_ACCOUNT, Obj, Resource, cache_key, controller, labels, type_of
from deadhead.safety.scope import Scope
from deadhead.schema.events import Event
from deadhead.schema.policy.rules import Rule


class _Referrer(NamedTuple):
    """An object that could dangle, as the index and its own watch keep it."""

    uid: str
    namespace: str | None
    name: str
    references: References


class _Labelled(NamedTuple):
    """A pod or a workload, as its watch keeps it."""

    namespace: str
    label_sets: tuple[tuple[tuple[str, str], ...], ...]
    """The labels of the pod, or of each template in the workload."""
    is_selected: bool = False
    """Whether anything selected it when it last changed. A change to this has its event made anew."""


_Target = Name | _Labelled


class _ReferrerIndex:
    """Finds the objects of one kind that refer to a target. An outdated entry can only restart a clock needlessly."""

    def __init__(self) -> None:
        self._by_uid: dict[str, _Referrer] = {}
        # A referrer stands under each name that it has. One with a selector stands under its namespace.
        self._by_key = defaultdict[Hashable, dict[str, _Referrer]](dict)

    def add(self, referrer: _Referrer) -> None:
        self.remove(referrer.uid)
        self._by_uid[referrer.uid] = referrer
        for key in self._keys_of(referrer):
            self._by_key[key][referrer.uid] = referrer

    def remove(self, uid: str) -> None:
        referrer = self._by_uid.pop(uid, None)
        if not referrer:
            return
        for key in self._keys_of(referrer):
            del self._by_key[key][uid]
            if not self._by_key[key]:
                del self._by_key[key]

    def referring_to(self, target: _Target | None) -> list[_Referrer]:
        if not isinstance(target, _Labelled):
            return list(self._by_key.get(target, {}).values())
        label_sets = [dict(label_set) for label_set in target.label_sets]
        return [
            referrer
            for referrer in self._by_key.get(target.namespace, {}).values()
            if referrer.references.selector and any(map(referrer.references.selector.matches, label_sets))
        ]

    @staticmethod
    def _keys_of(referrer: _Referrer) -> set[Hashable]:
        return {referrer.namespace} if referrer.references.selector else set(referrer.references.names)


_indexes = WeakKeyDictionary[Cluster, dict[str, _ReferrerIndex]]()
"""Each cluster's indexes, by resource. A watch that starts later, as for a new CRD, needs the one that is filled."""


def namespaces_with_targets(target_kind: Resource, rules: list[Rule]) -> list[str | None]:
    """List the namespaces in which the rules' targets of one kind can be. None stands for all of them."""
    # A binding can name a ServiceAccount in any namespace.
    if not target_kind.namespaced or target_kind == SERVICE_ACCOUNT:
        return [None]
    return namespaces_to_list([name for rule in rules for name in rule.namespaces or ["*"]])


class TargetWatches:
    """Builds the watches for one kind's `dangling` rules, and supplies their functions. `watches` makes it."""

    def __init__(self, view: ClusterView, scope: Scope, rules: list[Rule]) -> None:
        self._view = view
        self._scope = scope
        self._rules = rules
        self._clocks = clocks_of(rules)
        self._selects_pods = str(scope.resource) in SELECTING_PODS
        indexes = _indexes.setdefault(view.snapshot.cluster(view.cluster), {})
        self._index = indexes.setdefault(str(scope.resource), _ReferrerIndex())

    def watches(self) -> Iterator[Watch]:
        resource = self._scope.resource
        common = Watch(
            resource,
            self._scope.sweep_event(self._view.cluster),
            relists_on_resync=False,
            is_one_of_many=True,
            witness_name=targets_of(resource),
        )
        for namespace in namespaces_with_targets(resource, self._rules):
            yield replace(common, namespace=namespace, change_key=self._remember, used_objects=self._forget_if_gone)

        on_targets = replace(
            common, change_key=self._target, event_for=self._event, needs_event=self._matters, used_objects=self._uses
        )
        for kind in TARGET_KINDS[str(resource)]:
            metadata_only = kind == POD or not self._selects_pods
            for namespace in namespaces_with_targets(kind, self._rules):
                yield replace(on_targets, resource=kind, namespace=namespace, metadata_only=metadata_only)

        # Any custom kind may be an autoscaler's target. They can have very many objects, and so are not listed.
        if str(resource) == AUTOSCALERS:
            custom_kinds = [kind for kind in self._view.discovery.stored() if kind.namespaced and kind.is_custom]
            on_custom_kinds = replace(
                on_targets,
                change_key=self._target_if_named,
                metadata_only=True,
                lists_objects=False,
                optional=True,
                witness_name="",
            )
            for kind, namespace in product(custom_kinds, namespaces_with_targets(resource, self._rules)):
                yield replace(on_custom_kinds, resource=kind, namespace=namespace)

    # The watch on the kind that can dangle

    def _remember(self, obj: Obj) -> _Referrer | None:
        if is_built_in_or_owned(obj) or all(why_not_selected(rule, obj) for rule in self._rules):
            return None
        metadata = obj["metadata"]
        referrer = _Referrer(cache_key(obj), metadata.get("namespace"), metadata["name"], references_of(obj))
        self._index.add(referrer)
        return referrer

    def _forget_if_gone(self, old: _Referrer | None, new: _Referrer | None) -> list[Use]:
        """Drop an object that has gone from the index. Restart the clocks of one that refers to other targets now."""
        if old and not new:
            self._index.remove(old.uid)
        return [self._use_of(new)] if old and new and old != new else []

    # The watches on its targets

    def _target(self, obj: Obj) -> _Target:
        metadata = obj["metadata"]
        if not self._selects_pods:
            return Name(*type_of(obj), metadata.get("namespace"), metadata["name"])
        label_sets = [labels(obj)] if obj["kind"] == POD.kind else template_labels_in(obj.get("spec"))
        target = _Labelled(metadata["namespace"], tuple(tuple(label_set.items()) for label_set in label_sets))
        return target._replace(is_selected=bool(self._index.referring_to(target)))

    def _target_if_named(self, obj: Obj) -> _Target | None:
        target = self._target(obj)
        return target if self._index.referring_to(target) else None

    def _uses(self, old: _Target | None, new: _Target | None) -> list[Use]:
        """List the objects that had this target until the change, and those that have it afterwards."""
        if old == new:  # A new list has found the target as it was.
            return []
        referrers = {*self._index.referring_to(old), *self._index.referring_to(new)}
        return [self._use_of(referrer) for referrer in referrers]

    def _matters(self, old: _Target | None, new: _Target | None) -> bool:
        return bool(self._index.referring_to(old) or self._index.referring_to(new))

    def _event(self, obj: Obj) -> Event | None:
        """Make the event for a target's coming and going, which is kept until the target has gone.

        A controller's pods come and go all the time, so theirs is only about the objects that select them. If one is
        not in the index yet, its rule's next sweep finds it dangling.
        """
        cluster = self._view.cluster
        if not (self._selects_pods and controller(obj)):
            may_be_named_elsewhere = obj["kind"] == SERVICE_ACCOUNT.kind
            return self._scope.sweep_event(
                cluster, None if may_be_named_elsewhere else obj["metadata"].get("namespace")
            )
        sweep = self._scope.sweep_event(cluster)
        referrers = self._index.referring_to(self._target(obj))
        addresses = [sweep.params | {"namespace": found.namespace, "name": found.name} for found in referrers]
        return event_for_objects(cluster, addresses) if addresses else None

    def _use_of(self, referrer: _Referrer) -> Use:
        return Use(self._scope.resource.kind, referrer.namespace, referrer.name, self._clocks)
