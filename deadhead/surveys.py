"""Which objects each deleting action looks at, and by which rule. The watcher, `plan` and the chains share it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from deadhead.actions import ACTIONS
from deadhead.errors import DeadheadError, InvalidInput
from deadhead.events import Event
from deadhead.foresight import foresee
from deadhead.gardener.pods import judge_pod
from deadhead.gardener.shoots import SHOOT, judge_shoot
from deadhead.gardener.stages import current_stage
from deadhead.kube.cluster import Cluster
from deadhead.kube.fleet import Fleet
from deadhead.kube.objects import POD, Obj, Resource, terminating
from deadhead.kyma.landscape import Landscape
from deadhead.outcomes import Result, Verdict
from deadhead.policy import Pods, Policy
from deadhead.protection import protected
from deadhead.ttl.claims import Context, live_context
from deadhead.ttl.rules import expirable, judge_expiry

Rule = Callable[[Obj, float], Verdict | None]


@dataclass(frozen=True)
class Survey:
    policy: Policy
    action: str
    resource: Resource
    rule: Rule
    namespaces: tuple[str, ...] = ()
    """Empty for all of them."""
    metadata_only: bool = False
    look_ahead: Callable[[Fleet, Obj, Verdict, float], Verdict] | None = None
    """Adds to a verdict what the chain's later steps will find out. It may ask other systems."""

    def judge(self, obj: Obj, now: float) -> Verdict | None:
        """None for an object that the rule is not about."""
        return protected(self.rule(obj, now), self.policy, self.action, obj, now)

    def foresee(self, fleet: Fleet, cluster: Cluster, obj: Obj, now: float) -> tuple[Result, Verdict] | None:
        """None for an object that the rule is not about."""
        if not (verdict := self.judge(obj, now)):
            return None
        if verdict.delete and self.look_ahead and not terminating(obj):
            verdict = self.look_ahead(fleet, obj, verdict, now)
        return foresee(self.policy, self.action, cluster, obj, verdict, now)

    def objects(self, cluster: Cluster, namespace: str | None = None) -> Iterator[Obj]:
        if namespace and not self.resource.namespaced:
            return
        for each in [namespace] if namespace else self.namespaces or [None]:
            yield from cluster.list(self.resource, each, metadata_only=self.metadata_only)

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


def pod_survey(policy: Policy) -> Survey:
    stuck_after = (policy.pods or Pods()).stuck_after
    return Survey(policy, "pods.collect", POD, lambda pod, now: judge_pod(pod, stuck_after, now))


def shoot_survey(policy: Policy, early: bool = False) -> Survey:
    settings = policy.shoots
    assert settings, "events are placed before they reach a rule"
    namespaces = tuple(dict.fromkeys(settings.namespaces))

    def look_ahead(fleet: Fleet, shoot: Obj, verdict: Verdict, now: float) -> Verdict:
        if isinstance(route := Landscape(policy, fleet).route(shoot), Verdict):
            return route
        stage = None if early and settings.allow_early else current_stage(shoot, settings, now)
        if stage and not stage.changes:
            return Verdict(False, f"shoot.{stage.name}", f"{verdict.reason}; {stage}", stage.until)
        reason = route.explain(verdict.reason) if route else verdict.reason
        return replace(verdict, reason=reason, first=stage.outlook if stage else "")

    def rule(shoot: Obj, now: float) -> Verdict:
        return judge_shoot(shoot, settings, now, early)

    return Survey(policy, "shoot.retire", SHOOT, rule, namespaces, look_ahead=look_ahead)


def ttl_survey(policy: Policy, resource: Resource, context: Context) -> Survey:
    settings = policy.ttl
    assert settings, "events are placed before they reach a rule"
    return Survey(
        policy,
        "object.expire",
        resource,
        lambda obj, now: judge_expiry(obj, resource, settings, context, now),
        metadata_only=not any(rule.reads_body for rule in settings.rules_for(resource.plural)),
    )


def ttl_surveys(policy: Policy, cluster: Cluster, errors: list[str]) -> list[Survey]:
    """One for each kind that can expire. API groups that did not answer are added to `errors`."""
    assert policy.ttl, "events are placed before they reach a rule"
    discovery, context = cluster.discovery(fresh=True), live_context(cluster)
    errors += [f"cluster {cluster.name}: {problem}" for problem in discovery.broken.values()]
    return [ttl_survey(policy, resource, context) for resource in expirable(discovery, policy.ttl)]


def ttl_alarm(cluster: str) -> Event:
    """The event of the one job that sleeps for all of a cluster's objects."""
    return Event(action="object.expire", cluster=cluster, params={"due": True})


def surveys(policy: Policy, cluster: Cluster, errors: list[str]) -> list[Survey]:
    """All that the policy sets on this cluster. What could not be found out is added to `errors`."""
    found = []
    if cluster.name in policy.clusters_of("shoots"):
        found.append(shoot_survey(policy))
    if cluster.name in policy.clusters_of("pods"):
        found.append(pod_survey(policy))
    if cluster.name in policy.clusters_of("ttl"):
        try:
            found += ttl_surveys(policy, cluster, errors)
        except DeadheadError as error:
            if isinstance(error, InvalidInput) and len(policy.clusters) == 1:
                raise
            errors.append(str(error))
    return found
