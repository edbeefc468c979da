"""What is remembered of one cluster's objects, by UID: since when each has matched a rule, and when it was warned.

Forgetting any of it can only delay a deletion. This class remembers nothing, and the ledger's keeps it in Redis.
"""

import math
from typing import NamedTuple

WARNINGS = "warned"
LAST_USES = "used"
"""The clock that a watcher restarts for a namespace, by its name, whenever anything in it changes."""


class Reading(NamedTuple):
    since: float
    about: str = ""


class Clocks:
    def __init__(self, latest: float = math.inf) -> None:
        """No clock starts later than `latest`."""
        self._latest = latest

    def read(self, clock: str, uid: str) -> Reading | None:
        return None

    def start(self, clock: str, uid: str, now: float, about: str = "") -> float:
        """Returns when it has started."""
        return min(now, self._latest)

    def restart(self, clock: str, uid: str, about: str, since: float | None = None) -> None:
        """Replace a reading, with the present time unless `since` gives another."""

    def watched_since(self, subject: str) -> float | None:
        """Return since when a watcher has followed `subject` with no gap, or None if none does now."""
        return 0

    def stop(self, clock: str, uid: str) -> None:
        pass


def clock_name(meaning: str, resource: object) -> str:
    """`meaning` is a rule's, WARNINGS or LAST_USES."""
    return f"{meaning}:{resource}"
