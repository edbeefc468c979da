"""Reads the ids of a Redis stream's entries. An id is `MILLISECONDS-SEQUENCE`, so it gives its entry's time."""

import math

Position = tuple[float, int]
"""The two numbers of an id. Positions compare in the order of the stream."""


def position(entry_id: str) -> Position:
    milliseconds, _, sequence = entry_id.partition("-")
    return int(milliseconds), int(sequence)


def end_position(until: float | None, before: str | None) -> Position:
    """Return the first position that a search leaves out: past the second `until`, or at the id `before`."""
    end_ms = math.inf if until is None else (int(until) + 1) * 1000
    by_time = (end_ms, 0)
    return min(position(before), by_time) if before else by_time


def time_of(entry_id: str) -> float:
    milliseconds, _ = position(entry_id)
    return milliseconds / 1000
