"""Which objects a deleting action looks at, and by which rule. The watcher, `plan` and the chains share it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from deadhead.base.patterns import matches, places
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, terminating
from deadhead.safety.decider import Decider
from deadhead.safety.decision import Decision
from deadhead.safety.protection import protected
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from deadhead.schema.results import Verdict


@dataclass(frozen=True)
class Scope:
    policy: Policy
    action: str
    resource: Resource
    rule: Callable[[Obj, float], Verdict | None]
    namespaces: tuple[str, ...] = ()
    """Names or patterns. Empty for all of them."""
    metadata_only: bool = False
    look_ahead: Callable[[Obj, Verdict, float], Verdict] | None = None
    """Adds to a verdict what the chain's later steps will find out. It may ask other systems."""
    mismatches: Callable[[Obj, float], dict[str, str]] = lambda *_: {}
    """Why each rule for its kind does not match an object, by the rule's name."""

    def remarks(self, obj: Obj, now: float) -> list[str]:
        return [f"rule {name} does not match: {why}" for name, why in self.mismatches(obj, now).items()]

    def judge(self, obj: Obj, now: float) -> Verdict | None:
        """None for an object that the rule is not about."""
        return protected(self.rule(obj, now), self.policy, self.action, obj, now)

    def decide(self, decider: Decider, cluster: Cluster, obj: Obj) -> Decision | None:
        """Decide what would happen to the object, also in the chain's later steps. None if no rule is about it."""
        now = decider.now(cluster)
        if not (verdict := self.judge(obj, now)):
            return None
        verdict = decider.unless_objected_to(cluster, obj, verdict)
        if verdict.delete and self.look_ahead and not terminating(obj):
            verdict = self.look_ahead(obj, verdict, now)
        return decider.decide(self.action, cluster, obj, verdict)

    def objects(self, cluster: Cluster, namespace: str | None = None) -> Iterator[Obj]:
        if namespace and not self.resource.namespaced:
            return
        for place in [namespace] if namespace else places(self.namespaces) or [None]:
            listed = cluster.list(self.resource, place, metadata_only=self.metadata_only, ahead=True)
            yield from listed if place or not self.namespaces else filter(self.holds, listed)

    def holds(self, obj: Obj) -> bool:
        return matches(obj["metadata"].get("namespace", ""), self.namespaces)

    def event(self, cluster: str, obj: Obj) -> Event:
        """The event that asks for `obj` to be looked at."""
        return self._event(cluster, obj["metadata"].get("namespace"), obj["metadata"]["name"])

    def sweep(self, cluster: str, namespace: str | None = None) -> Event:
        """The event that asks for all objects of this kind to be looked at."""
        return self._event(cluster, namespace, None)

    def _event(self, cluster: str, namespace: str | None, name: str | None) -> Event:
        kind = {"apiVersion": self.resource.api_version, "kind": self.resource.kind}
        params = {} if ACTIONS[self.action].kind else kind
        return Event(action=self.action, cluster=cluster, namespace=namespace, name=name, params=params)
