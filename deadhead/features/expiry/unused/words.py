"""Finds names in an object: in any key or text, however that is quoted or encoded.

`words_in` is the fast first pass, which runs on the raw JSON of every object of a cluster. `field_naming` is the exact
second pass, on the few objects that the first has picked. Both err towards finding a name, which only keeps an object.
"""

import base64
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypedDict
from urllib.parse import unquote_to_bytes

import msgspec
import orjson

from deadhead.kube.helm.decoding import GZIP_FORMAT, MAX_RECORD_BYTES
from deadhead.kube.objects import CONFIG_MAP, CRD, annotations, is_a, labels
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.kube.secrets import is_secret
from deadhead.kube.unparsed import Unparsed

_SPLIT_AT_ONCE = 2**16
"""A text is split into words about this many bytes at a time, as a list of words takes ten times the text's memory."""

_NAME_CHARACTERS = b"abcdefghijklmnopqrstuvwxyz0123456789-"
_OTHERS_TO_SPACES = bytes(byte if byte in _NAME_CHARACTERS else ord(" ") for byte in range(256))
"""A table for `bytes.translate` that turns each byte which cannot be part of a word into a space."""

# Each of these patterns starts with a literal, which lets the regular expression engine skip ahead.
_BACKSLASH_ESCAPE = re.compile(rb"\\\\*(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[abfnrtv])")
_PERCENT_ESCAPE = re.compile(rb"%[0-9a-fA-F]{2}")
_HYPHEN_AT_EDGE_OF_WORD = re.compile(rb"-(?: |(?<= -))")

_GZIP_IN_BASE64 = "H4sI"
"""How any gzipped data starts once it is encoded in base64."""

_STANDARD_FIELDS = {"kind", "metadata", "spec", "status", "data", "type", "immutable"}
"""At the top of an object, these keys come from its schema. No user has chosen them, so they refer to nothing."""


class _DefinitionSpec(TypedDict, total=False):
    conversion: Any


class _Definition(TypedDict, total=False):
    """The part of a CRD's body that is searched. Decoding into this type skips the schemas, which can be megabytes."""

    spec: _DefinitionSpec


class _Release(TypedDict, total=False):
    """The parts of a Helm record that a rollback or an upgrade uses. The chart's own files are most of the rest."""

    manifest: str
    hooks: Any
    config: Any


def searchable(listed: Unparsed) -> Unparsed:
    """Return the part of a listed object that can refer to others, with what is encoded in it decoded.

    A listed object has no managedFields. That matters here, because those outlive the references that they name.
    """
    outline = listed.outline
    if outline["kind"] == CRD.kind and is_a(CRD, outline):
        return _without_schemas(listed)
    is_a_helm_config_map = outline["kind"] == CONFIG_MAP.kind and labels(outline).get("owner") == "helm"
    field = "data" if is_secret(outline) or is_a_helm_config_map else "binaryData"
    if b'"%s"' % field.encode() not in listed.text:
        return listed
    obj = listed.parsed()
    encoded = obj.get(field)
    if not isinstance(encoded, dict):
        return listed
    decode = _unpack if is_a_helm_config_map else _decode
    decoded = {key: decode(str(value)) for key, value in encoded.items()}
    return Unparsed.of(obj | {field: decoded})


def _without_schemas(crd: Unparsed) -> Unparsed:
    """Cut a CRD down to its marks and its webhook. Its schemas and names have common words, and refer to nothing."""
    metadata = crd.outline["metadata"]
    marks = {key: value for key, value in annotations(crd.outline).items() if key != LAST_APPLIED}
    conversion = msgspec.json.decode(crd.text, type=_Definition).get("spec", {}).get("conversion")
    return Unparsed.of(
        crd.outline | {"metadata": metadata | {"annotations": marks}, "spec": {"conversion": conversion}}
    )


def words_in(text: bytes) -> set[bytes]:
    """Split text into the words that could be names.

    A dot ends a word. A hyphen inside a word does not, so `app-config-2` does not mention `app-config`. Hyphens at the
    edge of a word are dropped, as in `${NAME:-app-config}`.
    """
    spaced = b" %s " % _with_escapes_resolved(text).translate(_OTHERS_TO_SPACES)
    words: set[bytes] = set()
    start = 0
    while start < len(spaced):
        end = spaced.find(b" ", start + _SPLIT_AT_ONCE)
        if end < 0:
            end = len(spaced)
        words.update(spaced[start:end].split())
        start = end
    if _HYPHEN_AT_EDGE_OF_WORD.search(spaced):
        return {word.strip(b"-") for word in words}
    return words


def words_of(name: str) -> list[bytes]:
    """Split a name at its dots. `words_in` finds all of these words wherever the whole name stands."""
    return name.encode().split(b".")


def field_naming(value: Any, name: str, path: str = "") -> str | None:
    """Return the path of the first text or key in a mapping or list that mentions the name, or None if none does."""
    for child_path, child in _children(value, path):
        if isinstance(child, dict | list):
            # Serialising is much faster than walking, and rules out most branches.
            try:
                is_in_this_branch = name.encode() in orjson.dumps(child)
            except orjson.JSONEncodeError:
                return child_path  # It is nested too deeply to look into, and may have the name.
            if is_in_this_branch and (found := field_naming(child, name, child_path)):
                return found
        else:
            text = str(child)
            if name in text and _mentions(text, name):
                return child_path

    if isinstance(value, dict):
        for key in value:
            if not path and key in _STANDARD_FIELDS:
                continue
            # A key of letters alone is a field's name: `configMap` is no mention of `config`.
            if name in key and (key == name or not key.isalpha()) and _mentions(key, name):
                return path or str(key)
    return None


def _children(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each entry of a mapping or a list."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield f"{path}.{key}" if path else key, child
    else:
        for index, child in enumerate(value):
            yield f"{path}[{index}]", child


def _mentions(text: str, name: str) -> bool:
    """Tell whether the name stands in the text as a whole, and not as a part of a longer word."""
    encoded = text.encode(errors="replace")
    if "." not in name:
        return name.encode() in words_in(encoded)
    # A name with dots is several words, so `words_in` cannot find it.
    whole_name = rb"(?<![-a-z0-9])-*%s-*(?![-a-z0-9])" % re.escape(name.encode())
    return bool(re.search(whole_name, _with_escapes_resolved(encoded)))


def _with_escapes_resolved(text: bytes) -> bytes:
    """Append the other readings of a text that has escapes: with percent escapes decoded, and with escapes as spaces.

    All readings are kept, because the `n` of `\\name` may end a line or start a name.
    """
    if b"%" in text:
        text += b" " + unquote_to_bytes(text)
    if b"\\" in text or b"%" in text:
        text += b" " + _PERCENT_ESCAPE.sub(b" ", _BACKSLASH_ESCAPE.sub(b" ", text))
    return text


def _decode(value: str) -> str:
    """Decode a value from base64, as far as it can be decoded."""
    try:
        data = base64.b64decode(value)
    except ValueError:
        return ""
    return _unpack(data.decode("latin-1"))  # Unlike UTF-8, this accepts any bytes.


def _unpack(value: str) -> str:
    """Unpack a Helm release, which is gzipped and in base64, because a rollback needs what it names.

    Any other value is returned as it is.
    """
    if not value.startswith(_GZIP_IN_BASE64):
        return value
    try:
        # The limit keeps a crafted Secret from using up the memory.
        data = zlib.decompressobj(wbits=GZIP_FORMAT).decompress(base64.b64decode(value), MAX_RECORD_BYTES)
    except (ValueError, zlib.error):
        return value
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        release = msgspec.json.decode(data, type=_Release)
        if "manifest" in release and b'"chart"' in data:
            data = msgspec.json.encode(release)
    return data.decode("latin-1")
