"""Every difference between a wanted value and a live one, and whether upstream's one-sided match would see it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from deadhead.base.text import shorten

USERS_MAPS = ("sysctlSettings", "bootKernelParameters")
"""Their keys are the user's, and count even with an empty value: `nosmt: []` is a boot flag."""


@dataclass(frozen=True)
class Difference:
    field: str
    live: Any
    wanted: Any
    removal: bool = False
    """Upstream misses it, since it reads an empty or absent value as "whatever is there"."""

    @property
    def change(self) -> str:
        return f"{_shown(self.live)} -> {_shown(self.wanted)}"


def differences(field: str, live: Any, wanted: Any) -> Iterator[Difference]:
    """None is "absent". Lists are compared position by position, so their order matters."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        for key in wanted | live:
            yield from differences(f"{field}.{key}", live.get(key), wanted.get(key))
    elif isinstance(live, list) and isinstance(wanted, list):
        if field.endswith(".devices") and len(live) != len(wanted):  # The one length that upstream checks.
            yield Difference(f"{field} (count)", len(live), len(wanted))
        for index, (before, after) in enumerate(zip_longest(live, wanted)):
            if not field.endswith(".devices") or None not in (before, after):
                yield from differences(f"{field}[{index}]", before, after)
    elif live != wanted:
        yield Difference(field, live, wanted, removal=wanted in (None, "") and live is not None)


def pruned(value: Any) -> Any:
    """Without the empty and false values, which Go's serializer may write or leave out."""
    if isinstance(value, list):
        return [pruned(item) for item in value]
    if isinstance(value, dict):
        inner = {key: item if key in USERS_MAPS else pruned(item) for key, item in value.items()}
        return {key: item for key, item in inner.items() if item is not False and item not in (None, "", [], {})}
    return value


def _shown(value: Any) -> str:
    if value in (None, ""):
        return "(none)"
    return shorten(value if isinstance(value, str) else json.dumps(pruned(value), ensure_ascii=False), 200)
