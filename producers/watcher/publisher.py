"""Puts the watcher's events on the stream: each at once in calm times, and bundled in a storm."""

import threading
import time
from collections import deque

from deadhead.base.errors import Transient
from deadhead.features.contract import Bundle
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import WATCHER
from deadhead.schema.events import Event
from deadhead.schema.fields import BATCH_SIZE

STORM_EVENTS, STORM_WINDOW = 20, 0.5
"""So many events of one action and cluster, within so many seconds, begin a storm."""
BUNDLE_WAIT = 0.5
MAX_BACKLOG = 100_000


class Publisher:
    def __init__(self, ledger: Ledger) -> None:
        self._stream, self._store, self.synced = ledger.stream, ledger.store, ledger.workers.synced
        self._lock = threading.Lock()
        self._recent: dict[object, deque[float]] = {}
        self._gathered: dict[object, tuple[float, Bundle, list[Event]]] = {}
        self._full = False

    def send(self, event: Event, bundle: Bundle | None = None) -> None:
        if self._full:  # The reflector will list and sweep again, so nothing is lost.
            raise Transient(f"over {MAX_BACKLOG:,} events are waiting in Redis: is a worker running?")
        self._store.require_room()
        if not (bundle and event.name and self._gather(event, bundle)):
            self._stream.append(event, WATCHER)

    def flush(self) -> None:
        """Sends the bundles that are full or have waited long enough. What Redis does not take stays here."""
        self._full = self._stream.backlog() > MAX_BACKLOG
        with self._lock:
            for lane, (since, bundle, events) in list(self._gathered.items()):
                overdue = time.monotonic() - since >= BUNDLE_WAIT
                while len(events) >= (1 if overdue else BATCH_SIZE):
                    self._stream.append(bundle(events[:BATCH_SIZE]), WATCHER)
                    del events[:BATCH_SIZE]
                if not events:
                    del self._gathered[lane]

    def _gather(self, event: Event, bundle: Bundle) -> bool:
        lane, now = (event.action, event.cluster, bundle), time.monotonic()
        with self._lock:
            recent = self._recent.setdefault(lane, deque(maxlen=STORM_EVENTS))
            recent.append(now)
            storm = len(recent) == STORM_EVENTS and now - recent[0] < STORM_WINDOW
            if storm:
                self._gathered.setdefault(lane, (now, bundle, []))[2].append(event)
            return storm
