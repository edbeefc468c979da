"""When deletions may be made: weekly windows on the wall clock of a time zone, and dated freezes."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from functools import cache, cached_property
from typing import Annotated, NamedTuple, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, Field, model_validator

from deadhead.base.times import MINUTE, format_time
from deadhead.schema.fields import Strict, nearest

DAY_IN_MINUTES, WEEK_IN_MINUTES = 24 * 60, 7 * 24 * 60
LONGEST_SEARCH = 1000

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WINDOW = re.compile(r"(?P<days>[a-z][-a-z, ]*?)?\s*(?:(\d?\d):([0-5]\d)\s*-\s*(\d?\d):([0-5]\d))?")


@cache
def _spans(window: str) -> list[tuple[int, int]]:
    """The minute of the week at which each opening starts, and its length. A night goes by its evening."""
    found = _WINDOW.fullmatch(re.sub("[\u2010-\u2015]", "-", " ".join(window.lower().split())))
    problem = ValueError(f"{window!r:.80} is not a window, such as `Mon-Fri 19:00-07:00`, `Sat,Sun` or `01:00-05:00`")
    if not (found and found[0]):
        raise problem
    start, end = (60 * int(found[at]) + int(found[at + 1]) for at in (2, 4)) if found[2] else (0, DAY_IN_MINUTES)
    if start >= DAY_IN_MINUTES or end > DAY_IN_MINUTES or start == end:
        raise problem
    days: set[int] = set()
    for part in (found["days"] or "mon-sun").split(","):
        ends = [[at for at, day in enumerate(_DAYS) if day.startswith(each.strip())] for each in part.split("-")]
        if len(ends) > 2 or any(len(each) != 1 for each in ends):
            raise problem
        days |= {(ends[0][0] + step) % 7 for step in range((ends[-1][0] - ends[0][0]) % 7 + 1)}
    return [(day * DAY_IN_MINUTES + start, (end - start - 1) % DAY_IN_MINUTES + 1) for day in days]


def _window(text: str) -> str:
    _spans(text)
    return text


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = nearest(name, sorted(available_timezones()))
        raise ValueError(
            f"{name!r:.60} is not a time zone ({hint if '?' in hint else 'such as Europe/Berlin'})"
        ) from None
    return name


Timezone = Annotated[str, AfterValidator(_zone)]


def _moment(text: str) -> str:
    try:
        if 1970 < datetime.fromisoformat(text).year < 9999:
            return text
    except ValueError:
        pass
    raise ValueError(f"{text!r:.60} is not a date or a time, such as 2030-12-20 or 2030-12-20T18:00")


Moment = Annotated[str, AfterValidator(_moment)]


class Freeze(Strict):
    start: Moment = Field(alias="from")
    until: Moment
    """A date alone includes that day."""
    reason: Annotated[str, Field(max_length=200)] = ""

    def span(self, zone: ZoneInfo) -> tuple[float, float]:
        start, end = datetime.fromisoformat(self.start), datetime.fromisoformat(self.until)
        end += timedelta(days=len(self.until) <= len("2030-12-20"))
        start, end = (each.replace(tzinfo=each.tzinfo or zone) for each in (start, end))
        return start.timestamp(), end.timestamp()


class Schedule(Strict):
    timezone: Timezone = "UTC"
    windows: Annotated[list[Annotated[str, AfterValidator(_window)]], Field(min_length=1)] | None = None
    """Without them, it is open whenever there is no freeze."""
    freezes: list[Freeze] = Field(default=[])

    @model_validator(mode="after")
    def _freezes_have_a_length(self) -> Self:
        if backwards := next((each for (start, end), each in self._freezes if start >= end), None):
            raise ValueError(f"the freeze from {backwards.start} ends before it starts")
        return self

    def closed(self, now: float) -> tuple[str, float] | None:
        """Why, and until when that reason holds."""
        for (start, end), freeze in self._freezes:
            if start <= now < end:
                return f"a freeze{f' ({freeze.reason})' if freeze.reason else ''}", end
        if self._in_a_window(now):
            return None
        opening = min(each for each in self._starts(now) if each > now and self._in_a_window(each))
        return f"outside the windows {', '.join(self.windows or ())} ({self.timezone})", opening

    @cached_property
    def _freezes(self) -> list[tuple[tuple[float, float], Freeze]]:
        return [(each.span(ZoneInfo(self.timezone)), each) for each in self.freezes]

    def _in_a_window(self, moment: float) -> bool:
        local = datetime.fromtimestamp(moment, ZoneInfo(self.timezone))
        minute = local.weekday() * DAY_IN_MINUTES + local.hour * 60 + local.minute
        spans = (span for window in self.windows or ["mon-sun"] for span in _spans(window))
        return any((minute - start) % WEEK_IN_MINUTES < length for start, length in spans)

    def _starts(self, now: float) -> Iterator[float]:
        """For two weeks. A time that daylight saving skips or repeats gives each moment between its two readings."""
        zone = ZoneInfo(self.timezone)
        today: date = datetime.fromtimestamp(now, zone).date()
        monday = datetime.combine(today - timedelta(days=today.weekday()), time(), zone)
        for start, _ in (span for window in self.windows or () for span in _spans(window)):
            for local in (monday + timedelta(weeks=week, minutes=start) for week in range(3)):
                first, last = sorted(int(local.replace(fold=fold).timestamp()) for fold in (0, 1))
                yield from range(first, last + 1, MINUTE)


class Closed(NamedTuple):
    reason: str
    opens: float | None

    def lasts_until(self, moment: float) -> bool:
        return self.opens is None or self.opens >= moment


def closed(schedules: Sequence[tuple[str, Schedule]], now: float) -> Closed | None:
    """None if all of them are open. Each comes with its key in the policy."""
    moment, why = now, ""
    for _ in range(LONGEST_SEARCH):
        key, found = next(((key, found) for key, each in schedules if (found := each.closed(moment))), ("", None))
        if not found:
            return Closed(f"{why}; it opens at {format_time(moment)}", moment) if why else None
        why, moment = why or f"`{key}` is closed: {found[0]}", found[1]
    return Closed(f"{why}; the schedules that apply are never open together", None)
