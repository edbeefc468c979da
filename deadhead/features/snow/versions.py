"""Parses the two kinds of version in a Cluster: that of Kubernetes, and the release of EKS Anywhere."""

import re
from typing import NamedTuple


class KubernetesVersion(NamedTuple):
    """A `kubernetesVersion`, such as 1.30. It compares as a tuple."""

    major: int
    minor: int


def parse_kubernetes_version(text: str) -> KubernetesVersion | None:
    """Parse a version such as `1.30`, or return None."""
    match = re.fullmatch(r"(?P<major>[0-9]{1,4})\.(?P<minor>[0-9]{1,4})", text)
    if not match:
        return None
    return KubernetesVersion(int(match["major"]), int(match["minor"]))


def parse_release(text: str) -> tuple[int, ...] | None:
    """Return the three numbers of a semantic version such as `v0.19.0-dev+1`, or None if `text` is not one."""
    number = r"(0|[1-9][0-9]{0,8})"
    match = re.fullmatch(rf"v?{number}\.{number}\.{number}(?:-[-.0-9A-Za-z]+)?(?:\+[-.0-9A-Za-z]+)?", text)
    if not match:
        return None
    return tuple(map(int, match.groups()))
