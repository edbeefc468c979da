"""Listed objects whose bodies stay JSON text, for those who search many and read few. Parsing is most of a list."""

from typing import Any, NamedTuple, TypedDict

import msgspec
import orjson

from deadhead.base.errors import Transient
from deadhead.kube.objects import Obj


class Unparsed(NamedTuple):
    outline: Obj
    """Its type and metadata."""
    text: bytes
    """All of it but managedFields."""

    @staticmethod
    def of(obj: Obj) -> "Unparsed":
        obj["metadata"].pop("managedFields", None)
        return Unparsed({key: obj[key] for key in ("apiVersion", "kind", "metadata")}, msgspec.json.encode(obj))

    def parsed(self) -> Obj:
        whole: Obj = orjson.loads(self.text)
        return whole


class _Page(TypedDict, total=False):
    metadata: Obj
    items: list[dict[str, msgspec.Raw]] | None


class _Metadata(TypedDict, total=False):
    """ObjectMeta without managedFields, which are half of a typical object."""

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


_PAGE, _METADATA = msgspec.json.Decoder(_Page), msgspec.json.Decoder(_Metadata)


def parse_only_metadata(body: bytes) -> Obj:
    """A page of a list, with every other field of each item left raw."""
    try:
        page: Obj = dict(_PAGE.decode(body))
        for item in page.get("items") or ():
            item["metadata"] = _METADATA.decode(item.get("metadata", b"{}"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Transient(f"the answer is not a list of objects: {error}") from None
    return page
