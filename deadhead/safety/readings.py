"""Remembers what was read from a cluster, and when, so that many objects can be judged by one reading.

Evidence may be ten seconds old when a DELETE is sent, counted from the moment at which its reading began. A batch
therefore reads each thing once in ten seconds. Jobs in a backlog share readings too, but none uses a reading that
began before the job fell due: whatever caused the job is then sure to show in its evidence.
"""

import math
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from deadhead.kube.cluster import Cluster

MAX_AGE = 10
"""Evidence counts for this many seconds."""
LONGEST_READING = 8
"""A reading that takes more seconds than this leaves no time to act on it."""
SLOW_READING_KEPT_FOR = 60
"""A reading that was that slow twice in a row is not tried again for this many seconds, so that batches get on.

After the first time it is tried again in `MAX_AGE` seconds, since one request may merely have hung.
"""

T = TypeVar("T")


@dataclass(frozen=True)
class Reading(Generic[T]):
    """A value from a cluster. `Readings` makes and keeps them for the code that gathers evidence."""

    value: T
    began: float
    """When the read began, in `time.monotonic` seconds. It is infinite for a recording, which never grows old."""
    too_slow: bool = False
    """The read took longer than `LONGEST_READING`."""


@dataclass
class _Slot:
    """The place of one reading. Its lock lets one thread read while the others that want the same thing wait."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    reading: Reading[Any] | None = None
    ended: float = 0
    was_slow_before: bool = False
    """The reading before this one was too slow."""

    def fill(self, reading: Reading[Any]) -> None:
        self.was_slow_before = bool(self.reading and self.reading.too_slow)
        self.reading = reading
        self.ended = time.monotonic()

    def is_worth_keeping(self, max_age: float) -> bool:
        """Tell whether the slot is being filled, has a recent reading, or remembers that its reading is slow."""
        if self.reading is None:
            return True
        if self.reading.too_slow:
            return time.monotonic() - self.ended < 2 * SLOW_READING_KEPT_FOR
        return self.is_recent(max_age)

    def is_recent(self, max_age: float) -> bool:
        if self.reading is None:
            return False
        if self.reading.too_slow:
            kept_for = SLOW_READING_KEPT_FOR if self.was_slow_before else MAX_AGE
            return time.monotonic() - self.ended < max(max_age, kept_for)
        return time.monotonic() - self.reading.began < max_age


class _Slots:
    """Holds readings by cluster and key, and drops those that have grown old."""

    def __init__(self, max_age: float) -> None:
        self.max_age = max_age
        self._slots: dict[Hashable, _Slot] = {}
        self._lock = threading.Lock()
        self._last_dropped = time.monotonic()

    def slot(self, key: Hashable) -> _Slot:
        """Return the slot under a key, and add an empty one if there is none."""
        if slot := self._slots.get(key):
            return slot
        self.drop_old()
        with self._lock:
            return self._slots.setdefault(key, _Slot())

    def drop_old(self) -> None:
        """Drop the readings that have grown old, at most once a second."""
        with self._lock:
            if self.max_age == math.inf or time.monotonic() - self._last_dropped < 1:
                return
            self._last_dropped = time.monotonic()
            self._slots = {key: slot for key, slot in self._slots.items() if slot.is_worth_keeping(self.max_age)}


_SHARED = _Slots(MAX_AGE)
"""All jobs of this process share these readings."""


class Readings:
    """Gives one step or one command access to the readings of one cluster. Threads may share it."""

    def __init__(self, cluster: Cluster, slots: _Slots, not_before: float = -math.inf) -> None:
        self.cluster = cluster
        self._slots = slots
        self._not_before = not_before

    @staticmethod
    def recent(cluster: Cluster, not_before: float) -> "Readings":
        """Make readings that are fit for a deletion. None began before `not_before`, in `time.monotonic` seconds."""
        if not cluster.is_live:
            return Readings.once(cluster)
        return Readings(cluster, _SHARED, not_before)

    @staticmethod
    def once(cluster: Cluster) -> "Readings":
        """Make readings that are never renewed. They serve to find candidates, and a deletion then reads its own."""
        return Readings(cluster, _Slots(math.inf))

    def read(self, key: Hashable, read: Callable[[], T], max_age: float | None = None) -> Reading[T]:
        """Return the reading under `key`, and call `read` for a new one if there is none that is recent enough."""

        def timed_read() -> Reading[T]:
            if not self.cluster.is_live:
                return Reading(read(), math.inf)
            began = time.monotonic()
            value = read()
            return Reading(value, began, too_slow=time.monotonic() - began > LONGEST_READING)

        return self.combine(key, timed_read, max_age)

    def combine(self, key: Hashable, make: Callable[[], Reading[T]], max_age: float | None = None) -> Reading[T]:
        """Do as `read` does, for a reading that is made of others and is as old as the oldest of them."""
        slot = self._slots.slot((self.cluster, key))
        with slot.lock:
            is_recent = slot.is_recent(max_age or self._slots.max_age)
            if slot.reading and is_recent and slot.reading.began >= self._not_before:
                return slot.reading
            reading = make()
            slot.fill(reading)
            return reading


def forget_old_readings() -> None:
    """Free the memory of readings that no deletion can use any more. An idle worker calls this."""
    _SHARED.drop_old()
