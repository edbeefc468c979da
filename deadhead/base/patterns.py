"""Lists of names in which `*` stands for any characters, and `?` for one."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def is_pattern(word: str) -> bool:
    return "*" in word or "?" in word


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, each) if is_pattern(each) else name == each for each in patterns)


def places(namespaces: Iterable[str]) -> list[str | None]:
    """Where to list so as to see all of `namespaces`: in each of them, or with a pattern among them, everywhere."""
    named: list[str | None] = list(dict.fromkeys(namespaces))
    return [None] if any(is_pattern(each or "") for each in named) else named
