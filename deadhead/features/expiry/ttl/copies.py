"""Whether an annotation was put on an object, or only copied to it. A copy stays when the original is extended."""

import json
from collections.abc import Callable

from deadhead.features.expiry.surroundings import Surroundings
from deadhead.features.expiry.ttl.kyverno import KYVERNO_TTL
from deadhead.kube.objects import POD, Obj, dig
from deadhead.kube.provenance import LAST_APPLIED, applied_as_another, last_applied, managed_fields, written_together

Original = Callable[[Obj, str], str | None]
"""Given an object and one of its annotations: the object that this was copied from, if it was."""


def copied_from(around: Surroundings, obj: Obj, key: str) -> str | None:
    """Name the object from which the mark `key` was copied, if it was. Raise Unanswered if an owner cannot be read."""
    place = "labels" if key == KYVERNO_TTL else "annotations"
    recorded = dig(last_applied(obj), "metadata", place, key) == obj["metadata"][place][key]
    if another := applied_as_another(obj):
        if recorded or written_together(obj, (place, key), ("annotations", LAST_APPLIED)):
            return another
    elif recorded:
        return None
    for reference in obj["metadata"].get("ownerReferences") or ():
        owner = around.owner(obj, reference)
        if _comes_from(owner if isinstance(owner, dict) else None, obj, place, key):
            return f"{reference['kind']} {reference['name']}"
    return None


def _comes_from(owner: Obj | None, obj: Obj, place: str, key: str) -> bool:
    by_its_maker, value = written_together(obj, (place, key), ("ownerReferences",)), obj["metadata"][place][key]
    if (
        owner is None
    ):  # The owner has gone. In doubt the object stays, except that a pod's annotations come from a template.
        return by_its_maker and obj["kind"] != POD.kind
    # A template in the owner is meant for this object, unless this object only hands the template on.
    handed_on = max((_spec(each.get("fieldsV1"), "f:").count(f'"f:{key}"') for each in managed_fields(obj)), default=0)
    if _spec(owner).count(json.dumps({key: value})[1:-1]) > handed_on:
        return False
    return by_its_maker or dig(owner, "metadata", place, key) == value


def _spec(obj: Obj | None, prefix: str = "") -> str:
    return json.dumps(dig(obj, f"{prefix}spec"))
