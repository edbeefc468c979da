"""Runs the watches of one cluster.

The features say which watches they want, given the policy and the kinds that the cluster serves. Whenever either of
those changes, the features are asked again, and only the difference is started and stopped.
"""

import asyncio
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

from deadhead.base.errors import DeadheadError
from deadhead.base.logs import log
from deadhead.features import watches
from deadhead.features.contract import ClusterView, Watch
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.discovery import Discovery
from producers.watcher.publisher import Publisher
from producers.watcher.reflector import NOT_SYNCED, Reflector

LONGEST_START_SLOT = 1
"""The seconds for which a cluster that is starting may keep the next cluster waiting."""
DISCOVERY_PAUSES = (0.3, 2, 10)
"""Discovery lags behind a change to a CRD, so it is read again after each of these pauses, in seconds."""
DISCOVERY_RETRY = 60
"""The seconds after which discovery is read again while it, or one of its API groups, is failing."""
WORKERS_KNOW_LABELS_AFTER = 10
"""Within this many seconds a worker sees a change of a cluster's labels, or else holds the jobs that go by them."""


class ClusterWatcher:
    """Keeps one cluster's reflectors in step with what the features want. The `Watcher` has one for each cluster."""

    def __init__(self, snapshot: Snapshot, name: str, publisher: Publisher, start_slots: asyncio.Semaphore) -> None:
        """Start on the running event loop, as soon as one of the `start_slots` is free.

        The slots limit how many clusters sync at once, so that no cluster times out behind the others.
        """
        self.cluster = snapshot.clusters[name]
        self._publisher = publisher
        self._snapshot = _snapshot_of_one_cluster(snapshot, name)
        self._connection = self.cluster.async_client()
        self._reflectors: dict[Hashable, Reflector] = {}

        self._discovery = Discovery()
        self._discovery_task: asyncio.Task[None] | None = None
        """Follows the kinds that the cluster serves. It runs only while some watch asks for that."""
        self._kinds_changed = asyncio.Event()
        self._has_tried_discovery = False

        self._second_sweep: asyncio.Task[None] | None = None
        self._has_had_start_slot = False
        self._has_started = False
        self._start_task = asyncio.create_task(self._start(start_slots))

    @property
    def reflectors(self) -> list[Reflector]:
        return list(self._reflectors.values())

    @property
    def is_starting(self) -> bool:
        """Whether some watch has yet to sync or fail for the first time. Once this is false, it stays false."""
        knows_its_watches = self._has_had_start_slot and (self._has_tried_discovery or not self._discovery_task)
        if not self._has_started and knows_its_watches:
            self._has_started = all(reflector.problem != NOT_SYNCED for reflector in self.reflectors)
        return not self._has_started

    @property
    def first_error(self) -> str:
        """The error of a watch that is required and failing, or an empty string."""
        for reflector in self.reflectors:
            if reflector.problem != NOT_SYNCED and reflector.readiness_problem:
                return reflector.readiness_problem
        return ""

    @property
    def is_working(self) -> bool:
        """Whether the watches prove that the cluster can be used, which saves a separate check of it.

        Every required watch must work, and so must at least one watch on a kind that the policy is about.
        """
        if any(reflector.readiness_problem for reflector in self.reflectors):
            return False
        return any(not reflector.problem and not reflector.watch.triggers_discovery for reflector in self.reflectors)

    def unbroken_since(self) -> dict[str, float]:
        """Return, for each name that witnessing watches report under, since when none of them has missed a change.

        A name is left out unless all of its watches work now.
        """
        times_by_subject: dict[str, list[float | None]] = {}
        for reflector in self.reflectors:
            if subject := reflector.watch.witness_name:
                since = None if reflector.problem else reflector.unbroken_since
                times_by_subject.setdefault(subject, []).append(since)
        return {subject: max(filter(None, times)) for subject, times in times_by_subject.items() if all(times)}

    def update_policy(self, snapshot: Snapshot) -> None:
        """Switch to the snapshot's policy. Restart only the watches that the change bears on."""
        old_policy = self._snapshot.policy
        policy = snapshot.policy
        name = self.cluster.name
        same_settings = policy.watch == old_policy.watch
        if same_settings and policy.version_on(name) == old_policy.version_on(name):
            return
        self._snapshot = _snapshot_of_one_cluster(snapshot, name)
        if policy.traits_digest(name) != old_policy.traits_digest(name):
            if self._second_sweep:
                self._second_sweep.cancel()
            self._second_sweep = asyncio.create_task(self._sweep_once_workers_know())
        for key, reflector in list(self._reflectors.items()):
            sweep = reflector.watch.sweep
            if not (same_settings and policy.decides_alike(old_policy, sweep.spec.section, sweep.cluster or "")):
                self._reflectors.pop(key).stop()
        if self._has_had_start_slot:
            self._reconcile()

    async def close(self) -> None:
        """Stop every watch, wait until they have ended, and close the connection."""
        tasks = [task for task in (self._start_task, self._discovery_task, self._second_sweep) if task]
        tasks += [reflector.task for reflector in self.reflectors]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._connection.close()

    async def _start(self, start_slots: asyncio.Semaphore) -> None:
        """Wait for a slot, start the watches, and hold the slot while they sync, but not for long."""
        async with start_slots:
            self._has_had_start_slot = True
            deadline = time.monotonic() + LONGEST_START_SLOT
            self._reconcile()
            while self.is_starting and time.monotonic() < deadline:
                await asyncio.sleep(0.02)

    async def _sweep_once_workers_know(self) -> None:
        """Sweep again a while after the cluster's labels have changed.

        Each worker follows the cluster's source by itself, and may have refused the first sweeps by the old labels.
        """
        while True:
            await asyncio.sleep(WORKERS_KNOW_LABELS_AFTER)
            with suppress(DeadheadError):  # Redis is away, so try again.
                for reflector in self.reflectors:
                    if reflector.is_worth_a_sweep:
                        await reflector.send_sweep()
                return

    def _reconcile(self) -> None:
        """Start a reflector for each watch that the features want now, and stop the others."""
        wanted = self._wanted_watches()
        for key in self._reflectors.keys() - wanted.keys():
            self._reflectors.pop(key).stop()
        for key, watch in wanted.items():
            if key not in self._reflectors:
                on_change = self._kinds_changed.set if watch.triggers_discovery else None
                policy = self._snapshot.policy
                self._reflectors[key] = Reflector(watch, self._connection, policy, self._publisher, on_change)

        needs_discovery = any(watch.triggers_discovery for watch in wanted.values())
        if needs_discovery and not self._discovery_task:
            self._discovery_task = asyncio.create_task(self._follow_discovery())
        elif self._discovery_task and not needs_discovery:
            self._discovery_task.cancel()
            self._discovery_task = None

    def _wanted_watches(self) -> dict[Hashable, Watch]:
        wanted = watches(ClusterView(self._snapshot, self.cluster.name, self._discovery))
        # At least one watch must be renewed often, or nothing would notice that the server has gone silent.
        if wanted and all(watch.is_one_of_many for watch in wanted):
            wanted[0] = replace(wanted[0], is_one_of_many=False)
        return {_identity_of(watch): watch for watch in wanted}

    async def _follow_discovery(self) -> None:
        """Read discovery at the start, and a few times after each sign that the cluster's kinds have changed."""
        pauses = iter(DISCOVERY_PAUSES)
        problems: set[str] = set()
        while True:
            self._kinds_changed.clear()
            logged_problems = problems
            problems = await self._read_discovery()
            for problem in problems - logged_problems:
                log.error(problem, source=f"{self.cluster.name}/discovery", note="retrying")

            timeout = next(pauses, self._discovery_poll_interval(problems))
            with suppress(TimeoutError):
                # In Python 3.11, `asyncio.wait_for` would swallow a cancellation that comes together with a change.
                async with asyncio.timeout(timeout):
                    await self._kinds_changed.wait()
                # The kinds have changed. Give discovery a moment to catch up, and begin the pauses anew.
                await asyncio.sleep(DISCOVERY_PAUSES[0])
                pauses = iter(DISCOVERY_PAUSES)

    def _discovery_poll_interval(self, problems: set[str]) -> float | None:
        """Return the seconds after which to read discovery again without any sign of a change. None means never."""
        if problems:
            return DISCOVERY_RETRY
        may_miss_changes = any(
            reflector.watch.triggers_discovery and reflector.problem for reflector in self.reflectors
        )
        return self._snapshot.policy.watch.resync if may_miss_changes else None

    async def _read_discovery(self) -> set[str]:
        """Read discovery, and reconcile the watches if it has changed. Return the problems that were met."""
        try:
            discovery = await self._connection.discovery()
            if discovery != self._discovery:
                self._discovery = discovery
                self._reconcile()
            return set(discovery.broken.values())
        except DeadheadError as error:
            return {str(error)}
        except Exception as error:
            log.exception("discovery failed, and will be tried again", source=self.cluster.name)
            return {type(error).__name__}
        finally:
            self._has_tried_discovery = True


def _identity_of(watch: Watch) -> Hashable:
    """Return what makes two watches the same. A feature makes new functions at each call, so only names can match."""
    return watch.resource, watch.namespace, watch.is_one_of_many, watch.change_key.__qualname__, watch.sweep.to_json()


def _snapshot_of_one_cluster(snapshot: Snapshot, name: str) -> Snapshot:
    """Return a snapshot of this cluster only, so that old snapshots of the whole fleet can be freed."""
    traits = snapshot.policy.traits_of(name) if name in snapshot.members else None
    policy = snapshot.policy.with_traits({name: traits} if traits else {})
    return Snapshot(policy, {name: snapshot.clusters[name]})
