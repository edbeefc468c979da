"""Parses the periods, dates and times that people type into the console's fields.

A browser sends a date or a time with no zone. So a form that has such a field also has the field `zone`, which the
page's script fills in with the reader's zone. Without the script it says UTC, and so does the field's label.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from deadhead.base.errors import InvalidInput, NotFound, StaleVersion

MAX_NUMBER_DIGITS = 19
"""No version or offset is longer. `int` would raise an error for a text of thousands of digits."""

_zone_names = cache(available_timezones)


class InvalidField(InvalidInput):
    """A value that is refused. The page shows its form again, with this message beside the field."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Attribute any refusal of a value to the field."""
    try:
        yield
    except (InvalidField, NotFound, StaleVersion):
        raise
    except InvalidInput as error:
        raise InvalidField(field, str(error)) from None


def parse_number(text: str) -> int | None:
    """Return the whole number in a field, or None if the field is empty or has anything else."""
    is_number = text.isascii() and text.isdecimal() and len(text) <= MAX_NUMBER_DIGITS
    return int(text) if is_number else None


def parse_local_time(text: str, zone_name: str) -> float:
    """Parse a time, or a date for its start. It is in the zone, unless it has an offset of its own."""
    zone = _parse_zone(zone_name)
    try:
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
    except (ValueError, OverflowError):
        raise InvalidInput(f"{text!r:.60} is not a time such as 2030-01-31T18:00") from None


def parse_end_of_day(text: str, zone_name: str) -> float:
    """Return the midnight that ends a date in the zone."""
    zone = _parse_zone(zone_name)
    try:
        next_day = date.fromisoformat(text) + timedelta(days=1)
        return datetime.combine(next_day, time(), zone).timestamp()
    except (ValueError, OverflowError):
        raise InvalidInput(f"{text!r:.60} is not a date such as 2030-01-31") from None


def is_a_zone(name: str) -> bool:
    return name in _zone_names()


def _parse_zone(name: str) -> tzinfo:
    if not name:
        return UTC
    if not is_a_zone(name):
        raise InvalidInput(f"the time zone {name!r:.60} is unknown, so this now counts in UTC: check it, and try again")
    return ZoneInfo(name)
