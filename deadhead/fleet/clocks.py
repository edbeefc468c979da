"""An object's clocks: since when it has matched each rule, and when it was warned.

A clock is named by the hash of what its rule matches, or is `WARNINGS`. Forgetting one can only delay a deletion.
"""

import math
from typing import NamedTuple

from deadhead.kube.objects import Obj

WARNINGS = "warned"


class Reading(NamedTuple):
    since: float
    about: str = ""


class Clocks:
    """The clocks of one cluster's objects. This class remembers nothing, and the ledger's keeps them in the records."""

    def __init__(self, latest: float = math.inf) -> None:
        """No clock starts later than `latest`."""
        self._latest = latest

    def read(self, clock: str, obj: Obj) -> Reading | None:
        return None

    def start(self, clock: str, obj: Obj, now: float, about: str = "") -> float:
        """Start a clock that is not running, and return when it has started."""
        return min(now, self._latest)

    def restart(self, clock: str, obj: Obj, about: str) -> None:
        """Set a clock to the present, whether it runs or not."""

    def amend(self, clock: str, obj: Obj, about: str) -> None:
        """Change what is noted beside a running clock."""

    def stop(self, clock: str, obj: Obj) -> None:
        """Stop a clock, if it runs."""

    def watched_since(self, subject: str) -> float | None:
        """Return since when a watcher has followed `subject` with no gap, or None if none does now."""
        return 0
