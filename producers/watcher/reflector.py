"""Turns the changes to one resource into events, for the changes that can alter a decision.

The list-and-watch loop is in `deadhead.kube.reflector`. This module adds what a feature's `Watch` asks for. It keeps
a change key for each object of interest, and sends the object's event when that key changes. After each list it sends
a sweep, which covers whatever happened unseen.

A list is costly, so an unbroken watch is not listed again at each resync period, as an informer's is. At the end of a
period the reflector looks at its keys, and lists only if they show overdue work. Beyond that it lists after a broken
watch, and once in several hours to be safe. If the policy itself sets `watch.resync`, it lists at every period instead,
unless the watch's `Watch.relists_on_resync` is off.
"""

import asyncio
import random
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import NamedTuple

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
"""A reflector's problem until it has either synced or failed for the first time."""
LONGEST_WATCH = 10 * MINUTE
"""The seconds after which a watch is renewed if its cluster has many like it."""
SAFETY_SWEEP = 6 * HOUR, 12 * HOUR
"""After a random number of seconds in this range, even an unbroken watch is listed again."""


class _KnownObject(NamedTuple):
    """All that a reflector keeps about one object of interest."""

    change_key: Hashable
    event: Event | None
    """The object's event, if it must still be sent when the object has gone. Otherwise it would waste memory."""


class Reflector(BaseReflector):
    """Serves one `Watch` on one cluster. A `ClusterWatcher` starts and stops it."""

    def __init__(
        self,
        watch: Watch,
        cluster: AsyncCluster,
        policy: Policy,
        publisher: Publisher,
        on_change: Callable[[], None] | None = None,
    ) -> None:
        """Start on the running event loop. `on_change` is called after each list and each watch event."""
        super().__init__(cluster, watch.resource, watch.namespace, watch.selector, watch.metadata_only)
        self.watch = watch
        self.problem = NOT_SYNCED
        """Why the watch does not work now. It is empty while the watch works."""
        self.last_heard = 0.0
        """When the server last showed that the watch works, in `time.monotonic` seconds. It is 0 until then."""
        self.unbroken_since: float | None = None
        """Since when, in Redis's time, no change has been missed. Only a watch that is a witness keeps this."""

        self._settings = policy.watch
        self._publisher = publisher
        self._on_change = on_change
        self._is_enforcing = not policy.why_dry_run(watch.sweep.cluster or "", watch.sweep.spec.section)
        self._known: dict[str, _KnownObject] = {}
        """The objects of interest, by UID."""
        self._has_listed = False
        self._is_forbidden = False
        self.task = asyncio.create_task(self._run())

    @property
    def readiness_problem(self) -> str:
        """The problem that keeps the watcher from being ready, if any. An optional watch may be forbidden."""
        return "" if self._is_forbidden and self.watch.optional else self.problem

    @property
    def is_worth_a_sweep(self) -> bool:
        """Whether a sweep could find work. Where a cluster has many such watches, it takes an object of interest."""
        return bool(self._known) or not self.watch.is_one_of_many

    async def send_sweep(self) -> None:
        """Ask the workers to look at all of the watch's objects. A watch that only follows the kinds has none."""
        if not self.watch.triggers_discovery:
            await self._publisher.send(self.watch.sweep)

    def stop(self) -> None:
        """Cancel the watch, without waiting for its task to end."""
        self.task.cancel()

    async def _run(self) -> None:
        periodic_sweeps = (
            asyncio.create_task(self._sweep_every(self.watch.sweep_period)) if self.watch.sweep_period else None
        )
        try:
            await self.run()
        finally:
            if periodic_sweeps:
                periodic_sweeps.cancel()

    async def _sweep_every(self, period: float) -> None:
        while True:
            await asyncio.sleep(period)
            with suppress(DeadheadError):  # The next period makes up for a sweep that could not be sent.
                if self.is_worth_a_sweep:
                    await self.send_sweep()

    # Listing

    async def _relist(self) -> None:
        """List the objects, catch up on what has changed unseen, and send the sweep.

        The new list replaces the known objects only at the end. So if any part fails, the next list catches up again.
        """
        watch = self.watch
        await self._publisher.identify(self._cluster)
        listed: dict[str, _KnownObject] = {}
        if watch.lists_objects:
            listed = await self._list_objects_of_interest()
            await self._catch_up_on_records(listed)
        else:
            self._version = await self._cluster.version(watch.resource, watch.namespace)
        if watch.sends_event_on_deletion and self._has_listed:
            await self._send_missed_events(listed)

        if watch.witness_name and self._version and not self.unbroken_since:
            self.unbroken_since = await self._publisher.now()
        if listed or not watch.is_one_of_many:
            await self.send_sweep()

        self._known = listed
        self._has_listed = True
        self._synced()
        if self._on_change:
            self._on_change()

    async def _list_objects_of_interest(self) -> dict[str, _KnownObject]:
        """List the objects in pages, and set the version from which the next watch starts."""
        watch = self.watch
        listed = {}
        pages = self._cluster.pages(watch.resource, watch.namespace, watch.selector, watch.metadata_only)
        async for version, page in pages:
            self._version = version
            for obj in map(watch.stands_for, page):
                if known := self._summarize(obj):
                    listed[cache_key(obj)] = known
        return listed

    async def _catch_up_on_records(self, listed: dict[str, _KnownObject]) -> None:
        """Update the clocks and the plans of the known objects, as the watch events that were missed would have."""
        for uid, known in self._known.items():
            new_key = listed[uid].change_key if uid in listed else None
            await self._update_clocks(uid, known.change_key, new_key)
        if self.watch.has_records:
            await self._publisher.end_plans(self.watch.sweep, list(self._known.keys() - listed.keys()))

    async def _send_missed_events(self, listed: dict[str, _KnownObject]) -> None:
        """Send the event of each object that came, changed or went while no watch was open."""
        for uid, known in (self._known | listed).items():
            if known.event and self._known.get(uid) != listed.get(uid):
                await self._publisher.send(known.event, self.watch.bundle)

    # Watching

    async def _follow(self) -> None:
        """Watch, one resync period at a time, and return when it is time for a new list."""
        settings = self._settings
        verbs = self.watch.resource.verbs  # These are empty unless the resource comes from discovery.
        can_be_watched = self._version and (not verbs or "watch" in verbs)
        if not can_be_watched:
            await asyncio.sleep(settings.resync)
            return

        policy_sets_resync = "resync" in settings.model_fields_set
        safety_sweep_at = time.monotonic() + random.uniform(*SAFETY_SWEEP)
        while True:
            # The default period has jitter, so that the watches that started together do not all list together.
            period = settings.resync if policy_sets_resync else settings.resync * random.uniform(0.75, 1)
            await self._watch_until(time.monotonic() + period, self._renewal_interval())
            if policy_sets_resync:
                must_list = self._has_overdue_work() or self.watch.relists_on_resync
            else:
                # A dry run leaves all its work undone, and another list would not change that.
                must_list = (self._is_enforcing and self._has_overdue_work()) or time.monotonic() > safety_sweep_at
            if must_list:
                return

    def _has_overdue_work(self) -> bool:
        return any(self.watch.is_overdue(known.change_key) for known in self._known.values())

    def _renewal_interval(self) -> float:
        """Return the seconds that one watch request lasts. Only its end shows that a quiet connection is alive."""
        # Over HTTP/2, a cluster's many watches share one connection. If that dies in silence, a watch that is renewed
        # often notices.
        if self.watch.is_one_of_many and "deadline" not in self._settings.model_fields_set:
            return LONGEST_WATCH
        return self._settings.deadline * 0.75

    async def _notice(self, obj: Obj, deleted: bool) -> None:
        """Handle one watch event.

        What is known of the object changes only at the end. So if a call fails, a repeat of the event does it all.
        """
        watch = self.watch
        obj = watch.stands_for(obj)
        if use := watch.namespace_use(obj):
            self._publisher.note_use(self._cluster.name, use)
        uid = cache_key(obj)
        old = self._known.get(uid)
        new = None if deleted else self._summarize(obj)
        if deleted and watch.has_records:
            self._publisher.note_gone(uid)

        old_key = old.change_key if old else None
        new_key = new.change_key if new else None
        if new_key != old_key:
            await self._update_clocks(uid, old_key, new_key)
            if new:
                if watch.needs_event(old_key, new_key) and (event := new.event or self._event_for(obj)):
                    await self._publisher.send(event, watch.bundle)
            elif deleted:
                if old and old.event:
                    await self._publisher.send(old.event, watch.bundle)
            elif watch.has_records:
                await self._end_plans(obj)

        if new:
            self._known[uid] = new
        else:
            self._known.pop(uid, None)
        if self._on_change:
            self._on_change()

    async def _update_clocks(self, uid: str, old_key: Hashable, new_key: Hashable) -> None:
        """Stop the object's own clocks, and restart those of what it uses, as far as its change calls for that."""
        if clocks := self.watch.stopped_clocks(old_key, new_key):
            await self._publisher.stop_clocks(self._cluster.name, uid, clocks)
        if uses := self.watch.used_objects(old_key, new_key):
            await self._publisher.restart_clocks(self._cluster.name, uses)

    async def _end_plans(self, obj: Obj) -> None:
        """End the plans for an object that no rule is about now."""
        if terminating(obj):  # Objects that are being deleted come in storms, so they are written together.
            self._publisher.note_leaving(self.watch.sweep, cache_key(obj))
        else:
            await self._publisher.end_plans(self.watch.sweep, [cache_key(obj)])

    def _summarize(self, obj: Obj) -> _KnownObject | None:
        """Return what is to be kept about the object, or None if the object is of no interest."""
        change_key = self.watch.change_key(obj)
        if change_key is None:
            return None
        known = self._known.get(cache_key(obj))
        if known and known.change_key == change_key:  # This saves making the same event again.
            return known
        return _KnownObject(change_key, self._event_for(obj) if self.watch.sends_event_on_deletion else None)

    def _event_for(self, obj: Obj) -> Event | None:
        try:
            return self.watch.event_for(obj)
        except ValueError:  # No event can spell the object's name, but a sweep will find the object.
            return self.watch.sweep

    # Failures

    def _resumes_after(self, error: DeadheadError) -> bool:
        """Resume if the watch is a witness, since a new list would hide what came and went."""
        return bool(self.watch.witness_name)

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
            log.error("the watch failed, and will be tried again", source=self.name, exc_info=error)
            self.problem = type(error).__name__
        self._is_forbidden = is_forbidden(error)

    def _synced(self) -> None:
        if self.problem:
            log.info("synced", source=self.name)
        self.problem = ""
        self._is_forbidden = False
        self.last_heard = time.monotonic()
