"""Turns changes in clusters into events. It decides nothing, so two watchers on one cluster do no harm.

All watches run on one event loop. What may block, such as a call to Redis, is handed to a thread.
"""

import asyncio
import math
import secrets
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.logs import log
from deadhead.base.reloading import Reloader
from deadhead.features import watches
from deadhead.features.contract import View
from deadhead.fleet.membership import CLUSTERS_AT_ONCE, Fleet
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.queue.job import State
from deadhead.monitoring.health import STALLED_AFTER, process_name
from deadhead.operations.cluster_checks import ClusterChecker
from deadhead.schema.policy import Policy
from producers.watcher.cluster import ClusterWatcher
from producers.watcher.publisher import Publisher
from producers.watcher.reflector import Reflector
from producers.watcher.sharing import Peer, share_of

TICK, BEAT, STATUS_PERIOD = 0.25, 1, 5
"""In seconds."""

T = TypeVar("T")


class Watcher:
    def __init__(self, policy: Reloader[Snapshot], ledger: Ledger, only: Sequence[str] = ()) -> None:
        """`only` names this watcher's clusters. Without it, the watchers share the fleet out."""
        self.policy, self.fleet, self.ledger = policy, Fleet(policy, ledger.clusters.book_turn), ledger
        for name in only:
            if not policy.current.policy.may_have(name):
                policy.current.cluster(name)
        self._only, self._name = tuple(only), f"{process_name('watcher')}-{secrets.token_hex(4)}"
        self.snapshot, self.stopping = self.fleet.current, threading.Event()
        self.publisher = Publisher(ledger, lambda name: name in self.snapshot.policy.named_clusters)
        self._checker = ClusterChecker(ledger)
        self._watchers: dict[str, ClusterWatcher] = {}
        self._peers: frozenset[Peer] = frozenset()
        self._starting, self._redis_thread = asyncio.Semaphore(CLUSTERS_AT_ONCE), ThreadPoolExecutor(1)
        self._ticked, self._started, self._synced = time.monotonic(), False, False
        self._done_at: dict[object, float] = {"parked": time.monotonic()}
        self._adopted: Hashable = None
        self._ledger_seen: Hashable = None
        self._in_force: Policy | None = None

    @property
    def clusters(self) -> list[str]:
        return list(self._watchers)

    @property
    def reflectors(self) -> list[Reflector]:
        return [each for watcher in list(self._watchers.values()) for each in watcher.reflectors]

    def run(self) -> None:
        """Until `stopping` is set."""
        self._require_work()
        self.ledger.wake_outdated(self.snapshot.policy)
        self.fleet.start()
        try:
            asyncio.run(self._run())
        finally:
            self.fleet.stop()
            self._checker.stop()
            with suppress(DeadheadError):
                self.ledger.processes.sign_off(self._name)

    def liveness(self) -> list[str]:
        idle = time.monotonic() - self._ticked > STALLED_AFTER
        return [f"the watcher's loop has not turned for {STALLED_AFTER} s"] if idle else []

    def readiness(self) -> list[str]:
        """One discovered cluster's trouble does not make the watcher of a whole fleet unready."""
        snapshot, problems = self.snapshot, list(self.snapshot.problems.values())
        if not self._started or snapshot.policy.discover.keys() - snapshot.listed - snapshot.problems.keys():
            return ["starting"]
        for name, watcher in list(self._watchers.items()):
            if name not in snapshot.members:
                problems += [f"{each.name}: {each.unready}" for each in watcher.reflectors if each.unready]
            if watcher.starting and not problems:
                problems.append(f"{name}: not synced yet")
        return problems

    async def _run(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(CLUSTERS_AT_ONCE))
        complaint = ""
        while not self.stopping.is_set():
            self._ticked = time.monotonic()
            try:
                await self._turn()
                complaint = ""
            except DeadheadError as error:
                if str(error) != complaint:
                    log.error(complaint := str(error))
            await self._adopt()
            await asyncio.sleep(TICK)
        await asyncio.gather(*(each.close() for each in self._watchers.values()))

    async def _turn(self) -> None:
        if self._is_due("beat", BEAT) or self.fleet.current.listed != self.snapshot.listed:
            await self._beat()
        await self.publisher.flush()
        all_started = not self._synced and self._started and not any(each.starting for each in self._watchers.values())
        if self._is_due("status", BEAT if not self._synced else STATUS_PERIOD) or all_started:
            await self._report_watches()
            await self._report_clusters()
        if all_started and not self.readiness():
            self._synced = True
            if self.reflectors:
                log.info("every watch has started", clusters=len(self._watchers))
            else:
                log.info("synced", source="nothing to watch yet")
        if self._is_due("parked", self.snapshot.policy.watch.resync):
            await self._retry_parked()

    async def _adopt(self) -> None:
        """Makes the clusters that are watched this watcher's share, and disturbs none that stays."""
        snapshot, before = self.fleet.current, self.clusters
        if snapshot is self.snapshot and self._peers == self._adopted:
            return
        if snapshot.policy is not self.snapshot.policy:
            with suppress(DeadheadError):  # Workers must know of the new policy before they meet its events.
                await self._in_thread(self._heartbeat)
        self.snapshot, self._adopted = snapshot, self._peers
        share = share_of(self._peer(), self._peers, snapshot)
        for name, watcher in list(self._watchers.items()):
            if name not in share or watcher.cluster is not snapshot.clusters[name]:
                await self._watchers.pop(name).close()
        for name in share:
            if name in self._watchers:
                self._watchers[name].adopt(snapshot)
            else:
                self._watchers[name] = ClusterWatcher(snapshot, name, self.publisher, self._starting)
        if self.clusters != before or not self._started:
            log.info("watching", clusters=self.clusters[:20], count=len(share), mode=snapshot.policy.mode)
            self._synced = False
        self._started = True

    def _peer(self) -> Peer:
        snapshot = self.fleet.current
        return Peer(name=self._name, policy=snapshot.policy.digest, only=self._only, sources=snapshot.listed)

    async def _beat(self) -> None:
        """Sweeps again where events may have been lost with Redis's data, or ended under an older policy."""
        seen, in_force = await self._in_thread(self._heartbeat)
        before, ours = self._in_force, self.snapshot.policy
        if lost := self._ledger_seen not in (None, seen):
            log.warning("Redis may have lost data: sweeping again")
        for each in self.reflectors if lost or in_force is not before else ():
            place = each.watch.sweep.spec.section, each.watch.sweep.cluster or ""
            changed = before and in_force and not in_force.decides_alike(before, *place)
            if (lost or changed) and (each.worth_a_sweep or (in_force and not in_force.decides_alike(ours, *place))):
                await self.publisher.send(each.watch.sweep)
        self._ledger_seen, self._in_force = seen, in_force

    def _heartbeat(self) -> tuple[Hashable, Policy | None]:
        ledger, mode = self.ledger, self.fleet.current.policy.mode
        ledger.beat(Heartbeat(role="watcher", mode=mode, problem=self.policy.problem, **vars(self._peer())))
        watchers = ledger.processes.alive("watcher")
        self._peers = frozenset(Peer(one.name, one.policy, one.only, one.sources) for one in watchers)
        digests = list(ledger.processes.policies())
        in_force = ledger.policies.get(digests[0]) if len(digests) == 1 else self._in_force
        return (ledger.continuity.gaps, ledger.store.server().run_id), in_force

    async def _report_watches(self) -> None:
        """So that a watch that has never synced shows in the metrics, and one that is no longer wanted does not."""
        snapshot, ours, heard = self.snapshot, set(self._watchers), dict[tuple[str, str], float]()
        for name, watcher in self._watchers.items():
            for each in watcher.reflectors:
                # An optional kind that we may not watch must not make its whole cluster look silent.
                if each.unready or not (each.problem or each.watch.one_of_many):
                    place = name, str(each.watch.resource)
                    heard[place] = min(each.heard, heard.get(place, math.inf))

        unbroken = {
            (name, subject): since
            for name, watcher in self._watchers.items()
            for subject, since in watcher.unbroken_since().items()
        }

        def speaks_for(cluster: str) -> bool:
            away = snapshot.policy.source_of(cluster) in snapshot.listed and cluster not in snapshot.clusters
            return away or cluster in ours

        def note() -> None:
            self.ledger.watchers.note_unbroken(unbroken)
            offset = self.ledger.store.now() - time.monotonic()
            self.ledger.watchers.note({place: at and int(at + offset) + 1 for place, at in heard.items()}, speaks_for)

        await self._in_thread(note)

    async def _report_clusters(self) -> None:
        """Record which clusters this watcher follows. Vouch for those whose watches work, and check the others."""
        complaints = {name: watcher.complaint for name, watcher in self._watchers.items()}
        working = {name for name, watcher in self._watchers.items() if watcher.is_working}
        doubtful = [name for name, watcher in self._watchers.items() if not (name in working or watcher.starting)]

        def note() -> None:
            self.ledger.cluster_health.note_followed(complaints)
            self.ledger.cluster_health.note_checks(dict.fromkeys(working, ""))

        await self._in_thread(note)
        self._checker.check(self.snapshot, doubtful)

    async def _retry_parked(self) -> None:
        """A parked job is overdue work that no watch shows."""
        parked = await self._in_thread(
            lambda: {(job.cluster, job.event.action) for job in self.ledger.jobs.having(State.PARKED)}
        )
        for each in self.reflectors if parked else ():
            sweep = each.watch.sweep
            if (sweep.cluster, sweep.action) in parked and each.worth_a_sweep and not each.problem:
                await self.publisher.send(sweep)

    def _is_due(self, what: str, period: float) -> bool:
        if due := time.monotonic() - self._done_at.get(what, -math.inf) >= period:
            self._done_at[what] = time.monotonic()
        return due

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._redis_thread, work)

    def _require_work(self) -> None:
        """One bad kubeconfig is reported and retried like a dead cluster; with no good one, there is no point."""
        snapshot, problems = self.snapshot, []
        if snapshot.policy.discover:
            return
        names = share_of(self._peer(), frozenset(), snapshot)
        for name in names:
            try:
                snapshot.cluster(name).server()
                break
            except InvalidInput as error:
                problems.append(error)
        else:
            raise problems[0]
        if not snapshot.policy.reload and not any(watches(View(snapshot, name)) for name in names):
            raise InvalidInput(f"the policy has nothing to watch on {', '.join(names)}")
