"""Seeds, and the ManagedResources on their clusters, for seed.care."""

from collections.abc import Hashable

from deadhead.events import Event
from deadhead.gardener.seeds import SEED
from deadhead.gardener.seeds_health import MANAGED_RESOURCE, fault, is_system_component
from deadhead.kube.objects import Obj, dig
from producers.watcher import Watcher
from producers.watcher.follower import Source


def watch(watcher: Watcher) -> None:
    if not (settings := watcher.policy.seeds):
        return
    sweep = Event(action="seed.care", cluster=settings.cluster)
    care = {name: sweep.model_copy(update={"name": name}) for name in settings.members}

    def seed_mark(seed: Obj) -> Hashable:
        """Not its conditions: answering each write of ours, or of a gardenlet, would never end."""
        state = dig(seed, "status", "lastOperation", "state")
        return (seed["metadata"].get("generation"), state) if seed["metadata"]["name"] in care else None

    watcher.follow(Source(settings.cluster, SEED, sweep, seed_mark, lambda seed: care[seed["metadata"]["name"]]))
    for name, member in settings.members.items():
        for namespace in dict.fromkeys(settings.namespaces):
            watcher.follow(_components(member, namespace, care[name]))


def _components(member: str, namespace: str, care: Event) -> Source:
    def mark(resource: Obj) -> Hashable:
        return (fault(resource) or "healthy") if is_system_component(resource) else None

    return Source(member, MANAGED_RESOURCE, care, mark, lambda _: care, namespace)
