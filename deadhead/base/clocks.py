"""Another machine's clock, followed from its readings. This host's own may be wrong, so only elapsed time is used."""

import time

from deadhead.base.times import format_duration

TOLERATED_SKEW = 5
"""Seconds by which a clock may be off before that is reported."""
_TRANSIT = 0.25


class RemoteClock:
    def __init__(self, resolution: float = 0) -> None:
        self._slack = resolution + _TRANSIT
        self._offset: float | None = None

    def observe(self, reading: float) -> None:
        """A reading is old when it arrives, so the latest estimate is the best, unless the clock was set back."""
        offset = reading - time.monotonic()
        if self._offset is None or not self._offset - self._slack < offset < self._offset:
            self._offset = offset

    def now(self) -> float | None:
        """None before the first reading."""
        return None if self._offset is None else time.monotonic() + self._offset


def skew_warning(whose: str, skew: float, reference: str = "Redis's") -> str:
    """Empty for a clock that is near enough."""
    if abs(skew) <= TOLERATED_SKEW:
        return ""
    return f"{whose} clock is {format_duration(abs(skew))} {'ahead of' if skew > 0 else 'behind'} {reference}"
