"""Defines the scope: which objects of one resource a deleting action looks at, and how it judges each of them.

The watcher, `plan` and the chains all judge by the same scope, which is why they agree.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus

from deadhead.base.errors import Permanent
from deadhead.base.patterns import matches, namespaces_to_list
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, terminating
from deadhead.safety.decider import Decider
from deadhead.safety.decision import Decision
from deadhead.safety.protection import apply_protection
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from deadhead.schema.results import Verdict


@dataclass(frozen=True)
class Scope:
    """The objects of one resource that a feature may delete, with the rule that judges them.

    A feature makes its scopes from the policy. The watcher, `plan`, `explain` and the deleting chains use them.
    """

    policy: Policy
    action: str
    resource: Resource
    rule: Callable[[Obj, float], Verdict | None]
    """This judges an object at a time. It returns None for an object that it is not about."""
    namespaces: tuple[str, ...] = ()
    """The names or patterns of the namespaces to look in. If there are none, the scope covers every namespace."""
    metadata_only: bool = False
    """The rule reads only metadata, so lists can leave out the rest of each object."""
    look_ahead: Callable[[Obj, Verdict, float], Verdict] | None = None
    """This adds to a verdict what the chain's later steps will find out. It may ask other systems."""
    mismatches: Callable[[Obj, float], dict[str, str]] = lambda *_: {}
    """This says why each rule for the resource does not match an object, by the rule's name."""
    places_by_need: Mapping[str | None, bool] = field(default_factory=dict, compare=False)
    """If teams' rules have widened the scope: each namespace to list, or None for all, and whether it must be listed.

    The account may lack the rights that only a team's rule needs. That must not keep the others from their work.
    """

    def describe_mismatches(self, obj: Obj, now: float) -> list[str]:
        """Say for each rule that does not match the object why it does not. `explain` shows this."""
        return [f"rule {name} does not match: {reason}" for name, reason in self.mismatches(obj, now).items()]

    def judge(self, obj: Obj, now: float) -> Verdict | None:
        """Return the rule's verdict, overruled if the object is protected. Return None if the rule is not about it."""
        return apply_protection(self.rule(obj, now), self.policy, self.action, obj, now)

    def decide(self, decider: Decider, cluster: Cluster, obj: Obj) -> Decision | None:
        """Decide what would happen to the object, also in later steps. Return None if no rule is about it."""
        now = decider.now(cluster)
        verdict = self.judge(obj, now)
        if not verdict:
            return None
        verdict = decider.unless_objected_to(cluster, obj, verdict)
        if verdict.delete and self.look_ahead and not terminating(obj):
            verdict = self.look_ahead(obj, verdict, now)
        return decider.decide(self.action, cluster, obj, verdict)

    def list_objects(self, cluster: Cluster, namespace: str | None = None) -> Iterator[Obj]:
        """List the scope's objects on a cluster, or only those in one namespace."""
        if namespace and not self.resource.namespaced:
            return
        # Patterns cannot be sent to the API server. They take one list across all namespaces.
        places = [namespace] if namespace else namespaces_to_list(self.namespaces) or [None]
        confinement = self.policy.confinement_of(cluster.name)
        for place in places:
            if not confinement:
                yield from self._list_in(cluster, place)
                continue
            for open_place in confinement.places_for(self.resource, place):
                objects = filter(confinement.covers, self._list_in(cluster, open_place))
                yield from objects if place else filter(self.includes, objects)

    def _list_in(self, cluster: Cluster, place: str | None) -> Iterator[Obj]:
        """List one namespace, or all. A place that is forbidden is left out if only teams' rules are about it."""
        try:
            objects = cluster.list(self.resource, place, metadata_only=self.metadata_only, prefetch=True)
            yield from filter(self.includes, objects) if self.namespaces and not place else objects
        except Permanent as refusal:
            is_needed = not self.places_by_need or self.places_by_need.get(place) or self.places_by_need.get(None)
            if is_needed or refusal.status != HTTPStatus.FORBIDDEN:
                raise
            if place is None:
                for namespace in filter(None, self.places_by_need):
                    yield from self._list_in(cluster, namespace)

    def includes(self, obj: Obj) -> bool:
        """Tell whether the object is in one of the scope's namespaces."""
        return not self.namespaces or matches(obj["metadata"].get("namespace", ""), self.namespaces)

    def event_for(self, cluster: str, obj: Obj) -> Event:
        """Make the event that asks for the object to be looked at."""
        return self._event(cluster, obj["metadata"].get("namespace"), obj["metadata"]["name"])

    def sweep_event(self, cluster: str, namespace: str | None = None) -> Event:
        """Make the event that asks for all objects of this resource to be looked at."""
        return self._event(cluster, namespace, None)

    def _event(self, cluster: str, namespace: str | None, name: str | None) -> Event:
        params = {}
        # An action that can be about any kind must be told which one is meant.
        if not ACTIONS[self.action].kind:
            params = {"apiVersion": self.resource.api_version, "kind": self.resource.kind}
        return Event(action=self.action, cluster=cluster, namespace=namespace, name=name, params=params)


def split_off_mismatches(reason: str) -> tuple[str, list[str]]:
    """Split an explanation into its own reason and the clauses of `describe_mismatches`, which name other rules."""
    own_reason, *mismatches = re.split(r"; (?=rule [^;]+? does not match: )", reason)
    return own_reason, mismatches
