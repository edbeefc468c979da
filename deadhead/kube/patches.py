"""Builds the body and the query of a server-side apply, so that the write and its dry run send the same request."""

import re

import orjson

from deadhead.kube.objects import Obj

APPLY = "application/apply-patch+yaml"
"""The content type of a server-side apply."""

_SPECIAL_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def apply_body(manifest: Obj) -> bytes:
    """Encode a manifest as JSON that means the same in YAML.

    The server reads the body as YAML, which folds or refuses some characters that JSON leaves unescaped.
    """
    text = orjson.dumps(manifest).decode()
    return _SPECIAL_IN_YAML.sub(_unicode_escape, text).encode()


def _unicode_escape(character: re.Match[str]) -> str:
    return f"\\u{ord(character.group()):04x}"


def apply_query(manager: str, force: bool) -> dict[str, str | None]:
    """Build the query. With `force`, the field manager takes over fields that other field managers hold."""
    return {"fieldManager": manager, "force": "true" if force else None, "fieldValidation": "Strict"}
