"""Tells whether a TTL was put on an object, or was only copied to it from another.

Controllers copy metadata: a Deployment's annotations appear on its ReplicaSets, and some tools copy whole objects
between namespaces. A copy keeps its old value when the original is extended, so it must not delete anything.

Two things show that a mark is a copy. It came with a last-applied annotation that describes another object. Or it came
from an owning object, and no template in that object's spec asked for it.
"""

import json
from collections.abc import Callable

from deadhead.features.expiry.surroundings import Surroundings
from deadhead.features.expiry.ttl.kyverno import KYVERNO_TTL
from deadhead.kube.objects import POD, Obj, dig
from deadhead.kube.provenance import (
    LAST_APPLIED,
    last_applied,
    last_applied_copied_from,
    managed_fields,
    written_together,
)

FindOriginal = Callable[[Obj, str], str | None]
"""Given an object and the key of one of its marks, names the object that the mark was copied from, if it was."""


def copied_from(surroundings: Surroundings, obj: Obj, key: str) -> str | None:
    """Name the object from which the mark `key` was copied, if it was. Raise Unanswered if that cannot be read."""
    section = "labels" if key == KYVERNO_TTL else "annotations"
    is_in_last_applied = dig(last_applied(obj), "metadata", section, key) == obj["metadata"][section][key]

    if other_object := last_applied_copied_from(obj):
        if is_in_last_applied or written_together(obj, (section, key), ("annotations", LAST_APPLIED)):
            return other_object
    elif is_in_last_applied:
        return None  # Someone applied this very object with the mark on it.

    for reference in obj["metadata"].get("ownerReferences") or ():
        found = surroundings.owning_object(obj, reference)
        owning_object = found if isinstance(found, dict) else None
        if _comes_from(owning_object, obj, section, key):
            return f"{reference['kind']} {reference['name']}"
    return None


def _comes_from(owning_object: Obj | None, obj: Obj, section: str, key: str) -> bool:
    """Tell whether a mark on `obj` was copied from the owning object's own metadata. None means that this is gone."""
    value = obj["metadata"][section][key]
    # Whoever wrote the owner references is the controller that made the object.
    was_written_by_controller = written_together(obj, (section, key), ("ownerReferences",))
    if owning_object is None:
        # In doubt the mark counts as a copy, so that the object stays. But a pod's marks come from a template.
        return was_written_by_controller and obj["kind"] != POD.kind

    # A template in the owning object is meant for this object, unless this object only hands the template on. So a
    # Deployment's pod template is not meant for its ReplicaSet, which has the same template in its own spec.
    if _count_in_spec(owning_object, key, value) > _count_in_managed_spec(obj, key):
        return False
    return was_written_by_controller or dig(owning_object, "metadata", section, key) == value


def _count_in_spec(obj: Obj, key: str, value: str) -> int:
    """Count how often the mark stands anywhere in the object's spec."""
    mark_as_json = f"{json.dumps(key)}: {json.dumps(value)}"
    return json.dumps(dig(obj, "spec")).count(mark_as_json)


def _count_in_managed_spec(obj: Obj, key: str) -> int:
    """Count how often the key stands in the object's spec, by its managed fields: only its metadata may be at hand."""
    specs = (dig(entry.get("fieldsV1"), "f:spec") for entry in managed_fields(obj))
    return max((json.dumps(spec).count(f'"f:{key}"') for spec in specs), default=0)
