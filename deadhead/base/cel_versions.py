"""Kubernetes' CEL functions for semantic versions, such as `semver('v1.2', true).isLessThan(semver('1.10.0'))`."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from semver import Version

_MAX_UINT64 = 2**64 - 1

CelValue = Mapping[str, Any]
"""A version as an expression holds it. The CEL library cannot be given new types, so this is a map."""


def version(text: str, normalise: bool = False) -> CelValue:
    parsed = _parse(text, normalise)
    if parsed is None:
        advice = "" if normalise else ". To accept v1.2 too, pass true as the second argument"
        raise ValueError(f"not a semantic version, such as 1.2.3{advice}")
    # No object can pass for a version, since JSON has no bytes. The build is dropped, because `==` must ignore it.
    return {"version": str(parsed.replace(build=None)).encode()}


def is_version(text: str, normalise: bool = False) -> bool:
    return _parse(text, normalise) is not None


def major(value: CelValue) -> int:
    return _from_cel(value).major


def minor(value: CelValue) -> int:
    return _from_cel(value).minor


def patch(value: CelValue) -> int:
    return _from_cel(value).patch


def compare(left: CelValue, right: CelValue) -> int:
    return _from_cel(left).compare(_from_cel(right))


def _from_cel(value: CelValue) -> "Version":
    encoded = value.get("version")
    parsed = _parse(encoded.decode(), normalise=False) if isinstance(encoded, bytes | bytearray) else None
    if parsed is None:
        raise ValueError("a version was expected, so call semver() on the text first")
    return parsed


def _parse(text: str, normalise: bool) -> "Version | None":
    """Return None if the text is no version. Raise ValueError if it may be one, but is too long to tell."""
    # This is imported here so that only a policy with versions pays for it.
    from semver import Version

    if normalise:
        text = _normalised(text)
    if len(text) > Version.MAX_LENGTH and re.match(r"[0-9]+\.[0-9]+\.[0-9]", text):
        raise ValueError(f"a version is longer than {Version.MAX_LENGTH} characters")
    try:
        parsed = Version.parse(text)
    except ValueError:
        return None
    numbers = [parsed.major, parsed.minor, parsed.patch]
    numbers += [int(part) for part in (parsed.prerelease or "").split(".") if part.isdigit()]
    return parsed if max(numbers) <= _MAX_UINT64 else None


def _normalised(text: str) -> str:
    """Drop a leading `v` and leading zeros, and fill in a missing minor or patch number."""
    parts = [_without_leading_zeros(part) for part in text.removeprefix("v").split(".", 2)]
    # A short version with a suffix, such as `1.2-rc`, becomes `1.2-rc.0`, which is invalid as it should be.
    return ".".join([*parts, "0", "0"][:3])


def _without_leading_zeros(part: str) -> str:
    """Leave one zero before anything but a digit. Kubernetes even adds it, so that `1.2.-rc` is `1.2.0-rc`."""
    if len(part) <= 1:
        return part
    stripped = part.lstrip("0")
    return stripped if re.match("[0-9]", stripped) else f"0{stripped}"
