"""Specifies how long a reading that was too slow stands in for another try."""

from types import SimpleNamespace
from unittest.mock import Mock

from deadhead.safety import readings
from deadhead.safety.readings import LONGEST_READING, MAX_AGE, SLOW_READING_KEPT_FOR, Readings


def test_one_slow_reading_is_soon_tried_again_and_a_second_is_not(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(readings, "time", SimpleNamespace(monotonic=lambda: clock.now))
    slots = readings._Slots(MAX_AGE)
    cluster_readings = Readings(Mock(is_live=True), slots)

    def is_read_after(seconds):
        """Let time pass, ask for the reading, and tell whether the cluster was read for that."""
        clock.now += seconds
        slots.drop_old()
        asked_at = clock.now

        def read_slowly():
            clock.now += LONGEST_READING + 1

        assert cluster_readings.read("pods", read_slowly).too_slow
        return clock.now > asked_at

    assert is_read_after(0)
    assert not is_read_after(MAX_AGE - 1)
    assert is_read_after(2)
    assert not is_read_after(SLOW_READING_KEPT_FOR - 1)
    assert is_read_after(2)
