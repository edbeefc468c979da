"""Lists objects without parsing more of them than their metadata.

Parsing is most of what a list costs the client. A search for the users of an object looks for its name in the text of
many objects, and needs the structure of only the few that have that name. So `Cluster.unparsed` reads each page with
`parse_only_metadata`, which leaves the other fields as raw JSON, and keeps each object as an `Unparsed`.
"""

from typing import Any, NamedTuple, TypedDict

import msgspec
import orjson

from deadhead.base.errors import Transient
from deadhead.kube.objects import Obj


class Unparsed(NamedTuple):
    """An object that is kept as JSON text. `Cluster.unparsed` makes it, for searches and for `RecordedCluster`."""

    outline: Obj
    """The object's `apiVersion`, `kind` and `metadata`, parsed."""
    text: bytes
    """The whole object as JSON. Like the outline, it lacks `managedFields`."""

    @staticmethod
    def of(obj: Obj) -> "Unparsed":
        """Convert an object, whose fields may be parsed or raw. This removes `managedFields` from `obj` itself."""
        obj["metadata"].pop("managedFields", None)
        outline = {key: obj[key] for key in ("apiVersion", "kind", "metadata")}
        return Unparsed(outline, text=msgspec.json.encode(obj))

    def parsed(self) -> Obj:
        """Parse the whole object. Each call returns a new copy."""
        obj: Obj = orjson.loads(self.text)
        return obj


class _Page(TypedDict, total=False):
    metadata: Obj
    items: list[dict[str, msgspec.Raw]] | None


class _Metadata(TypedDict, total=False):
    """The fields of ObjectMeta that are parsed. This skips `managedFields`, which is half of a typical object."""

    name: Any
    generateName: Any
    namespace: Any
    uid: Any
    resourceVersion: Any
    generation: Any
    creationTimestamp: Any
    deletionTimestamp: Any
    deletionGracePeriodSeconds: Any
    labels: Any
    annotations: Any
    ownerReferences: Any
    finalizers: Any


_PAGE_DECODER = msgspec.json.Decoder(_Page)
_METADATA_DECODER = msgspec.json.Decoder(_Metadata)


def parse_only_metadata(body: bytes) -> Obj:
    """Parse a page of a list. Of each item only `metadata` is parsed, and the other fields stay `msgspec.Raw`."""
    try:
        page: Obj = dict(_PAGE_DECODER.decode(body))
        for item in page.get("items") or ():
            item["metadata"] = _METADATA_DECODER.decode(item.get("metadata", b"{}"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Transient(f"the answer is not a list of objects: {error}") from None
    return page
