"""Tells whether an application was written by a KubeVela that had no ResourceTrackers of today's sort.

The objects of such an application are listed from `status.appliedResources` instead.

KubeVela decides that by comparing an annotation with v1.2.0-rc.1. To agree with KubeVela on odd versions too, this
module follows the grammar and the order of hashicorp/go-version, which differ from those of semantic versioning.
"""

import re
from itertools import zip_longest

from deadhead.kube.objects import Obj, annotations

VERSION = "oam.dev/kubevela-version"
"""The annotation in which KubeVela's controller writes its version on an application."""

_IDENTIFIERS = r"[0-9A-Za-z~-]+(?:\.[0-9A-Za-z~-]+)*"
_VERSION = re.compile(
    r"v?(?P<numbers>[0-9]{1,18}(?:\.[0-9]{1,18})*)"
    rf"(?:(?:-|(?=[A-Za-z]))(?P<prerelease>{_IDENTIFIERS}))?"
    rf"(?:\+{_IDENTIFIERS})?"
)
_FIRST_WITH_TRACKERS = (1, 2, 0)
_LONGEST_VERSION = 256
"""The most characters of the annotation that are read, which bounds the work of the regular expression."""


def predates_trackers(application: Obj) -> bool | None:
    """Tell whether the version is below v1.2.0-rc.1. Return None if it is unknown, as with development builds."""
    version = _VERSION.fullmatch(annotations(application).get(VERSION, "")[:_LONGEST_VERSION])
    if not version:
        return None
    numbers = [int(number) for number in version["numbers"].split(".")]
    for number, threshold in zip_longest(numbers, _FIRST_WITH_TRACKERS, fillvalue=0):
        if number != threshold:
            return number < threshold

    # The numbers equal 1.2.0, so the pre-release decides. With more than three numbers, go-version ignores that.
    if not version["prerelease"] or len(numbers) > len(_FIRST_WITH_TRACKERS):
        return False
    return _is_before_rc_1(*version["prerelease"].split("."))


def _is_before_rc_1(stage: str, number: str = "0", extra: str = "0", *_: str) -> bool:
    """Compare the parts of a pre-release with `rc.1`.

    A number sorts below a word. After `rc.1`, an extra number makes a version later, and an extra word earlier. A
    missing part counts as 0. So `beta.3`, `rc`, `rc.0` and `rc.1.x` are before it, and `rc.1`, `rc.1.5`, `rc.2` and
    `rc.x` are not.
    """
    if stage != "rc":
        return stage < "rc"
    if not number.isdecimal():
        return False
    return int(number) == 0 or (int(number) == 1 and not extra.isdecimal())
