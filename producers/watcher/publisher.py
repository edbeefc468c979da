"""Puts the watcher's events on the stream: each at once in calm times, and bundled in a storm."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from deadhead.base.errors import Transient
from deadhead.features.contract import Bundle, Use
from deadhead.kube.async_cluster import AsyncCluster
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import WATCHER
from deadhead.schema.events import Event
from deadhead.schema.fields import BATCH_SIZE
from producers.watcher.records import WatchedRecords

STORM_EVENTS, STORM_WINDOW = 20, 0.5
"""So many events of one action and cluster, within so many seconds, begin a storm."""
BUNDLE_WAIT = 0.5
IDENTITY_GOOD_FOR = 1
MAX_BACKLOG = 100_000
"""For the events that come in storms. Others go on to twice that."""

T = TypeVar("T")


class Publisher:
    """The watcher's way to Redis. The watcher makes one, and all its reflectors share it."""

    def __init__(self, ledger: Ledger, is_named: Callable[[str], bool] = lambda _: False) -> None:
        """`is_named` tells whether the policy itself names a cluster. Events are bound to such a cluster's identity."""
        self._ledger, self._is_named = ledger, is_named
        self._identities: dict[str, tuple[AsyncCluster, float, str]] = {}
        self._identifying = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._uses: set[tuple[str, Use]] = set()
        self._stream, self._store, self._threads = ledger.stream, ledger.store, ThreadPoolExecutor(4)
        self._records = WatchedRecords(ledger.objects)
        self._gone: list[str] = []
        self._leaving: dict[object, tuple[Event, list[str]]] = {}
        self._recent: dict[object, deque[float]] = {}
        self._gathered: dict[object, tuple[float, Bundle, list[Event]]] = {}
        self._backlog, self._failure, self._failed_at = 0, "", 0.0

    async def send(self, event: Event, bundle: Bundle | None = None) -> None:
        """If it fails, the reflector lists and sweeps again, so nothing is lost."""
        if self._backlog > MAX_BACKLOG * (1 if bundle else 2):
            raise Transient(f"over {MAX_BACKLOG:,} events are waiting in Redis: is a worker running?")
        if self._failure or not (bundle and event.name and self._gather(event, bundle)):
            await self._call(lambda: self._append(event))

    async def identify(self, cluster: AsyncCluster) -> None:
        """Ask a cluster who it is before it is listed. Its many watches share one answer for a while."""
        if not self._is_named(cluster.name):
            return
        async with self._identifying[cluster.name]:
            connection, asked_at, _ = self._identities.get(cluster.name, (None, 0, ""))
            if connection is not cluster or time.monotonic() - asked_at > IDENTITY_GOOD_FOR:
                self._identities[cluster.name] = cluster, time.monotonic(), await cluster.fingerprint()

    async def now(self) -> float:
        return await self._call(self._store.now)

    def note_use(self, cluster: str, use: Use) -> None:
        """Have the next flush restart the object's clocks. Uses come too often to write each by itself."""
        self._uses.add((cluster, use))

    async def restart_clocks(self, cluster: str, uses: list[Use]) -> None:
        await self._call(partial(self._records.restart_clocks, {(cluster, use) for use in uses}))

    async def stop_clocks(self, cluster: str, uid: str, clocks: list[str]) -> None:
        await self._call(partial(self._records.stop_clocks, cluster, uid, clocks))

    async def forget(self, sweep: Event, uids: list[str]) -> None:
        """End the plans of the sweep's action for objects that no rule is about any more."""
        if uids:
            await self._call(partial(self._records.release, sweep, uids))

    def note_leaving(self, sweep: Event, uid: str) -> None:
        """Have the next flush end the plans for an object that is being deleted."""
        self._leaving.setdefault((sweep.action, sweep.cluster), (sweep, []))[1].append(uid)

    def note_gone(self, uid: str) -> None:
        """Have the next flush end its record."""
        self._gone.append(uid)

    async def flush(self) -> None:
        """Sends the bundles that are full or have waited long enough. What Redis does not take stays here."""
        while gone := self._gone[:1000]:
            await self._call(partial(self._ledger.objects.forget_gone, gone))
            del self._gone[: len(gone)]
        for sweep, uids in list(self._leaving.values()):
            leaving = list(uids)
            await self.forget(sweep, leaving)
            del uids[: len(leaving)]
        if uses := set(self._uses):
            await self._call(partial(self._records.restart_clocks, uses))
            self._uses -= uses
        self._backlog, now = await self._call(self._stream.backlog), time.monotonic()
        self._recent = {lane: times for lane, times in self._recent.items() if now - times[-1] < STORM_WINDOW}
        for lane, (since, bundle, events) in list(self._gathered.items()):
            while len(events) >= (1 if now - since >= BUNDLE_WAIT else BATCH_SIZE):
                share = events[:BATCH_SIZE]
                await self._call(partial(self._append, bundle(share)))
                del events[: len(share)]
            if not events:
                del self._gathered[lane]

    def _append(self, event: Event) -> None:
        self._store.require_room()
        _, _, identity = self._identities.get(event.cluster or "", (None, 0, ""))
        self._stream.append(event.model_copy(update={"fingerprint": identity or None}), WATCHER)

    async def _call(self, work: Callable[[], T]) -> T:
        def attempt() -> T:
            if self._failure and asked_at < self._failed_at:  # Thousands must not each wait for their own time-out.
                raise Transient(self._failure)
            try:
                answer, self._failure = work(), ""
            except Transient as error:
                self._failure, self._failed_at = str(error), time.monotonic()
                raise
            return answer

        asked_at = time.monotonic()
        return await asyncio.get_running_loop().run_in_executor(self._threads, attempt)

    def _gather(self, event: Event, bundle: Bundle) -> bool:
        lane, now = (event.action, event.cluster, bundle), time.monotonic()
        recent = self._recent.setdefault(lane, deque(maxlen=STORM_EVENTS))
        recent.append(now)
        storm = len(recent) == STORM_EVENTS and now - recent[0] < STORM_WINDOW
        if storm:
            self._gathered.setdefault(lane, (now, bundle, []))[2].append(event)
        return storm
