"""Parses and formats durations and moments. In the code a duration is seconds, and a moment is Unix time.

There is one parser of durations, `DurationGrammar.parse`, and these grammars for it:

- Deadhead's own, through `parse_duration`, is for the policy, the commands and the API. It accepts what people type.
- `KUBE_JANITOR_DURATION` and `KYVERNO_DURATION` are for the TTLs that were written on objects for those tools. They
  must not become more lenient: a value that the tool ignores must not start to delete when a cluster moves to Deadhead.
- CEL's, through `parse_cel_duration`, is Deadhead's own together with the rest of Go's syntax, which CEL specifies.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from deadhead.base.errors import InvalidInput

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
LONGEST_DURATION = 100 * 365 * DAY
"""A longer duration, in seconds, is refused as a mistake."""

RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[-+]\d\d:\d\d)")
"""The strict form of a moment, with seconds and a zone. `parse_time` accepts more than this."""
_LAST_MOMENT = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()


@dataclass(frozen=True)
class DurationGrammar:
    """One way of writing a duration as a series of terms, such as `1h` and `30m`. All grammars are in this module."""

    term: re.Pattern[str]
    """Matches one term, with the groups `number` and `unit`."""
    seconds_per_unit: Mapping[str, float]

    def parse(self, text: str) -> float | None:
        """Return the sum of the terms in seconds, or None unless the whole text is one or more terms."""
        terms = []
        position = 0
        while position < len(text):
            term = self.term.match(text, position)
            if not term or term["unit"] not in self.seconds_per_unit:
                return None
            terms.append(float(term["number"]) * self.seconds_per_unit[term["unit"]])
            position = term.end()
        return sum(terms) if terms else None


_UNITS: dict[str, float] = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "H", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "D", "day", "days"), DAY),
    **dict.fromkeys(("w", "week", "weeks"), WEEK),
}
"""There is no `M`, which could be meant as a minute or as a month."""

_OWN_DURATION = DurationGrammar(
    term=re.compile(r"(?P<number>[0-9]{1,12}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})\s*(?P<unit>[a-zA-Z]+)\s*"),
    seconds_per_unit=_UNITS,
)

KUBE_JANITOR_DURATION = DurationGrammar(
    term=re.compile(r"(?P<number>\d+)(?P<unit>[a-z])\n?\Z"),
    seconds_per_unit={"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": WEEK},
)
"""One whole number and one letter, as in `90m`. kube-janitor lets pass the newline that ends a YAML block scalar."""

KYVERNO_DURATION = DurationGrammar(
    term=re.compile(r"(?P<number>[0-9]+(?:\.[0-9]+)?)(?P<unit>[a-zA-Z]+)"),
    seconds_per_unit=_UNITS | {"ns": 1e-9, "us": 1e-6, "W": WEEK, "wk": WEEK},
)
"""Terms without spaces, as in `1.5h` or `2days12h`.

Kyverno also reads `1M` as a minute and `1y2d` as two days. Neither is what the author meant, so both are refused here.
"""


def parse_duration(text: object) -> float:
    """Return the seconds in `90m`, `1h30m`, `1.5h`, `2d` or `24 h`. Refuse a bare number, whose unit is a guess."""
    seconds = _OWN_DURATION.parse(text.strip()) if isinstance(text, str) else None
    if seconds is None:
        raise InvalidInput(f"{text!r:.60} is not a duration: give a number and a unit, as in 90m, 1h30m or 2d")
    if seconds > LONGEST_DURATION:
        raise InvalidInput(f"{text!r:.60} is longer than 100 years")
    return seconds


def parse_cel_duration(text: str) -> float:
    """Parse a duration as `parse_duration` does, and accept what Go adds: a sign, a bare `0`, `ns` and `us`."""
    sign = -1 if text.startswith("-") else 1
    unsigned = text.lstrip("+-")
    if unsigned == "0":
        return 0
    return sign * parse_duration(re.sub(r"(?P<number>[0-9.]+)(?P<unit>ns|us)", _in_milliseconds, unsigned))


def _in_milliseconds(term: re.Match[str]) -> str:
    units_per_millisecond = 1e6 if term["unit"] == "ns" else 1e3
    return f"{float(term['number']) / units_per_millisecond:.9f}ms"


def format_duration(seconds: float, units: int = 2) -> str:
    """Format a duration, rounded down, as in `2d3h` or `5m`.

    `units` counts from the largest unit that is needed, and includes units with a count of zero, which are not shown.
    So with two units, an hour and five seconds is `1h`.
    """
    if 0 < seconds < 1:
        return f"{int(seconds * 1000)}ms"
    remainder = max(int(seconds), 0)
    terms: list[str] = []
    for unit, unit_seconds in (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", 1)):
        count, remainder = divmod(remainder, unit_seconds)
        if count:
            terms.append(f"{count}{unit}")
        elif terms:
            terms.append("")
    return "".join(terms[:units]) or "0s"


def parse_time(text: object) -> float | None:
    """Parse an ISO 8601 date or time, which is in UTC unless it has an offset. Return None for any other value."""
    if not isinstance(text, str):
        return None
    try:
        moment = datetime.fromisoformat(text.strip())
        if not moment.tzinfo:
            moment = moment.replace(tzinfo=UTC)
        return moment.timestamp()
    except (ValueError, OverflowError):
        return None


def format_time(moment: float) -> str:
    """Format a moment as Kubernetes does, as in `2030-01-31T18:00:00Z`. It is clamped to the years 1970 to 9999."""
    clamped = min(max(moment, 0), _LAST_MOMENT)
    return datetime.fromtimestamp(clamped, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_day(moment: float) -> str:
    """Format the day of a moment in UTC, as in `2030-01-31`."""
    day, _, _ = format_time(moment).partition("T")
    return day
