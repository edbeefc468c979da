"""What a server-side apply would change, worked out here so that a dry run makes no write request.

An object is flattened into leaves whose paths are spelled as in managedFields. Those say how the items of
each list are told apart, which leaves would go because we set them last time, and whose the others are.
"""

import difflib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import yaml

from deadhead.features.tanka.ownership import LAST_APPLIED, entries, fields_of, is_ours, is_server_side, our_fields
from deadhead.fleet.backups import is_secret
from deadhead.kube.objects import Obj, annotations

MASK = "***"

Path = tuple[str, ...]

_LAST_APPLIED = ("f:metadata", "f:annotations", f"f:{LAST_APPLIED}")
# All else in a Secret is masked, since a misspelt or wrongly indented `stringData` holds its values too.
_SHOWN_OF_A_SECRET = (
    *((f"f:{key}",) for key in ("apiVersion", "kind", "type", "immutable")),
    *(("f:metadata", f"f:{key}") for key in ("name", "namespace", "labels", "finalizers", "ownerReferences")),
)
_AMOUNTS = {"f:limits", "f:requests", "f:hard", "f:capacity"}
_UNITS: dict[str, Decimal] = {"": Decimal(1), "m": Decimal("0.001")} | {
    unit: Decimal(base) ** power
    for base, units in ((1000, "k M G T P E"), (1024, "Ki Mi Gi Ti Pi Ei"))
    for power, unit in enumerate(units.split(), 1)
}


@dataclass
class Diff:
    lines: list[str] = field(default_factory=list)
    """Each starts with `-`, `+` or a space."""
    conflicts: dict[str, list[str]] = field(default_factory=dict)
    """The fields that would change and are someone else's, by manager."""


def diff(manifest: Obj, live: Obj | None) -> Diff:
    if live is None:
        text = yaml.dump(_masked(manifest), Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), allow_unicode=True)
        return Diff([f"+ {line}" for line in text.splitlines()])
    ours = our_fields(live)
    everyone = fields_of([*entries(live), {"fieldsV1": ours}])
    applied = fields_of(filter(is_server_side, entries(live)))
    others = [(each.get("manager", ""), each.get("fieldsV1") or {}) for each in entries(live) if not is_ours(each)]
    before, after, last = (dict(_leaves(each, everyone)) for each in (live, manifest, _last_applied(live)))
    found = Diff()
    for path in before | after:
        if path == _LAST_APPLIED or path[0] == "f:status":
            continue
        owners = [manager for manager, fields in others if _owns(fields, path, everyone)]
        if path not in after:
            # kubectl also owns the defaults that the server filled in, and those come back.
            declared = _owns(applied, path, everyone) or path in last or (is_secret(live) and path[0] == "f:data")
            if declared and _owns(ours, path, everyone) and not owners and before[path] not in ({}, []):
                found.lines += _lines(live, path, before, after)
        elif path in before:
            if not _same(path, before[path], after[path]):
                found.lines += _lines(live, path, before, after)
                for manager in owners:
                    found.conflicts.setdefault(manager, []).append(_spelled(path))
        # The server drops some empty values, so one that was applied before is no news.
        elif after[path] or not (after[path] in ({}, []) or path in last or _owns(ours, path, everyone)):
            found.lines += _lines(live, path, before, after)
    return found


def _leaves(value: Any, fields: Obj, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict) and value:
        children = [(f"f:{key}", inner) for key, inner in value.items()]
    elif isinstance(value, list) and value and any(name.startswith(("k:", "v:")) for name in fields):
        keys = {name: json.loads(name[2:]) for name in fields if name.startswith("k:")}
        children = [(_item_name(item, keys), item) for item in value]
    else:
        if value is not None:
            yield path, value
        return
    for name, inner in children:
        yield from _leaves(inner, fields.get(name, {}), (*path, name))


def _item_name(item: Any, keys: dict[str, Obj]) -> str:
    if not keys or not isinstance(item, dict):
        return f"v:{_text(item)}"
    own = {name: item[name] for key in keys.values() for name in key if name in item}
    for wanted in (own, own | {"protocol": "TCP"}):  # The one key field that manifests commonly leave to its default.
        if name := next((name for name, key in keys.items() if key == wanted), None):
            return name
    return f"k:{_text(own)}"


def _owns(fields: Obj, path: Path, everyone: Obj) -> bool:
    for name in path:
        if name not in fields:
            return False
        fields, everyone = fields[name], everyone[name]
        if not everyone:  # Owned as a whole, like a selector.
            return True
    return True


def _last_applied(live: Obj) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(annotations(live).get(LAST_APPLIED, "null"))
    return None


def _same(path: Path, before: Any, after: Any) -> bool:
    if _AMOUNTS.intersection(path[-2:-1]) and (amount := _amount(before)) is not None:
        return amount == _amount(after)
    return _text(before) == _text(after)


def _amount(quantity: object) -> Decimal | None:
    """The server respells quantities: 0.5 becomes 500m."""
    found = re.fullmatch(r"(\d{1,30}(?:\.\d{0,30})?)([A-Za-z]*)", str(quantity))
    return Decimal(found[1]) * _UNITS[found[2]] if found and found[2] in _UNITS else None


def _lines(obj: Obj, path: Path, before: dict[Path, Any], after: dict[Path, Any]) -> list[str]:
    sides = [(sign, leaves[path]) for sign, leaves in (("-", before), ("+", after)) if path in leaves]
    if _is_hidden(obj, path):
        return [f"{sign} {_spelled(path)}: {MASK}" for sign, _ in sides]
    if all(isinstance(value, str) for _, value in sides) and any("\n" in value for _, value in sides):
        old, new = (str(side[path]).split("\n") if path in side else [] for side in (before, after))
        hunks = list(difflib.unified_diff(old, new, n=2))[2:]
        return [f"  {_spelled(path)}:", *("    …" if line[0] == "@" else f"{line[0]}   {line[1:]}" for line in hunks)]
    return [f"{sign} {_spelled(path)}: {_text(value)}" for sign, value in sides]


def _spelled(path: Path) -> str:
    """`spec.containers[name=app].image`."""

    def spell(name: str) -> str:
        if name.startswith("k:"):
            return f"[{','.join(f'{key}={value}' for key, value in json.loads(name[2:]).items())}]"
        return f".{name[2:]}" if name.startswith("f:") else "[]"

    return "".join(map(spell, path)).removeprefix(".")


def _text(value: object) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def _is_hidden(obj: Obj, path: Path) -> bool:
    shown = any(path[: len(part)] == part for part in _SHOWN_OF_A_SECRET)
    return path == _LAST_APPLIED or (is_secret(obj) and not shown)


def _masked(manifest: Obj) -> Obj:
    def mask(value: Any, path: Path) -> Any:
        if isinstance(value, dict):
            return {key: mask(inner, (*path, f"f:{key}")) for key, inner in value.items()}
        return MASK if _is_hidden(manifest, path) else value

    return {key: mask(value, (f"f:{key}",)) for key, value in manifest.items()}
