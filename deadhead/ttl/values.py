"""kube-janitor's spellings of a TTL and of a moment. They are narrower than the policy's, and stay so.

A value that it ignores today must not start to delete on the day that someone moves over.
"""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

from deadhead.times import DAY, HOUR, MINUTE

TTL_FORMS = "a whole number and one of s, m, h, d, w, as in 90m, or forever"
EXPIRY_FORMS = "2030-01-31T18:00:00Z, 2030-01-31T18:00 or 2030-01-31"
TO_THE_SECOND = "%Y-%m-%dT%H:%M:%SZ"

_SECONDS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}


def parse_ttl(text: str) -> float | None:
    """Seconds, which are infinite for `forever` and for zero. None if it is invalid."""
    if text.lower() == "forever":
        return math.inf
    # A block scalar ends in a newline, and kube-janitor lets that pass.
    if found := re.fullmatch(r"(\d+)([smhdw])\n?", text):
        return float(found[1]) * _SECONDS[found[2]] or math.inf
    return None


def parse_moment(text: str, forms: tuple[str, ...] = (TO_THE_SECOND, "%Y-%m-%dT%H:%M", "%Y-%m-%d")) -> float | None:
    """None if it is invalid."""
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(text, form).replace(tzinfo=UTC).timestamp()
    return None
