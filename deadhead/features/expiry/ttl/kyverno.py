"""Kyverno's TTL label. Unlike with kube-janitor, zero expires at once."""

import re

from deadhead.base.times import DAY, HOUR, MINUTE, parse_time
from deadhead.kube.objects import Obj, labels
from deadhead.schema.policy.ttl_rules import parse_moment

KYVERNO_TTL = "cleanup.kyverno.io/ttl"
PROPAGATION = "cleanup.kyverno.io/propagation-policy"
FORMS = "a duration such as 1.5h or 2days, 2030-01-31T180000Z or 2030-01-31"

# Kyverno reads `1M` as a minute and `1y2d` as two days. Neither is what was meant, so neither is read.
_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        1e-9: "ns",
        1e-6: "us",
        1e-3: "ms",
        1: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h H hr hrs hour hours",
        DAY: "d D day days",
        7 * DAY: "w W wk week weeks",
    }.items()
    for spelling in spellings.split()
}
_PART = r"([0-9]+(?:\.[0-9]+)?)([A-Za-z]+)"


def expiry(obj: Obj) -> float | None:
    """None if it cannot be read."""
    text, created = labels(obj)[KYVERNO_TTL], parse_time(obj["metadata"].get("creationTimestamp"))
    if text == "0" or created is None:
        return created
    if re.fullmatch(f"(?:{_PART})+", text) and all(unit in _SECONDS for _, unit in re.findall(_PART, text)):
        return created + sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    return parse_moment(text, ("%Y-%m-%dT%H%M%SZ", "%Y-%m-%d"))
