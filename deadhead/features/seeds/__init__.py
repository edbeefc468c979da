"""Gardener's seeds: a health condition on each, and the collection of its dead pods."""

from collections.abc import Hashable, Iterator

from deadhead.base.patterns import matches, places
from deadhead.features.contract import READ, Feature, Permission, View, Watch
from deadhead.features.seeds.conditions import SEED
from deadhead.features.seeds.health import MANAGED_RESOURCE, fault, is_system_component
from deadhead.kube.objects import Obj, dig
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy, switched_on


def _sweeps(view: View) -> Iterator[Event]:
    if view.cluster == switched_on(view.policy.seeds).cluster:  # Each member's pods have a sweep of their own.
        yield Event(action="seed.care", cluster=view.cluster, params={"healthOnly": True})


def _watches(view: View) -> Iterator[Watch]:
    settings = switched_on(view.policy.seeds)
    sweep = Event(action="seed.care", cluster=settings.cluster)
    care = {name: sweep.model_copy(update={"name": name}) for name in settings.members}

    def change_key(seed: Obj) -> Hashable:
        """Not its conditions: answering each write of ours, or of a gardenlet, would never end."""
        state = dig(seed, "status", "lastOperation", "state")
        return (seed["metadata"].get("generation"), state) if seed["metadata"]["name"] in care else None

    if view.cluster == settings.cluster:
        yield Watch(SEED, sweep, change_key, lambda seed: care[seed["metadata"]["name"]])
    for name, member in settings.members.items():
        if member == view.cluster:
            yield from _components(care[name], settings.namespaces)


def _components(care: Event, namespaces: list[str]) -> list[Watch]:
    def change_key(resource: Obj) -> Hashable:
        counts = is_system_component(resource) and matches(resource["metadata"]["namespace"], namespaces)
        return (fault(resource) or "healthy") if counts else None

    return [Watch(MANAGED_RESOURCE, care, change_key, lambda _: care, place) for place in places(namespaces)]


def _permissions(view: View) -> Iterator[Permission]:
    settings = switched_on(view.policy.seeds)
    if view.cluster == settings.cluster:
        yield Permission(SEED, READ)
        yield Permission(SEED, ("patch",), subresource="status")
    if view.cluster in settings.members.values():
        yield from (Permission(MANAGED_RESOURCE, ("list", "watch"), each) for each in places(settings.namespaces))


def _causes(policy: Policy, event: Event) -> Iterator[tuple[str, str]]:
    for name, member in switched_on(policy.seeds).members.items():
        if event.name in (None, name) and not event.params.get("healthOnly"):
            yield "pods.collect", member


FEATURE = Feature(
    "seeds",
    _permissions,
    other_clusters=lambda policy: switched_on(policy.seeds).members.values(),
    sweeps=_sweeps,
    watches=_watches,
    causes=_causes,
)
