"""A source whose members are objects on a hub cluster."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator

from deadhead.base.errors import Permanent
from deadhead.base.patterns import matches, places
from deadhead.fleet.sources import Member
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, terminating

TIMEOUT, WATCH_DEADLINE, POLL = 10, 8, 3


class ObjectLister(ABC):
    def __init__(self, hub: Cluster, resource: Resource, namespaces: list[str], selector: str | None) -> None:
        self.hub, self._resource, self._namespaces, self._selector = hub, resource, namespaces, selector

    @abstractmethod
    def name_of(self, obj: Obj) -> str: ...

    @abstractmethod
    def place_of(self, name: str) -> tuple[str, str]:
        """The namespace and name of a member's object."""

    @abstractmethod
    def member(self, obj: Obj) -> Member: ...

    def members(self) -> dict[str, Member]:
        listed = (obj for place in places(self._namespaces) for obj in self._list(place))
        return {self.name_of(obj): self.member(obj) for obj in listed}

    def has(self, name: str) -> bool:
        namespace, name = self.place_of(name)
        named = bool(name) and matches(namespace, self._namespaces)
        return named and any(self._list(namespace, f"metadata.name={name}"))

    def changes(self) -> Iterator[dict[str, Member]]:
        """One watch covers several namespaces. Where it is forbidden, they are listed every few seconds."""
        place, *others = places(self._namespaces)
        try:
            yield from self._watched(None if others else place)
        except Permanent as error:
            if error.status != 403:
                raise
        while True:
            yield self.members()
            time.sleep(POLL)

    def _watched(self, namespace: str | None) -> Iterator[dict[str, Member]]:
        hub, resource = self.hub, self._resource
        since = hub.version(resource, namespace, TIMEOUT)
        yield (members := self.members())
        while True:
            for change, obj in hub.watch(resource, namespace, since, deadline=WATCH_DEADLINE, selector=self._selector):
                since = obj["metadata"]["resourceVersion"]
                if change == "BOOKMARK":
                    continue
                member = self.member(obj) if change != "DELETED" and self._counts(obj) else None
                if member != members.get(name := self.name_of(obj)):
                    others = {each: other for each, other in members.items() if each != name}
                    yield (members := others | ({name: member} if member else {}))
            yield members
            time.sleep(0.25)  # In case it ends at once, each time.

    def _list(self, namespace: str | None, fields: str | None = None) -> Iterator[Obj]:
        listed = self.hub.list(self._resource, namespace, selector=self._selector, fields=fields, timeout=TIMEOUT)
        return filter(self._counts, listed)

    def _counts(self, obj: Obj) -> bool:
        return matches(obj["metadata"]["namespace"], self._namespaces) and not terminating(obj)
