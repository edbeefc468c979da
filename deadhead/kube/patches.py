"""The body and query of a server-side apply, for the write and for its dry run alike."""

import re

import orjson

from deadhead.kube.objects import Obj

APPLY = "application/apply-patch+yaml"

_SPECIAL_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def apply_body(manifest: Obj) -> bytes:
    """The server reads it as YAML, which folds or refuses some characters that JSON leaves as they are."""
    return _SPECIAL_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", orjson.dumps(manifest).decode()).encode()


def apply_query(manager: str, force: bool) -> dict[str, str | None]:
    return {"fieldManager": manager, "force": "true" if force else None, "fieldValidation": "Strict"}
