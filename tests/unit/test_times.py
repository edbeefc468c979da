import pytest
from hypothesis import given
from hypothesis import strategies as st

from deadhead.base.errors import InvalidInput
from deadhead.base.times import format_duration, format_time, parse_duration, parse_time


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90m", 5400), ("1h30m", 5400), ("1.5h", 5400), ("2d", 172800), ("24 h", 86400), (" 1h 30 min ", 5400), ("0s", 0)],
)
def test_durations_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", [24, 1.5, "24", "1h30", "", " ", "h", "-1h", "1,5h", "1M", "1y", "1e3s", "٣h", None, "9999w"]
)
def test_what_could_be_misread_is_refused(text):
    with pytest.raises(InvalidInput):
        parse_duration(text)


@given(st.text() | st.text("0123456789. hmsdw"))
def test_any_text_is_a_duration_or_a_clear_error(text):
    try:
        assert parse_duration(text) >= 0
    except InvalidInput as error:
        assert "duration" in str(error) or "100 years" in str(error)


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0s"), (0.25, "250ms"), (3605, "1h"), (5400, "1h30m"), (183600, "2d3h")]
)
def test_a_duration_is_shown_in_two_units(seconds, text):
    assert format_duration(seconds) == text


@pytest.mark.parametrize("text", ["2030-01-31T00:00:00Z", "2030-01-31", "2030-01-31T02:00:00+02:00"])
def test_a_time_is_in_utc_unless_it_says_otherwise(text):
    assert format_time(parse_time(text)) == "2030-01-31T00:00:00Z"
