"""The interface to an object's clocks: since when it has matched each rule, and since when it has been warned.

A rule's clock is named by the hash of what the rule matches, so a rule that selects differently starts a new clock.
The clock of the warning is named `WARNINGS`. To forget a clock is always safe, because that can only delay a deletion.

The clocks are stored in the object records, by `StoredClocks` in `deadhead.ledger.objects.cache`. Features do not
import the ledger, so they use this interface.
"""

import math
from typing import NamedTuple

from deadhead.kube.objects import Obj

WARNINGS = "warned"
"""The name of the clock that runs from the moment at which the object's owner was warned."""


class ClockReading(NamedTuple):
    """The state of a running clock. `Clocks.read` returns it to the rule that started the clock."""

    since: float
    """When the clock started, in seconds since the epoch."""
    about: str = ""
    """A note that the rule stores beside the clock, to tell later whether the clock still applies."""


class Clocks:
    """The clocks of one cluster's objects, which a feature's rules read and start.

    This base class remembers nothing, so every object seems to have just begun to match. It serves where there is no
    ledger, as in a plan without Redis.
    """

    def __init__(self, latest: float = math.inf) -> None:
        """Let no clock start later than `latest`, so that judging at a later time shows clocks that have run."""
        self._latest = latest

    def read(self, clock: str, obj: Obj) -> ClockReading | None:
        """Return the state of a clock, or None if the clock is not running."""
        return None

    def start(self, clock: str, obj: Obj, now: float, about: str = "") -> float:
        """Start a clock that is not running, and return its starting time."""
        return min(now, self._latest)

    def restart(self, clock: str, obj: Obj, about: str) -> None:
        """Set a clock to the present, whether it runs or not."""

    def amend(self, clock: str, obj: Obj, about: str) -> None:
        """Change the note beside a running clock."""

    def stop(self, clock: str, obj: Obj) -> None:
        """Stop a clock, if it runs."""

    def watched_since(self, subject: str) -> float | None:
        """Return since when a watcher has followed `subject` with no gap, or None if no watcher follows it now.

        The subject is a resource, or the name under which a watch reports, such as that of the pods that use claims.
        """
        # As if always watched, so that a plan without Redis is not blocked for lack of a watcher.
        return 0
