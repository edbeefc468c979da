"""Which KubeVela wrote an application, by the grammar and the order of hashicorp/go-version."""

import re
from itertools import zip_longest

from deadhead.kube.objects import Obj, annotations

VERSION = "oam.dev/kubevela-version"

_PARTS = r"[0-9A-Za-z~-]+(?:\.[0-9A-Za-z~-]+)*"
_VERSION = re.compile(rf"v?([0-9]{{1,18}}(?:\.[0-9]{{1,18}})*)(?:(?:-|(?=[A-Za-z]))({_PARTS}))?(?:\+{_PARTS})?")
_FIRST_WITH_TRACKERS = 1, 2, 0


def predates_trackers(application: Obj) -> bool | None:
    """Whether it is below v1.2.0-rc.1. None if the application does not say, as with development builds."""
    found = _VERSION.fullmatch(annotations(application).get(VERSION, "")[:256])
    if not found:
        return None
    numbers, prerelease = [int(each) for each in found[1].split(".")], found[2]
    for ours, theirs in zip_longest(numbers, _FIRST_WITH_TRACKERS, fillvalue=0):
        if ours != theirs:
            return ours < theirs
    return bool(prerelease) and len(numbers) <= len(_FIRST_WITH_TRACKERS) and _before_rc_1(*prerelease.split("."))


def _before_rc_1(stage: str, number: str = "0", extra: str = "0", *_: str) -> bool:
    """A number is below a word. After `rc.1`, an extra number lifts a version and an extra word lowers it."""
    if stage != "rc":
        return stage < "rc"
    return number.isdecimal() and (int(number) == 0 or (int(number) == 1 and not extra.isdecimal()))
