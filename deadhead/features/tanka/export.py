"""Reads the manifests in a stream, a file or a folder.

An object that is missing from the manifests looks like an orphan, and would be pruned. So a folder is read whole or not
at all: a file that cannot be read is an error, and so is one that the export's index lists and the folder lacks.
`tk export` writes that index, as `manifest.json`. It maps each file to the Jsonnet file that it was rendered from.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import orjson

from deadhead.base.documents import MAX_BYTES, Document, read_bytes, read_file
from deadhead.base.errors import InvalidInput
from deadhead.base.text import counted
from deadhead.kube.manifests import Manifest, extract_manifests

INDEX_FILE = "manifest.json"
SUFFIXES = (".yaml", ".yml", ".json")
STANDARD_INPUT = Path("-")
UNKNOWN_ENTRY_FILE = ""
"""Stands for the Jsonnet file of the manifests that no index lists."""

ManifestsByEntryFile = dict[str, list[Manifest]]
"""Manifests, by the Jsonnet file that an index gives as their origin."""


def read_manifests(path: Path) -> list[Manifest]:
    """Read all manifests of a file, a folder or standard input, whatever environment they belong to."""
    return all_manifests(read_export(path))


def all_manifests(export: ManifestsByEntryFile) -> list[Manifest]:
    return list(chain.from_iterable(export.values()))


def read_export(path: Path) -> ManifestsByEntryFile:
    """Read a file, a folder or standard input, and keep each manifest's origin where an index gives it."""
    if path == STANDARD_INPUT:
        # One byte more than the limit lets `read_bytes` see that the input is too large.
        content = sys.stdin.buffer.read(MAX_BYTES + 1)
        return {UNKNOWN_ENTRY_FILE: extract_manifests(read_bytes(content, "standard input"))}
    if not path.is_dir():
        return {UNKNOWN_ENTRY_FILE: extract_manifests(read_file(path))}
    try:
        return _read_folder(path)
    except OSError as error:
        raise InvalidInput(f"cannot read {error.filename}: {error.strerror}") from None


def _read_folder(folder: Path) -> ManifestsByEntryFile:
    files = set(_walk(folder, visited=set()))

    # Any subfolder may be an export with an index of its own.
    index_files = set()
    entry_files: dict[Path, str] = {}
    for file in files:
        index = _read_index(file) if file.name == INDEX_FILE else None
        if index is not None:
            index_files.add(file)
            entry_files |= {file.parent / name: entry_file for name, entry_file in index.items()}

    files.update(_hidden_files_among(entry_files, folder))
    missing = sorted(entry_files.keys() - files)
    if missing:
        problem = f"{INDEX_FILE} lists {counted(len(missing), 'file')} that the folder lacks, such as {missing[0]}"
        raise _incomplete_export(problem)

    manifest_files = [file for file in files - index_files if file.suffix.lower() in SUFFIXES or file in entry_files]
    return _read_files(sorted(manifest_files), entry_files, folder)


def _read_files(files: list[Path], entry_files: dict[Path, str], folder: Path) -> ManifestsByEntryFile:
    """Read a folder's manifest files. Their size is limited on disk, and again once YAML's aliases are expanded."""
    too_large = InvalidInput(f"the manifests in {folder} are larger than the limit of {MAX_BYTES // 2**20} MiB")
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise too_large

    export: ManifestsByEntryFile = {}
    expanded_bytes = 0
    for file in files:
        documents = read_file(file)
        expanded_bytes += sum(len(orjson.dumps(document.value)) for document in documents)
        if expanded_bytes > MAX_BYTES:
            raise too_large
        manifests = extract_manifests(documents)
        if not manifests and file in entry_files:
            raise _incomplete_export(f"{INDEX_FILE} lists {file}, which holds no object")
        entry_file = entry_files.get(file, UNKNOWN_ENTRY_FILE)
        export.setdefault(entry_file, []).extend(manifests)
    return export


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the files below a folder, except for names that start with a dot.

    Links are followed and whatever cannot be read raises, since a file that is skipped would have its object pruned.
    """
    real_path = folder.resolve()
    if real_path in visited:
        return
    visited.add(real_path)
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not entry.name.startswith(".")]
    for entry in entries:
        if entry.is_symlink():
            entry.stat()  # This raises for a dangling link, which is neither a folder nor a file.
        if entry.is_dir():
            yield from _walk(Path(entry.path), visited)
        elif entry.is_file():
            yield Path(entry.path)


def _hidden_files_among(listed_files: Iterable[Path], folder: Path) -> Iterator[Path]:
    """Yield the files that an index lists and `_walk` has skipped for a dot. Otherwise their objects would be pruned.

    An index cannot bring in a file from outside the folder.
    """
    for file in listed_files:
        if not file.is_relative_to(folder):
            continue
        names = file.relative_to(folder).parts
        is_hidden = any(name.startswith(".") for name in names)
        if is_hidden and ".." not in names and file.exists():
            yield file


def _read_index(file: Path) -> dict[str, str] | None:
    """Read an export's index. Return None if the file only has the name of one, as a manifest may."""
    match read_file(file):
        case []:
            raise _incomplete_export(f"{file} is empty")
        case [Document(dict() as content)]:
            if "kind" not in content and all(isinstance(value, str) for value in content.values()):
                return content
    return None


def _incomplete_export(problem: str) -> InvalidInput:
    return InvalidInput(f"the export is incomplete: {problem}; export or copy it again, or mend {INDEX_FILE}")
