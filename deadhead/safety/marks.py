"""Reads the labels and annotations by which people keep an object, and those that Deadhead itself writes on it.

People spell a keep mark in many ways, and none of them means "delete". So a key counts in any case and with any
punctuation, as a label or as an annotation, and with any value but `false`.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from deadhead.base.times import parse_time
from deadhead.kube.helm.releases import RESOURCE_POLICY
from deadhead.kube.mark_keys import JANITOR_EXPIRES, JANITOR_TTL, NOTIFIED_FOR, REJECTED, WARNED_FOR
from deadhead.kube.objects import Obj, annotations, labels

# These two are compared with normalised keys. The second spelling of a keep mark is Kyma's `owner.do-not-delete`.
_KEEP_KEY = re.compile(r"deadhead(io)?/?(keep|donotdelete).*|ownerdonotdelete")
_HELM_POLICY_KEY = "helmsh/resourcepolicy"


@dataclass(frozen=True)
class KeepMark:
    """One wish to keep an object. `keep_marks` finds them, and `protection` turns them into reasons."""

    place: str
    """Where the mark stands, which is either `annotations` or `labels`."""
    key: str
    value: str

    @property
    def is_dated(self) -> bool:
        """Whether the mark keeps the object only until the time in its value."""
        return _normalise_key(self.key).endswith(("until", "till"))

    @property
    def covers_others(self) -> bool:
        """Whether the mark also keeps a Namespace's contents and an owning object's dependents."""
        return self.value.strip().lower() != "self"

    def until(self, timezone: str = "UTC") -> float | None:
        """Return when a dated mark ends, or None if its value is no time.

        A date alone includes that whole day, both in UTC and in `timezone`.
        """
        with suppress(ValueError, OverflowError):
            next_day = date.fromisoformat(self.value.strip()) + timedelta(days=1)
            midnights = [datetime.combine(next_day, time(), zone) for zone in (UTC, ZoneInfo(timezone))]
            return max(midnight.timestamp() for midnight in midnights)
        return parse_time(self.value)

    def __str__(self) -> str:
        verb = "annotated" if self.place == "annotations" else "labelled"
        return f"{verb} {self.key}"


def keep_marks(obj: Obj) -> Iterator[KeepMark]:
    """Yield the object's keep marks, including dated ones that have run out."""
    for place in ("annotations", "labels"):
        for key, value in (obj["metadata"].get(place) or {}).items():
            if is_keep_key(key) and _says_keep(key, value):
                yield KeepMark(place, key, value)


def without_helms_mark(obj: Obj) -> Obj:
    """Return a copy of the object without the annotation `helm.sh/resource-policy`."""
    others = {key: value for key, value in annotations(obj).items() if key != RESOURCE_POLICY}
    return obj | {"metadata": obj["metadata"] | {"annotations": others}}


def is_mark(key: str) -> bool:
    """Tell whether a function of this module may read the label or annotation `key`."""
    return is_keep_key(key) or key in (REJECTED, WARNED_FOR, NOTIFIED_FOR, JANITOR_TTL, JANITOR_EXPIRES)


def never_expires(obj: Obj) -> bool:
    """Tell whether the object's own TTL is `forever` or zero, with no date of expiry beside it."""
    return has_an_endless_ttl(obj) and JANITOR_EXPIRES not in annotations(obj)


def has_an_endless_ttl(obj: Obj) -> bool:
    """Tell whether the object's own TTL is `forever` or zero."""
    ttl = annotations(obj).get(JANITOR_TTL) or labels(obj).get(JANITOR_TTL) or ""
    # This takes more spellings than kube-janitor does, such as a bare `0`. A match can only keep an object.
    return bool(re.fullmatch(r"forever|0+[smhdw]?", ttl.strip().lower()))


def postponed_until(obj: Obj) -> float:
    """Return the end of the object's latest postponement, or 0 if it has never had one."""
    return max((mark.until() or 0 for mark in keep_marks(obj) if mark.is_dated), default=0)


def announced_time(obj: Obj) -> float:
    """Return the latest time of deletion that the object's owner has been told, or 0 if there is none."""
    return max(parse_time(annotations(obj).get(key)) or 0 for key in (WARNED_FOR, NOTIFIED_FOR))


def written_rejection(obj: Obj) -> str | None:
    """Return the text of the rejection that is written on the object, if it is for this very object."""
    uid, _, text = annotations(obj).get(REJECTED, "").partition(" ")
    return text if uid == obj["metadata"].get("uid") else None


def rejection_patch(obj: Obj, text: str | None) -> Obj:
    """Make the patch that writes a rejection on the object. Without `text`, the patch removes it."""
    value = f"{obj['metadata']['uid']} {text}" if text else None
    return {"metadata": {"annotations": {REJECTED: value}}}


def _normalise_key(key: str) -> str:
    """Drop the case and the punctuation of a key, apart from its slash."""
    return re.sub(r"[-_.]", "", key.lower())


@lru_cache(maxsize=8192)
def is_keep_key(key: str) -> bool:
    """Tell whether a label or an annotation with this key is a keep mark, in any spelling."""
    return _normalise_key(key) == _HELM_POLICY_KEY or bool(_KEEP_KEY.fullmatch(_normalise_key(key)))


def _says_keep(key: str, value: str) -> bool:
    """Tell whether a mark's value asks to keep the object. Helm's must be `keep`, and ours anything but `false`."""
    word = value.strip().lower()
    if _normalise_key(key) == _HELM_POLICY_KEY:
        return word == "keep"
    return word != "false"
