"""Where clusters are discovered. A source says which members it has now, and waits for that to change."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol

from deadhead.kube.cluster import Cluster

State = Literal["ready", "asleep", "pending", "refused"]


@dataclass(frozen=True)
class Member:
    """A discovered cluster."""

    name: str
    version: Hashable
    """Changes when it must be connected to anew."""
    state: State = "ready"
    reason: str = ""
    created: str = ""
    """Past a source's cap, the older ones stay."""
    connect: Callable[[], Cluster] | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"cluster {self.name} is {self.state}: {self.reason}"


class Lister(Protocol):
    def members(self) -> dict[str, Member]:
        """All of them, or an error."""

    def changes(self) -> Iterator[dict[str, Member]]:
        """The members, again and again as they may have changed, until an error."""

    def has(self, name: str) -> bool:
        """By a fresh look."""
