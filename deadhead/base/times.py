"""Durations as people type them, and moments as Kubernetes writes them. Both are seconds inside."""

import re
from datetime import UTC, datetime

from deadhead.base.errors import InvalidInput

MINUTE, HOUR, DAY = 60, 3600, 86400
LONGEST_DURATION = 100 * 365 * DAY

_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms",
        1: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h H hr hrs hour hours",
        DAY: "d D day days",
        7 * DAY: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})\s*([a-zA-Z]+)\s*")
RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[-+]\d\d:\d\d)")


def parse_duration(text: object) -> float:
    """Seconds in `90m`, `1h30m`, `1.5h`, `2d` or `24 h`. A bare number could mean anything, so it fails."""
    rest = text.strip() if isinstance(text, str) else ""
    parts = []
    while (part := _PART.match(rest)) and part[2] in _UNITS:
        parts.append(float(part[1]) * _UNITS[part[2]])
        rest = rest[part.end() :]
    if rest or not parts:
        raise InvalidInput(f"{text!r:.60} is not a duration: give a number and a unit, as in 90m, 1h30m or 2d")
    if sum(parts) > LONGEST_DURATION:
        raise InvalidInput(f"{text!r:.60} is longer than 100 years")
    return sum(parts)


def format_duration(seconds: float, units: int = 2) -> str:
    """The largest `units`, rounded down: `2d3h`, `5m`."""
    if 0 < seconds < 1:
        return f"{int(seconds * 1000)}ms"
    rest = max(int(seconds), 0)
    parts: list[str] = []
    for unit, size in (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", 1)):
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:units]) or "0s"


def parse_time(text: object) -> float | None:
    """An ISO 8601 date or time, in UTC unless it says otherwise. None if it is absent or unreadable."""
    if not isinstance(text, str):
        return None
    try:
        moment = datetime.fromisoformat(text.strip())
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None


def format_time(moment: float) -> str:
    last = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()
    return datetime.fromtimestamp(min(max(moment, 0), last), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
