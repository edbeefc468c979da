"""Reads what `tk export`, `tk show` and `tk eval` write, and picks one environment from it."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import orjson

from deadhead.base.documents import MAX_BYTES, Document, read_bytes, read_file
from deadhead.base.errors import InvalidInput
from deadhead.base.text import counted
from deadhead.features.tanka.environment import Environment, entry_of, read_static
from deadhead.features.tanka.request import LABEL, desired_state, is_environment
from deadhead.kube.manifests import Manifest, extract
from deadhead.kube.objects import Obj, labels
from deadhead.schema.fields import nearest

INDEX = "manifest.json"
SUFFIXES = (".yaml", ".yml", ".json")
STANDARD_INPUT = Path("-")


@dataclass(frozen=True)
class Source:
    label: str
    objects: list[Obj]
    environment: Environment | None


_Rendered = dict[str, list[Manifest]]
"""By the Jsonnet file that an export's index gives as their origin; blank if there is none."""


def load(path: Path, env: Path | None = None, name: str | None = None) -> Source:
    """`env` is the environment's folder, and `name` tells inline environments apart."""
    rendered = _read(path)
    manifests = list(chain(*rendered.values()))
    if env is None or not manifests:
        return Source(*desired_state(manifests), None)
    folder, entry = entry_of(env)
    if (spec_file := folder / "spec.json").exists():
        environment = read_static(spec_file, entry)
        if name not in (None, environment.name):
            raise InvalidInput(f"the environment in {env} is named {environment.name}, not {name}")
    elif any(is_environment(each.obj) for each in manifests):
        environment, rendered = _inline(manifests, entry, name)
    elif name:
        # The spec is in Jsonnet, so the label can only pick from what Tanka has rendered already.
        environment = Environment.of({}, name, entry, name)
        return Source(*desired_state(_belonging(rendered, environment)), environment)
    else:
        raise InvalidInput(f"{env} has no spec.json; if its environment is inline, give its name with --name")
    if not environment.spec.inject_labels:
        raise InvalidInput(f"{environment.name} does not set spec.injectLabels, and needs it to tell its objects apart")
    chosen = [Manifest(environment.render(each.obj), each.position) for each in _belonging(rendered, environment)]
    return Source(*desired_state(chosen), environment)


def _inline(manifests: list[Manifest], entry: str, name: str | None) -> tuple[Environment, _Rendered]:
    """`tk eval` shows an inline environment as an object, with the manifests under `data`."""
    for stray in (each for each in manifests if not is_environment(each.obj)):
        raise stray.refusal("is outside the `data` of any environment")
    names = [each.obj["metadata"]["name"] for each in manifests]
    chosen = [each for each, its in zip(manifests, names, strict=True) if name in (None, its)]
    if not chosen:
        raise InvalidInput(f"no environment is named {name} ({nearest(name or '', names)})")
    if len(chosen) > 1:
        raise InvalidInput(f"{len(chosen)} environments are mixed; choose one with --name: {', '.join(names[:10])}")
    obj, position = chosen[0].obj, chosen[0].position
    inside = extract([Document({"data": obj.get("data") or {}}, position)])
    return Environment.of(obj, obj["metadata"]["name"], entry, position), {"": inside}


def _belonging(rendered: _Rendered, environment: Environment) -> list[Manifest]:
    """Leaves out what belongs to another environment. Where that cannot be told, nothing is guessed."""
    mixed = len(rendered.keys() - {""}) > 1
    foreign = any(labels(each.obj).get(LABEL) not in (None, environment.label) for each in chain(*rendered.values()))
    chosen = []
    for entry, manifests in rendered.items():
        for manifest in manifests:
            label = labels(manifest.obj).get(LABEL)
            if label is None and (foreign or mixed) and not entry:
                raise manifest.refusal(f"has no {LABEL} label, and stands among objects of other environments")
            if label == environment.label or (label is None and entry in ("", environment.entry)):
                chosen.append(manifest)
    if any(rendered.values()) and not chosen:
        raise InvalidInput(f"none of the objects belongs to {environment.name}, whose label is {environment.label}")
    return chosen


def _read(path: Path) -> _Rendered:
    if path == STANDARD_INPUT:
        return {"": extract(read_bytes(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input"))}
    if not path.is_dir():
        return {"": extract(read_file(path))}
    try:
        return _read_folder(path)
    except OSError as error:
        raise InvalidInput(f"cannot read {error.filename}: {error.strerror}") from None


def _read_folder(folder: Path) -> _Rendered:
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
    rendered: _Rendered = {}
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
    return list(chain(*_read(path).values()))
