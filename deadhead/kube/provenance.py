"""Finds out who wrote an object's labels and annotations.

Controllers copy labels and annotations from an object to those that they make from it, as from a Deployment to its
ReplicaSets. Such a copy of a TTL or of an environment's label says nothing about the object that carries it. There are
two ways to spot a copy: kubectl's last-applied annotation may be about another object, and `managedFields` records
which field manager wrote each key.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from deadhead.base.times import parse_time
from deadhead.kube.mark_keys import RESTORED_FROM
from deadhead.kube.objects import Obj, annotations, dig, object_name

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
OUR_FIELD_MANAGER = "deadhead"
"""The field manager under which the server records Deadhead's writes, unless a write names another."""
CONTROLLER_MANAGER = "kube-controller-manager"
"""The field manager of Kubernetes' own controllers."""
_LONGEST_NAME = 253
"""Kubernetes' limit on a name, in characters. An annotation can hold anything, so what it names is cut to this."""


def last_applied(obj: Obj) -> Obj:
    """Return the manifest that `kubectl apply` has recorded on the object, or {} if there is no readable one."""
    with suppress(ValueError, RecursionError):
        manifest = json.loads(annotations(obj).get(LAST_APPLIED, "null"))
        if isinstance(manifest, dict):
            return manifest
    return {}


def last_applied_copied_from(obj: Obj) -> str | None:
    """Name the object that the last-applied annotation describes, if that is not `obj`. It was then copied to `obj`."""
    manifest = last_applied(obj)
    kind = manifest.get("kind")
    namespace = dig(manifest, "metadata", "namespace")
    name = dig(manifest, "metadata", "name")

    metadata = obj["metadata"]
    own_namespace = metadata.get("namespace")
    kind_differs = kind and kind != obj["kind"]
    # A cluster-scoped object may have been applied with a namespace: Tanka gives one to kinds that it does not know.
    namespace_differs = namespace and own_namespace and namespace != own_namespace
    name_differs = name and name != metadata["name"]
    if kind_differs or namespace_differs or name_differs:
        return object_name(*(str(part or "")[:_LONGEST_NAME] for part in (kind, namespace, name)))
    return None


class FormerObject(NamedTuple):
    """The deleted object that a restored one stands in for. A restore writes it as an annotation."""

    kind: str
    uid: str
    created: str

    def __str__(self) -> str:
        return " ".join(self)


def restored_from(obj: Obj, kind: str | None = None) -> FormerObject | None:
    """Read the mark that a restore has left on an object, or on the `kind` of object that stands for it.

    A mark that names another kind has been copied, as from a Deployment to its ReplicaSets.
    """
    words = annotations(obj).get(RESTORED_FROM, "").split()
    if len(words) != len(FormerObject._fields):
        return None
    former = FormerObject(*words)
    return former if former.kind.lower() == (kind or obj["kind"]).lower() else None


def managed_fields(obj: Obj) -> list[Obj]:
    return obj["metadata"].get("managedFields") or []


def last_write(entries: Iterable[Obj]) -> float:
    """Return the latest time among some entries of `managedFields`, or 0 if none has a time."""
    return max((parse_time(entry.get("time")) or 0 for entry in entries), default=0)


def writers(obj: Obj, *path: str) -> list[Obj]:
    """Return the entries of `managedFields` that hold a field. `path` starts in `metadata`, as in "labels", "app"."""
    keys = [f"f:{key}" for key in ("metadata", *path)]
    return [entry for entry in managed_fields(obj) if dig(entry, "fieldsV1", *keys) is not None]


def written_together(obj: Obj, path: tuple[str, ...], other_path: tuple[str, ...]) -> bool:
    """Tell whether every known writer of the field at `path` also wrote that at `other_path`. True if none is known."""
    return all(entry in writers(obj, *other_path) for entry in writers(obj, *path))
