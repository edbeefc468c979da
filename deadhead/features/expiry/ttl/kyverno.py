"""Kyverno's TTL label. Unlike with kube-janitor, zero expires at once."""

import re

from deadhead.base.times import DAY, HOUR, MINUTE, parse_time
from deadhead.kube.objects import Obj, labels
from deadhead.schema.policy.ttl_rules import parse_moment

KYVERNO_TTL = "cleanup.kyverno.io/ttl"
PROPAGATION = "cleanup.kyverno.io/propagation-policy"
FORMS = "a duration such as 1.5h or 2days, 2030-01-31T180000Z or 2030-01-31"

# Kyverno reads `1M` as a minute and `1y2d` as two days. Neither is what was meant, so neither is read.
_UNIT_SPELLINGS = {
    1e-9: "ns",
    1e-6: "us",
    1e-3: "ms",
    1: "s sec secs second seconds",
    MINUTE: "m min mins minute minutes",
    HOUR: "h H hr hrs hour hours",
    DAY: "d D day days",
    7 * DAY: "w W wk week weeks",
}
_SECONDS_BY_UNIT = {unit: seconds for seconds, units in _UNIT_SPELLINGS.items() for unit in units.split()}
_NUMBER_AND_UNIT = r"([0-9]+(?:\.[0-9]+)?)([A-Za-z]+)"


def expiry(obj: Obj) -> float | None:
    """Return when an object that has the label expires. Return None if the label or the creation time is unreadable."""
    text = labels(obj)[KYVERNO_TTL]
    created = parse_time(obj["metadata"].get("creationTimestamp"))
    if text == "0" or created is None:
        return created
    if re.fullmatch(f"(?:{_NUMBER_AND_UNIT})+", text):
        parts = re.findall(_NUMBER_AND_UNIT, text)
        if all(unit in _SECONDS_BY_UNIT for _, unit in parts):
            return created + sum(float(number) * _SECONDS_BY_UNIT[unit] for number, unit in parts)
    return parse_moment(text, ("%Y-%m-%dT%H%M%SZ", "%Y-%m-%d"))
