"""Keeps the snapshot current as the policy changes, and as clusters join and leave.

The fleet is the policy's own clusters plus the members of its sources. Each source has a `Follower`, which holds its
members. Whenever the policy or a source changes, `Fleet` builds a new snapshot from all of them. A cluster that has not
changed keeps its `Cluster` object, and with that its connections and caches.

A command lists each source once, with `Fleet.list_sources_once`. A worker or watcher calls `Fleet.start`, and then each
source is followed in a thread of its own.
"""

import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import Snapshot
from deadhead.fleet.sources import Member
from deadhead.fleet.sources.follower import Follower, FollowerSettings
from deadhead.kube.cluster import Cluster
from deadhead.kube.queries import PROBE_TIMEOUT

CLUSTERS_AT_ONCE = 32
"""How many clusters are worked on in parallel. Each takes a thread, which mostly waits for the network."""
CONTACT_TIMEOUT = 2 * PROBE_TIMEOUT
"""Seconds that a command waits for a cluster's first answer. It is longer than a probe's, as there is no second try."""

T = TypeVar("T")
Turns = Callable[[str, float], float]
"""Books a cluster's next request among all processes.

It takes the cluster's name and the seconds between two requests, and returns the seconds to wait.
"""
ProgressCallback = Callable[[int, int], None]
"""Receives the number of clusters that are done, and the number of all clusters."""


class Fleet:
    """Holds the current snapshot. Each worker, watcher and command makes one, and reads `current`."""

    def __init__(self, policy: Reloader[Snapshot], turns: Turns | None = None, *, only_reads: bool = False) -> None:
        """Start with the policy's own clusters. `turns` makes each cluster's request rate hold across processes.

        A process that `only_reads` asks Gardener for a viewer's credentials, whatever the policy's mode.
        """
        self._only_reads = only_reads
        self.policy = policy
        self.on_change: Callable[[], None] = lambda: None
        """Is called after each new snapshot, in the thread that has built the snapshot."""
        self._turns = turns
        self._lock = threading.RLock()
        self._followers: dict[str, Follower] = {}
        self._is_following = False
        self._current = policy.current
        # The snapshot without discovered clusters from which `_current` was built.
        self._base = self._current
        self._rebuild_snapshot()

    @property
    def current(self) -> Snapshot:
        """The latest snapshot. It is rebuilt first if the policy has been reloaded."""
        if self.policy.current is not self._base:
            self._rebuild_snapshot()
        return self._current

    def list_sources_once(self) -> Snapshot:
        """List each source once, and return the resulting snapshot. A command does this instead of following them."""
        with ThreadPoolExecutor(CLUSTERS_AT_ONCE) as pool:
            list(pool.map(Follower.list_once, self._followers.values()))
        self._rebuild_snapshot()
        return self._current

    def start(self) -> None:
        """Follow the policy and the sources in background threads, for a process that keeps running."""
        with self._lock:
            self._is_following = True
            for follower in self._followers.values():
                follower.start(self._rebuild_snapshot)
        self.policy.start()

    def stop(self) -> None:
        """Tell the sources' threads to end, without waiting for them."""
        self._is_following = False
        for follower in list(self._followers.values()):
            follower.stop()

    def has_left(self, name: str) -> bool:
        """Ask a discovered cluster's source whether the cluster is gone.

        The snapshot cannot tell, since another process may have seen the cluster join before this process has.
        """
        source_name = self.current.policy.source_of(name) or ""
        follower = self._followers.get(source_name)
        return follower is not None and not follower.lister.has(name)

    def _rebuild_snapshot(self) -> None:
        with self._lock:
            base = self.policy.current
            self._reconcile_followers(base)

            members: dict[str, Member] = {}
            for follower in self._followers.values():
                members |= follower.members or {}
            clusters = {**base.clusters, **_connect(members, previous=self._current)}
            for cluster in clusters.values():
                cluster.share_rate(self._turns)

            followers = self._followers.items()
            problems = {name: follower.problem for name, follower in followers if follower.problem}
            listed = frozenset(name for name, follower in followers if follower.members is not None)
            # The policy stays the same object for as long as neither its file nor a cluster's traits change.
            policy = self._current.policy if base is self._base else base.policy
            self._current = Snapshot(policy, clusters, members, problems, listed) if self._followers else base
            self._base = base
        self.on_change()

    def _reconcile_followers(self, base: Snapshot) -> None:
        """Give each source of the policy a follower. Keep those whose settings are the same, and stop the others."""
        obsolete = dict(self._followers)
        followers = {}
        for name, source in base.policy.discover.items():
            settings = FollowerSettings(
                source,
                hub=base.clusters.get(source.hub or ""),
                enforcing=base.policy.enforcing and source.mode == "enforce",
                only_reads=self._only_reads,
            )
            if name in obsolete and obsolete[name].settings == settings:
                followers[name] = obsolete.pop(name)
            else:
                followers[name] = Follower(name, settings)
                if self._is_following:
                    followers[name].start(self._rebuild_snapshot)
        self._followers = followers
        for follower in obsolete.values():
            follower.stop()


def _connect(members: dict[str, Member], previous: Snapshot) -> dict[str, Cluster]:
    """Return a client for each member that is ready. A member that has not changed keeps its previous client."""
    clusters = {}
    for name, member in sorted(members.items()):
        if member.connect:
            # A follower hands back the very same `connect` for a member whose credentials have not changed.
            is_unchanged = name in previous.members and previous.members[name].connect is member.connect
            clusters[name] = previous.clusters[name] if is_unchanged else member.connect()
    return clusters


def map_clusters(
    clusters: Iterable[Cluster], work: Callable[[Cluster], T], progress: ProgressCallback | None = None
) -> list[T]:
    """Call `work` for many clusters in parallel, and return the results in the order of the clusters."""
    pool = ThreadPoolExecutor(CLUSTERS_AT_ONCE)
    try:
        futures = [pool.submit(work, cluster) for cluster in clusters]
        for done_count, _ in enumerate(as_completed(futures), start=1):
            if progress:
                progress(done_count, len(futures))
        return [future.result() for future in futures]
    finally:
        # A `with` block would make an interrupted command wait for every cluster.
        pool.shutdown(wait=False, cancel_futures=True)


def contact_problem(cluster: Cluster) -> str:
    """Return why the cluster does not answer, or an empty string if it does.

    The cluster is probed only once in a command's life, so one that hangs costs the command one short wait.
    """
    return cluster.probe(CONTACT_TIMEOUT, max_age=math.inf).problem
