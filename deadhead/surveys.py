"""Which objects each deleting action looks at, and by which rule. The watcher, `plan` and the chains share it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from deadhead.events import Event
from deadhead.gardener.pods import judge_pod
from deadhead.gardener.shoots import SHOOT, judge_shoot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import POD, Obj, Resource
from deadhead.outcomes import Verdict
from deadhead.policy import Pods, Policy
from deadhead.protection import protected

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

    def judge(self, obj: Obj, now: float) -> Verdict | None:
        """None for an object that the rule is not about."""
        return protected(self.rule(obj, now), self.policy, self.action, obj, now)

    def objects(self, cluster: Cluster, namespace: str | None = None) -> Iterator[Obj]:
        for each in [namespace] if namespace else self.namespaces or [None]:
            yield from cluster.list(self.resource, each, metadata_only=self.metadata_only)

    def event(self, cluster: str, obj: Obj) -> Event:
        """The event that asks for `obj` to be looked at."""
        metadata = obj["metadata"]
        return Event(action=self.action, cluster=cluster, namespace=metadata.get("namespace"), name=metadata["name"])


def pod_survey(policy: Policy) -> Survey:
    stuck_after = (policy.pods or Pods()).stuck_after
    return Survey(policy, "pods.collect", POD, lambda pod, now: judge_pod(pod, stuck_after, now))


def shoot_survey(policy: Policy, early: bool = False) -> Survey:
    settings = policy.shoots
    assert settings, "events are placed before they reach a rule"
    namespaces = tuple(dict.fromkeys(settings.namespaces))
    return Survey(
        policy, "shoot.retire", SHOOT, lambda shoot, now: judge_shoot(shoot, settings, now, early), namespaces
    )


def surveys(policy: Policy, cluster: Cluster, errors: list[str]) -> list[Survey]:
    """All that the policy sets on this cluster. What could not be found out is added to `errors`."""
    found = []
    if cluster.name in policy.clusters_of("shoots"):
        found.append(shoot_survey(policy))
    if cluster.name in policy.pod_clusters:
        found.append(pod_survey(policy))
    return found
