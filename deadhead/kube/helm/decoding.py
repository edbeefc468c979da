"""Unpacks the body of a Helm record, which is gzipped JSON in base64.

Only the fields that are declared here are ever built, so the user's values and the chart's files are not. No error
quotes the record, since a rendered manifest holds those values too.

A few kilobytes can unpack to millions of empty hooks, or to YAML whose aliases multiply it. So each part is measured
before it is built.
"""

import base64
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, TypeVar

import msgspec
import yaml

from deadhead.base.documents import MAX_DEPTH, read_bytes, yaml_events
from deadhead.base.errors import InvalidInput, Permanent
from deadhead.base.times import parse_time
from deadhead.kube.helm.releases import HOOK, RESOURCE_POLICY, is_spared_by_helm, parse_record_name
from deadhead.kube.objects import SECRET, Obj, describe, dig, group_of, is_a

MAX_RECORD_BYTES = 32 * 2**20
"""The most that a record may unpack to. A Secret holds 1 MiB, which real charts expand about tenfold."""
MAX_MANIFEST_BYTES = 8 * 2**20
"""The most YAML that is parsed for one record, in its manifest and its delete hooks together."""
MAX_NODES = 500_000
"""The most keys and values that are built for a record's manifest, and the most for all of its delete hooks."""
MAX_DELETE_HOOKS = 1000
MAX_COMMAS_IN_HOOKS = 200_000
"""Each further entry of a JSON list takes a comma, so this bounds what is built for the hooks of all events."""
MAX_NAME_LENGTH = 1000
"""The most characters in a name or a version. These reach expressions and messages."""
GZIP_FORMAT = 16 + zlib.MAX_WBITS
"""The `wbits` by which zlib expects a gzip header."""
PRE_DELETE = "pre-delete"
POST_DELETE = "post-delete"
BEFORE_HOOK_CREATION = "before-hook-creation"

_SECRET_TYPE = "helm.sh/release.v1"
_GZIP_MAGIC = b"\x1f\x8b"

T = TypeVar("T")
_Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)]


class DamagedRecord(Permanent):
    """A record is not what Helm writes, or is too large. Its release cannot be uninstalled."""


@dataclass(frozen=True)
class ManifestEntry:
    """Names one object of a release's manifest. `Revision` makes it, and the evidence looks for the live object."""

    group: str
    kind: str
    namespace: str | None
    """None if the manifest gives none. A namespaced object is then in the release's namespace."""
    name: str
    is_spared: bool
    """The manifest gives it, or its List, an annotation for which `helm uninstall` leaves it."""


@dataclass(frozen=True)
class Hook:
    """An object that Helm creates before or after it uninstalls a release. `Revision` makes it."""

    event: str
    """Either `PRE_DELETE` or `POST_DELETE`."""
    delete_policies: tuple[str, ...]
    """When Helm deletes the hook's object, as `helm.sh/hook-delete-policy` spells it."""
    manifest: Obj = field(repr=False)

    def __str__(self) -> str:
        return f"{self.event} hook {self.manifest['kind']} {self.manifest['metadata']['name']}"


class _ChartMetadata(msgspec.Struct, rename="camel"):
    name: _Name = ""
    version: _Name = ""
    app_version: _Name = ""


class _Chart(msgspec.Struct):
    metadata: _ChartMetadata = msgspec.field(default_factory=_ChartMetadata)


class _StoredHook(msgspec.Struct):
    name: str = ""
    manifest: str = ""
    events: list[str] | None = None
    weight: int = 0
    delete_policies: list[str] | None = None


class _Info(msgspec.Struct):
    last_deployed: _Name | None = None


class _Body(msgspec.Struct):
    name: str
    namespace: _Name
    info: _Info | None = None
    chart: _Chart = msgspec.field(default_factory=_Chart)
    manifest: str = ""
    hooks: msgspec.Raw = msgspec.field(default_factory=lambda: msgspec.Raw(b"null"))


class Revision:
    """The contents of one record. Making it, and reading `entries` or `delete_hooks`, can raise DamagedRecord."""

    def __init__(self, record: Obj) -> None:
        self._record_name = describe(record)
        self._body = self._unpack(record)
        self._stored_delete_hooks = self._take_delete_hooks(self._body)
        name = parse_record_name(record)
        if not name or self._body.name != name.release:
            raise self._damaged("it describes another release than its name says")

    @property
    def chart(self) -> Obj:
        """The fields by which an expression knows the chart."""
        metadata = self._body.chart.metadata
        return {"chart": metadata.name, "version": metadata.version, "appVersion": metadata.app_version}

    @property
    def target_namespace(self) -> str:
        """The namespace into which the release was installed. Flux can keep the record in another one."""
        return self._body.namespace

    @property
    def deployed_at(self) -> float | None:
        """When Helm deployed the revision. Unlike the record's creation time, that survives a restore."""
        return parse_time(self._body.info.last_deployed) if self._body.info else None

    @cached_property
    def entries(self) -> list[ManifestEntry]:
        """The objects of the manifest, in its order. Hooks and the CRDs of a chart's `crds/` are not in it."""
        self._require_within_limits([self._body.manifest], "its manifest")
        entries = []
        for document in self._parse(self._body.manifest, "its manifest"):
            is_spared = _is_spared(document)
            entries += [_entry_for(manifest, is_spared) for manifest in self._objects_in(document, "its manifest")]
        return entries

    @property
    def has_delete_hooks(self) -> bool:
        return bool(self._stored_delete_hooks)

    @cached_property
    def delete_hooks(self) -> list[Hook]:
        """The hooks that an uninstall runs, in Helm's order: by weight, and then by name."""
        self._require_within_limits([stored.manifest for stored in self._stored_delete_hooks], "a hook")
        hooks = []
        for stored in sorted(self._stored_delete_hooks, key=lambda stored: (stored.weight, stored.name)):
            policies = tuple(stored.delete_policies or [BEFORE_HOOK_CREATION])
            events = [event for event in (PRE_DELETE, POST_DELETE) if event in (stored.events or ())]
            for document in self._parse(stored.manifest, "a hook"):
                for manifest in self._objects_in(document, "a hook"):
                    hooks += [Hook(event, policies, manifest) for event in events]
        return hooks

    def _unpack(self, record: Obj) -> _Body:
        stored = dig(record, "data", "release")
        if not isinstance(stored, str) or (is_a(SECRET, record) and record.get("type") != _SECRET_TYPE):
            raise self._damaged("it holds no release")
        try:
            # A Secret's own base64 is around Helm's.
            encoded = base64.b64decode(stored, validate=True) if is_a(SECRET, record) else stored
            packed = base64.b64decode(encoded, validate=True)
        except ValueError:
            raise self._damaged("it is not in base64") from None
        return self._decode(self._decompress(packed), _Body)

    def _take_delete_hooks(self, body: _Body) -> list[_StoredHook]:
        """Decode the body's hooks, and drop their JSON, which would keep the whole unpacked record in memory."""
        encoded = bytes(body.hooks)
        body.hooks = msgspec.Raw()
        if encoded.count(b",") > MAX_COMMAS_IN_HOOKS:
            raise self._damaged(f"its hooks have more than the limit of {MAX_COMMAS_IN_HOOKS:,} entries")
        hooks = [] if encoded == b"null" else self._decode(encoded, list[_StoredHook])
        delete_hooks = [hook for hook in hooks if {PRE_DELETE, POST_DELETE} & set(hook.events or ())]
        if len(delete_hooks) > MAX_DELETE_HOOKS:
            raise self._damaged(f"it has more than the limit of {MAX_DELETE_HOOKS:,} delete hooks")
        return delete_hooks

    def _decode(self, encoded: bytes, expected: type[T]) -> T:
        try:
            return msgspec.json.decode(encoded, type=expected)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise self._damaged("it is not the JSON of a release") from None

    def _decompress(self, packed: bytes) -> bytes:
        if not packed.startswith(_GZIP_MAGIC):  # Helm reads a record that is not compressed, too.
            return packed
        decompressor = zlib.decompressobj(GZIP_FORMAT)
        try:
            unpacked = decompressor.decompress(packed, MAX_RECORD_BYTES + 1)
        except zlib.error:
            raise self._damaged("it cannot be decompressed") from None
        if len(unpacked) > MAX_RECORD_BYTES:
            raise self._damaged(f"it unpacks to more than the limit of {MAX_RECORD_BYTES // 2**20} MiB")
        if not decompressor.eof:
            raise self._damaged("it is cut short")
        return unpacked

    def _require_within_limits(self, texts: list[str], what: str) -> None:
        """Raise DamagedRecord if parsing all of the texts would build too much. `what` names one text in an error."""
        too_large = f"its manifests are larger than the limit of {MAX_MANIFEST_BYTES // 2**20} MiB"
        size = len(self._body.manifest) + sum(len(hook.manifest) for hook in self._stored_delete_hooks)
        if size > MAX_MANIFEST_BYTES:
            raise self._damaged(too_large)
        # Most manifests are short and have no anchor, and need not be read twice.
        if size <= MAX_NODES // 2 and not any("&" in text for text in texts):
            return

        nodes = characters = 0
        try:
            for text in texts:
                for more_nodes, more_characters in _sizes_of_nodes(text):
                    nodes += more_nodes
                    characters += more_characters
                    if nodes > MAX_NODES:
                        raise self._damaged(f"its manifests have more than the limit of {MAX_NODES:,} keys and values")
                    if characters > MAX_MANIFEST_BYTES:
                        raise self._damaged(too_large)
        except (yaml.YAMLError, UnicodeError):
            raise self._damaged(f"{what} is not valid YAML") from None

    def _parse(self, text: str, what: str) -> list[Any]:
        """Parse rendered templates into the documents that are not empty. `what` names the text in an error."""
        try:
            # Helm lets a key pass that a template has written twice, and many charts do that.
            return [document.value for document in read_bytes(text.encode(), what, last_key_wins=True)]
        except InvalidInput:
            raise self._damaged(f"{what} is not valid YAML") from None

    def _objects_in(self, document: Any, what: str) -> list[Obj]:
        """Return the document as one manifest with a type and a name, or the manifests that it has if it is a List."""
        kind = dig(document, "kind")
        if isinstance(kind, str) and kind.endswith("List") and "items" in document:
            # A template that ranges over nothing leaves `items` null.
            items = document["items"] or []
            if isinstance(items, list):
                # The items of a list such as ConfigMapList need not state their type.
                implied = {"apiVersion": document.get("apiVersion"), "kind": kind.removesuffix("List")}
                typed_items = [implied | item if isinstance(item, dict) else item for item in items]
                return [manifest for item in typed_items for manifest in self._objects_in(item, what)]
        if not _names_an_object(document):
            raise self._damaged(f"{what} has an entry without an apiVersion, a kind or a name")
        return [document]

    def _damaged(self, problem: str) -> DamagedRecord:
        return DamagedRecord(f"Helm's record {self._record_name} cannot be used: {problem}")


def _sizes_of_nodes(text: str) -> Iterator[tuple[int, int]]:
    """Yield how many nodes and characters each node of YAML adds, without building it. An alias adds its value."""
    nodes = characters = 0
    sizes_by_anchor: dict[str | None, tuple[int, int]] = {}
    # Each mapping or list that has not ended yet has its anchor here, with the totals before it.
    unfinished: list[tuple[str | None, int, int]] = []
    for event in yaml_events(text):
        if isinstance(event, yaml.ScalarEvent):
            size = sizes_by_anchor[event.anchor] = (1, len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            size = sizes_by_anchor.get(event.anchor, (1, 0))
        elif isinstance(event, yaml.CollectionStartEvent):
            size = (1, 0)
            unfinished.append((event.anchor, nodes, characters))
            if len(unfinished) > MAX_DEPTH:
                raise yaml.YAMLError("nested too deeply")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, nodes_before, characters_before = unfinished.pop()
            sizes_by_anchor[anchor] = (nodes - nodes_before, characters - characters_before)
            continue
        else:
            continue
        nodes += size[0]
        characters += size[1]
        yield size


def _is_spared(document: Any) -> bool:
    """Tell whether `helm uninstall` leaves a document's objects. So a mark on a List spares all of its items.

    Though only `keep` is documented, a resource policy with any other value has the same effect. So has a hook's
    annotation, which a post-renderer can put into a manifest. Helm finds the annotations whatever the case of that key.
    """
    metadata = dig(document, "metadata")
    if not isinstance(metadata, dict):
        return False
    found = [marks for key, marks in metadata.items() if key.lower() == "annotations" and isinstance(marks, dict)]
    return any(RESOURCE_POLICY in marks or HOOK in marks for marks in found)


def _names_an_object(manifest: Any) -> bool:
    required = (dig(manifest, "apiVersion"), dig(manifest, "kind"), dig(manifest, "metadata", "name"))
    if not all(isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH for value in required):
        return False
    metadata = manifest["metadata"]
    return isinstance(metadata.get("namespace") or "", str) and isinstance(metadata.get("annotations") or {}, dict)


def _entry_for(manifest: Obj, is_in_a_spared_document: bool) -> ManifestEntry:
    metadata = manifest["metadata"]
    return ManifestEntry(
        group=group_of(manifest["apiVersion"]),
        kind=manifest["kind"],
        namespace=metadata.get("namespace") or None,
        name=metadata["name"],
        is_spared=is_in_a_spared_document or is_spared_by_helm(manifest),
    )
