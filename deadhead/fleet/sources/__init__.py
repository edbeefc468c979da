"""Where clusters are discovered. A source says which members it has now, and waits for that to change."""

import threading
from collections.abc import Callable, Hashable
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


class Listener(Protocol):
    """Hears what a source finds while it is followed. The source's `Follower` is its listener."""

    def on_members(self, listed: dict[str, Member]) -> None:
        """Take all the members that the source has now. They may be the same as before."""

    def on_failure(self, error: Exception) -> None:
        """Take note that the source cannot be read for now."""


class Lister(Protocol):
    """Reads one source. A command lists it once, and a worker or watcher follows it."""

    def members(self) -> dict[str, Member]:
        """List all the members, or raise an error."""

    def follow(self, listener: Listener, stopping: threading.Event) -> None:
        """Tell the listener of the members and of each failure. Block until `stopping` is set."""

    def has(self, name: str) -> bool:
        """Tell by a fresh look whether the source has that member."""
