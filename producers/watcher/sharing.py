"""Which watcher takes which cluster. Each works it out alike, so they need only know who is alive."""

import hashlib
from dataclasses import dataclass

from deadhead.base.patterns import matches
from deadhead.fleet.snapshot import Snapshot


@dataclass(frozen=True)
class Peer:
    """As much of a watcher's heartbeat as decides on its share."""

    name: str
    policy: str
    only: tuple[str, ...]
    """The clusters that it was told to watch."""
    sources: frozenset[str]
    """The sources of discovery whose clusters it knows."""


def share_of(own: Peer, peers: frozenset[Peer], snapshot: Snapshot) -> list[str]:
    """By rendezvous hashing, under which a watcher that comes or goes moves no clusters but its own.

    Watchers with another policy may want other watches, so they count for nothing.
    """
    if own.only:
        return [name for name in snapshot.clusters if matches(name, own.only)]
    others = [each for each in peers if each.name != own.name and each.policy == own.policy]

    def is_ours(cluster: str) -> bool:
        source = snapshot.policy.source_of(cluster)
        able = (each for each in others if not source or source in each.sources)
        return not any(
            matches(cluster, each.only) if each.only else _weight(each, cluster) > _weight(own, cluster)
            for each in able
        )

    return list(filter(is_ours, snapshot.clusters))


def _weight(peer: Peer, cluster: str) -> bytes:
    return hashlib.sha256(f"{peer.name} {cluster}".encode()).digest()
