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
"""The fewest characters that count as a part of a value. Shorter text would turn up inside some value by chance."""
SHORTEST_EMBEDDED = 6
"""A value of at least this many characters is recognised even in the middle of a longer word."""

_DATA_FIELDS = ("data", "stringData", "binaryData")
"""Whatever lies under these keys is a value, even if its own key is `name`."""
_NAMING_KEY = re.compile(r"apiVersion|apiGroup|kind|name|namespace|serviceAccount|\w+Name")
"""Matches the keys by which an object names itself or refers to another object."""
_NAMING_METADATA = ("labels", "finalizers", "ownerReferences", "uid", "resourceVersion")
_STATUS_REPORTS = ("conditions", "constraints", "lastOperation", "lastErrors", "phase")
"""The fields of `status` that are written for people."""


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
            self._add(obj, path=(), in_secret=is_secret(obj))
        self._spellings = {spelling.casefold() for value in self._values for spelling in _spellings(value)}
        # One search of this text covers all values. The separator keeps a match from spanning two of them.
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

    def _add(self, node: object, path: tuple[str, ...], in_secret: bool) -> None:
        """Sort the leaves under a node. `path` holds the keys that lead to the node, without positions in lists."""
        if path == ("metadata", "managedFields"):
            return
        if isinstance(node, dict):
            for key, child in node.items():
                self._names.add(key.casefold())
                self._add(child, (*path, key), in_secret)
        elif isinstance(node, list):
            for child in node:
                self._add(child, path, in_secret)
        elif isinstance(node, str):
            self._add_text(node, path, in_secret)
        elif isinstance(node, int | float) and not isinstance(node, bool) and len(str(node)) >= SHORTEST_FRAGMENT:
            self._add_text(str(node), path, in_secret)

    def _add_text(self, text: str, path: tuple[str, ...], in_secret: bool) -> None:
        if _holds_a_name(path):
            self._names.add(text.casefold())
        elif not in_secret and _is_for_people(text, path):
            # In prose, only what is not a plain word can be a value, such as a URL or a token.
            words = (word.strip("\"'()<>!?.,:;") for word in text.split())
            self._values.update(word for word in words if word and not word.isalpha())
        elif text.strip():
            self._values.add(text.strip())
            # If the value is base64, a server may quote what it encodes.
            with suppress(ValueError):
                decoded = base64.b64decode(text, validate=True).decode().strip()
                self._values.add(decoded or text)


def _holds_a_name(path: tuple[str, ...]) -> bool:
    if "annotations" in path or any(key in _DATA_FIELDS for key in path):
        return False
    if _is_under(path, "metadata", _NAMING_METADATA):
        return True
    return bool(_NAMING_KEY.fullmatch(path[-1]))


def _is_for_people(text: str, path: tuple[str, ...]) -> bool:
    """Tell whether the text is a sentence in an annotation, or a report in `status`."""
    if path[:2] == ("metadata", "annotations"):
        is_structured = re.search(r"[\n={\[]|: ", text)
        return " " in text and not is_structured
    return _is_under(path, "status", _STATUS_REPORTS)


def _is_under(path: tuple[str, ...], section: str, fields: tuple[str, ...]) -> bool:
    """Tell whether the path leads into one of these fields of a top-level section."""
    return len(path) > 1 and path[0] == section and path[1] in fields


def _spellings(value: str) -> set[str]:
    """Spell a value in the ways in which a server may repeat it."""
    raw = value.encode(errors="replace")
    # The slices drop the quotes around a JSON string.
    escaped_ascii = json.dumps(value)[1:-1]
    escaped_unicode = json.dumps(value, ensure_ascii=False)[1:-1]
    spellings = {value, escaped_ascii, escaped_unicode, quote(raw, safe="")}
    if len(value) >= SHORTEST_FRAGMENT:
        spellings |= {base64.b64encode(raw).decode(), raw.hex()}
    return spellings
