"""Finds the Kubernetes objects in documents: at the top, in Lists, and in the maps and arrays that Jsonnet makes.

Anything that is neither an object nor a container of objects is an error. Skipping it would be dangerous, because an
object that is missing from an environment's manifests is pruned.

A message names a file, a line and a path, but never a value, which could be a Secret's.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from deadhead.base.documents import Document
from deadhead.base.errors import InvalidInput
from deadhead.base.text import shorten
from deadhead.kube.objects import Obj, describe, dig, type_of

_KSONNET_MARKER = "__ksonnet"
"""The ksonnet library adds this key, which holds no object, to the maps that it makes."""


@dataclass(frozen=True)
class Manifest:
    """An object that a user has supplied, with its place in the input.

    `extract_manifests` makes it, after basic checks.
    """

    obj: Obj
    position: str
    """The document's `file:line`, followed by the path inside the document if the object is nested."""

    def refusal(self, problem: str) -> InvalidInput:
        """Make an error about this manifest. `problem` continues a sentence whose subject is the object."""
        return InvalidInput(f"{shorten(self.position, 500)}: {shorten(describe(self.obj), 400)} {problem}")


def encode_manifests(manifests: object) -> bytes:
    """Return a sender's list of manifests as JSON. Raise InvalidInput if it is no list, or JSON cannot hold it."""
    if not isinstance(manifests, list):
        raise InvalidInput("manifests: must be a list of objects")
    try:
        return orjson.dumps(manifests)
    except orjson.JSONEncodeError as error:
        raise InvalidInput(f"manifests: not JSON, or nested too deeply: {error}") from None


def extract_manifests(documents: Iterable[Document]) -> list[Manifest]:
    """Return every object in the documents, in order. Raise InvalidInput if they hold anything else."""
    manifests: list[Manifest] = []
    for document in documents:
        manifests += _walk(document.value, document.position, path="")
    return manifests


def object_identity(obj: Obj) -> tuple[str, str, str, str]:
    """Return the group, kind, namespace and name, which identify an object in every version of its API."""
    group, kind = type_of(obj)
    metadata = obj["metadata"]
    return group, kind, metadata.get("namespace") or "", metadata["name"]


def refuse_duplicates(manifests: Iterable[Manifest]) -> None:
    by_identity: dict[tuple[str, ...], Manifest] = {}
    for manifest in manifests:
        first = by_identity.setdefault(object_identity(manifest.obj), manifest)
        if first is not manifest:
            raise manifest.refusal(f"is a duplicate of the one at {first.position}")


def _walk(value: Any, document_position: str, path: str, is_list_item: bool = False) -> Iterator[Manifest]:
    """Yield the objects in `value`, which lies at `path` in its document."""
    position = f"{document_position} at {shorten(path, 200)}" if path else document_position
    if _has_a_type(value):
        if _is_a_kubernetes_list(value):
            for index, item in enumerate(value.get("items") or ()):
                yield from _walk(item, document_position, f"{path}.items[{index}]", is_list_item=True)
        else:
            yield _checked_manifest(value, position)
    elif is_list_item:
        # The `items` of a List must be objects, and cannot be plain maps or arrays.
        raise _not_a_manifest(value, position)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _walk(item, document_position, f"{path}[{index}]")
    elif isinstance(value, dict):
        # In Jsonnet, a null switches an object off.
        children = {key: child for key, child in value.items() if child is not None and key != _KSONNET_MARKER}
        # A map with a scalar in it is most likely an object that lacks its type, so the error points at the map.
        if not all(isinstance(child, dict | list) for child in children.values()):
            raise _not_a_manifest(value, position)
        for key, child in children.items():
            yield from _walk(child, document_position, f"{path}.{key}")
    else:
        raise _not_a_manifest(value, position)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _has_a_type(value: object) -> bool:
    return _is_text(dig(value, "apiVersion")) and _is_text(dig(value, "kind"))


def _is_a_kubernetes_list(obj: Obj) -> bool:
    """Tell whether something with a kind only wraps other objects, as a List or a ConfigMapList does."""
    items = obj.get("items")
    if not isinstance(items, list):
        return items is None and obj["kind"] == "List"
    if obj["kind"] == "List" or not dig(obj, "metadata", "name"):
        return True
    # A named object may have a field of its own that is called `items`, and must not vanish because of that.
    return bool(items) and all(_has_a_type(item) for item in items)


def _not_a_manifest(value: object, position: str) -> InvalidInput:
    missing_keys = [f"`{key}`" for key in ("apiVersion", "kind") if not _is_text(dig(value, key))]
    return InvalidInput(f"{position}: not a Kubernetes manifest: it needs {' and '.join(missing_keys)} as text")


def _checked_manifest(obj: Obj, position: str) -> Manifest:
    if not _is_text(dig(obj, "metadata", "name")):
        hint = "; an object with only generateName cannot be applied" if dig(obj, "metadata", "generateName") else ""
        raise InvalidInput(f"{position}: {obj['kind']:.80} needs metadata.name as text{hint}")
    if not isinstance(obj["metadata"].get("namespace"), str | None):
        raise InvalidInput(f"{position}: {obj['kind']:.80} needs metadata.namespace as text: quote it")
    manifest = Manifest(obj, position)
    _check_name_and_namespace(manifest)
    _check_text_maps(manifest)
    return manifest


def _check_name_and_namespace(manifest: Manifest) -> None:
    """Refuse a name or namespace that cannot be one segment of a URL, or that has an invisible character."""
    for field in ("name", "namespace"):
        value = manifest.obj["metadata"].get(field) or ""
        if value in (".", "..") or "/" in value or value != value.strip() or not value.isprintable():
            raise manifest.refusal(
                f"has a metadata.{field} that no cluster accepts: look for a slash, or a stray character"
            )


def _check_text_maps(manifest: Manifest) -> None:
    """Refuse labels, annotations and a Secret's data unless their values are text. YAML easily makes them numbers."""
    obj = manifest.obj
    maps_by_path = {f"metadata.{field}": obj["metadata"].get(field) for field in ("labels", "annotations")}
    if (obj["apiVersion"], obj["kind"]) == ("v1", "Secret"):
        maps_by_path |= {field: obj.get(field) for field in ("data", "stringData")}
    for path, entries in maps_by_path.items():
        if entries is None:
            continue
        if not isinstance(entries, dict):
            raise manifest.refusal(f"needs {path} as a mapping")
        for key, value in entries.items():
            if not isinstance(value, str):
                raise manifest.refusal(f"needs the value of {path}.{key:.80} as text: quote it")
