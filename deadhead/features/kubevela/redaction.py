"""Takes Secret data out of an object before anyone sees it."""

from typing import Any

from deadhead.base.documents import MAX_DEPTH
from deadhead.base.errors import Permanent
from deadhead.features.kubevela.trackers import DEPLOY_VERSION, PUBLISH_VERSION
from deadhead.kube.secrets import SECRET_KINDS

REDACTED = "<redacted>"


def redacted(value: Any, depth: int = 1) -> Any:
    """A copy without the values of any Secret in it, however nested, and without last-applied annotations."""
    if depth > MAX_DEPTH:
        raise Permanent(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(value, list):
        return [redacted(each, depth + 1) for each in value]
    if not isinstance(value, dict):
        return value
    copy = {key: REDACTED if "/last-applied" in key else redacted(each, depth + 1) for key, each in value.items()}
    if str(copy.get("kind")) in SECRET_KINDS:
        copy |= {key: _blanked(copy[key]) for key in ("data", "stringData", "spec") if key in copy}
        # Many tools keep a copy of the manifest in an annotation of their own.
        if isinstance(metadata := copy.get("metadata"), dict) and "annotations" in metadata:
            metadata["annotations"] = _blanked(metadata["annotations"], (PUBLISH_VERSION, DEPLOY_VERSION))
    return copy


def _blanked(values: Any, but: tuple[str, ...] = ()) -> Any:
    if isinstance(values, dict):
        return {key: value if key in but else REDACTED for key, value in values.items()}
    return values and REDACTED
