"""Finds the Kubernetes objects in documents: in streams, in Lists, and in the maps and arrays that Jsonnet makes.

A message names a file, a line and a path, but never a value, which could be a Secret's.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from deadhead.base.documents import Document
from deadhead.base.errors import InvalidInput
from deadhead.base.text import shorten
from deadhead.kube.objects import Obj, describe, dig, type_of


@dataclass(frozen=True)
class Manifest:
    obj: Obj
    position: str
    """`file:line`, and the path inside that document."""

    def refusal(self, problem: str) -> InvalidInput:
        return InvalidInput(f"{shorten(self.position, 500)}: {shorten(describe(self.obj), 400)} {problem}")


def extract(documents: Iterable[Document]) -> list[Manifest]:
    """Every object, or an error if the documents hold anything else."""
    return [manifest for each in documents for manifest in _walk(each.value, each.position, "")]


def identity(obj: Obj) -> tuple[str, str, str, str]:
    """Group, kind, namespace and name: the same in every version of an API."""
    metadata = obj["metadata"]
    return *type_of(obj), metadata.get("namespace") or "", metadata["name"]


def refuse_duplicates(manifests: Iterable[Manifest]) -> None:
    first: dict[tuple[str, ...], Manifest] = {}
    for manifest in manifests:
        if (earlier := first.setdefault(identity(manifest.obj), manifest)) is not manifest:
            raise manifest.refusal(f"is a duplicate of the one at {earlier.position}")


def _walk(value: Any, document: str, path: str, in_list: bool = False) -> Iterator[Manifest]:
    position = f"{document} at {shorten(path, 200)}" if path else document
    if _has_a_type(value):
        if not _is_a_list(value):
            yield _checked(value, position)
            return
        for index, item in enumerate(value.get("items") or ()):
            yield from _walk(item, document, f"{path}.items[{index}]", in_list=True)
    elif isinstance(value, list) and not in_list:
        for index, item in enumerate(value):
            yield from _walk(item, document, f"{path}[{index}]")
    elif isinstance(value, dict) and not in_list:
        inner = {key: item for key, item in value.items() if item is not None and key != "__ksonnet"}
        if not all(isinstance(item, dict | list) for item in inner.values()):
            raise _not_a_manifest(value, position)
        for key, item in inner.items():
            yield from _walk(item, document, f"{path}.{key}")
    else:
        raise _not_a_manifest(value, position)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _has_a_type(value: object) -> bool:
    return _is_text(dig(value, "apiVersion")) and _is_text(dig(value, "kind"))


def _is_a_list(obj: Obj) -> bool:
    """A named object may have a field called `items`, and must not vanish for it."""
    items, named = obj.get("items"), dig(obj, "metadata", "name")
    if not isinstance(items, list):
        return items is None and obj["kind"] == "List"
    return not named or obj["kind"] == "List" or (bool(items) and all(map(_has_a_type, items)))


def _not_a_manifest(value: object, position: str) -> InvalidInput:
    lacking = " and ".join(f"`{key}`" for key in ("apiVersion", "kind") if not _is_text(dig(value, key)))
    return InvalidInput(f"{position}: not a Kubernetes manifest: it needs {lacking} as text")


def _checked(obj: Obj, position: str) -> Manifest:
    if not _is_text(dig(obj, "metadata", "name")):
        hint = "; an object with only generateName cannot be applied" if dig(obj, "metadata", "generateName") else ""
        raise InvalidInput(f"{position}: {obj['kind']:.80} needs metadata.name as text{hint}")
    metadata = obj["metadata"]
    if not isinstance(metadata.get("namespace"), str | None):
        raise InvalidInput(f"{position}: {obj['kind']:.80} needs metadata.namespace as text: quote it")
    manifest = Manifest(obj, position)
    for field in ("name", "namespace"):
        value = metadata.get(field) or ""
        if value in (".", "..") or "/" in value or value != value.strip() or not value.isprintable():
            raise manifest.refusal(
                f"has a metadata.{field} that no cluster accepts: look for a slash, or a stray character"
            )
    maps = {f"metadata.{field}": metadata.get(field) for field in ("labels", "annotations")}
    if (obj["apiVersion"], obj["kind"]) == ("v1", "Secret"):
        maps |= {field: obj.get(field) for field in ("data", "stringData")}
    for path, entries in maps.items():
        if not isinstance(entries, dict | None):
            raise manifest.refusal(f"needs {path} as a mapping")
        for key, value in (entries or {}).items():
            if not isinstance(value, str):
                raise manifest.refusal(f"needs the value of {path}.{key:.80} as text: quote it")
    return manifest
