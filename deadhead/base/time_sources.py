"""Tells the time by the system clock of another machine, such as Redis or an API server.

This host's system clock may be wrong, and a wrong time can delete an object early. So a process notes how far the other
machine's time is from `time.monotonic`, and adds that offset whenever it needs the time. Only elapsed time is taken
from this host.
"""

import time

from deadhead.base.times import format_duration

TOLERATED_SKEW = 5
"""A system clock may be off by this many seconds before that is reported."""
_TRANSIT_TIME = 0.25
"""The seconds that a reading is assumed to spend, at most, on its way here."""


class RemoteTimeSource:
    """A time source that follows another machine. The ledger's store has one for Redis, and each transport has one."""

    def __init__(self, resolution: float = 0) -> None:
        """Start with no reading. `resolution` is the step of the readings in seconds, such as 1 for a Date header."""
        self._greatest_lag = resolution + _TRANSIT_TIME
        self._offset: float | None = None

    def observe(self, reading: float) -> None:
        """Take in a time that the other machine has just reported.

        Rounding and transit only ever make a reading too early, so one that is slightly behind the estimate is ignored.
        A reading that is further behind means that the machine's system clock was set back, and is adopted.
        """
        offset = reading - time.monotonic()
        is_slightly_behind = self._offset is not None and self._offset - self._greatest_lag < offset < self._offset
        if not is_slightly_behind:
            self._offset = offset

    def now(self) -> float | None:
        """Return the other machine's present Unix time, or None before the first reading."""
        if self._offset is None:
            return None
        return time.monotonic() + self._offset


def skew_warning(possessive: str, skew: float, reference: str = "Redis's") -> str:
    """Describe a skew in seconds, as in "this host's clock is 2m behind Redis's". Return "" if it is tolerated."""
    if abs(skew) <= TOLERATED_SKEW:
        return ""
    direction = "ahead of" if skew > 0 else "behind"
    return f"{possessive} clock is {format_duration(abs(skew))} {direction} {reference}"
