"""Who wrote an object's labels and annotations. Controllers copy them from a parent, and a copy proves nothing."""

import json
from contextlib import suppress

from deadhead.kube.objects import Obj, annotations, dig, object_name

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def last_applied(obj: Obj) -> Obj:
    """The manifest that kubectl has recorded on it. Empty if there is none, or it cannot be read."""
    with suppress(ValueError, RecursionError):
        if isinstance(manifest := json.loads(annotations(obj).get(LAST_APPLIED, "null")), dict):
            return manifest
    return {}


def applied_as_another(obj: Obj) -> str | None:
    """The other object that its last-applied annotation describes, if it does not describe this one."""
    manifest, metadata = last_applied(obj), obj["metadata"]
    described = manifest.get("kind"), dig(manifest, "metadata", "namespace"), dig(manifest, "metadata", "name")
    # Tanka gives a namespace to cluster-scoped kinds that it does not know.
    own = obj["kind"], metadata.get("namespace") or described[1], metadata["name"]
    if any(theirs and theirs != ours for theirs, ours in zip(described, own, strict=True)):
        return object_name(*(str(each or "")[:253] for each in described))
    return None


def managed_fields(obj: Obj) -> list[Obj]:
    return obj["metadata"].get("managedFields") or []


def writers(obj: Obj, *path: str) -> list[Obj]:
    """The entries of its managedFields that hold the field at `path` in its metadata."""
    names = [f"f:{key}" for key in ("metadata", *path)]
    return [entry for entry in managed_fields(obj) if dig(entry, "fieldsV1", *names) is not None]


def written_together(obj: Obj, one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    """Whether nobody is known to have written `one` who has not written `other` too."""
    return all(entry in writers(obj, *other) for entry in writers(obj, *one))
