"""One cluster's watches. The features say which they want, and this starts and stops the difference."""

import asyncio
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

from deadhead.base.errors import DeadheadError
from deadhead.base.logs import log
from deadhead.features import watches
from deadhead.features.contract import View
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.discovery import Discovery
from producers.watcher.publisher import Publisher
from producers.watcher.reflector import NOT_SYNCED, Reflector

HEAD_START = 1
"""Seconds for which a cluster that is starting may keep the next one waiting."""
SETTLING = (0.3, 2, 10)
"""Discovery lags behind a change, so it is read again after each of these pauses."""
RETRY = 60


class ClusterWatcher:
    def __init__(self, snapshot: Snapshot, name: str, publisher: Publisher, starting: asyncio.Semaphore) -> None:
        """`starting` limits how many clusters sync at once, so that none times out behind the others."""
        self.cluster, self._publisher = snapshot.clusters[name], publisher
        self._snapshot, self._discovery = _narrowed(snapshot, name), Discovery()
        self._reflectors: dict[Hashable, Reflector] = {}
        self._kinds_changed, self._discovered = asyncio.Event(), False
        self._discoverer: asyncio.Task[None] | None = None
        self._connection = self.cluster.on_event_loop()
        self._start, self._admitted, self._synced = asyncio.create_task(self._begin(starting)), False, False

    @property
    def reflectors(self) -> list[Reflector]:
        return list(self._reflectors.values())

    @property
    def starting(self) -> bool:
        """Until each watch has synced or failed once."""
        if not self._synced and self._admitted and (self._discovered or not self._discoverer):
            self._synced = all(each.problem != NOT_SYNCED for each in self.reflectors)
        return not self._synced

    @property
    def complaint(self) -> str:
        """Return the error of a watch that is required and failing, or an empty string."""
        errors = (reflector.unready for reflector in self.reflectors if reflector.problem != NOT_SYNCED)
        return next(filter(None, errors), "")

    @property
    def is_working(self) -> bool:
        """Tell whether every required watch works, and at least one on the policy's kinds. That saves a check."""
        if any(reflector.unready for reflector in self.reflectors):
            return False
        return any(not (reflector.problem or reflector.watch.rediscover) for reflector in self.reflectors)

    def unbroken_since(self) -> dict[str, float]:
        """Return, for each subject whose watches all work now, since when none of them has missed a change."""
        witnesses: dict[str, list[float | None]] = {}
        for reflector in self.reflectors:
            if subject := reflector.watch.witnesses:
                witnesses.setdefault(subject, []).append(None if reflector.problem else reflector.unbroken_since)
        return {subject: max(filter(None, times)) for subject, times in witnesses.items() if all(times)}

    def adopt(self, snapshot: Snapshot) -> None:
        """Starts anew only the watches that a new policy bears on."""
        before, policy = self._snapshot.policy, snapshot.policy
        if policy is before:
            return
        self._snapshot = _narrowed(snapshot, self.cluster.name)
        for key, reflector in list(self._reflectors.items()):
            sweep = reflector.watch.sweep
            if policy.watch != before.watch or not policy.decides_alike(
                before, sweep.spec.section, sweep.cluster or ""
            ):
                self._reflectors.pop(key).stop()
        if self._admitted:
            self._reconcile()

    async def close(self) -> None:
        tasks = [self._start, self._discoverer, *(each.task for each in self.reflectors)]
        for task in filter(None, tasks):
            task.cancel()
        await asyncio.gather(*filter(None, tasks), return_exceptions=True)
        await self._connection.close()

    async def _begin(self, starting: asyncio.Semaphore) -> None:
        async with starting:
            self._admitted, until = True, time.monotonic() + HEAD_START
            self._reconcile()
            while self.starting and time.monotonic() < until:
                await asyncio.sleep(0.02)

    def _reconcile(self) -> None:
        view = View(self._snapshot, self.cluster.name, self._discovery)
        listed = watches(view)
        if listed and all(each.one_of_many for each in listed):  # One must be renewed often, to notice a dead server.
            listed[0] = replace(listed[0], one_of_many=False)
        wanted = {
            (each.resource, each.namespace, each.one_of_many, each.change_key.__qualname__, each.sweep.to_json()): each
            for each in listed
        }
        for key in self._reflectors.keys() - wanted.keys():
            self._reflectors.pop(key).stop()
        for key, watch in wanted.items():
            if key not in self._reflectors:
                changed = self._kinds_changed.set if watch.rediscover else None
                self._reflectors[key] = Reflector(watch, self._connection, view.policy, self._publisher, changed)
        if any(each.rediscover for each in wanted.values()):
            self._discoverer = self._discoverer or asyncio.create_task(self._follow_kinds())
        elif self._discoverer:
            self._discoverer.cancel()
            self._discoverer = None

    async def _follow_kinds(self) -> None:
        pauses, problems = iter(SETTLING), set[str]()
        while True:
            self._kinds_changed.clear()
            before, problems = problems, await self._discover()
            for problem in problems - before:
                log.error(problem, source=f"{self.cluster.name}/discovery", note="retrying")
            # For ever, while nothing is broken and every change is seen.
            blind = any(each.watch.rediscover and each.problem for each in self.reflectors)
            patience = RETRY if problems else self._snapshot.policy.watch.resync if blind else None
            with suppress(TimeoutError):
                await asyncio.wait_for(self._kinds_changed.wait(), next(pauses, patience))
                await asyncio.sleep(SETTLING[0])
                pauses = iter(SETTLING)

    async def _discover(self) -> set[str]:
        """Returns what is wrong."""
        try:
            if (found := await self._connection.discovery()) != self._discovery:
                self._discovery = found
                self._reconcile()
            return set(found.broken.values())
        except DeadheadError as error:
            return {str(error)}
        except Exception as error:
            log.exception("discovery failed, and goes on", source=self.cluster.name)
            return {type(error).__name__}
        finally:
            self._discovered = True


def _narrowed(snapshot: Snapshot, name: str) -> Snapshot:
    """Or each cluster would keep alive the whole fleet as it was when it joined."""
    return Snapshot(snapshot.policy, {name: snapshot.clusters[name]})
