"""Carries the reflectors' events, and their changes to object records, to Redis.

In calm times each event is appended to the stream at once. When many events of one action and cluster come within a
moment, as when a node is drained, that is a storm. The publisher then gathers them, and appends bundles of up to 200,
because a job for each object would cost more than the deletions do.

A call that a reflector awaits can fail. The reflector then lists and sweeps again, or handles the change again, so
nothing is lost. Whatever is gathered or noted for the next `flush` stays here until Redis has taken it.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar

from deadhead.base.errors import Transient
from deadhead.features.contract import Bundle, Use
from deadhead.kube.async_cluster import AsyncCluster
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import WATCHER
from deadhead.schema.events import Event
from deadhead.schema.fields import BATCH_SIZE
from producers.watcher.records import WatchedRecords

STORM_EVENTS = 20
"""This many events of one action and cluster, within `STORM_WINDOW`, make a storm."""
STORM_WINDOW = 0.5
"""In seconds."""
BUNDLE_WAIT = 0.5
"""The seconds after which gathered events are sent, even if they do not fill a bundle."""
IDENTITY_GOOD_FOR = 1
"""The seconds for which the watches of one cluster share one reading of its fingerprint."""
MAX_BACKLOG = 100_000
"""With more events than this on the stream, those that can come in storms are refused. Others go on to twice that."""
GONE_AT_ONCE = 1000
"""How many records of deleted objects are ended in one call."""

T = TypeVar("T")


class _Identity(NamedTuple):
    """A cluster's fingerprint, as read through one connection."""

    connection: AsyncCluster
    asked_at: float
    """In `time.monotonic` seconds."""
    fingerprint: str


class _Gathered(NamedTuple):
    """The events of one storm that wait to be bundled."""

    since: float
    """In `time.monotonic` seconds."""
    bundle: Bundle
    events: list[Event]


class _Leaving(NamedTuple):
    """The objects of one action and cluster that have begun to terminate."""

    sweep: Event
    uids: list[str]


class Publisher:
    """The reflectors' way to Redis. The watcher makes one, and all its reflectors share it on the event loop."""

    def __init__(self, ledger: Ledger, is_named: Callable[[str], bool]) -> None:
        """Start with nothing to send.

        `is_named` tells whether the policy itself names a cluster. The events of such a cluster carry its fingerprint,
        so that a worker whose kubeconfig leads to another cluster refuses them.
        """
        self._ledger = ledger
        self._records = WatchedRecords(ledger.objects)
        self._threads = ThreadPoolExecutor(4)
        self.needs_flush = asyncio.Event()
        """Is set while the next `flush` may have something to do."""

        self._is_named = is_named
        self._identities: dict[str, _Identity] = {}
        self._identity_locks = defaultdict[str, asyncio.Lock](asyncio.Lock)

        # What the next flush writes to the object records.
        self._uses: set[tuple[str, Use]] = set()
        self._gone_uids: list[str] = []
        self._leaving: dict[Hashable, _Leaving] = {}

        # Storms, by lane. A lane here is an action, a cluster and the function that bundles their events.
        self._recent_times: dict[Hashable, deque[float]] = {}
        self._gathered: dict[Hashable, _Gathered] = {}

        self._backlog = 0
        """The number of events on the stream, as of the last flush."""
        self._has_appended = True
        self._redis_error = ""
        """The error of the last call to Redis. It is empty if that call has worked."""
        self._redis_failed_at = 0.0

    async def send(self, event: Event, bundle: Bundle | None = None) -> None:
        """Append the event to the stream or, in a storm, gather it for `bundle`. Raise Transient if neither can be."""
        self.needs_flush.set()
        max_backlog = MAX_BACKLOG if bundle else 2 * MAX_BACKLOG
        if self._backlog > max_backlog:
            raise Transient(f"over {MAX_BACKLOG:,} events are waiting in Redis: is a worker running?")
        # While Redis is failing, nothing is gathered. The reflector is told, and events do not pile up in memory.
        if bundle and event.name and not self._redis_error and self._gather_if_in_storm(event, bundle):
            return
        await self._call_redis(partial(self._append, event))

    async def identify(self, cluster: AsyncCluster) -> None:
        """Read the fingerprint that a named cluster's events will carry. Call this before each list."""
        if not self._is_named(cluster.name):
            return
        async with self._identity_locks[cluster.name]:
            known = self._identities.get(cluster.name)
            now = time.monotonic()
            if known and known.connection is cluster and now - known.asked_at <= IDENTITY_GOOD_FOR:
                return
            self._identities[cluster.name] = _Identity(cluster, now, await cluster.fingerprint())

    async def now(self) -> float:
        """Return Redis's time."""
        return await self._call_redis(self._ledger.store.now)

    # Changes to object records that are written at once

    async def restart_clocks(self, cluster: str, uses: list[Use]) -> None:
        """Restart the clocks of the objects that have been seen in use."""
        await self._call_redis(partial(self._records.restart_clocks, {(cluster, use) for use in uses}))

    async def stop_clocks(self, cluster: str, uid: str, clocks: list[str]) -> None:
        """Stop the named clocks of an object."""
        await self._call_redis(partial(self._records.stop_clocks, cluster, uid, clocks))

    async def end_plans(self, sweep: Event, uids: list[str]) -> None:
        """End the plans of the sweep's action for objects that no rule is about any more."""
        if uids:
            await self._call_redis(partial(self._records.end_plans, sweep, uids))

    # Changes that come too often to write each by itself

    def note_use(self, cluster: str, use: Use) -> None:
        """Have the next flush restart the clocks of an object that has been seen in use."""
        self._uses.add((cluster, use))
        self.needs_flush.set()

    def note_leaving(self, sweep: Event, uid: str) -> None:
        """Have the next flush end the plans of the sweep's action for an object that is being deleted."""
        leaving = self._leaving.setdefault((sweep.action, sweep.cluster), _Leaving(sweep, []))
        leaving.uids.append(uid)
        self.needs_flush.set()

    def note_gone(self, uid: str) -> None:
        """Have the next flush end the record of an object that has gone."""
        self._gone_uids.append(uid)
        self.needs_flush.set()

    async def flush(self) -> None:
        """Write the noted changes to object records, and send the bundles that are full or have waited long enough.

        Reflectors go on adding while a call is awaited. So each call takes a copy, and only that is removed afterwards.
        """
        self.needs_flush.clear()
        await self._flush_record_changes()
        # Only this watcher's own events need holding back, so an empty stream is not asked about until it sends more.
        if self._backlog or self._has_appended or self._redis_error:
            self._has_appended = False
            self._backlog = await self._call_redis(self._ledger.stream.backlog)
        await self._flush_bundles()
        if self._backlog or self._gathered:
            self.needs_flush.set()

    async def _flush_record_changes(self) -> None:
        while gone_uids := self._gone_uids[:GONE_AT_ONCE]:
            await self._call_redis(partial(self._ledger.objects.forget_gone, gone_uids))
            del self._gone_uids[: len(gone_uids)]
        for leaving in list(self._leaving.values()):
            uids = list(leaving.uids)
            await self.end_plans(leaving.sweep, uids)
            del leaving.uids[: len(uids)]
        if uses := set(self._uses):
            await self._call_redis(partial(self._records.restart_clocks, uses))
            self._uses -= uses

    async def _flush_bundles(self) -> None:
        now = time.monotonic()
        self._recent_times = {
            lane: times for lane, times in self._recent_times.items() if now - times[-1] < STORM_WINDOW
        }
        for lane, gathered in list(self._gathered.items()):
            has_waited_enough = now - gathered.since >= BUNDLE_WAIT
            smallest_bundle = 1 if has_waited_enough else BATCH_SIZE
            while len(gathered.events) >= smallest_bundle:
                events = gathered.events[:BATCH_SIZE]
                await self._call_redis(partial(self._append, gathered.bundle(events)))
                del gathered.events[: len(events)]
            if not gathered.events:
                del self._gathered[lane]

    def _gather_if_in_storm(self, event: Event, bundle: Bundle) -> bool:
        """Count the event towards a storm. If there is one, keep the event for a bundle, and return True."""
        lane = (event.action, event.cluster, bundle)
        now = time.monotonic()
        recent_times = self._recent_times.setdefault(lane, deque(maxlen=STORM_EVENTS))
        recent_times.append(now)
        is_storm = len(recent_times) == STORM_EVENTS and now - recent_times[0] < STORM_WINDOW
        if is_storm:
            gathered = self._gathered.setdefault(lane, _Gathered(now, bundle, []))
            gathered.events.append(event)
        return is_storm

    def _append(self, event: Event) -> None:
        """Append the event, with its cluster's fingerprint if that is known. This blocks on Redis."""
        self._has_appended = True
        self._ledger.store.require_room()
        identity = self._identities.get(event.cluster or "")
        fingerprint = identity.fingerprint if identity else ""
        self._ledger.stream.append(event.model_copy(update={"fingerprint": fingerprint or None}), WATCHER)

    async def _call_redis(self, work: Callable[[], T]) -> T:
        """Make a blocking call to Redis on a thread.

        If another call has failed while this one was queued, this one fails with it. Otherwise thousands of reflectors
        would each wait for a time-out of their own.
        """
        queued_at = time.monotonic()

        def call() -> T:
            if self._redis_error and queued_at < self._redis_failed_at:
                raise Transient(self._redis_error)
            try:
                answer = work()
            except Transient as error:
                self._redis_error = str(error)
                self._redis_failed_at = time.monotonic()
                raise
            self._redis_error = ""
            return answer

        return await asyncio.get_running_loop().run_in_executor(self._threads, call)
