"""Finds every difference between a live value and a wanted one, and tells which of them EKS Anywhere would miss.

EKS Anywhere compares in one direction: an empty or absent wanted value matches whatever is live. So it misses a field
that was cleared, and a list that has lost its last items. Deadhead reports those too, marked as removals.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from deadhead.base.text import shorten

FREE_FORM_MAPS = ("sysctlSettings", "bootKernelParameters")
"""The user chooses the keys of these maps, and a key counts even with an empty value: `nosmt: []` is a boot flag."""


@dataclass(frozen=True)
class Difference:
    """One field whose live and wanted values differ. `upgrade` reports it, and `naming` renames a template for it."""

    field: str
    live: Any
    wanted: Any
    is_removal: bool = False
    """True if the wanted value is empty or absent, so that EKS Anywhere misses the difference."""

    @property
    def change(self) -> str:
        """The two values as text for people: `old -> new`."""
        return f"{_display(self.live)} -> {_display(self.wanted)}"


def differences(field: str, live: Any, wanted: Any) -> Iterator[Difference]:
    """Yield the differences at and below `field`. None stands for an absent value."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        for key in wanted | live:
            yield from differences(f"{field}.{key}", live.get(key), wanted.get(key))
    elif isinstance(live, list) and isinstance(wanted, list):
        yield from _list_differences(field, live, wanted)
    elif live != wanted:
        yield Difference(field, live, wanted, is_removal=wanted in (None, "") and live is not None)


def _list_differences(field: str, live: list[Any], wanted: list[Any]) -> Iterator[Difference]:
    """Compare two lists position by position, so that their order matters."""
    # `devices` is the one list whose length EKS Anywhere checks. Its extra items are reported once, as a count.
    is_devices = field.endswith(".devices")
    if is_devices and len(live) != len(wanted):
        yield Difference(f"{field} (count)", len(live), len(wanted))
    for index, (live_item, wanted_item) in enumerate(zip_longest(live, wanted)):
        if is_devices and None in (live_item, wanted_item):
            continue
        yield from differences(f"{field}[{index}]", live_item, wanted_item)


def without_zero_values(value: Any) -> Any:
    """Return a copy without the empty and false values, which Go's serializer may write or leave out. 0 stays."""
    if isinstance(value, list):
        return [without_zero_values(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        cleaned = item if key in FREE_FORM_MAPS else without_zero_values(item)
        # False is tested by identity, since it equals 0.
        if cleaned is not False and cleaned not in (None, "", [], {}):
            kept[key] = cleaned
    return kept


def _display(value: Any) -> str:
    if value in (None, ""):
        return "(none)"
    text = value if isinstance(value, str) else json.dumps(without_zero_values(value), ensure_ascii=False)
    return shorten(text, 200)
