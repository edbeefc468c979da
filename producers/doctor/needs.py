"""What each section of the policy asks of a cluster. The roles in compose/kubernetes/rbac grant the same."""

from collections.abc import Iterator
from dataclasses import dataclass

from deadhead.gardener.seeds import SEED
from deadhead.gardener.seeds_health import MANAGED_RESOURCE
from deadhead.gardener.shoots import SHOOT
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import CRD, EVENT, POD, Resource
from deadhead.kubevela.trackers import APPLICATION, PRISM_TRACKER, TRACKER
from deadhead.kyma.runtimes import RUNTIME
from deadhead.policy import Policy
from deadhead.snow import kinds as snow
from deadhead.ttl import claims
from deadhead.ttl.rules import expirable, needs_context
from deadhead.ttl.settings import Ttl

READING = ("get", "list", "watch")

_EVERY_KIND = Resource("*/*", "*", "*")


@dataclass(frozen=True)
class Need:
    section: str
    resource: Resource
    verbs: tuple[str, ...]
    """Empty where the kind must be served, but only a request will say in which namespace."""
    namespace: str | None = None
    subresource: str = ""
    optional: bool = False
    """The section does its main work without it."""

    def __str__(self) -> str:
        what = "every kind" if self.resource == _EVERY_KIND else str(self.resource)
        return (
            what
            + (f"/{self.subresource}" if self.subresource else "")
            + (f" in {self.namespace}" if self.namespace else "")
        )


def needs(policy: Policy, cluster: str, discovery: Discovery) -> Iterator[Need]:
    if cluster in policy.clusters_of("pods"):
        yield Need("pods", POD, (*READING, "delete"))
    yield from _shoots(policy, cluster)
    yield from _seeds(policy, cluster)
    if cluster in policy.clusters_of("applications"):
        yield Need("applications", APPLICATION, READING)
        prism = any(each.group == PRISM_TRACKER.group for each in discovery.resources)
        yield Need("applications", TRACKER, ("list", "watch"), optional=prism)
    if cluster in policy.clusters_of("environments"):
        yield Need("environments", _EVERY_KIND, ("list",), optional=True)
    if cluster in policy.clusters_of("snow"):
        yield from (Need("snow", each, ()) for each in (snow.DATACENTER, snow.MACHINE_CONFIG))
        for each in (snow.BUNDLES, snow.EKSA_RELEASE):
            yield Need("snow", each, ("get",), snow.SYSTEM_NAMESPACE, optional=True)
    if policy.ttl and cluster in policy.ttl.clusters:
        yield from _ttl(policy.ttl, discovery)


def _shoots(policy: Policy, cluster: str) -> Iterator[Need]:
    if not (shoots := policy.shoots):
        return
    for namespace in dict.fromkeys(shoots.namespaces) if cluster == shoots.cluster else ():
        yield Need("shoots", SHOOT, (*READING, "patch", "delete"), namespace)
        if policy.notify and policy.notify.events:
            yield Need("shoots", EVENT, ("create",), namespace)
    if shoots.kyma and cluster == shoots.kyma.runtimes_cluster:
        yield Need("shoots.kyma", RUNTIME, ("get", "list", "delete"), shoots.kyma.runtimes_namespace)


def _seeds(policy: Policy, cluster: str) -> Iterator[Need]:
    if not (seeds := policy.seeds):
        return
    if cluster == seeds.cluster:
        yield Need("seeds", SEED, READING)
        yield Need("seeds", SEED, ("patch",), subresource="status")
    if cluster in seeds.members.values():
        yield from (Need("seeds", MANAGED_RESOURCE, ("list", "watch"), each) for each in seeds.namespaces)


def _ttl(ttl: Ttl, discovery: Discovery) -> Iterator[Need]:
    warns = ("patch",) if ttl.delete_notification else ()
    for resource in expirable(discovery, ttl):
        yield Need("ttl", resource, (*READING, "delete", *warns))
        if needs_context(resource, ttl):
            yield from (Need("ttl", user, ("list", "watch")) for user in claims.USERS)
    if warns:
        yield Need("ttl", EVENT, ("create",))
    for each in (CRD, discovery.find("apiregistration.k8s.io/v1", "APIService")):
        yield Need("ttl", each, ("list", "watch"), optional=True)
