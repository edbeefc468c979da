"""An object's fields, spelt as in managedFields: `f:` for a key, and `k:` or `v:` for an item of a list."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from deadhead.kube.objects import Obj

Path = tuple[str, ...]


def children(value: Any, fields: Obj) -> dict[str, Any] | None:
    """By their names. None for a scalar, and for a list whose items `fields` does not tell apart."""
    if isinstance(value, dict):
        return {f"f:{key}": inner for key, inner in value.items()}
    if isinstance(value, list) and any(name.startswith(("k:", "v:")) for name in fields):
        keys = {name: json.loads(name[2:]) for name in fields if name.startswith("k:")}
        return {_item_name(item, keys): item for item in value}
    return None


def leaves(value: Any, fields: Obj, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if named := children(value, fields):
        for name, inner in named.items():
            yield from leaves(inner, fields.get(name, {}), (*path, name))
    elif value is not None:
        yield path, value


def owns(fields: Obj, path: Path, everyone: Obj) -> bool:
    for name in path:
        if name not in fields:
            return False
        if everyone.get(name) == {}:  # Owned as a whole, like a selector.
            return True
        fields, everyone = fields[name], everyone.get(name, {})
    return True


def union(sets: Iterable[Obj]) -> Obj:
    def add(into: Obj, fields: Obj) -> None:
        for name, inner in fields.items():
            add(into.setdefault(name, {}), inner)

    found: Obj = {}
    for each in sets:
        add(found, each)
    return found


def set_of(path: Path) -> Obj:
    return {path[0]: set_of(path[1:])} if path else {}


def without(fields: Obj, path: Path) -> Obj:
    inner = without(fields[path[0]], path[1:]) if path[1:] and path[0] in fields else {}
    return {name: each for name, each in fields.items() if name != path[0]} | ({path[0]: inner} if inner else {})


def declared(fields: Obj, manifest: Any) -> Obj:
    """Those of `fields` that `manifest` sets."""
    named = children(manifest, fields) or {}
    return {name: declared(inner, named.get(name)) for name, inner in fields.items() if name in named or name == "."}


def spelled(path: Path) -> str:
    """`spec.containers[name=app].image`."""

    def spell(name: str) -> str:
        if name.startswith("k:"):
            return f"[{','.join(f'{key}={value}' for key, value in json.loads(name[2:]).items())}]"
        return f".{name[2:]}" if name.startswith("f:") else "[]"

    return "".join(map(spell, path)).removeprefix(".")


def as_text(value: object) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def _item_name(item: Any, keys: dict[str, Obj]) -> str:
    if not keys or not isinstance(item, dict):
        return f"v:{as_text(item)}"
    own = {name: item[name] for key in keys.values() for name in key if item.get(name) is not None}
    for wanted in (own, own | {"protocol": "TCP"}):  # The one key field that manifests commonly leave to its default.
        if name := next((name for name, key in keys.items() if key == wanted), None):
            return name
    return f"k:{as_text(own)}"
