"""Works with field sets, in the format that an object's managedFields use (`fieldsV1`).

A field set is a tree of mappings, whose keys name the parts of an object:

    f:spec            the key `spec` of a mapping
    k:{"name":"app"}  the item of a list that has these values in its key fields
    v:"text"          the item of a list that has this value
    .                 the enclosing item itself

A field whose set is empty is owned as a whole. A path is a tuple of such names. A leaf is a value that a path cannot
enter: a scalar, something empty, or a list whose items the field set does not tell apart.

The objects' schemas are not at hand, so a field set also serves to tell which lists have keys, and what those are.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from deadhead.kube.objects import Obj

FieldSet = Obj
FieldPath = tuple[str, ...]


def children(value: Any, fields: FieldSet) -> dict[str, Any] | None:
    """Return the parts of a mapping or a list, by their names in a field set.

    Return None for a scalar, and for a list whose items `fields` does not tell apart.
    """
    if isinstance(value, dict):
        return {f"f:{key}": child for key, child in value.items()}
    if isinstance(value, list) and any(name.startswith(("k:", "v:")) for name in fields):
        known_keys = {name: json.loads(name.removeprefix("k:")) for name in fields if name.startswith("k:")}
        return {_item_name(item, known_keys): item for item in value}
    return None


def leaves(value: Any, fields: FieldSet, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yield the path and the value of each leaf of `value` that is not null."""
    named_children = children(value, fields)
    if named_children:
        for name, child in named_children.items():
            yield from leaves(child, fields.get(name, {}), (*path, name))
    elif value is not None:
        yield path, value


def owns(fields: FieldSet, path: FieldPath, all_fields: FieldSet) -> bool:
    """Tell whether one manager's `fields` cover `path`. `all_fields` is the union of all managers' sets."""
    for name in path:
        if name not in fields:
            return False
        # If no manager owns anything inside this field, it is owned as a whole, like a selector.
        if all_fields.get(name) == {}:
            return True
        fields = fields[name]
        all_fields = all_fields.get(name, {})
    return True


def union(field_sets: Iterable[FieldSet]) -> FieldSet:
    """Merge field sets into a new one, which shares no mapping with them."""

    def add(target: FieldSet, fields: FieldSet) -> None:
        for name, child_fields in fields.items():
            add(target.setdefault(name, {}), child_fields)

    merged: FieldSet = {}
    for fields in field_sets:
        add(merged, fields)
    return merged


def field_set_of(path: FieldPath) -> FieldSet:
    """Return the field set that holds just one path."""
    fields: FieldSet = {}
    for name in reversed(path):
        fields = {name: fields}
    return fields


def without_path(fields: FieldSet, path: FieldPath) -> FieldSet:
    """Return `fields` without `path`. A parent that this leaves empty goes too, or it would be owned as a whole."""
    first_name = path[0]
    rest = path[1:]
    remaining = {name: child_fields for name, child_fields in fields.items() if name != first_name}
    if rest and first_name in fields:
        remaining_inside = without_path(fields[first_name], rest)
        if remaining_inside:
            remaining[first_name] = remaining_inside
    return remaining


def fields_set_by(manifest: Any, fields: FieldSet) -> FieldSet:
    """Return the part of `fields` that `manifest` sets."""
    named_children = children(manifest, fields) or {}
    return {
        name: fields_set_by(named_children.get(name), child_fields)
        for name, child_fields in fields.items()
        if name in named_children or name == "."
    }


def format_path(path: FieldPath) -> str:
    """Spell a path for people, as in `spec.containers[name=app].image`."""
    return "".join(map(_format_name, path)).removeprefix(".")


def canonical_json(value: object) -> str:
    """Return compact JSON with sorted keys, which is how a field set spells a key or a value."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def _format_name(name: str) -> str:
    if name.startswith("f:"):
        return f".{name.removeprefix('f:')}"
    if name.startswith("k:"):
        item_key = json.loads(name.removeprefix("k:"))
        pairs = ",".join(f"{field}={value}" for field, value in item_key.items())
        return f"[{pairs}]"
    return "[]"


def _item_name(item: Any, known_keys: dict[str, Obj]) -> str:
    """Name an item of a list. `known_keys` has the name and the parsed key of each item that some manager owns."""
    if not known_keys or not isinstance(item, dict):
        return f"v:{canonical_json(item)}"
    key_fields = (field for known_key in known_keys.values() for field in known_key)
    item_key = {field: item[field] for field in key_fields if item.get(field) is not None}
    # A port's protocol is the one key field that manifests commonly leave to its default.
    for candidate in (item_key, item_key | {"protocol": "TCP"}):
        for name, known_key in known_keys.items():
            if known_key == candidate:
                return name
    return f"k:{canonical_json(item_key)}"
