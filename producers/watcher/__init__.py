"""The watcher: the process that turns changes in clusters into events.

Each feature says which resources it wants watched on a cluster. The watcher runs a reflector for each of them, which
lists the resource and then watches it. A reflector keeps a small change key for each object of interest, and puts an
event on the stream when that key changes. After each list it also sends a sweep, so whatever happened while nobody was
watching is made up for.

The watcher decides nothing, and never writes to a cluster. Its events are hints, on which a worker reads and judges the
object again. So two watchers on one cluster do no harm, and watchers need no leader. They see each other's heartbeats,
and each works out its own share of the fleet.

All watches run on one asyncio event loop. Whatever may block, such as a call to Redis, is handed to a thread.

- `Watcher`, below, is the main loop. It follows the policy and the fleet, and sends the heartbeat.
- `sharing` says which clusters are this watcher's.
- `cluster` starts and stops the reflectors of one cluster.
- `reflector` serves one watch. Start there to see how a change becomes an event.
- `publisher` appends the events to the stream, and bundles them in a storm.
- `records` has the few changes that the watcher makes to object records.
- `status` tells the ledger how the watches and the clusters are doing.
"""

import asyncio
import math
import secrets
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.logs import log
from deadhead.base.memory import give_back_free_memory
from deadhead.base.reloading import Reloader
from deadhead.features import watches
from deadhead.features.contract import ClusterView
from deadhead.fleet.membership import CLUSTERS_AT_ONCE, Fleet
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.queue.job import State
from deadhead.ledger.store import FRESH_FOR_ROUTINE_CHECKS
from deadhead.monitoring.health import STALLED_AFTER, process_name
from deadhead.operations.cluster_checks import ClusterChecker
from deadhead.schema.policy import Policy
from producers.watcher.cluster import ClusterWatcher
from producers.watcher.publisher import Publisher
from producers.watcher.reflector import Reflector
from producers.watcher.sharing import Peer, share_of
from producers.watcher.status import ClusterStatus, WatchStatus

ROUND_INTERVAL = 0.25
"""The seconds between two rounds of the main loop."""
QUIET_FOR = 1.25
"""While nothing changes, the main loop waits this many seconds more. Anything for the publisher ends that wait."""
HEARTBEAT_INTERVAL = 1
"""The seconds between two heartbeats, and between two status reports, while watches are starting."""
SETTLED_HEARTBEAT_INTERVAL = 3
"""The seconds between two heartbeats once every watch has started."""
STATUS_INTERVAL = 5
"""The seconds between two status reports once every watch has started."""

T = TypeVar("T")


class _Timer:
    """Tells the main loop when a periodic chore is due."""

    def __init__(self, last_done: float = -math.inf) -> None:
        self._last_done = last_done

    def restart_if_due(self, interval: float) -> bool:
        """Return True, and start a new interval, if that many seconds have passed since the last one began."""
        is_due = time.monotonic() - self._last_done >= interval
        if is_due:
            self._last_done = time.monotonic()
        return is_due


class _LedgerState(NamedTuple):
    """What a heartbeat has found out about the ledger."""

    data_version: Hashable
    """A value that changes whenever Redis may have lost data."""
    workers_policy: Policy | None
    """The policy on which the workers last agreed, if it is known."""


class Watcher:
    """Watches its share of the fleet. The watcher's command makes one, and calls `run`."""

    def __init__(
        self, policy: Reloader[Snapshot], ledger: Ledger, only: Sequence[str] = (), selector: str = ""
    ) -> None:
        """Prepare to watch the clusters that `only` names and that `selector` matches.

        With neither, the live watchers share out the fleet.
        """
        self.policy = policy
        self.ledger = ledger
        self.fleet = Fleet(policy, ledger.clusters.book_turn)
        for name in only:
            if not policy.current.policy.may_have_cluster(name):
                policy.current.cluster(name)  # This raises the usual error about an unknown cluster.
        self.snapshot = self.fleet.current
        """The policy and the fleet that the running watches go by."""
        self.stopping = threading.Event()
        """Set this, from any thread, to make `run` return."""
        self.publisher = Publisher(ledger, lambda name: name in self.snapshot.policy.named_clusters)

        self._only = ("*",) if selector and not only else tuple(only)
        self._selector = selector
        self._name = f"{process_name('watcher')}-{secrets.token_hex(4)}"
        self._checker = ClusterChecker(ledger)
        self._cluster_watchers: dict[str, ClusterWatcher] = {}
        self._start_slots = asyncio.Semaphore(CLUSTERS_AT_ONCE)
        self._redis_thread = ThreadPoolExecutor(1)

        self._peers: frozenset[Peer] = frozenset()
        """The live watchers as of the last heartbeat, including this one."""
        self._peers_of_present_share: frozenset[Peer] | None = None
        self._ledger_state = _LedgerState(data_version=None, workers_policy=None)
        self._has_taken_its_share = False
        self._has_logged_sync = False
        self._has_woken_outdated_jobs = False

        self._last_round_at = time.monotonic()
        self._heartbeat_timer = _Timer()
        self._status_timer = _Timer()
        self._parked_timer = _Timer(last_done=time.monotonic())  # The first sweeps cover the parked jobs too.

    @property
    def clusters(self) -> list[str]:
        """The names of the clusters that are being watched."""
        return list(self._cluster_watchers)

    @property
    def reflectors(self) -> list[Reflector]:
        """The reflectors of all watched clusters. Other threads may read this."""
        return [reflector for watcher in list(self._cluster_watchers.values()) for reflector in watcher.reflectors]

    def run(self) -> None:
        """Watch until `stopping` is set. Raise InvalidInput if there can never be anything to watch."""
        self._require_something_to_watch()
        self.fleet.start()
        try:
            asyncio.run(self._main_loop())
        finally:
            self.fleet.stop()
            self._checker.stop()
            with suppress(DeadheadError):
                self.ledger.processes.sign_off(self._name)

    def liveness(self) -> list[str]:
        """Return the reasons for which the watcher should be restarted. A healthy watcher has none."""
        is_stalled = time.monotonic() - self._last_round_at > STALLED_AFTER
        return [f"the watcher's loop has made no progress for {STALLED_AFTER} s"] if is_stalled else []

    def readiness(self) -> list[str]:
        """Return the reasons for which the watcher is not ready.

        A failing watch on a discovered cluster is no such reason, as a large fleet always has some cluster in trouble.
        """
        snapshot = self.snapshot
        untried_sources = snapshot.policy.discover.keys() - snapshot.listed - snapshot.problems.keys()
        if not self._has_taken_its_share or untried_sources:
            return ["starting"]

        problems = list(snapshot.problems.values())
        for name, watcher in list(self._cluster_watchers.items()):
            is_discovered = name in snapshot.members
            if not is_discovered:
                problems += [
                    f"{reflector.name}: {reflector.readiness_problem}"
                    for reflector in watcher.reflectors
                    if reflector.readiness_problem
                ]
            if watcher.is_starting and not problems:
                problems.append(f"{name}: not synced yet")
        return problems

    async def _main_loop(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(CLUSTERS_AT_ONCE))
        last_error = ""
        while not self.stopping.is_set():
            self._last_round_at = time.monotonic()
            try:
                await self._do_chores()
                last_error = ""
            except DeadheadError as error:
                # A round without a heartbeat only reads, and would pass while Redis still refuses writes.
                self._heartbeat_timer = _Timer()
                if str(error) != last_error:
                    last_error = str(error)
                    log.error(last_error)
            await self._reconcile_share()
            await self._wait_for_the_next_round(is_settled=self._has_logged_sync and not last_error)
        await asyncio.gather(*(watcher.close() for watcher in self._cluster_watchers.values()))

    async def _wait_for_the_next_round(self, is_settled: bool) -> None:
        # A source of clusters may change at any time, and nothing tells this loop of it.
        if is_settled and not self.snapshot.policy.discover:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.publisher.needs_flush.wait(), QUIET_FOR)
        await asyncio.sleep(ROUND_INTERVAL)

    async def _do_chores(self) -> None:
        """Do the parts of one round that need Redis."""
        if not self._has_woken_outdated_jobs:
            await self._in_thread(lambda: self.ledger.wake_outdated(self.snapshot.policy))
            self._has_woken_outdated_jobs = True

        heartbeat_interval = SETTLED_HEARTBEAT_INTERVAL if self._has_logged_sync else HEARTBEAT_INTERVAL
        # The other watchers' shares depend on the sources that this watcher has listed, so they are told at once.
        is_heartbeat_due = self._heartbeat_timer.restart_if_due(heartbeat_interval)
        if is_heartbeat_due or self.fleet.current.listed != self.snapshot.listed:
            ledger_state = await self._in_thread(self._send_heartbeat)
            await self._sweep_if_events_were_lost(self._ledger_state, ledger_state)
            self._ledger_state = ledger_state

        await self.publisher.flush()

        has_just_started = (
            self._has_taken_its_share
            and not self._has_logged_sync
            and not any(watcher.is_starting for watcher in self._cluster_watchers.values())
        )
        status_interval = STATUS_INTERVAL if self._has_logged_sync else HEARTBEAT_INTERVAL
        if self._status_timer.restart_if_due(status_interval) or has_just_started:
            await self._report_status()
        if has_just_started and not self.readiness():
            self._has_logged_sync = True
            give_back_free_memory()
            if self.reflectors:
                log.info("every watch has started", clusters=len(self._cluster_watchers))
            else:
                log.info("synced", source="nothing to watch yet")

        if self._parked_timer.restart_if_due(self.snapshot.policy.watch.resync):
            await self._sweep_for_parked_jobs()

    async def _reconcile_share(self) -> None:
        """Follow a change of the policy, the fleet or the live watchers, without disturbing the clusters that stay."""
        snapshot = self.fleet.current
        clusters_before = self.clusters
        if snapshot is self.snapshot and self._peers == self._peers_of_present_share:
            return
        if snapshot.policy.digest != self.snapshot.policy.digest:
            with suppress(DeadheadError):  # The workers must know of the new policy before they meet its events.
                await self._in_thread(self._send_heartbeat)
        self.snapshot = snapshot
        self._peers_of_present_share = self._peers
        share = share_of(self._as_peer(), self._peers, snapshot)

        # Stop watching the clusters that have left the share, or that have a new client.
        for name, watcher in list(self._cluster_watchers.items()):
            if name not in share or watcher.cluster is not snapshot.clusters[name]:
                await self._cluster_watchers.pop(name).close()
        for name in share:
            if name in self._cluster_watchers:
                self._cluster_watchers[name].update_policy(snapshot)
            else:
                self._cluster_watchers[name] = ClusterWatcher(snapshot, name, self.publisher, self._start_slots)

        if self.clusters != clusters_before or not self._has_taken_its_share:
            log.info("watching", clusters=self.clusters[:20], count=len(share), mode=snapshot.policy.mode)
            self._has_logged_sync = False
        self._has_taken_its_share = True

    def _as_peer(self) -> Peer:
        """Describe this watcher as the other watchers see it."""
        snapshot = self.fleet.current
        return Peer(
            name=self._name,
            policy=snapshot.policy.digest,
            only=self._only,
            sources=snapshot.listed,
            selector=self._selector,
        )

    def _send_heartbeat(self) -> _LedgerState:
        """Send a heartbeat, note which watchers are alive, and read the ledger's state. This blocks on Redis."""
        ledger = self.ledger
        mode = self.fleet.current.policy.mode
        own_heartbeat = Heartbeat(role="watcher", mode=mode, problem=self.policy.problem, **vars(self._as_peer()))
        heartbeats = ledger.beat(own_heartbeat)
        self._peers = frozenset(
            Peer(heartbeat.name, heartbeat.policy, heartbeat.only, heartbeat.sources, heartbeat.selector)
            for heartbeat in ledger.processes.alive("watcher", heartbeats)
        )

        digests = list(ledger.processes.policies(heartbeats))
        workers_agree = len(digests) == 1
        workers_policy = ledger.policies.get(digests[0]) if workers_agree else self._ledger_state.workers_policy
        data_version = (ledger.continuity.gaps, ledger.store.server(max_age=FRESH_FOR_ROUTINE_CHECKS).run_id)
        return _LedgerState(data_version, workers_policy)

    async def _sweep_if_events_were_lost(self, before: _LedgerState, now: _LedgerState) -> None:
        """Sweep again where earlier events may have come to nothing.

        They may have been lost with Redis's data, or the workers may have ended their jobs under an older policy.
        """
        own_policy = self.snapshot.policy
        old_policy = before.workers_policy
        new_policy = now.workers_policy
        data_may_be_lost = before.data_version not in (None, now.data_version)
        if data_may_be_lost:
            log.warning("Redis may have lost data: sweeping again")
        elif new_policy is old_policy:
            return

        for reflector in self.reflectors:
            if not (data_may_be_lost or _decide_differently(new_policy, old_policy, reflector)):
                continue
            # A reflector's keys go by this watcher's policy, and tell nothing about what another policy would find.
            if reflector.is_worth_a_sweep or _decide_differently(new_policy, own_policy, reflector):
                await reflector.send_sweep()

    async def _sweep_for_parked_jobs(self) -> None:
        """Sweep wherever a job is parked. Its work is overdue, but no watch shows that."""

        def clusters_and_actions() -> set[tuple[str, str]]:
            return {(job.cluster, job.event.action) for job in self.ledger.jobs.in_states(State.PARKED)}

        parked = await self._in_thread(clusters_and_actions)
        if not parked:
            return
        for reflector in self.reflectors:
            sweep = reflector.watch.sweep
            if (sweep.cluster, sweep.action) in parked and reflector.is_worth_a_sweep and not reflector.problem:
                await reflector.send_sweep()

    async def _report_status(self) -> None:
        """Tell the ledger how the watches and the clusters are doing, and check the clusters that are in doubt."""
        watch_status = WatchStatus(self.snapshot, self._cluster_watchers)
        await self._in_thread(lambda: watch_status.store(self.ledger))
        cluster_status = ClusterStatus(self._cluster_watchers)
        await self._in_thread(lambda: cluster_status.store(self.ledger))
        self._checker.check(self.snapshot, cluster_status.in_doubt)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        """Make a blocking call to Redis without stalling the event loop."""
        return await asyncio.get_running_loop().run_in_executor(self._redis_thread, work)

    def _require_something_to_watch(self) -> None:
        """Raise InvalidInput if no cluster has a usable kubeconfig, or if the policy can never want a watch.

        One bad kubeconfig among good ones is no error here. It is reported and retried like a cluster that is down.
        """
        snapshot = self.snapshot
        if snapshot.policy.discover:  # Clusters may join at any time.
            return
        names = share_of(self._as_peer(), frozenset(), snapshot)
        _require_a_usable_kubeconfig(snapshot, names)
        if not snapshot.policy.reload and not any(watches(ClusterView(snapshot, name)) for name in names):
            raise InvalidInput(f"the policy has nothing to watch on {', '.join(names) or 'the selected clusters'}")


def _require_a_usable_kubeconfig(snapshot: Snapshot, names: list[str]) -> None:
    """Raise the first cluster's error if none of the named clusters has a kubeconfig that can be read."""
    errors = []
    for name in names:
        try:
            snapshot.cluster(name).server()
        except InvalidInput as error:
            errors.append(error)
        else:
            return
    if errors:
        raise errors[0]


def _decide_differently(policy: Policy | None, other: Policy | None, reflector: Reflector) -> bool:
    """Tell whether both policies are known, and may give different verdicts on the reflector's objects."""
    if not (policy and other):
        return False
    sweep = reflector.watch.sweep
    return not policy.decides_alike(other, sweep.spec.section, sweep.cluster or "")
