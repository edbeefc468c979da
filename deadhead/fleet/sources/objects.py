"""A source whose members are objects on a hub cluster."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from deadhead.base.patterns import matches, places
from deadhead.fleet.sources import Listener, Member
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, terminating

TIMEOUT = 10


class ObjectLister(ABC):
    """Says which objects on a hub are members. A subclass says what cluster such an object stands for."""

    def __init__(self, hub: Cluster, resource: Resource, namespaces: list[str], selector: str | None) -> None:
        self.hub = hub
        self.resource = resource
        self.selector = selector
        self.places = places(namespaces)
        """The namespaces to list. None stands for all of them."""
        self._namespaces = namespaces

    @abstractmethod
    def name_of(self, obj: Obj) -> str: ...

    @abstractmethod
    def place_of(self, name: str) -> tuple[str, str]:
        """The namespace and name of a member's object."""

    @abstractmethod
    def member(self, obj: Obj) -> Member: ...

    def members(self) -> dict[str, Member]:
        return self.members_among(obj for place in self.places for obj in self._list(place))

    def members_among(self, objects: Iterable[Obj]) -> dict[str, Member]:
        return {self.name_of(obj): self.member(obj) for obj in objects if self._counts(obj)}

    def has(self, name: str) -> bool:
        namespace, name = self.place_of(name)
        named = bool(name) and matches(namespace, self._namespaces)
        return named and any(map(self._counts, self._list(namespace, f"metadata.name={name}")))

    def follow(self, listener: Listener, stopping: threading.Event) -> None:
        # A command only lists, and need not import the code for the event loop.
        from deadhead.fleet.sources.hub_reflector import follow_hub

        follow_hub(self, listener, stopping)

    def _list(self, namespace: str | None, fields: str | None = None) -> Iterator[Obj]:
        return self.hub.list(self.resource, namespace, selector=self.selector, fields=fields, timeout=TIMEOUT)

    def _counts(self, obj: Obj) -> bool:
        return matches(obj["metadata"]["namespace"], self._namespaces) and not terminating(obj)
