"""Makes a server-side apply leave the object that kubectl's client-side apply would, which is Tanka's default.

A server-side apply removes only the fields that its own manager has set before. kubectl also removes what it has
applied client-side, what the manifest sets to null, and the other members of a union such as a Deployment's `strategy`.

So before the apply, a patch rewrites the object's managedFields to say that Tanka's manager has set those fields too.
That patch is the handover. The apply then removes them, because its manifest lacks them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from deadhead.base.nulls import without_nulls
from deadhead.features.tanka.fields import (
    FieldPath,
    FieldSet,
    children,
    field_set_of,
    format_path,
    leaves,
    owns,
    union,
    without_path,
)
from deadhead.features.tanka.ownership import MANAGER, Conflicts, fields_of, is_client_side, is_tankas, tanka_fields
from deadhead.kube.objects import Obj, group_of
from deadhead.kube.provenance import managed_fields


@dataclass
class Handover:
    """The writes that apply one manifest. `plan_handover` makes it, for the apply and for its dry run."""

    manifest: Obj
    """What to apply: the manifest without its nulls."""
    managed_fields: list[Obj] | None = None
    """The managedFields to store before the apply, with Tanka's entry first. None if the apply alone will do."""
    emptying_patch: Obj = field(default_factory=dict)
    """A merge patch to send with `managed_fields`. It empties the mappings and lists that the manifest has empty."""
    conflicts: Conflicts = field(default_factory=dict)
    """The fields that the manifest sets to null, and that another manager owns. `managed_fields` takes them away."""


class _UnwantedLeaf(NamedTuple):
    """A leaf of the live object that kubectl would remove, though it has not set it."""

    path: FieldPath
    is_set_to_null: bool
    """The manifest has null for this value, or for the list that holds it. A mapping that is null does not count."""
    sibling_changes: bool
    """True if the manifest adds a field, or changes a scalar, beside the field that is removed."""


def plan_handover(manifest: Obj, live: Obj | None) -> Handover:
    """Work out which fields Tanka's manager must take over before `manifest` is applied."""
    # The server would read a null as a zero, such as a quota of no pods.
    handover = Handover(without_nulls(manifest))
    entries = managed_fields(live) if live else []
    if not live or not entries:
        return handover

    all_fields = fields_of(entries)
    our_fields = tanka_fields(live)
    # A server-side entry comes first, if there is one. The others are copied, since they may lose fields.
    our_entries = sorted(filter(is_tankas, entries), key=is_client_side)
    other_entries = [dict(entry) for entry in entries if not is_tankas(entry)]
    body = {key: value for key, value in manifest.items() if key not in ("metadata", "status")}
    is_built_in = _is_built_in(manifest)

    for leaf in _unwanted_leaves(body, live, all_fields, path=(), has_unions=is_built_in):
        owning_entries = [entry for entry in other_entries if owns(entry.get("fieldsV1") or {}, leaf.path, all_fields)]
        # Another manager's field is taken only for an explicit null. A field that no other manager owns may be a
        # default, which would come back unless something beside it changes.
        takes_over = leaf.is_set_to_null if owning_entries else leaf.sibling_changes
        if not takes_over:
            continue
        our_fields = union([our_fields, field_set_of(leaf.path)])
        for entry in owning_entries:
            handover.conflicts.setdefault(entry.get("manager", ""), []).append(format_path(leaf.path))
            entry["fieldsV1"] = without_path(entry["fieldsV1"], leaf.path)

    if not is_built_in:
        handover.emptying_patch = _emptying_patch(without_nulls(body), live, our_fields, fields_of(other_entries))

    # All of Tanka's entries become one, of a server-side apply. Nothing is written if the object already has just that.
    base_entry = our_entries[0] if our_entries else {"apiVersion": manifest["apiVersion"], "fieldsType": "FieldsV1"}
    merged_entry = base_entry | {"manager": MANAGER, "operation": "Apply", "fieldsV1": our_fields}
    our_entries_change = bool(our_fields) and our_entries != [merged_entry]
    if handover.conflicts or handover.emptying_patch or our_entries_change:
        handover.managed_fields = [merged_entry, *other_entries]
    return handover


def simulate_apply(handover: Handover, live: Obj) -> Obj:
    """Return the object that the handover and the apply will leave, before the server's defaults.

    A dry run needs this, because the server cannot be asked about two writes in a row.
    """
    our_entry, *other_entries = handover.managed_fields or [{}]
    return dict(_merge(live, handover.manifest, fields_of([our_entry]), fields_of(other_entries), is_owned=False))


def _merge(live: Any, wanted: Any, our_fields: FieldSet, other_fields: FieldSet, is_owned: bool) -> Any:
    """Merge a wanted value into a live one, as a server-side apply does. `is_owned` says that some manager has it."""
    all_fields = union([our_fields, other_fields])
    live_children = children(live, all_fields)
    wanted_children = children(wanted, all_fields)
    is_owned_as_a_whole = is_owned and not all_fields
    if live_children is None or wanted_children is None or is_owned_as_a_whole:
        return wanted

    merged = dict(wanted_children)
    for name, live_child in live_children.items():
        ours_inside = our_fields.get(name, {})
        others_inside = other_fields.get(name, {})
        if name in wanted_children:
            merged[name] = _merge(live_child, wanted_children[name], ours_inside, others_inside, name in all_fields)
        elif name not in our_fields:
            # An apply leaves alone what its manager has not set.
            merged[name] = live_child
        elif name in other_fields:
            # A shared field stays. A shared mapping or list loses our parts of it, but an item with a key stays whole.
            if ours_inside and isinstance(live_child, dict | list) and not name.startswith("k:"):
                empty = type(live_child)()
                merged[name] = _merge(live_child, empty, ours_inside, others_inside, is_owned=True)
            else:
                merged[name] = live_child
        # Any other field is ours alone and no longer wanted, so it is left out.

    if isinstance(wanted, dict):
        # Take the prefix `f:` off each name.
        return {name[2:]: child for name, child in merged.items()}
    return list(merged.values())


def _unwanted_leaves(
    wanted: Any, live: Any, all_fields: FieldSet, path: FieldPath, has_unions: bool
) -> Iterator[_UnwantedLeaf]:
    """Yield the live leaves that the manifest sets to null, and those in the members of a union that it leaves out."""
    live_children = children(live, all_fields) or {}
    wanted_children = children(wanted, all_fields) or {}
    sibling_changes = any(_adds_or_changes(name, child, live_children) for name, child in wanted_children.items())
    is_union = has_unions and _is_union(path)

    for name, live_child in live_children.items():
        child_fields = all_fields.get(name, {})
        if wanted_children.get(name) is not None:
            yield from _unwanted_leaves(wanted_children[name], live_child, child_fields, (*path, name), has_unions)
        elif name in wanted_children or is_union:
            is_set_to_null = name in wanted_children and not isinstance(live_child, dict)
            for leaf_path, _ in leaves(live_child, child_fields, (*path, name)):
                yield _UnwantedLeaf(leaf_path, is_set_to_null, sibling_changes)


def _adds_or_changes(name: str, wanted_child: Any, live_children: dict[str, Any]) -> bool:
    """Tell whether a field of the manifest is new, or is a scalar with a new value."""
    if wanted_child is None:
        return False
    if name not in live_children:
        return True
    return not isinstance(wanted_child, dict | list) and wanted_child != live_children[name]


def _is_union(path: FieldPath) -> bool:
    """Tell whether kubectl keeps only the manifest's keys at this path: in a Deployment's strategy, and in a volume."""
    is_volume = len(path) > 1 and path[-2] == "f:volumes"
    return is_volume or path == ("f:spec", "f:strategy")


def _emptying_patch(wanted: Obj, live: Obj, our_fields: FieldSet, other_fields: FieldSet) -> Obj:
    """Build a merge patch that empties each mapping or list of a custom resource that the manifest has empty.

    An apply cannot do that: where it takes the last item out of one, it leaves a null.
    """
    patch: Obj = {}
    for key, wanted_value in wanted.items():
        live_value = live.get(key)
        ours_inside = our_fields.get(f"f:{key}")
        others_inside = other_fields.get(f"f:{key}")
        if not live_value or not ours_inside or type(live_value) is not type(wanted_value):
            continue

        if isinstance(wanted_value, dict) and wanted_value:
            child_patch = _emptying_patch(wanted_value, live_value, ours_inside, others_inside or {})
            if child_patch:
                patch[key] = child_patch
        elif not wanted_value and others_inside is None:
            # A merge patch replaces a list whole, but takes keys out of a mapping only by setting each to null.
            if isinstance(live_value, dict):
                patch[key] = {child_key: None for child_key in live_value if f"f:{child_key}" in ours_inside}
            else:
                patch[key] = wanted_value
    return patch


def _is_built_in(manifest: Obj) -> bool:
    """Tell whether a manifest's API group has no dot, as `apps` has none. The group of a CRD always has one."""
    return "." not in group_of(manifest["apiVersion"])
