"""Reads the manifests in a stream, a file or a folder, and refuses an export that is only partly there."""

import os
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import orjson

from deadhead.base.documents import MAX_BYTES, Document, read_bytes, read_file
from deadhead.base.errors import InvalidInput
from deadhead.base.text import counted
from deadhead.kube.manifests import Manifest, extract

INDEX = "manifest.json"
SUFFIXES = (".yaml", ".yml", ".json")
STANDARD_INPUT = Path("-")

Rendered = dict[str, list[Manifest]]
"""By the Jsonnet file that an export's index gives as their origin; blank if there is none."""


def read_export(path: Path) -> Rendered:
    if path == STANDARD_INPUT:
        return {"": extract(read_bytes(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input"))}
    if not path.is_dir():
        return {"": extract(read_file(path))}
    try:
        return _read_folder(path)
    except OSError as error:
        raise InvalidInput(f"cannot read {error.filename}: {error.strerror}") from None


def _read_folder(folder: Path) -> Rendered:
    files = set(_files(folder, set()))
    indexes = {file: index for file in files if file.name == INDEX and (index := _read_index(file)) is not None}
    entries = {file.parent / name: entry for file, index in indexes.items() for name, entry in index.items()}
    # A name that starts with a dot is passed over, unless Tanka has written it: its object would be pruned.
    below = {file: file.relative_to(folder).parts for file in entries if file.is_relative_to(folder)}
    files |= {file for file, parts in below.items() if ".." not in parts and _is_hidden(parts) and file.exists()}
    if missing := sorted(entries.keys() - files):
        raise _partial(f"{INDEX} lists {counted(len(missing), 'file')} that the folder lacks, such as {missing[0]}")
    wanted = sorted(file for file in files - indexes.keys() if file.suffix.lower() in SUFFIXES or file in entries)
    too_large = InvalidInput(f"the manifests in {folder} are larger than the limit of {MAX_BYTES // 2**20} MiB")
    if sum(file.stat().st_size for file in wanted) > MAX_BYTES:
        raise too_large
    rendered: Rendered = {}
    expanded = 0
    for file in wanted:
        documents = read_file(file)
        if (expanded := expanded + sum(len(orjson.dumps(each.value)) for each in documents)) > MAX_BYTES:
            raise too_large
        if not (manifests := extract(documents)) and file in entries:
            raise _partial(f"{INDEX} lists {file}, which holds no object")
        rendered.setdefault(entries.get(file, ""), []).extend(manifests)
    return rendered


def _partial(problem: str) -> InvalidInput:
    """What a copy has lost would look like an orphan."""
    return InvalidInput(f"the export is incomplete: {problem}; export or copy it again, or mend {INDEX}")


def _is_hidden(parts: tuple[str, ...]) -> bool:
    return any(part.startswith(".") for part in parts)


def _read_index(file: Path) -> dict[str, str] | None:
    """None if the file only has the name of one."""
    match read_file(file):
        case []:
            raise _partial(f"{file} is empty")
        case [Document(dict() as index)] if "kind" not in index and all(isinstance(v, str) for v in index.values()):
            return index
    return None


def _files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links and fails on what it cannot read: a file that is passed over would have its object pruned."""
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    with os.scandir(folder) as listing:
        entries = [each for each in listing if not each.name.startswith(".")]
    for entry in entries:
        if entry.is_symlink():
            entry.stat()
        if entry.is_dir():
            yield from _files(Path(entry.path), seen)
        elif entry.is_file():
            yield Path(entry.path)


def read_manifests(path: Path) -> list[Manifest]:
    """Of a file, a folder or standard input, whatever environment they belong to."""
    return list(chain(*read_export(path).values()))
