"""Who has set which field of an object, by its managedFields."""

from collections.abc import Iterable

from deadhead.fleet.backups import is_secret
from deadhead.kube.objects import Obj, annotations, dig

MANAGER = "tanka"
CLIENT_SIDE = "kubectl-client-side-apply"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

_APPLIERS = (MANAGER, CLIENT_SIDE, "kustomize-controller")


def entries(obj: Obj) -> list[Obj]:
    return obj["metadata"].get("managedFields") or []


def directly_applied(obj: Obj) -> bool:
    """Tanka's test, which tells an applied object from one that has only inherited the label."""
    return LAST_APPLIED in annotations(obj) or any(entry.get("manager") in _APPLIERS for entry in entries(obj))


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
    """What Tanka has applied, either way. The server files a Secret's stringData under a field that it never keeps."""
    fields = fields_of(filter(is_ours, entries(obj)))
    if is_secret(obj) and "f:stringData" in fields:
        _add(fields, {"f:data": fields.pop("f:stringData")})
    return fields


def taken_over(obj: Obj) -> list[Obj] | None:
    """Its managedFields with all of `our_fields` in one server-side entry. None if that is so already.

    Without this, a changed field would conflict with kubectl, and a removed one would stay.
    """
    if not (ours := sorted(filter(is_ours, entries(obj)), key=is_client_side)):
        return None
    merged = ours[0] | {"manager": MANAGER, "operation": "Apply", "fieldsV1": our_fields(obj)}
    return None if ours == [merged] else [merged, *(entry for entry in entries(obj) if not is_ours(entry))]


def fields_of(some: Iterable[Obj]) -> Obj:
    """The union of the entries' field sets."""
    union: Obj = {}
    for entry in some:
        _add(union, entry.get("fieldsV1") or {})
    return union


def _add(union: Obj, fields: Obj) -> None:
    for name, inner in fields.items():
        _add(union.setdefault(name, {}), inner)
