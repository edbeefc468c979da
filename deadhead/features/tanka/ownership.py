"""Tells from an object's managedFields which of its fields Tanka has applied, and whether Tanka has applied it at all.

Tanka applies through kubectl. That is client-side by default, under kubectl's own field manager, or server-side under
the manager `tanka`. Deadhead treats the fields of both as its own.
"""

from collections.abc import Iterable

from deadhead.features.tanka.fields import FieldSet, fields_set_by, union
from deadhead.features.tanka.request import LABEL
from deadhead.kube.objects import Obj, annotations, dig, labels
from deadhead.kube.provenance import LAST_APPLIED, last_applied, last_applied_copied_from, managed_fields, writers
from deadhead.kube.secrets import is_secret

MANAGER = "tanka"
"""Deadhead's field manager. It deliberately matches that of Tanka's server-side apply, so the two never conflict."""
CLIENT_SIDE_MANAGER = "kubectl-client-side-apply"

Conflicts = dict[str, list[str]]
"""The fields that an apply would take from other managers, spelt for people, by the name of their manager."""

_APPLYING_MANAGERS = (MANAGER, CLIENT_SIDE_MANAGER, "kustomize-controller")
"""The field managers whose objects Tanka prunes."""
_LAST_APPLIED_FIELDS: FieldSet = {"f:metadata": {"f:annotations": {f"f:{LAST_APPLIED}": {}}}}


def is_directly_applied(obj: Obj) -> bool:
    """Tell whether an object got its label from an apply of this very object, and not from a controller's copying."""
    # If no entry claims the label, any entry counts, as it does for Tanka.
    label_writers = writers(obj, "labels", LABEL) or managed_fields(obj)
    if any(entry.get("manager") in _APPLYING_MANAGERS for entry in label_writers):
        return True

    # An object that was restored from a backup has another manager, but still has kubectl's annotation.
    if LAST_APPLIED not in annotations(obj) or last_applied_copied_from(obj):
        return False

    # An operator may have copied the annotation too, or have adopted the object since. Then it has an owner reference
    # that no manifest gave it.
    has_owner_references = bool(obj["metadata"].get("ownerReferences"))
    applied_metadata = dig(last_applied(obj), "metadata")
    if not applied_metadata:
        return not has_owner_references
    is_adopted = has_owner_references and not dig(applied_metadata, "ownerReferences")
    return dig(applied_metadata, "labels", LABEL) == labels(obj).get(LABEL) and not is_adopted


def is_server_side(entry: Obj) -> bool:
    """Tell whether an entry of managedFields is that of a server-side apply by Tanka or Deadhead."""
    return entry.get("manager") == MANAGER and entry.get("operation") == "Apply" and not entry.get("subresource")


def is_client_side(entry: Obj) -> bool:
    """Tell whether an entry of managedFields is that of a client-side apply by kubectl."""
    if entry.get("operation") != "Update" or entry.get("subresource"):
        return False
    manager = entry.get("manager", "")
    if manager == CLIENT_SIDE_MANAGER:
        return True
    # Older versions of kubectl, and `kubectl create --save-config`, go by other names. The annotation gives them away.
    wrote_last_applied = dig(entry, "fieldsV1", "f:metadata", "f:annotations", f"f:{LAST_APPLIED}") is not None
    return wrote_last_applied and manager in ("kubectl", "kubectl-create")


def is_tankas(entry: Obj) -> bool:
    """Tell whether an entry of managedFields may come from `tk apply`, in either of its modes."""
    return is_server_side(entry) or is_client_side(entry)


def tanka_fields(obj: Obj) -> FieldSet:
    """Return the fields that Tanka has applied, client-side or server-side."""
    entries = managed_fields(obj)
    client_side_fields = fields_of(filter(is_client_side, entries))
    # kubectl's entry also holds the server's defaults, which its next apply would keep. So only what its last manifest
    # set counts, with the annotation itself. A Secret is left whole, as that manifest may have `stringData` for `data`.
    last_manifest = last_applied(obj) if client_side_fields else None
    if last_manifest and not is_secret(obj):
        client_side_fields = union([fields_set_by(last_manifest, client_side_fields), _LAST_APPLIED_FIELDS])

    fields = union([client_side_fields, fields_of(filter(is_server_side, entries))])
    # The server records a Secret's keys under `stringData`, though it stores their values under `data`.
    if is_secret(obj) and "f:stringData" in fields:
        data_fields = {"f:data": fields.pop("f:stringData")}
        fields = union([data_fields, fields])
    return fields


def fields_of(entries: Iterable[Obj]) -> FieldSet:
    """Return the union of the field sets of some entries of managedFields."""
    return union(entry.get("fieldsV1") or {} for entry in entries)
