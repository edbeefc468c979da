"""Finds names in an object: in any key or text, however that is quoted or encoded. A match by accident only keeps."""

import base64
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_to_bytes

import orjson

from deadhead.kube.secrets import is_secret
from deadhead.kube.unparsed import Unparsed

LARGEST_RELEASE = 32 * 2**20

_ONLY_NAMES = bytes(each if each in b"abcdefghijklmnopqrstuvwxyz0123456789-" else 32 for each in range(256))
# Each starts with a literal, which lets the search skip ahead.
_ESCAPE = re.compile(rb"\\\\*(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[abfnrtv])")
_OUTER_HYPHEN = re.compile(rb"-(?: |(?<= -))")
_PERCENT = re.compile(rb"%[0-9a-fA-F]{2}")


def searchable(listed: Unparsed) -> Unparsed:
    """With its base64 decoded. It has no managedFields, which outlive what they name."""
    field = "data" if is_secret(listed.outline) else "binaryData"
    if b'"%s"' % field.encode() in listed.text and isinstance(encoded := (obj := listed.parsed()).get(field), dict):
        return Unparsed.of(obj | {field: {key: _decoded(value) for key, value in encoded.items()}})
    return listed


def words_in(spelt: bytes) -> set[bytes]:
    """A dot ends a word, and a hyphen inside one does not: `app-config-2` does not name `app-config`."""
    text = b" %s " % _with_escapes_apart(spelt).translate(_ONLY_NAMES)
    words = set(text.split())
    return {each.strip(b"-") for each in words} if _OUTER_HYPHEN.search(text) else words


def first_word(name: str) -> bytes:
    return name.partition(".")[0].encode()


def field_naming(value: Any, name: str, path: str = "") -> str | None:
    """The path of the first key or text that has the name."""
    for place, inner in _children(value, path):
        if isinstance(inner, dict | list):
            if name.encode() in orjson.dumps(inner) and (found := field_naming(inner, name, place)):
                return found
        elif name in (text := str(inner)) and _names(text, name):
            return place
    keys = value if isinstance(value, dict) else ()
    # `configMap` is no mention of `config`.
    named = (key for key in keys if name in key and not (key.isalpha() and key != name))
    return next((path or key for key in named if _names(key, name)), None)


def _children(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        return ((f"{path}.{key}" if path else key, inner) for key, inner in value.items())
    return ((f"{path}[{at}]", inner) for at, inner in enumerate(value))


def _names(text: str, name: str) -> bool:
    if "." not in name:
        return name.encode() in words_in(text.encode(errors="replace"))
    pattern = rb"(?<![-a-z0-9])-*%s-*(?![-a-z0-9])" % re.escape(name.encode())
    return bool(re.search(pattern, _with_escapes_apart(text.encode(errors="replace"))))


def _with_escapes_apart(text: bytes) -> bytes:
    """Every way, as the `n` of `\\name` may end a line or start a name."""
    if b"%" in text:
        text += b" " + unquote_to_bytes(text)
    return text + b" " + _PERCENT.sub(b" ", _ESCAPE.sub(b" ", text)) if b"\\" in text or b"%" in text else text


def _decoded(value: object) -> str:
    """A Helm release is in base64 once more, and gzipped. A rollback needs what it names."""
    data = b""
    with suppress(ValueError, TypeError, zlib.error):
        data = base64.b64decode(str(value))
        if data.startswith(b"H4sI"):
            data = zlib.decompressobj(wbits=31).decompress(base64.b64decode(data), LARGEST_RELEASE)
    return data.decode("latin-1")
