"""Unpacks the entries of a ResourceTracker, which may be plain, or compressed with gzip or zstd."""

import base64
import gzip
import io
import zlib
from typing import Any

import orjson
import zstandard

from deadhead.base.errors import Permanent
from deadhead.kube.objects import Obj, dig

MAX_INFLATED_BYTES = 64 * 2**20
"""The most that one tracker may inflate to. A small tracker could otherwise exhaust a worker's memory."""


def managed_resources(tracker: Obj) -> list[Any]:
    """Return the tracker's entries, or raise Permanent. No error quotes the content, which may hold Secrets."""
    if method := dig(tracker, "spec", "compression", "type"):
        entries = _unpack(method, dig(tracker, "spec", "compression", "data"))
    else:
        entries = dig(tracker, "spec", "managedResources")
    if not isinstance(entries, list | None):
        raise Permanent("its resources are not a list")
    return entries or []


def _unpack(method: object, data: Any) -> Any:
    if method not in ("gzip", "zstd"):
        raise Permanent(f"unsupported compression type: {method!s:.40}")
    try:
        packed = io.BytesIO(base64.b64decode(data, validate=True))
        # The data is read as a stream, since a small zstd frame states no size, and a stated size may be a lie.
        stream = gzip.GzipFile(fileobj=packed) if method == "gzip" else zstandard.open(packed, "rb")
        with stream:
            inflated = stream.read(MAX_INFLATED_BYTES + 1)
        if len(inflated) > MAX_INFLATED_BYTES:
            raise Permanent(f"its {method} data inflates past the limit of {MAX_INFLATED_BYTES // 2**20} MiB")
        return orjson.loads(inflated)
    except (TypeError, ValueError, OSError, EOFError, zlib.error, zstandard.ZstdError):
        raise Permanent(f"cannot decode its {method} data") from None
