"""Lists objects without parsing more of them than their metadata.

Parsing is most of what a list costs the client. A search for the users of an object looks for its name in the text of
many objects, and needs the structure of only the few that have that name. So `Cluster.unparsed` reads each page with
`parse_only_metadata`, which leaves the other fields as raw JSON, and keeps each object as an `Unparsed`.
"""

from functools import lru_cache
from typing import Any, NamedTuple, TypedDict

import msgspec
import orjson

from deadhead.base.errors import Transient
from deadhead.kube.objects import Obj


class Unparsed(NamedTuple):
    """An object that is kept as JSON text. `Cluster.unparsed` makes it, for searches and for `RecordedCluster`."""

    outline: Obj
    """The object's `apiVersion`, `kind` and `metadata`, parsed. Its `managedFields` have only each manager's name."""
    text: bytes
    """The whole object as JSON, without `managedFields`."""

    @staticmethod
    def of(obj: Obj) -> "Unparsed":
        """Convert an object, whose fields may be parsed or raw."""
        metadata = obj["metadata"]
        field_managers = metadata.pop("managedFields", None)
        # msgspec leaves spare room at the end of its result, which a copy does not have.
        text = bytes(memoryview(msgspec.json.encode(obj)))
        if field_managers:
            metadata["managedFields"] = field_managers
        return Unparsed({"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata}, text)

    def parsed(self) -> Obj:
        """Parse the whole object. Each call returns a new copy."""
        obj: Obj = orjson.loads(self.text)
        return obj


class _Page(TypedDict, total=False):
    metadata: Obj
    items: list[dict[str, msgspec.Raw]] | None


class _FieldManager(TypedDict, total=False):
    """An entry of `managedFields` without its fields, which are half of a typical object."""

    manager: Any


class _Metadata(TypedDict, total=False):
    """The fields of ObjectMeta that are parsed."""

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
    managedFields: list[_FieldManager] | None


_PAGE_DECODER = msgspec.json.Decoder(_Page)
_METADATA_DECODER = msgspec.json.Decoder(_Metadata)


def parse_only_metadata(body: bytes) -> Obj:
    """Parse a page of a list. Of each item only `metadata` is parsed, and the other fields stay `msgspec.Raw`."""
    try:
        page: Obj = dict(_PAGE_DECODER.decode(body))
        for item in page.get("items") or ():
            metadata = item["metadata"] = _METADATA_DECODER.decode(item.get("metadata", b"{}"))
            if entries := metadata.get("managedFields"):
                metadata["managedFields"] = _field_managers(*(str(entry.get("manager", "")) for entry in entries))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Transient(f"the answer is not a list of objects: {error}") from None
    return page


@lru_cache(maxsize=256)
def _field_managers(*names: str) -> list[_FieldManager]:
    """Return one list for all objects that have these field managers, as most have the same. Never change it."""
    return [{"manager": name} for name in names]
