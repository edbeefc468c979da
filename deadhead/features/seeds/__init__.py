"""The feature that cares for Gardener's seeds: it keeps a health condition on each Seed, and collects its dead pods.

The Seed objects are in the garden cluster. Each Seed describes another cluster, which the policy calls its member. The
member has the ManagedResources by which the seed's health is judged.

`health` works out a seed's health, and `conditions` turns that into the Seed's condition. The chain is in
`workers/chains/seeds.py`.
"""

from collections.abc import Hashable, Iterable, Iterator

from deadhead.base.patterns import matches, namespaces_to_list
from deadhead.features.contract import READ_VERBS, ClusterView, Feature, Permission, Watch
from deadhead.features.seeds.conditions import SEED
from deadhead.features.seeds.health import MANAGED_RESOURCE, first_fault, is_system_component
from deadhead.kube.objects import Obj, dig
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy, switched_on


def _sweeps(view: ClusterView) -> Iterator[Event]:
    """Yield a check of every seed's health. It leaves out the pods, because each member has its own sweep of those."""
    if view.cluster == switched_on(view.policy.seeds).cluster:
        yield Event(action="seed.care", cluster=view.cluster, params={"healthOnly": True})


def _watches(view: ClusterView) -> Iterator[Watch]:
    """Yield a watch on the Seeds if the cluster is the garden, and watches on its components if it is a member."""
    settings = switched_on(view.policy.seeds)
    sweep = Event(action="seed.care", cluster=settings.cluster)
    event_by_seed = {name: sweep.model_copy(update={"name": name}) for name in settings.members}
    if view.cluster == settings.cluster:
        yield _seed_watch(sweep, event_by_seed)
    for seed_name, member in settings.members.items():
        if member == view.cluster:
            yield from _component_watches(event_by_seed[seed_name], settings.namespaces)


def _seed_watch(sweep: Event, event_by_seed: dict[str, Event]) -> Watch:
    """Return the watch that checks a seed when its spec or the state of its last operation changes."""

    def change_key(seed: Obj) -> Hashable:
        # The key leaves out the conditions. Answering each write of ours, or of a gardenlet, would never end.
        if seed["metadata"]["name"] not in event_by_seed:
            return None
        return seed["metadata"].get("generation"), dig(seed, "status", "lastOperation", "state")

    return Watch(SEED, sweep, change_key, event_for=lambda seed: event_by_seed[seed["metadata"]["name"]])


def _component_watches(seed_event: Event, namespaces: list[str]) -> list[Watch]:
    """Return the watches that check a seed when the health of one of its system components changes."""

    def change_key(managed_resource: Obj) -> Hashable:
        if is_system_component(managed_resource) and matches(managed_resource["metadata"]["namespace"], namespaces):
            return first_fault(managed_resource) or "healthy"
        return None

    return [
        Watch(MANAGED_RESOURCE, seed_event, change_key, event_for=lambda _: seed_event, namespace=namespace)
        for namespace in namespaces_to_list(namespaces)
    ]


def _permissions(view: ClusterView) -> Iterator[Permission]:
    settings = switched_on(view.policy.seeds)
    if view.cluster == settings.cluster:
        yield Permission(SEED, READ_VERBS)
        yield Permission(SEED, ("patch",), subresource="status")
    if view.cluster in settings.members.values():
        for namespace in namespaces_to_list(settings.namespaces):
            yield Permission(MANAGED_RESOURCE, ("list", "watch"), namespace)


def _member_clusters(policy: Policy) -> Iterable[str]:
    return switched_on(policy.seeds).members.values()


def _pod_collections(policy: Policy, event: Event) -> Iterator[tuple[str, str]]:
    """Yield the collection of pods on the member of each seed that the event is about."""
    for seed_name, member in switched_on(policy.seeds).members.items():
        if event.name in (None, seed_name) and not event.params.get("healthOnly"):
            yield "pods.collect", member


FEATURE = Feature(
    section="seeds",
    permissions=_permissions,
    sweeps=_sweeps,
    watches=_watches,
    other_clusters=_member_clusters,
    caused_actions=_pod_collections,
)
