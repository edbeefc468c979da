"""What is remembered of one cluster's objects, by UID: since when each has matched a rule, and when it was warned.

Forgetting any of it can only delay a deletion. This class remembers nothing, and the ledger's keeps it in Redis.
"""

import math
from typing import NamedTuple

WARNINGS = "warned"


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

    def stop(self, clock: str, uid: str) -> None:
        pass


def clock_name(meaning: str, resource: object) -> str:
    """`meaning` is a rule's, or WARNINGS."""
    return f"{meaning}:{resource}"
