"""When deletions may be made: weekly windows on the wall clock of a time zone, and dated freezes.

A schedule is open when the time lies in one of its windows and in none of its freezes. Windows are compared in minutes
since Monday 00:00 local time, so they follow the wall clock across daylight saving.

Several schedules can apply to one deletion, and all must be open. `closed` finds the first such moment.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from functools import cache, cached_property
from typing import Annotated, NamedTuple, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, Field, model_validator

from deadhead.base.times import MINUTE, format_time
from deadhead.schema.fields import Strict, spelling_hint

DAY_IN_MINUTES = 24 * 60
WEEK_IN_MINUTES = 7 * DAY_IN_MINUTES
MAX_OPENINGS_TRIED = 1000
"""After this many openings at which another schedule was closed, the schedules count as never being open together."""

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_EVERY_DAY = "mon-sun"
_WINDOW = re.compile(r"(?P<days>[a-z][-a-z, ]*?)?\s*(?:(?P<start>\d?\d:[0-5]\d)\s*-\s*(?P<end>\d?\d:[0-5]\d))?")
_TYPOGRAPHIC_DASH = re.compile("[\u2010-\u2015]")


class _Opening(NamedTuple):
    """The stretch of one day on which a window is open. A night belongs to the day on which it starts."""

    start: int
    """In minutes since Monday 00:00."""
    length: int
    """In minutes. The stretch may reach into the next day, and so into the next week."""


@cache
def _parse_window(window: str) -> list[_Opening]:
    """Parse a window such as `Mon-Fri 19:00-07:00` into one opening for each of its days, or raise ValueError."""
    invalid = ValueError(f"{window!r:.80} is not a window, such as `Mon-Fri 19:00-07:00`, `Sat,Sun` or `01:00-05:00`")
    normalised = _TYPOGRAPHIC_DASH.sub("-", " ".join(window.lower().split()))
    parts = _WINDOW.fullmatch(normalised)
    if not normalised or not parts:
        raise invalid

    start = _minute_of_day(parts["start"] or "00:00")
    end = _minute_of_day(parts["end"] or "24:00")
    if start >= DAY_IN_MINUTES or end > DAY_IN_MINUTES or start == end:
        raise invalid
    length = end - start if end > start else end + DAY_IN_MINUTES - start

    days = _parse_days(parts["days"] or _EVERY_DAY)
    if days is None:
        raise invalid
    return [_Opening(day * DAY_IN_MINUTES + start, length) for day in days]


def _minute_of_day(text: str) -> int:
    hours, minutes = text.split(":")
    return 60 * int(hours) + int(minutes)


def _parse_days(text: str) -> set[int] | None:
    """Parse days and ranges of days, such as `mon,fri-sun`, into numbers from 0 for Monday. Return None if invalid."""
    days: set[int] = set()
    for day_range in text.split(","):
        ends = [_parse_day(name.strip()) for name in day_range.split("-")]
        first = ends[0]
        last = ends[-1]
        if len(ends) > 2 or first is None or last is None:
            return None
        if last < first:
            last += 7  # The range wraps around the end of the week, as `fri-mon` does.
        days.update(day % 7 for day in range(first, last + 1))
    return days


def _parse_day(abbreviation: str) -> int | None:
    """Return the number of the one day whose name starts with `abbreviation`, or None if there is not exactly one."""
    numbers = [number for number, name in enumerate(_DAYS) if name.startswith(abbreviation)]
    return numbers[0] if len(numbers) == 1 else None


def _check_window(text: str) -> str:
    _parse_window(text)
    return text


def _check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = spelling_hint(name, sorted(available_timezones()))
        if "?" not in hint:  # No zone is close, and the list of all zones is too long to show.
            hint = "such as Europe/Berlin"
        raise ValueError(f"{name!r:.60} is not a time zone ({hint})") from None
    return name


def _check_date_or_time(text: str) -> str:
    try:
        if 1970 < datetime.fromisoformat(text).year < 9999:
            return text
    except ValueError:
        pass
    raise ValueError(f"{text!r:.60} is not a date or a time, such as 2030-12-20 or 2030-12-20T18:00")


Timezone = Annotated[str, AfterValidator(_check_timezone)]
DateOrTime = Annotated[str, AfterValidator(_check_date_or_time)]
"""It stays text, because its meaning depends on the schedule's time zone."""


class Freeze(Strict):
    """A stretch of time in which the schedule is closed, whatever its windows say."""

    start: DateOrTime = Field(alias="from")
    """The date or time at which the freeze starts. Without an offset, it is in the schedule's time zone."""
    until: DateOrTime
    """The date or time at which the freeze ends. A date alone includes that whole day."""
    reason: Annotated[str, Field(max_length=200)] = ""
    """Why nothing may be deleted. The result of each held object shows this."""

    def span(self, zone: ZoneInfo) -> tuple[float, float]:
        """Return when the freeze starts and ends, in seconds since 1970. `zone` applies to a time with no offset."""
        start = datetime.fromisoformat(self.start)
        end = datetime.fromisoformat(self.until)
        is_date_alone = len(self.until) <= len("2030-12-20")
        if is_date_alone:
            end += timedelta(days=1)
        start = start.replace(tzinfo=start.tzinfo or zone)
        end = end.replace(tzinfo=end.tzinfo or zone)
        return start.timestamp(), end.timestamp()


class Closure(NamedTuple):
    """Why one schedule is closed, and until when that reason holds. Another reason may follow it."""

    reason: str
    until: float


class Schedule(Strict):
    """Says when deletions and hibernations may be made. Warnings are given at any time."""

    timezone: Timezone = "UTC"
    """The time zone of the windows and freezes, such as `Europe/Berlin`. Windows follow its daylight saving."""
    windows: Annotated[list[Annotated[str, AfterValidator(_check_window)]], Field(min_length=1)] | None = None
    """The times of the week at which the schedule is open, such as `Sat,Sun`, `01:00-05:00` or `Mon-Fri 19:00-07:00`.

    A night belongs to the day on which it starts. Without windows, the schedule is open whenever there is no freeze.
    """
    freezes: list[Freeze] = Field(default=[])
    """The dates on which the schedule is closed, whatever its windows say."""

    @model_validator(mode="after")
    def _freezes_have_a_length(self) -> Self:
        for (start, end), freeze in self._freeze_spans:
            if start >= end:
                raise ValueError(f"the freeze from {freeze.start} ends before it starts")
        return self

    def closed(self, now: float) -> Closure | None:
        """Say why the schedule is closed at `now`, and until when. Return None if it is open."""
        for (start, end), freeze in self._freeze_spans:
            if start <= now < end:
                return Closure(f"a freeze ({freeze.reason})" if freeze.reason else "a freeze", until=end)
        if self._is_in_a_window(now):
            return None
        opens = min(start for start in self._possible_openings(now) if start > now and self._is_in_a_window(start))
        return Closure(f"outside the windows {', '.join(self.windows or ())} ({self.timezone})", until=opens)

    @cached_property
    def _freeze_spans(self) -> list[tuple[tuple[float, float], Freeze]]:
        return [(freeze.span(ZoneInfo(self.timezone)), freeze) for freeze in self.freezes]

    def _openings(self) -> Iterator[_Opening]:
        for window in self.windows or [_EVERY_DAY]:
            yield from _parse_window(window)

    def _is_in_a_window(self, moment: float) -> bool:
        local = datetime.fromtimestamp(moment, ZoneInfo(self.timezone))
        minute_of_week = local.weekday() * DAY_IN_MINUTES + local.hour * 60 + local.minute
        return any((minute_of_week - opening.start) % WEEK_IN_MINUTES < opening.length for opening in self._openings())

    def _possible_openings(self, now: float) -> Iterator[float]:
        """Yield the moments at which a window may open, in this week and the next two.

        A local time that daylight saving skips or repeats has two readings. Every minute between them is yielded, and
        the caller picks the first that lies in a window.
        """
        zone = ZoneInfo(self.timezone)
        today = datetime.fromtimestamp(now, zone).date()
        monday = datetime.combine(today - timedelta(days=today.weekday()), time(), zone)
        for opening in self._openings():
            for week in range(3):
                local = monday + timedelta(weeks=week, minutes=opening.start)
                earlier, later = sorted(int(local.replace(fold=fold).timestamp()) for fold in (0, 1))
                yield from range(earlier, later + 1, MINUTE)


class Closed(NamedTuple):
    """Why the schedules that apply to a deletion hold it, and when all of them are open. `closed` makes it."""

    reason: str
    opens: float | None
    """None if the schedules are never open together."""

    def lasts_until(self, moment: float) -> bool:
        """Tell whether the schedules stay closed until `moment`, or longer."""
        return self.opens is None or self.opens >= moment


def closed(schedules: Sequence[tuple[str, Schedule]], now: float) -> Closed | None:
    """Say why the schedules are closed at `now`, and when they are next open together. Return None if all are open.

    Each schedule comes after its key in the policy, which the reason names.
    """
    moment = now
    reason = ""
    # Jump to the end of whichever closure applies, until none does.
    for _ in range(MAX_OPENINGS_TRIED):
        closure = _first_closure(schedules, moment)
        if closure is None:
            return Closed(f"{reason}; it opens at {format_time(moment)}", moment) if reason else None
        reason = reason or closure.reason
        moment = closure.until
    return Closed(f"{reason}; the schedules that apply are never open together", None)


def _first_closure(schedules: Sequence[tuple[str, Schedule]], moment: float) -> Closure | None:
    for key, schedule in schedules:
        if closure := schedule.closed(moment):
            return Closure(f"`{key}` is closed: {closure.reason}", closure.until)
    return None
