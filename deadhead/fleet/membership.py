"""The policy's clusters together with the discovered ones, as a snapshot that is replaced when either changes."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import Snapshot
from deadhead.fleet.sources import Member
from deadhead.fleet.sources.follower import Follower
from deadhead.kube.cluster import PROBE_TIMEOUT, Cluster

CLUSTERS_AT_ONCE = 32
CONTACT_TIMEOUT = 2 * PROBE_TIMEOUT

T = TypeVar("T")
Turns = Callable[[str, float], float]
Progress = Callable[[int, int], None]
"""Is told how many clusters are done, and of how many."""


class Fleet:
    def __init__(self, policy: Reloader[Snapshot], turns: Turns | None = None) -> None:
        """`turns` makes each cluster's request rate hold across processes."""
        self.policy, self._turns, self._lock = policy, turns, threading.RLock()
        self._followers: dict[str, Follower] = {}
        self._following = False
        self.on_change: Callable[[], None] = lambda: None
        self._base = self._current = policy.current
        self._compose()

    @property
    def current(self) -> Snapshot:
        if self.policy.current is not self._base:
            self._compose()
        return self._current

    def look(self) -> Snapshot:
        """Lists each source once, for a command."""
        with ThreadPoolExecutor(CLUSTERS_AT_ONCE) as pool:
            list(pool.map(Follower.look, self._followers.values()))
        self._compose()
        return self._current

    def start(self) -> None:
        """Follows the policy and the sources, for a process that keeps running."""
        with self._lock:
            self._following = True
            for each in self._followers.values():
                each.start(self._compose)
        self.policy.start()

    def stop(self) -> None:
        for each in list(self._followers.values()):
            each.stop()

    def has_left(self, name: str) -> bool:
        """By a fresh look at its source, since another process may have seen it join before this one."""
        follower = self._followers.get(self.current.policy.source_of(name) or "")
        return bool(follower and not follower.lister.has(name))

    def _compose(self) -> None:
        with self._lock:
            base, before = self.policy.current, self._current
            self._follow_sources(base)
            clusters, members = dict(base.clusters), dict[str, Member]()
            for follower in self._followers.values():
                members |= follower.members or {}
            for name, member in sorted(members.items()):
                if member.connect:
                    known = name in before.clusters and before.members.get(name) is member
                    clusters[name] = before.clusters[name] if known else member.connect()
            for cluster in clusters.values():
                cluster.share_rate(self._turns)
            problems = {name: each.problem for name, each in self._followers.items() if each.problem}
            listed = frozenset(name for name, each in self._followers.items() if each.members is not None)
            self._current = Snapshot(base.policy, clusters, members, problems, listed) if self._followers else base
            self._base = base
        self.on_change()

    def _follow_sources(self, base: Snapshot) -> None:
        before, followers = dict(self._followers), {}
        for name, source in base.policy.discover.items():
            terms = source, base.clusters.get(source.hub or ""), base.policy.enforcing and source.mode == "enforce"
            if name in before and before[name].terms == terms:
                followers[name] = before.pop(name)
            else:
                followers[name] = Follower(name, *terms)
                if self._following:
                    followers[name].start(self._compose)
        self._followers = followers
        for each in before.values():
            each.stop()


def across(clusters: Iterable[Cluster], work: Callable[[Cluster], T], progress: Progress | None = None) -> list[T]:
    """Does the work on many clusters at once. The answers are in their order."""
    pool = ThreadPoolExecutor(CLUSTERS_AT_ONCE)
    try:
        futures = [pool.submit(work, each) for each in clusters]
        for done, _ in enumerate(as_completed(futures), 1):
            if progress:
                progress(done, len(futures))
        return [each.result() for each in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def contact_problem(cluster: Cluster) -> str:
    """Asks once in a command's life, so that a cluster which hangs costs it one short wait."""
    return cluster.probe(CONTACT_TIMEOUT, unless_within=float("inf")).problem
