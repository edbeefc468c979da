"""Finds object records. The index is one sorted list of short entries, each of which ends with a record's id.

| An entry is | And so the index gives |
|---|---|
| The group, the time of the next look, the id | The records that are due. This is the due-time index |
| The cluster, namespace and name, the id | An object's record by its name |
| One field's value, the time at which it goes, the id | The records that a filter selects, the soonest first |

Values are hashed, so a few records that are found may be others'. Whoever loads them checks. Every filter has its
entries in the same order, so several filters are combined by walking their entries side by side.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Literal

from deadhead.ledger.connection import Redis
from deadhead.ledger.lua import script
from deadhead.ledger.objects.encoding import ID_LENGTH, digest, record_id
from deadhead.ledger.objects.record import Group, ObjectRecord

Field = Literal["state", "cluster", "namespace", "kind", "owner", "rule"]

LOOK_DIGITS = 11
_DUE_DIGITS = 9
_END = "~"
"""Sorts after every character of an entry."""
_READ_AT_ONCE = 128


def entries_of(record: ObjectRecord) -> set[str]:
    place, name = record.place, record_id(record.place.uid)
    entries = {
        _look_entry(place.group, record.look) + name,
        _name_prefix(place.cluster, place.namespace, place.name) + name,
    }
    if not record.state:
        return entries
    values: dict[Field, str | None] = {
        "state": record.state,
        "cluster": place.cluster,
        "namespace": place.name if place.is_a_namespace else place.namespace,
        "kind": place.kind,
        "owner": record.owner,
        "rule": record.rule,
    }
    at = position_of(record)
    return entries | {_field_prefix(field, value) + at for field, value in values.items() if value}


def position_of(record: ObjectRecord) -> str:
    """Return a record's place in every list. Those that have no time come first."""
    return position_at(record.due or 0) + record_id(record.place.uid)


def position_at(moment: float) -> str:
    return f"{min(max(int(moment), 0), 16**_DUE_DIGITS - 1):0{_DUE_DIGITS}x}"


@lru_cache(maxsize=4096)
def group_prefix(group: Group) -> str:
    return "G" + digest(str(group), 8)


def _look_entry(group: Group, moment: float) -> str:
    return f"{group_prefix(group)}{round(moment * 1000):0{LOOK_DIGITS}x}"


def _name_prefix(cluster: str, namespace: str | None, name: str) -> str:
    return "N" + digest(f"{cluster}/{namespace or ''}/{name}", 4)


@lru_cache(maxsize=4096)
def _field_prefix(field: Field, value: str) -> str:
    return field[0] + digest(value, 3)


class Index:
    """Reads the index for `Objects`. Each method answers with the ids of records."""

    def __init__(self, redis: Redis) -> None:
        self._read = script(redis, "index", "read_index")

    def between(self, ranges: Sequence[tuple[str, str]], limit: int) -> list[list[str]]:
        found: list[list[str]] = self._read(args=[limit, *(end for ends in ranges for end in ends)]) if ranges else []
        return found

    def due(self, group: Group, now: float, limit: int) -> list[str]:
        [entries] = self.between([(group_prefix(group), _look_entry(group, now) + _END)], limit)
        return [entry[-ID_LENGTH:] for entry in entries]

    def in_group(self, group: Group, at_once: int) -> Iterator[list[str]]:
        first, last = group_prefix(group), group_prefix(group) + _END
        while entries := self.between([(first, last)], at_once)[0]:
            yield [entry[-ID_LENGTH:] for entry in entries]
            if len(entries) < at_once:
                return
            first = entries[-1] + _END

    def named(self, names: Sequence[tuple[str, str | None, str]]) -> list[str]:
        """Look up objects, each by its cluster, namespace and name."""
        prefixes = [_name_prefix(*name) for name in names]
        found = self.between([(prefix, prefix + _END) for prefix in prefixes], 1000)
        return list(dict.fromkeys(entry[-ID_LENGTH:] for entries in found for entry in entries))

    def matching(self, wanted: Mapping[Field, Sequence[str]], first: str, last: str) -> Iterator[str]:
        """Yield in order the positions, from `first` and before `last`, that have one of the values of each field."""
        filters = [
            _Filter(self, [_field_prefix(field, value) for value in values], last or _END)
            for field, values in wanted.items()
        ]
        while (first := max(one.seek(first) for one in filters)) != _END:
            if all(one.seek(first) == first for one in filters):
                yield first
                first += _END


class _Filter:
    """The positions of the records that have any of several values in one field. It reads them as it goes."""

    def __init__(self, index: Index, prefixes: list[str], last: str) -> None:
        self._index = index
        self._last = last
        self._read: dict[str, list[str]] = {prefix: [] for prefix in prefixes}
        self._unfinished = set(prefixes)
        self._at_once = max(8, math.ceil(_READ_AT_ONCE / max(1, len(prefixes) // 9)))

    def seek(self, position: str) -> str:
        """Return the first position from that one on, or the end."""
        passed = [prefix for prefix in self._unfinished if not self._read[prefix] or self._read[prefix][-1] < position]
        ranges = [(prefix + position, prefix + self._last) for prefix in passed]
        for prefix, entries in zip(passed, self._index.between(ranges, self._at_once), strict=True):
            self._read[prefix] = [entry.removeprefix(prefix) for entry in entries]
            if len(entries) < self._at_once:
                self._unfinished.remove(prefix)
        ahead = (read[bisect_left(read, position)] for read in self._read.values() if read and read[-1] >= position)
        return min(ahead, default=_END)
