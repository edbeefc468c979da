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
"""Seconds for which evidence counts."""
LONGEST_READING = 8
"""A reading that takes longer leaves no time to act on it."""
SLOW_READING_KEPT_FOR = 60
"""Seconds for which such a reading is not tried again, so that a batch does not repeat it for each object."""

T = TypeVar("T")


@dataclass(frozen=True)
class Reading(Generic[T]):
    """A value from a cluster. `Readings` makes and keeps them for the code that gathers evidence."""

    value: T
    began: float
    """By the monotonic clock. It is infinite for a recording, which never grows old."""
    too_slow: bool = False


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    reading: Reading[Any] | None = None
    ended: float = 0

    def is_recent(self, max_age: float) -> bool:
        if self.reading is None:
            return False
        if self.reading.too_slow:
            return time.monotonic() - self.ended < max(max_age, SLOW_READING_KEPT_FOR)
        return time.monotonic() - self.reading.began < max_age


class _Slots:
    """Holds readings by cluster and key, and drops those that have grown old."""

    def __init__(self, max_age: float) -> None:
        self.max_age = max_age
        self._slots: dict[Hashable, _Slot] = {}
        self._lock = threading.Lock()
        self._tidied = time.monotonic()

    def slot(self, key: Hashable) -> _Slot:
        if slot := self._slots.get(key):
            return slot
        self.tidy()
        with self._lock:
            return self._slots.setdefault(key, _Slot())

    def tidy(self) -> None:
        with self._lock:
            if self.max_age == math.inf or time.monotonic() - self._tidied < 1:
                return
            self._tidied = time.monotonic()
            self._slots = {
                key: slot for key, slot in self._slots.items() if slot.reading is None or slot.is_recent(self.max_age)
            }


_SHARED = _Slots(MAX_AGE)


class Readings:
    """One step's or one command's access to the readings of one cluster. Threads may share it."""

    def __init__(self, cluster: Cluster, slots: _Slots, not_before: float = -math.inf) -> None:
        self.cluster = cluster
        self._slots = slots
        self._not_before = not_before

    @staticmethod
    def recent(cluster: Cluster, not_before: float) -> "Readings":
        """Make readings that are fit for a deletion. None began before `not_before`, by the monotonic clock."""
        if not cluster.is_live:
            return Readings.once(cluster)
        return Readings(cluster, _SHARED, not_before)

    @staticmethod
    def once(cluster: Cluster) -> "Readings":
        """Make readings that are never renewed, for finding candidates. A deletion reads its own."""
        return Readings(cluster, _Slots(math.inf))

    def read(self, key: Hashable, read: Callable[[], T], max_age: float | None = None) -> Reading[T]:
        """Return the reading under `key`, and call `read` for a new one if there is none that is recent enough."""

        def timed() -> Reading[T]:
            if not self.cluster.is_live:
                return Reading(read(), math.inf)
            began = time.monotonic()
            value = read()
            return Reading(value, began, too_slow=time.monotonic() - began > LONGEST_READING)

        return self.combine(key, timed, max_age)

    def combine(self, key: Hashable, make: Callable[[], Reading[T]], max_age: float | None = None) -> Reading[T]:
        """Do as `read` does, for a reading that is made of others and is as old as the oldest of them."""
        slot = self._slots.slot((self.cluster, key))
        with slot.lock:
            usable = slot.is_recent(max_age or self._slots.max_age)
            if not (slot.reading and usable and slot.reading.began >= self._not_before):
                slot.reading = make()
                slot.ended = time.monotonic()
            return slot.reading


def forget_old_readings() -> None:
    """Free the memory of readings that no deletion can use any more. An idle worker calls this."""
    _SHARED.tidy()
