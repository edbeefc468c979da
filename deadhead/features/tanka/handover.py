"""Makes a server-side apply do what kubectl's client-side one would, by first handing it the fields that must go.

An apply removes only what its own manager has set. kubectl also removes what it has applied client-side, what the
manifest sets to null, and the other members of a union such as a Deployment's `strategy`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from deadhead.features.tanka.fields import Path, children, leaves, owns, set_of, spelled, union, without
from deadhead.features.tanka.ownership import MANAGER, fields_of, is_client_side, is_ours, our_fields
from deadhead.kube.objects import Obj, group_of
from deadhead.kube.provenance import managed_fields

Conflicts = dict[str, list[str]]
"""Fields by their manager."""


@dataclass
class Handover:
    manifest: Obj
    """What to apply."""
    managed_fields: list[Obj] | None = None
    """What to store before that, if anything."""
    emptied: Obj = field(default_factory=dict)
    """A merge patch that goes with them."""
    conflicts: Conflicts = field(default_factory=dict)
    """What the manifest sets to null, and is someone else's. `managed_fields` takes it from them."""


def handover(manifest: Obj, live: Obj | None) -> Handover:
    found = Handover(_without_nulls(manifest))
    if not live or not (entries := managed_fields(live)):
        return found
    everyone, fields = fields_of(entries), our_fields(live)
    ours = sorted(filter(is_ours, entries), key=is_client_side)
    others = [dict(entry) for entry in entries if not is_ours(entry)]
    body = {key: value for key, value in manifest.items() if key not in ("metadata", "status")}
    for path, nulled, beside_a_change in _unwanted(body, live, everyone, (), _is_built_in(manifest)):
        owners = [entry for entry in others if owns(entry.get("fieldsV1") or {}, path, everyone)]
        if owners and nulled:
            for entry in owners:
                found.conflicts.setdefault(entry.get("manager", ""), []).append(spelled(path))
                entry["fieldsV1"] = without(entry["fieldsV1"], path)
        # What nobody owns is a default, and would come back unless something beside it changes.
        if nulled if owners else beside_a_change:
            fields = union([fields, set_of(path)])
    first = ours[0] if ours else {"apiVersion": manifest["apiVersion"], "fieldsType": "FieldsV1"}
    merged = first | {"manager": MANAGER, "operation": "Apply", "fieldsV1": fields}
    if not _is_built_in(manifest):
        found.emptied = _emptied(_without_nulls(body), live, fields, fields_of(others))
    if found.conflicts or found.emptied or (fields and ours != [merged]):
        found.managed_fields = [merged, *others]
    return found


def applied_here(handed: Handover, live: Obj) -> Obj:
    """What the apply will leave, before defaults. The server cannot be asked about two writes in a row."""
    ours, *others = handed.managed_fields or [{}]
    return dict(_merged(live, handed.manifest, fields_of([ours]), fields_of(others)))


def _merged(live: Any, wanted: Any, ours: Obj, theirs: Obj, owned: bool = False) -> Any:
    fields = union([ours, theirs])
    old, new = children(live, fields), children(wanted, fields)
    if old is None or new is None or (owned and not fields):
        return wanted
    merged = dict(new)
    for name, value in old.items():
        inner = ours.get(name, {}), theirs.get(name, {}), name in fields
        if name in new:
            merged[name] = _merged(value, new[name], *inner)
        elif name not in ours or (name in theirs and not (ours[name] and isinstance(value, dict | list))):
            merged[name] = value
        elif name in theirs and isinstance(value, dict | list):
            merged[name] = value if name.startswith("k:") else _merged(value, type(value)(), *inner)
    return {name[2:]: each for name, each in merged.items()} if isinstance(wanted, dict) else list(merged.values())


def _unwanted(wanted: Any, live: Any, fields: Obj, path: Path, unions: bool) -> Iterator[tuple[Path, bool, bool]]:
    """The leaves that kubectl would remove: whether each is null itself, and whether a scalar beside it changes."""
    old, new = children(live, fields) or {}, children(wanted, fields) or {}
    changing = any(
        each is not None and (name not in old or (not isinstance(each, dict | list) and each != old[name]))
        for name, each in new.items()
    )
    one_of = unions and (path == ("f:spec", "f:strategy") or path[-2:-1] == ("f:volumes",))
    for name, value in old.items():
        if new.get(name) is not None:
            yield from _unwanted(new[name], value, fields.get(name, {}), (*path, name), unions)
        elif name in new or one_of:
            for leaf, _ in leaves(value, fields.get(name, {}), (*path, name)):
                yield leaf, name in new and not isinstance(value, dict), changing


def _emptied(wanted: Obj, live: Obj, ours: Obj, theirs: Obj) -> Obj:
    """Where an apply takes the last item out of a custom resource's mapping or list, it leaves a null."""
    patch: Obj = {}
    for key, value in wanted.items():
        old, mine, shared = live.get(key), ours.get(f"f:{key}"), theirs.get(f"f:{key}")
        if not (old and mine) or type(old) is not type(value):
            continue
        if isinstance(value, dict) and value:
            patch |= {key: inner} if (inner := _emptied(value, old, mine, shared or {})) else {}
        elif not value and shared is None:
            patch[key] = {each: None for each in old if f"f:{each}" in mine} if isinstance(old, dict) else value
    return patch


def _is_built_in(manifest: Obj) -> bool:
    return "." not in group_of(manifest["apiVersion"])


def _without_nulls(value: Any) -> Any:
    """The server would read a null as a zero: a quota of no pods."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
