"""Which KubeVela wrote an application, by the grammar and the order of hashicorp/go-version."""

import re
from itertools import zip_longest

from deadhead.kube.objects import Obj, annotations

VERSION = "oam.dev/kubevela-version"

_PARTS = r"[0-9A-Za-z~-]+(?:\.[0-9A-Za-z~-]+)*"
_VERSION = re.compile(rf"v?([0-9]{{1,18}}(?:\.[0-9]{{1,18}})*)(?:(?:-|(?=[A-Za-z]))({_PARTS}))?(?:\+{_PARTS})?")
_FIRST_WITH_TRACKERS = (1, 2, 0), ("rc", "1")


def predates_trackers(application: Obj) -> bool | None:
    """None if the application does not say, as with development builds."""
    found = _VERSION.fullmatch(annotations(application).get(VERSION, "")[:256])
    if not found:
        return None
    numbers, prerelease = [int(each) for each in found[1].split(".")], found[2]
    release, candidate = _FIRST_WITH_TRACKERS
    for ours, theirs in zip_longest(numbers, release, fillvalue=0):
        if ours != theirs:
            return ours < theirs
    if not prerelease or len(numbers) > len(release):
        return False
    for part, other in zip_longest(prerelease.split("."), candidate, fillvalue=""):
        if _rank(part) != _rank(other):
            return _part_is_lower(part, other)
    return False


def _part_is_lower(part: str, other: str) -> bool:
    """Where one side has run out of parts, a number lifts the longer side and a word lowers it."""
    if not part:
        return other.isdecimal()
    if not other:
        return not part.isdecimal()
    return _rank(part) < _rank(other)


def _rank(part: str) -> tuple[bool, int, str]:
    return (False, int(part), "") if part.isdecimal() else (True, 0, part)
