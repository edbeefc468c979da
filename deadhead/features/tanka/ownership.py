"""Who has set which field of an object, by its managedFields."""

from collections.abc import Iterable

from deadhead.features.tanka.fields import declared, union
from deadhead.features.tanka.request import LABEL
from deadhead.kube.objects import Obj, annotations, dig, labels
from deadhead.kube.provenance import LAST_APPLIED, applied_as_another, last_applied, managed_fields, writers
from deadhead.kube.secrets import is_secret

MANAGER = "tanka"
CLIENT_SIDE = "kubectl-client-side-apply"

_APPLIERS = (MANAGER, CLIENT_SIDE, "kustomize-controller")
_RECORD: Obj = {"f:metadata": {"f:annotations": {f"f:{LAST_APPLIED}": {}}}}


def directly_applied(obj: Obj) -> bool:
    """Whether its label came with an apply of this very object, and not from a controller that copies metadata."""
    labellers = writers(obj, "labels", LABEL) or managed_fields(obj)
    if any(entry.get("manager") in _APPLIERS for entry in labellers):
        return True
    if LAST_APPLIED not in annotations(obj) or applied_as_another(obj):
        return False
    # One that was restored from a backup has another manager. One that an operator has made or adopted has an owner.
    if not (recorded := dig(last_applied(obj), "metadata")):
        return not obj["metadata"].get("ownerReferences")
    adopted = obj["metadata"].get("ownerReferences") and not dig(recorded, "ownerReferences")
    return dig(recorded, "labels", LABEL) == labels(obj).get(LABEL) and not adopted


def is_server_side(entry: Obj) -> bool:
    return (entry.get("manager"), entry.get("operation")) == (MANAGER, "Apply") and not entry.get("subresource")


def is_client_side(entry: Obj) -> bool:
    """Older versions of kubectl, and `create --save-config`, go by other names."""
    manager = entry.get("manager", "")
    saved = dig(entry, "fieldsV1", "f:metadata", "f:annotations", f"f:{LAST_APPLIED}") is not None
    by_kubectl = manager == CLIENT_SIDE or (saved and manager in ("kubectl", "kubectl-create"))
    return by_kubectl and entry.get("operation") == "Update" and not entry.get("subresource")


def is_ours(entry: Obj) -> bool:
    return is_server_side(entry) or is_client_side(entry)


def our_fields(obj: Obj) -> Obj:
    """What Tanka has applied, either way. kubectl also owns the server's defaults, which its next apply would keep."""
    by_kubectl = fields_of(filter(is_client_side, managed_fields(obj)))
    if by_kubectl and (manifest := last_applied(obj)) and not is_secret(obj):
        by_kubectl = union([declared(by_kubectl, manifest), _RECORD])
    fields = union([by_kubectl, fields_of(filter(is_server_side, managed_fields(obj)))])
    if is_secret(obj) and "f:stringData" in fields:  # The server files it under a field that it never keeps.
        fields = union([{"f:data": fields.pop("f:stringData")}, fields])
    return fields


def fields_of(entries: Iterable[Obj]) -> Obj:
    return union(entry.get("fieldsV1") or {} for entry in entries)
