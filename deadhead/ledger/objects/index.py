"""Finds object records. The index is one sorted list of short entries, each of which ends with a record's id.

| An entry is | And so the index gives |
|---|---|
| The group, the time of the next look, the id | The records that are due. This is the due-time index |
| The cluster, namespace and name, the id | An object's record by its name |
| One field's value, the time at which it goes, the id | The records that a filter selects, the soonest first |

Entries sort as text, so times are written as hexadecimal numbers of a fixed width. Groups, names and values are hashed
to keep the entries short. A few records that are found may therefore be the wrong ones, and whoever loads them checks.

The last two parts of a field's entry are the record's *position*. Every filter has its entries in the order of their
positions, so several filters are combined by walking their entries side by side. lua/index.lua stores the list.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Literal

from deadhead.ledger.connection import Redis
from deadhead.ledger.lua import script
from deadhead.ledger.objects.encoding import ID_LENGTH, digest, record_id
from deadhead.ledger.objects.record import ObjectRecord, RecordGroup

Field = Literal["state", "cluster", "namespace", "kind", "owner", "rule"]

LOOK_DIGITS = 11
"""The time of a look is in milliseconds, and has this many hexadecimal digits."""
_DUE_DIGITS = 9
"""The time at which an object goes is in seconds, and has this many hexadecimal digits."""
_END = "~"
"""This sorts after every character of an entry, so `prefix + _END` is past all entries with that prefix."""
_READ_AT_ONCE = 128
_MOST_NAMESAKES = 1000


def entries_of(record: ObjectRecord) -> set[str]:
    """Return all of the entries that a record has in the index."""
    place = record.place
    key = record_id(place.uid)
    entries = {
        _look_entry(place.group, record.look) + key,
        _name_prefix(place.cluster, place.namespace, place.name) + key,
    }
    # A record that is not listed needs no entries for filters.
    if not record.state:
        return entries
    values: dict[Field, str | None] = {
        "state": record.state,
        "cluster": place.cluster,
        "namespace": place.home_namespace,
        "kind": place.kind,
        "owner": record.owner,
        "rule": record.rule,
    }
    position = position_of(record)
    return entries | {_field_prefix(field, value) + position for field, value in values.items() if value}


def position_of(record: ObjectRecord) -> str:
    """Return a record's position in every list. Records that have no time to go come first."""
    return position_at(record.due or 0) + record_id(record.place.uid)


def position_at(moment: float) -> str:
    """Return the position before all records that go at that time or later."""
    seconds = min(max(int(moment), 0), 16**_DUE_DIGITS - 1)
    return f"{seconds:0{_DUE_DIGITS}x}"


@lru_cache(maxsize=4096)
def group_prefix(group: RecordGroup) -> str:
    """Return the text with which the look entries of a group's records start."""
    return "G" + digest(str(group), 8)


def _look_entry(group: RecordGroup, moment: float) -> str:
    return f"{group_prefix(group)}{round(moment * 1000):0{LOOK_DIGITS}x}"


def _name_prefix(cluster: str, namespace: str | None, name: str) -> str:
    return "N" + digest(f"{cluster}/{namespace or ''}/{name}", 4)


@lru_cache(maxsize=4096)
def _field_prefix(field: Field, value: str) -> str:
    return field[0] + digest(value, 3)


class Index:
    """Reads the index. `Objects` makes it, and loads the records whose ids it returns."""

    def __init__(self, redis: Redis) -> None:
        self._read = script(redis, "index", "read_index")

    def between(self, ranges: Sequence[tuple[str, str]], limit: int) -> list[list[str]]:
        """Return up to `limit` entries for each range, in one round trip. A range has its start but not its end."""
        if not ranges:
            return []
        bounds = [bound for start_and_end in ranges for bound in start_and_end]
        found: list[list[str]] = self._read(args=[limit, *bounds])
        return found

    def due(self, group: RecordGroup, now: float, limit: int) -> list[str]:
        """Return the ids of up to `limit` of a group's records whose look is due."""
        [entries] = self.between([(group_prefix(group), _look_entry(group, now) + _END)], limit)
        return [entry[-ID_LENGTH:] for entry in entries]

    def in_group(self, group: RecordGroup, at_once: int) -> Iterator[list[str]]:
        """Yield the ids of all of a group's records, in lists of up to `at_once`."""
        start = group_prefix(group)
        end = group_prefix(group) + _END
        while True:
            [entries] = self.between([(start, end)], at_once)
            if entries:
                yield [entry[-ID_LENGTH:] for entry in entries]
            if len(entries) < at_once:
                return
            start = entries[-1] + _END

    def named(self, names: Sequence[tuple[str, str | None, str]]) -> list[str]:
        """Return the ids of the records of objects, each given by its cluster, namespace and name."""
        prefixes = [_name_prefix(*name) for name in names]
        found = self.between([(prefix, prefix + _END) for prefix in prefixes], _MOST_NAMESAKES)
        return list(dict.fromkeys(entry[-ID_LENGTH:] for entries in found for entry in entries))

    def matching(self, wanted: Mapping[Field, Sequence[str]], first: str, last: str) -> Iterator[str]:
        """Yield in order the positions, from `first` and before `last`, that have a wanted value in each field."""
        cursors = [
            _Cursor(self, [_field_prefix(field, value) for value in values], last or _END)
            for field, values in wanted.items()
        ]
        position = first
        while True:
            # Nothing can match before the cursor that is furthest ahead, so all of the others skip to there.
            position = max(cursor.seek(position) for cursor in cursors)
            if position == _END:
                return
            if all(cursor.seek(position) == position for cursor in cursors):
                yield position
                position += _END


class _Cursor:
    """Walks the positions of the records that have any of several values in one field, and reads them as it goes."""

    def __init__(self, index: Index, prefixes: list[str], last: str) -> None:
        self._index = index
        self._last = last
        # Each value has a prefix, and a buffer of the positions that were last read under that prefix.
        self._buffers: dict[str, list[str]] = {prefix: [] for prefix in prefixes}
        self._unfinished = set(prefixes)
        # With many values, fewer positions are read for each. Up to nine, as there are states, get a full buffer.
        self._at_once = max(8, math.ceil(_READ_AT_ONCE / max(1, len(prefixes) // 9)))

    def seek(self, position: str) -> str:
        """Return the first position from that one on, or `_END` if there is none."""
        used_up = [prefix for prefix in self._unfinished if not _reaches(self._buffers[prefix], position)]
        ranges = [(prefix + position, prefix + self._last) for prefix in used_up]
        for prefix, entries in zip(used_up, self._index.between(ranges, self._at_once), strict=True):
            self._buffers[prefix] = [entry.removeprefix(prefix) for entry in entries]
            if len(entries) < self._at_once:
                self._unfinished.remove(prefix)

        buffers = [buffer for buffer in self._buffers.values() if _reaches(buffer, position)]
        return min((buffer[bisect_left(buffer, position)] for buffer in buffers), default=_END)


def _reaches(buffer: list[str], position: str) -> bool:
    """Tell whether a sorted buffer holds that position or a later one."""
    return bool(buffer) and buffer[-1] >= position
