"""Keeps audit records in the archive as JSON lines, in a folder for each day in UTC.

A file is `audit/day=2030-01-31/ID.jsonl`, where ID is the id of its first record. It has the records from there up to
the next file's first, in their order. New records are merged into the day's last file until that is full, so a quiet
day has one file. Merging goes by the records' ids, so copying a record again is harmless, and fills in its result.
"""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any

import orjson

from deadhead.base.times import format_day
from deadhead.ledger.archive.bucket import ArchiveUnavailable, Bucket, File
from deadhead.ledger.stream_ids import Position, position, time_of

Line = dict[str, Any]
"""One audit record as JSON."""

FOLDER = "audit"
RECORDS_PER_FILE = 5000
"""A day's last file is written again with each copy, so it must stay small."""
_READ_AT_ONCE = 8
"""How many files a search fetches at a time."""
_FILE = re.compile(rf"{FOLDER}/day=\d{{4}}-\d\d-\d\d/(?P<first_id>\d+-\d+)\.jsonl")


def add(bucket: Bucket, lines: Sequence[Line]) -> None:
    """Merge records, which come oldest first, into the files of their days."""
    for folder, of_one_day in groupby(lines, key=lambda line: _folder_for(line["id"])):
        paths = _paths_in(bucket, folder)
        by_path: dict[str | None, list[Line]] = {}
        for line in of_one_day:
            earlier_paths = (path for path in reversed(paths) if _start_of(path) <= position(line["id"]))
            by_path.setdefault(next(earlier_paths, None), []).append(line)
        for path, new_lines in by_path.items():
            _merge(bucket, path, new_lines)


def newest_first(bucket: Bucket, since: float, before: Position, mentioning: str | None) -> Iterator[Line]:
    """Yield the records from the time `since` up to the position `before`. Files are read as they are needed.

    With `mentioning`, only the records in which some field has exactly that text are yielded.
    """
    earliest = (since * 1000, 0)
    paths = [path for path in _paths_in(bucket, FOLDER) if _start_of(path) < before]
    # Of the files that start before `since`, only the last can reach into the range.
    starting_earlier = sum(_start_of(path) <= earliest for path in paths)
    paths = paths[max(starting_earlier - 1, 0) :]
    paths.reverse()

    sought = orjson.dumps(mentioning) if mentioning else b""
    with ThreadPoolExecutor(_READ_AT_ONCE) as pool:
        for start in range(0, len(paths), _READ_AT_ONCE):
            next_paths = paths[start : start + _READ_AT_ONCE]
            for path, file in zip(next_paths, pool.map(bucket.read, next_paths), strict=True):
                for line in reversed(_parse(path, file, sought)):
                    # A copy that was cut short can leave a record in two files.
                    if earliest <= position(line["id"]) < before:
                        before = position(line["id"])
                        yield line


def remove_older_than(bucket: Bucket, cutoff: float) -> None:
    """Delete the files that have no record from the time `cutoff` on."""
    first_folder_to_keep = f"{FOLDER}/day={format_day(cutoff)}"
    for file in list(bucket.files(FOLDER)):
        is_of_an_earlier_day = file.path < first_folder_to_keep
        if _FILE.fullmatch(file.path) and (is_of_an_earlier_day or file.written_at < cutoff):
            bucket.delete(file.path)


def _merge(bucket: Bucket, path: str | None, new_lines: list[Line]) -> None:
    """Merge records into a file, or start a file if there is no `path`. What does not fit goes to further files."""
    file = bucket.read(path) if path else None
    by_id = {line["id"]: line for line in _parse(path or "", file)}
    for line in new_lines:
        # A Redis that has lost data may lack a result that the archive has.
        if line["id"] not in by_id or line["result"] != "unknown":
            by_id[line["id"]] = line
    merged = sorted(by_id.values(), key=lambda line: position(line["id"]))

    # The file itself is written last, so that a record which moves out of it is never in no file.
    for start in reversed(range(0, len(merged), RECORDS_PER_FILE)):
        part = merged[start : start + RECORDS_PER_FILE]
        first_id = part[0]["id"]
        content = b"".join(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE) for line in part)
        part_path = f"{_folder_for(first_id)}/{first_id}.jsonl"
        if part_path != path:
            bucket.rewrite(part_path, content, as_read=bucket.read(part_path))
        elif not file or content != file.content:
            bucket.rewrite(part_path, content, as_read=file)


def _parse(path: str, file: File | None, sought: bytes = b"") -> list[Line]:
    """Parse those lines of a file that contain `sought`. A file that has gone since it was listed has none."""
    try:
        return [orjson.loads(text) for text in file.content.splitlines() if text and sought in text] if file else []
    except orjson.JSONDecodeError:
        raise ArchiveUnavailable(f"{path} in the archive is not JSON lines: mend it, or move it away") from None


def _paths_in(bucket: Bucket, folder: str) -> list[str]:
    """List the files of records, oldest first. Whatever else people have put there is passed over."""
    return sorted((file.path for file in bucket.files(folder) if _FILE.fullmatch(file.path)), key=_start_of)


def _start_of(path: str) -> Position:
    _, _, name = path.rpartition("/")
    return position(name.removesuffix(".jsonl"))


def _folder_for(record_id: str) -> str:
    return f"{FOLDER}/day={format_day(time_of(record_id))}"
