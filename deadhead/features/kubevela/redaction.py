"""Takes Secret data out of an object before anyone sees it."""

from typing import Any

from deadhead.base.documents import MAX_DEPTH
from deadhead.base.errors import Permanent
from deadhead.features.kubevela.trackers import DEPLOY_VERSION, PUBLISH_VERSION
from deadhead.kube.secrets import SECRET_KINDS

REDACTED = "<redacted>"


def redacted(value: Any, depth: int = 1) -> Any:
    """Copy an object without the values of any Secret in it, however nested, and without last-applied annotations.

    Raise Permanent if the object is nested too deeply to be checked.
    """
    if depth > MAX_DEPTH:
        raise Permanent(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(value, list):
        return [redacted(element, depth + 1) for element in value]
    if not isinstance(value, dict):
        return value
    copy = {key: REDACTED if "/last-applied" in key else redacted(child, depth + 1) for key, child in value.items()}
    if str(copy.get("kind")) in SECRET_KINDS:
        _blank_secret(copy)
    return copy


def _blank_secret(secret: dict[str, Any]) -> None:
    for key in ("data", "stringData", "spec"):
        if key in secret:
            secret[key] = _blanked(secret[key])
    # Many tools keep a copy of the manifest in an annotation of their own.
    metadata = secret.get("metadata")
    if isinstance(metadata, dict) and "annotations" in metadata:
        metadata["annotations"] = _blanked(metadata["annotations"], except_keys=(PUBLISH_VERSION, DEPLOY_VERSION))


def _blanked(values: Any, except_keys: tuple[str, ...] = ()) -> Any:
    """Replace the values of a map, and keep its keys. Replace anything else whole, unless it is empty."""
    if isinstance(values, dict):
        return {key: value if key in except_keys else REDACTED for key, value in values.items()}
    return REDACTED if values else values
