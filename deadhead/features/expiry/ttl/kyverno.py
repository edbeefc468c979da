"""Kyverno's TTL label. Unlike with kube-janitor, zero expires at once."""

from deadhead.base.times import KYVERNO_DURATION, parse_time
from deadhead.kube.objects import Obj, labels
from deadhead.schema.policy.ttl_rules import parse_moment

KYVERNO_TTL = "cleanup.kyverno.io/ttl"
PROPAGATION = "cleanup.kyverno.io/propagation-policy"
FORMS = "a duration such as 1.5h or 2days, 2030-01-31T180000Z or 2030-01-31"


def expiry(obj: Obj) -> float | None:
    """Return when an object that has the label expires. Return None if the label or the creation time is unreadable."""
    text = labels(obj)[KYVERNO_TTL]
    created = parse_time(obj["metadata"].get("creationTimestamp"))
    if text == "0" or created is None:
        return created
    seconds = KYVERNO_DURATION.parse(text)
    if seconds is not None:
        return created + seconds
    return parse_moment(text, ("%Y-%m-%dT%H%M%SZ", "%Y-%m-%d"))
