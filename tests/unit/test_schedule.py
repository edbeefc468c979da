"""Schedules: when windows and freezes open, also across daylight saving, and what is refused."""

import pytest

from deadhead.base.errors import InvalidInput
from deadhead.base.times import format_time, parse_time
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.schedule import Schedule, closed

NIGHTS = {"timezone": "Europe/Berlin", "windows": ["Mon-Fri 19:00-07:00", "Sat-Sun"]}
YEAR_END = {"timezone": "Europe/Berlin", "freezes": [{"from": "2030-12-20", "until": "2031-01-05"}]}


def opens(at, *schedules):
    """Return when all schedules are next open, or "never". Return None if they are open at `at`."""
    keyed = [("schedule", validate(Schedule, schedule, "it")) for schedule in schedules]
    closure = closed(keyed, parse_time(at))
    if closure is None:
        return None
    return format_time(closure.opens) if closure.opens else "never"


def berlin(*windows):
    return {"timezone": "Europe/Berlin", "windows": list(windows)}


@pytest.mark.parametrize(
    ("at", "schedules", "expected"),
    [
        ("2030-01-08T12:00+01:00", [NIGHTS], "2030-01-08T18:00:00Z"),
        ("2030-07-09T12:00+02:00", [NIGHTS], "2030-07-09T17:00:00Z"),
        ("2030-01-08T06:59:59+01:00", [NIGHTS], None),
        ("2030-01-08T07:00+01:00", [NIGHTS], "2030-01-08T18:00:00Z"),
        ("2030-01-07T03:00+01:00", [NIGHTS], "2030-01-07T18:00:00Z"),  # Sunday has no night.
        ("2030-01-07T03:00+01:00", [berlin("sunday 22:00\u201304:00")], None),
        ("2030-01-09T12:00+01:00", [berlin("Fri-Mon")], "2030-01-10T23:00:00Z"),
        ("2030-01-09T12:00+01:00", [berlin("Tue, Thu 9:00-24:00")], "2030-01-10T08:00:00Z"),
        ("2030-03-30T12:00+01:00", [berlin("Sun 02:30-05:00")], "2030-03-31T01:00:00Z"),  # 02:30 is skipped.
        ("2030-03-30T12:00+01:00", [berlin("Sun 02:00-03:00")], "2030-04-07T00:00:00Z"),  # All of it is.
        ("2030-03-31T05:00Z", [berlin("Sat 19:00-07:00")], "2030-04-06T17:00:00Z"),  # A night of 11 hours.
        ("2030-10-27T05:59Z", [berlin("Sat 19:00-07:00")], None),  # And one of 13.
        ("2030-10-26T12:00Z", [berlin("Sun 02:30-04:00")], "2030-10-27T00:30:00Z"),
        ("2030-12-19T22:59Z", [YEAR_END], None),
        ("2030-12-19T23:00Z", [YEAR_END], "2031-01-05T23:00:00Z"),
        ("2030-12-24T23:00Z", [NIGHTS, YEAR_END], "2031-01-06T18:00:00Z"),
        (
            "2030-01-01T00:00Z",
            [{"freezes": [{"from": "2029-01-01", "until": "2030-01-01T06:00+02:00"}]}],
            "2030-01-01T04:00:00Z",
        ),
        ("2030-01-01T00:00Z", [berlin("Mon"), berlin("Tue")], "never"),
    ],
)
def test_closed_schedules_open_at_the_first_moment_that_all_of_them_allow(at, schedules, expected):
    assert opens(at, *schedules) == expected


@pytest.mark.parametrize(
    ("schedule", "complaint"),
    [
        *(
            ({"windows": [window]}, "is not a window")
            for window in ("", "T", "Mon-", "Mon 7-9", "9:00-9:00", "25:00-26:00", "Mon Tue")
        ),
        ({"windows": []}, "at least 1"),
        ({"timezone": "Europe/Berln"}, "did you mean Europe/Berlin"),
        ({"timezone": "../etc"}, "is not a time zone"),
        ({"freezes": [{"from": "2030-02-02", "until": "2030-02-01"}]}, "ends before it starts"),
        ({"freezes": [{"from": "soon", "until": "2030-02-01"}]}, "is not a date"),
    ],
)
def test_a_schedule_that_cannot_be_meant_is_refused(schedule, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        validate(Schedule, schedule, "it")


@pytest.mark.parametrize("level", ["top", "cluster", "source", "section", "rule"])
def test_a_freeze_at_any_level_of_the_policy_holds_a_deletion(level):
    def freeze_at(name):
        return {"schedule": YEAR_END} if name == level else {}

    shoots = {
        "namespaces": ["a"],
        "rules": [{"name": "r", "maxAge": "1d", **freeze_at("rule")}],
        **freeze_at("section"),
    }
    fleet = {"clusters": {"default": freeze_at("cluster")}, "discover": {"lab": {"folder": "a", **freeze_at("source")}}}
    policy = validate(Policy, {"shoots": shoots, **fleet, **freeze_at("top")}, "it")
    cluster = "lab.a" if level == "source" else "default"

    assert policy.closed_schedule([cluster], "shoots", ["r"], parse_time("2030-12-24"))
    assert not policy.closed_schedule(["default"], "shoots", ["r"], parse_time("2030-12-01"))
