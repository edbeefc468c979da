"""Durations are read as people type them, in each grammar, and moments as Kubernetes writes them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deadhead.base.errors import InvalidInput
from deadhead.base.times import (
    KUBE_JANITOR_DURATION,
    KYVERNO_DURATION,
    format_duration,
    format_time,
    parse_cel_duration,
    parse_duration,
    parse_time,
)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90m", 5400), ("1h30m", 5400), ("1.5h", 5400), ("2d", 172800), ("24 h", 86400), (" 1h 30 min ", 5400), ("0s", 0)],
)
def test_a_duration_is_read_as_people_type_it(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", [24, 1.5, "24", "1h30", "", " ", "h", "-1h", "1,5h", "1M", "1y", "1e3s", "٣h", None, "9999w"]
)
def test_a_duration_that_could_be_misread_is_refused(text):
    with pytest.raises(InvalidInput):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90m", 5400), ("1w\n", 604800), ("1h30m", None), ("1.5h", None), ("2days", None), ("1H", None), (" 1h", None)],
)
def test_kube_janitors_grammar_takes_one_whole_number_and_one_letter(text, seconds):
    assert KUBE_JANITOR_DURATION.parse(text) == seconds


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1.5h", 5400), ("2days12h", 216000), ("1wk", 604800), ("1M", None), ("1y2d", None), ("1 h", None), (".5h", None)],
)
def test_kyvernos_grammar_takes_no_spaces_months_or_years(text, seconds):
    assert KYVERNO_DURATION.parse(text) == seconds


@pytest.mark.parametrize(("text", "seconds"), [("2d", 172800), ("-1.5h", -5400), ("0", 0), ("1000us", 0.001)])
def test_cels_grammar_adds_a_sign_a_bare_zero_and_small_units(text, seconds):
    assert parse_cel_duration(text) == seconds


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
