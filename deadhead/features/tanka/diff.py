"""What an apply changes, as lines for a person.

`changes` compares an object with the server's answer. `diff` is the guess for an account that may not ask: by the
managedFields, it works out which leaves would go because we set them last time, and whose the others are.
"""

import difflib
import math
from dataclasses import dataclass, field
from typing import Any

import yaml

from deadhead.features.tanka.fields import Path, as_text, leaves, owns, spelled
from deadhead.features.tanka.ownership import fields_of, is_ours, is_server_side, our_fields
from deadhead.kube.objects import Obj, annotations
from deadhead.kube.provenance import LAST_APPLIED, last_applied, managed_fields
from deadhead.kube.secrets import is_secret
from deadhead.kube.sizes import quantity

MASK = "***"

_LAST_APPLIED = ("f:metadata", "f:annotations", f"f:{LAST_APPLIED}")
# All else in a Secret is masked, since a misspelt or wrongly indented `stringData` holds its values too.
_SHOWN_OF_A_SECRET = (
    *((f"f:{key}",) for key in ("apiVersion", "kind", "type", "immutable")),
    *(("f:metadata", f"f:{key}") for key in ("name", "namespace", "labels", "finalizers", "ownerReferences")),
)
_AMOUNTS = {"f:limits", "f:requests", "f:hard", "f:capacity"}


@dataclass
class Diff:
    lines: list[str] = field(default_factory=list)
    """Each starts with `-`, `+` or a space."""
    conflicts: dict[str, list[str]] = field(default_factory=dict)
    """The fields that would change and are someone else's, by manager."""


def changes(live: Obj, applied: Obj) -> list[str]:
    old, new = _content(live), _content(applied)
    if old == new:
        return []
    fields = fields_of([*managed_fields(live), *managed_fields(applied)])
    before, after = dict(leaves(old, fields)), dict(leaves(new, fields))
    differing = [path for path in before | after if as_text(before.get(path)) != as_text(after.get(path))]
    lines = [line for path in differing for line in _lines(live, path, before, after)]
    return lines or ["  the items of a list change their order"]


def _content(obj: Obj) -> Obj:
    """Without what changes by the mere writing."""
    metadata = {
        key: each for key, each in obj["metadata"].items() if key in ("labels", "finalizers", "ownerReferences")
    }
    metadata["annotations"] = {key: each for key, each in annotations(obj).items() if key != LAST_APPLIED}
    rest = {key: each for key, each in obj.items() if key not in ("metadata", "status")}
    return rest | {
        "metadata": {key: each for key, each in metadata.items() if each} | {"name": obj["metadata"]["name"]}
    }


def diff(manifest: Obj, live: Obj | None) -> Diff:
    if live is None:
        text = yaml.dump(_masked(manifest), Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), allow_unicode=True)
        return Diff([f"+ {line}" for line in text.splitlines()])
    ours = our_fields(live)
    everyone = fields_of([*managed_fields(live), {"fieldsV1": ours}])
    applied = fields_of(filter(is_server_side, managed_fields(live)))
    others = [
        (each.get("manager", ""), each.get("fieldsV1") or {}) for each in managed_fields(live) if not is_ours(each)
    ]
    before, after, last = (dict(leaves(each, everyone)) for each in (live, manifest, last_applied(live)))
    found = Diff()
    for path in before | after:
        if path == _LAST_APPLIED or path[0] == "f:status":
            continue
        owners = [manager for manager, fields in others if owns(fields, path, everyone)]
        if path not in after:
            # kubectl also owns the defaults that the server filled in, and those come back.
            declared = owns(applied, path, everyone) or path in last or (is_secret(live) and path[0] == "f:data")
            if declared and owns(ours, path, everyone) and not owners and before[path] not in ({}, []):
                found.lines += _lines(live, path, before, after)
        elif path in before:
            if not _same(path, before[path], after[path]):
                found.lines += _lines(live, path, before, after)
                for manager in owners:
                    found.conflicts.setdefault(manager, []).append(spelled(path))
        # The server drops some empty values, so one that was applied before is no news.
        elif after[path] or not (after[path] in ({}, []) or path in last or owns(ours, path, everyone)):
            found.lines += _lines(live, path, before, after)
    return found


def _same(path: Path, before: Any, after: Any) -> bool:
    """The server respells quantities: 0.5 becomes 500m."""
    if _AMOUNTS.intersection(path[-2:-1]) and (amount := quantity(before)):
        return math.isclose(amount, quantity(after), rel_tol=1e-14)
    return as_text(before) == as_text(after)


def _lines(obj: Obj, path: Path, before: dict[Path, Any], after: dict[Path, Any]) -> list[str]:
    sides = [(sign, side[path]) for sign, side in (("-", before), ("+", after)) if path in side]
    if _is_hidden(obj, path):
        return [f"{sign} {spelled(path)}: {MASK}" for sign, _ in sides]
    if all(isinstance(value, str) for _, value in sides) and any("\n" in value for _, value in sides):
        old, new = (str(side[path]).split("\n") if path in side else [] for side in (before, after))
        hunks = list(difflib.unified_diff(old, new, n=2))[2:]
        return [f"  {spelled(path)}:", *("    …" if line[0] == "@" else f"{line[0]}   {line[1:]}" for line in hunks)]
    return [f"{sign} {spelled(path)}: {as_text(value)}" for sign, value in sides]


def _is_hidden(obj: Obj, path: Path) -> bool:
    shown = any(path[: len(part)] == part for part in _SHOWN_OF_A_SECRET)
    return path == _LAST_APPLIED or (is_secret(obj) and not shown)


def _masked(manifest: Obj) -> Obj:
    def mask(value: Any, path: Path) -> Any:
        if isinstance(value, dict):
            return {key: mask(inner, (*path, f"f:{key}")) for key, inner in value.items()}
        return MASK if _is_hidden(manifest, path) else value

    return {key: mask(value, (f"f:{key}",)) for key, value in manifest.items()}
