"""Shows what an apply changes, as lines for a person. Each line starts with `-`, `+` or a space.

`diff_lines` compares an object with the server's answer to an apply, so it is exact. `guess_diff` is for an account
that may not ask the server. It works out from the managedFields which leaves would go, because Tanka set them last
time, and which manager owns each leaf that would change.

No line shows a Secret's values, or kubectl's last-applied annotation.
"""

import difflib
import math
from dataclasses import dataclass, field
from typing import Any

import yaml

from deadhead.features.tanka.fields import FieldPath, canonical_json, format_path, leaves, owns
from deadhead.features.tanka.ownership import Conflicts, fields_of, is_server_side, is_tankas, tanka_fields
from deadhead.kube.objects import Obj, annotations
from deadhead.kube.provenance import LAST_APPLIED, last_applied, managed_fields
from deadhead.kube.secrets import is_secret
from deadhead.kube.sizes import parse_quantity

MASK = "***"

_LAST_APPLIED_PATH = ("f:metadata", "f:annotations", f"f:{LAST_APPLIED}")
# All else in a Secret is masked, since a misspelt or wrongly indented `stringData` holds its values too.
_SHOWN_OF_A_SECRET = (
    ("f:apiVersion",),
    ("f:kind",),
    ("f:type",),
    ("f:immutable",),
    ("f:metadata", "f:name"),
    ("f:metadata", "f:namespace"),
    ("f:metadata", "f:labels"),
    ("f:metadata", "f:finalizers"),
    ("f:metadata", "f:ownerReferences"),
)
_QUANTITY_MAPS = {"f:limits", "f:requests", "f:hard", "f:capacity"}
"""The values of these mappings are quantities, such as `500m` or `1Gi`."""

Leaves = dict[FieldPath, Any]
"""The value of each leaf of an object."""


@dataclass
class GuessedDiff:
    """What an apply would probably change. `guess_diff` makes it, for a dry run."""

    lines: list[str] = field(default_factory=list)
    conflicts: Conflicts = field(default_factory=dict)
    """The fields that would change and that another manager owns."""


def diff_lines(live: Obj, applied: Obj) -> list[str]:
    """Compare an object before and after an apply. No lines means that the apply changes nothing."""
    old_content = _comparable_content(live)
    new_content = _comparable_content(applied)
    if old_content == new_content:
        return []

    all_fields = fields_of([*managed_fields(live), *managed_fields(applied)])
    before = dict(leaves(old_content, all_fields))
    after = dict(leaves(new_content, all_fields))
    lines = []
    for path in before | after:
        if canonical_json(before.get(path)) != canonical_json(after.get(path)):
            lines += _leaf_lines(live, path, before, after)
    # A path names a list's item by its key, so it does not show the item's position.
    return lines or ["  the items of a list change their order"]


def guess_diff(manifest: Obj, live: Obj | None) -> GuessedDiff:
    """Work out what applying `manifest` would change, without asking the server."""
    if live is None:
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        text = yaml.dump(_masked(manifest), Dumper=dumper, allow_unicode=True)
        return GuessedDiff([f"+ {line}" for line in text.splitlines()])

    history = _ApplyHistory(live)
    before = dict(leaves(live, history.all_fields))
    after = dict(leaves(manifest, history.all_fields))
    guess = GuessedDiff()
    for path in before | after:
        if path == _LAST_APPLIED_PATH or path[0] == "f:status":
            continue
        if path not in after:
            changes = history.would_remove(path, before[path])
        elif path not in before:
            changes = history.would_add(path, after[path])
        else:
            changes = not _is_same_value(path, before[path], after[path])
            if changes:
                for manager in history.other_managers_of(path):
                    guess.conflicts.setdefault(manager, []).append(format_path(path))
        if changes:
            guess.lines += _leaf_lines(live, path, before, after)
    return guess


class _ApplyHistory:
    """Who has set each field of a live object, by its managedFields and its last-applied annotation."""

    def __init__(self, live: Obj) -> None:
        entries = managed_fields(live)
        self._is_secret = is_secret(live)
        self._tanka_fields = tanka_fields(live)
        self.all_fields = fields_of([*entries, {"fieldsV1": self._tanka_fields}])
        self._server_side_fields = fields_of(filter(is_server_side, entries))
        self._other_entries = [entry for entry in entries if not is_tankas(entry)]
        self._last_applied = dict(leaves(last_applied(live), self.all_fields))

    def other_managers_of(self, path: FieldPath) -> list[str]:
        return [
            entry.get("manager", "")
            for entry in self._other_entries
            if owns(entry.get("fieldsV1") or {}, path, self.all_fields)
        ]

    def would_remove(self, path: FieldPath, live_value: Any) -> bool:
        """Tell whether an apply removes a leaf that the manifest lacks."""
        # kubectl also owns the defaults that the server filled in, and those come back. So only a leaf that an earlier
        # manifest declared is removed. A Secret's `data` counts, as the manifest may have had it under `stringData`.
        was_declared = (
            owns(self._server_side_fields, path, self.all_fields)
            or path in self._last_applied
            or (self._is_secret and path[0] == "f:data")
        )
        if not was_declared or live_value in ({}, []):
            return False
        return owns(self._tanka_fields, path, self.all_fields) and not self.other_managers_of(path)

    def would_add(self, path: FieldPath, value: Any) -> bool:
        """Tell whether an apply adds a leaf that the live object lacks."""
        if value:
            return True
        if value in ({}, []):
            return False
        # The server drops some values such as "", 0 and false. If this one was applied before, it was dropped then.
        was_applied = path in self._last_applied or owns(self._tanka_fields, path, self.all_fields)
        return not was_applied


def _comparable_content(obj: Obj) -> Obj:
    """Return an object without its status, and without the metadata that changes by the mere writing."""
    compared_keys = ("labels", "finalizers", "ownerReferences")
    metadata = {key: value for key, value in obj["metadata"].items() if key in compared_keys and value}
    own_annotations = {key: value for key, value in annotations(obj).items() if key != LAST_APPLIED}
    if own_annotations:
        metadata["annotations"] = own_annotations
    # The name keeps the metadata from being empty, which would make it a leaf.
    metadata["name"] = obj["metadata"]["name"]
    body = {key: value for key, value in obj.items() if key not in ("metadata", "status")}
    return body | {"metadata": metadata}


def _is_same_value(path: FieldPath, live_value: Any, wanted_value: Any) -> bool:
    """Compare two values of a leaf. Quantities are compared as numbers, since the server respells 0.5 as 500m."""
    is_quantity = len(path) > 1 and path[-2] in _QUANTITY_MAPS
    if is_quantity and (live_amount := parse_quantity(live_value)):
        return math.isclose(live_amount, parse_quantity(wanted_value), rel_tol=1e-14)
    return canonical_json(live_value) == canonical_json(wanted_value)


def _leaf_lines(obj: Obj, path: FieldPath, before: Leaves, after: Leaves) -> list[str]:
    """Show one changed leaf: a `-` line if it had a value, and a `+` line if it gets one."""
    value_by_sign = {sign: side[path] for sign, side in (("-", before), ("+", after)) if path in side}
    name = format_path(path)
    if _is_masked(obj, path):
        return [f"{sign} {name}: {MASK}" for sign in value_by_sign]

    values = value_by_sign.values()
    if all(isinstance(value, str) for value in values) and any("\n" in value for value in values):
        return [f"  {name}:", *_text_lines(before.get(path), after.get(path))]
    return [f"{sign} {name}: {canonical_json(value)}" for sign, value in value_by_sign.items()]


def _text_lines(old_text: str | None, new_text: str | None) -> list[str]:
    """Compare two texts line by line, with two lines of context. None stands for an absent text."""
    old_lines = [] if old_text is None else old_text.split("\n")
    new_lines = [] if new_text is None else new_text.split("\n")
    # The first two lines of a unified diff name the files.
    hunk_lines = list(difflib.unified_diff(old_lines, new_lines, n=2))[2:]
    lines = []
    for line in hunk_lines:
        sign = line[0]
        is_hunk_header = sign == "@"
        lines.append("    …" if is_hunk_header else f"{sign}   {line[1:]}")
    return lines


def _is_masked(obj: Obj, path: FieldPath) -> bool:
    if path == _LAST_APPLIED_PATH:
        return True
    return is_secret(obj) and not any(path[: len(shown)] == shown for shown in _SHOWN_OF_A_SECRET)


def _masked(manifest: Obj) -> Obj:
    """Return a copy of a manifest with MASK for each value that must not be shown."""

    def mask(value: Any, path: FieldPath) -> Any:
        if isinstance(value, dict):
            return {key: mask(child, (*path, f"f:{key}")) for key, child in value.items()}
        return MASK if _is_masked(manifest, path) else value

    return {key: mask(value, (f"f:{key}",)) for key, value in manifest.items()}
