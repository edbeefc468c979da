"""Turns the changes to one resource into events, for the changes that can alter a decision.

The list-and-watch loop is in `deadhead.kube.reflector`. This module adds what a feature's `Watch` asks for. It keeps
a change key for each object of interest, and sends the object's event when that key changes. After each list it sends
a sweep, which covers whatever happened unseen. It lists again when a watch has broken or when work is overdue.
"""

import asyncio
import random
import time
from collections.abc import Callable, Hashable
from contextlib import suppress

from deadhead.base.errors import DeadheadError, Expired
from deadhead.base.logs import log
from deadhead.base.times import HOUR, MINUTE
from deadhead.features.contract import Watch
from deadhead.kube.async_cluster import AsyncCluster
from deadhead.kube.objects import Obj, cache_key, terminating
from deadhead.kube.reflector import BaseReflector, is_forbidden
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from producers.watcher.publisher import Publisher

NOT_SYNCED = "not synced yet"
LONGEST_WATCH = 10 * MINUTE
SAFETY_SWEEP = 6 * HOUR, 12 * HOUR
"""Some time in this range, even an unbroken watch is listed again."""


class Reflector(BaseReflector):
    """Serves one `Watch` on one cluster. A `ClusterWatcher` starts and stops it."""

    def __init__(
        self,
        watch: Watch,
        cluster: AsyncCluster,
        policy: Policy,
        publisher: Publisher,
        changed: Callable[[], None] | None = None,
    ) -> None:
        """Start on the running loop. `changed` is called after each list and each change."""
        super().__init__(cluster, watch.resource, watch.namespace, watch.selector, watch.metadata_only)
        self.watch = watch
        self._settings = policy.watch
        self._publisher = publisher
        self._changed = changed
        self._enforcing = not policy.why_dry_run(watch.sweep.cluster or "", watch.sweep.spec.section)
        self._known: dict[str, tuple[Hashable, Event | None]] = {}
        self.problem, self.heard = NOT_SYNCED, 0.0
        """`heard` goes by the monotonic clock."""
        self._listed = self._forbidden = False
        self.unbroken_since: float | None = None
        """Since when, by Redis's clock, no change has been missed. Only a watch that is a witness keeps this."""
        self.task = asyncio.create_task(self._run())

    @property
    def unready(self) -> str:
        return "" if self._forbidden and self.watch.optional else self.problem

    @property
    def worth_a_sweep(self) -> bool:
        return bool(self._known) or not self.watch.one_of_many

    def stop(self) -> None:
        self.task.cancel()

    async def _run(self) -> None:
        periodic = asyncio.create_task(self._sweep_every(self.watch.period)) if self.watch.period else None
        try:
            await self.run()
        finally:
            if periodic:
                periodic.cancel()

    async def _sweep_every(self, period: float) -> None:
        while True:
            await asyncio.sleep(period)
            with suppress(DeadheadError):
                if self.worth_a_sweep:
                    await self._publisher.send(self.watch.sweep)

    async def _relist(self) -> None:
        watch, before, known = self.watch, self._known, dict[str, tuple[Hashable, Event | None]]()
        await self._publisher.identify(self._cluster)
        if watch.lists:
            pages = self._cluster.pages(watch.resource, watch.namespace, watch.selector, watch.metadata_only)
            async for self._version, page in pages:
                known |= {cache_key(obj): entry for obj in page if (entry := self._entry(obj))[0] is not None}
        else:
            self._version = await self._cluster.version(watch.resource, watch.namespace)
        if watch.lists:
            for uid, (old_key, _) in before.items():
                await self._update_clocks(uid, old_key, known[uid][0] if uid in known else None)
            if watch.has_records:
                await self._publisher.forget(watch.sweep, list(before.keys() - known.keys()))
        if watch.deletions_matter and self._listed:
            for uid, (_, event) in (before | known).items():
                if event and before.get(uid) != known.get(uid):  # It came, changed or went while we were blind.
                    await self._publisher.send(event, watch.bundle)
        if watch.witnesses and self._version:
            self.unbroken_since = self.unbroken_since or await self._publisher.now()
        if known or not watch.one_of_many:
            await self._publisher.send(watch.sweep)
        self._known, self._listed = known, True
        self._synced()
        if self._changed:
            self._changed()

    async def _follow(self) -> None:
        resource, settings = self.watch.resource, self._settings
        if not self._version or (resource.verbs and "watch" not in resource.verbs):
            await asyncio.sleep(settings.resync)
            return
        explicit, safety_sweep = "resync" in settings.model_fields_set, time.monotonic() + random.uniform(*SAFETY_SWEEP)
        while True:
            period = settings.resync if explicit else settings.resync * random.uniform(0.75, 1)
            await self._watch_until(time.monotonic() + period, self._renew_after())
            # A dry run leaves all its work undone, and another list would not change that.
            overdue = (explicit or self._enforcing) and any(self.watch.overdue(key) for key, _ in self._known.values())
            if overdue or (self.watch.resyncs if explicit else time.monotonic() > safety_sweep):
                return

    def _renew_after(self) -> float:
        # If the connection dies in silence, the cluster's other watches notice.
        if self.watch.one_of_many and "deadline" not in self._settings.model_fields_set:
            return LONGEST_WATCH
        return self._settings.deadline * 0.75

    async def _notice(self, obj: Obj, deleted: bool) -> None:
        if use := self.watch.occupies(obj):
            self._publisher.note_use(self._cluster.name, use)
        uid = cache_key(obj)
        old_key, old_event = self._known.get(uid, (None, None))
        change_key, event = (None, old_event) if deleted else self._entry(obj)
        if deleted and self.watch.has_records:
            self._publisher.note_gone(uid)
        if change_key != old_key:
            await self._update_clocks(uid, old_key, change_key)
            if change_key is None and self.watch.has_records and not deleted:
                await self._end_plans(obj)
            if event and (self.watch.deletions_matter if deleted else self.watch.matters(old_key, change_key)):
                await self._publisher.send(event, self.watch.bundle)
        if change_key is None:
            self._known.pop(uid, None)
        else:
            self._known[uid] = change_key, event
        if self._changed:
            self._changed()

    async def _update_clocks(self, uid: str, old_key: Hashable, new_key: Hashable) -> None:
        """Stop the object's own clocks, and restart those of what it uses, as far as its change calls for that."""
        if clocks := self.watch.stops(old_key, new_key):
            await self._publisher.stop_clocks(self._cluster.name, uid, clocks)
        if uses := self.watch.uses(old_key, new_key):
            await self._publisher.restart_clocks(self._cluster.name, uses)

    async def _end_plans(self, obj: Obj) -> None:
        """End the plans for an object that no rule is about now. Those that are being deleted come in storms."""
        if terminating(obj):
            self._publisher.note_leaving(self.watch.sweep, cache_key(obj))
        else:
            await self._publisher.forget(self.watch.sweep, [cache_key(obj)])

    def _entry(self, obj: Obj) -> tuple[Hashable, Event | None]:
        if (change_key := self.watch.change_key(obj)) is None:
            return None, None
        if (known := self._known.get(cache_key(obj))) and known[0] == change_key:
            return known
        try:
            return change_key, self.watch.event(obj)
        except ValueError:  # No event can spell its name, but a sweep will find it.
            return change_key, self.watch.sweep

    def _resumes_after(self, error: DeadheadError) -> bool:
        """Resume if the watch is a witness, since a new list would hide what came and went."""
        return bool(self.watch.witnesses)

    def _report(self, error: Exception, resumes: bool) -> None:
        if not resumes:
            self.unbroken_since = None
        if isinstance(error, Expired):
            log.info("the watch expired: listing again", source=self.name)
            return
        if isinstance(error, DeadheadError):
            if str(error) != self.problem:
                log.error(str(error), source=self.name, note="retrying")
            self.problem = str(error)
        else:
            log.error("the watch failed, and goes on", source=self.name, exc_info=error)
            self.problem = type(error).__name__
        self._forbidden = is_forbidden(error)

    def _synced(self) -> None:
        if self.problem:
            log.info("synced", source=self.name)
        self.problem, self._forbidden, self.heard = "", False, time.monotonic()
