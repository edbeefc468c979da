"""Sorts what an object holds into names, which a message may show, and values, which it may not."""

import base64
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote

from deadhead.kube.objects import Obj
from deadhead.kube.secrets import is_secret

SHORTEST_FRAGMENT = 4
"""Shorter text would turn up inside some value by chance."""
SHORTEST_EMBEDDED = 6
"""A value of this length is recognised even in the middle of a longer word."""

_DATA_FIELDS = ("data", "stringData", "binaryData")
_NAMING_KEY = re.compile(r"apiVersion|apiGroup|kind|name|namespace|serviceAccount|\w+Name")
_NAMING_METADATA = ("labels", "finalizers", "ownerReferences", "uid", "resourceVersion")
_STATUS_REPORTS = ("conditions", "constraints", "lastOperation", "lastErrors", "phase")


class ObjectValues:
    """The names and values in some versions of one object. The redaction of a message makes it, and consults it.

    Names are the object's keys, its labels and other identifying metadata, and the names by which it refers to other
    objects. Every other leaf is a value, with one exception. A sentence in an annotation and the reports in `status`
    are written for people, and a refusal often passes them on as its reason. Their plain words are not values.
    """

    def __init__(self, versions: Iterable[Obj], other_names: Iterable[str] = ()) -> None:
        self._names = {name.casefold() for name in other_names}
        self._values: set[str] = set()
        for obj in versions:
            self._add(obj, (), is_secret(obj))
        self._spellings = {spelling.casefold() for value in self._values for spelling in _spellings(value)}
        self._all_text = "\0".join(self._spellings)

    def is_name(self, text: str) -> bool:
        return text.casefold() in self._names

    def quoted_in(self, message: str) -> list[str]:
        """List the values that appear whole in the message, longest first, in lower case."""
        folded = message.casefold()
        return sorted((spelling for spelling in self._spellings if spelling in folded), key=len, reverse=True)

    def has_fragment(self, text: str) -> bool:
        """Tell whether the text is a part of some value."""
        return len(text) >= SHORTEST_FRAGMENT and text.casefold() in self._all_text

    def _add(self, node: object, path: tuple[str, ...], secret: bool) -> None:
        if path == ("metadata", "managedFields"):
            return
        if isinstance(node, dict):
            for key, inner in node.items():
                self._names.add(key.casefold())
                self._add(inner, (*path, key), secret)
        elif isinstance(node, list):
            for inner in node:
                self._add(inner, path, secret)
        elif isinstance(node, str):
            self._add_text(node, path, secret)
        elif isinstance(node, int | float) and not isinstance(node, bool) and len(str(node)) >= SHORTEST_FRAGMENT:
            self._add_text(str(node), path, secret)

    def _add_text(self, text: str, path: tuple[str, ...], secret: bool) -> None:
        if _holds_a_name(path):
            self._names.add(text.casefold())
        elif not secret and _is_for_people(text, path):
            words = (word.strip("\"'()<>!?.,:;") for word in text.split())
            self._values.update(word for word in words if word and not word.isalpha())
        elif text.strip():
            self._values.add(text.strip())
            with suppress(ValueError):
                decoded = base64.b64decode(text, validate=True).decode().strip()
                self._values.add(decoded or text)


def _holds_a_name(path: tuple[str, ...]) -> bool:
    if "annotations" in path or any(key in _DATA_FIELDS for key in path):
        return False
    if path[0] == "metadata" and len(path) > 1 and path[1] in _NAMING_METADATA:
        return True
    return bool(_NAMING_KEY.fullmatch(path[-1]))


def _is_for_people(text: str, path: tuple[str, ...]) -> bool:
    if path[:2] == ("metadata", "annotations"):
        is_structured = re.search(r"[\n={\[]|: ", text)
        return " " in text and not is_structured
    return path[0] == "status" and len(path) > 1 and path[1] in _STATUS_REPORTS


def _spellings(value: str) -> set[str]:
    """Spell a value in the ways in which a server may repeat it."""
    raw = value.encode(errors="replace")
    spellings = {value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], quote(raw, safe="")}
    if len(value) >= SHORTEST_FRAGMENT:
        spellings |= {base64.b64encode(raw).decode(), raw.hex()}
    return spellings
