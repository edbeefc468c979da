"""Unpacks the body of a Helm record, which is gzipped JSON in base64.

Only the fields that are declared here are ever built, so the user's values and the chart's files are not. No error
quotes the record, since a rendered manifest holds those values too.
"""

import base64
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from deadhead.base.documents import read_bytes
from deadhead.base.errors import InvalidInput, Permanent
from deadhead.kube.helm.releases import is_spared_by_helm, parse_record_name
from deadhead.kube.objects import SECRET, Obj, describe, dig, group_of, is_a

MAX_RECORD_BYTES = 32 * 2**20
"""The most that a record may unpack to. A Secret holds 1 MiB, which real charts expand about tenfold."""
MAX_MANIFEST_BYTES = 8 * 2**20
"""The most YAML that is parsed for one record, in its manifest and its delete hooks together."""
PRE_DELETE = "pre-delete"
POST_DELETE = "post-delete"
BEFORE_HOOK_CREATION = "before-hook-creation"

_SECRET_TYPE = "helm.sh/release.v1"
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_FORMAT = 16 + zlib.MAX_WBITS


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
    """The manifest gives it `helm.sh/resource-policy: keep`."""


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
    name: str = ""
    version: str = ""
    app_version: str = ""


class _Chart(msgspec.Struct):
    metadata: _ChartMetadata = msgspec.field(default_factory=_ChartMetadata)


class _StoredHook(msgspec.Struct):
    name: str = ""
    manifest: str = ""
    events: list[str] | None = None
    weight: int = 0
    delete_policies: list[str] | None = None


class _Body(msgspec.Struct):
    name: str
    namespace: str
    chart: _Chart = msgspec.field(default_factory=_Chart)
    manifest: str = ""
    hooks: list[_StoredHook] | None = None


class Revision:
    """The contents of one record. Making it, and reading `entries` or `delete_hooks`, can raise DamagedRecord."""

    def __init__(self, record: Obj) -> None:
        self._record_name = describe(record)
        self._body = self._unpack(record)
        name = parse_record_name(record)
        if not name or self._body.name != name.release or self._body.namespace != record["metadata"]["namespace"]:
            raise self._damaged("it describes another release than its name says")

    @property
    def chart(self) -> Obj:
        """The fields by which an expression knows the chart."""
        metadata = self._body.chart.metadata
        return {"chart": metadata.name, "version": metadata.version, "appVersion": metadata.app_version}

    @cached_property
    def entries(self) -> list[ManifestEntry]:
        """The objects of the manifest, in its order. Hooks and the CRDs of a chart's `crds/` are not in it."""
        return [_entry_for(manifest) for manifest in self._parse(self._body.manifest, "its manifest")]

    @property
    def has_delete_hooks(self) -> bool:
        return bool(self._stored_delete_hooks())

    @cached_property
    def delete_hooks(self) -> list[Hook]:
        """The hooks that an uninstall runs, in Helm's order: by weight, and then by name."""
        hooks = []
        for stored in sorted(self._stored_delete_hooks(), key=lambda stored: (stored.weight, stored.name)):
            policies = tuple(stored.delete_policies or [BEFORE_HOOK_CREATION])
            events = [event for event in (PRE_DELETE, POST_DELETE) if event in (stored.events or ())]
            for manifest in self._parse(stored.manifest, "a hook"):
                hooks += [Hook(event, policies, manifest) for event in events]
        return hooks

    def _stored_delete_hooks(self) -> list[_StoredHook]:
        return [hook for hook in self._body.hooks or () if {PRE_DELETE, POST_DELETE} & set(hook.events or ())]

    @cached_property
    def _size_of_yaml(self) -> int:
        return len(self._body.manifest) + sum(len(hook.manifest) for hook in self._stored_delete_hooks())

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
        try:
            return msgspec.json.decode(self._decompress(packed), type=_Body)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise self._damaged("it is not the JSON of a release") from None

    def _decompress(self, packed: bytes) -> bytes:
        if not packed.startswith(_GZIP_MAGIC):  # Helm reads a record that is not compressed, too.
            return packed
        decompressor = zlib.decompressobj(_GZIP_FORMAT)
        try:
            unpacked = decompressor.decompress(packed, MAX_RECORD_BYTES + 1)
        except zlib.error:
            raise self._damaged("it cannot be decompressed") from None
        if len(unpacked) > MAX_RECORD_BYTES:
            raise self._damaged(f"it unpacks to more than the limit of {MAX_RECORD_BYTES // 2**20} MiB")
        if not decompressor.eof:
            raise self._damaged("it is cut short")
        return unpacked

    def _parse(self, text: str, what: str) -> list[Obj]:
        """Parse rendered templates into manifests, each with a type and a name. `what` names the text in an error."""
        if self._size_of_yaml > MAX_MANIFEST_BYTES:
            raise self._damaged(f"its manifests are larger than the limit of {MAX_MANIFEST_BYTES // 2**20} MiB")
        try:
            # Helm lets a key pass that a template has written twice, and many charts do that.
            documents = read_bytes(text.encode(), what, last_key_wins=True)
        except InvalidInput:
            raise self._damaged(f"{what} is not valid YAML") from None

        manifests: list[Obj] = []
        for document in documents:
            value = document.value
            is_a_list = str(dig(value, "kind")).endswith("List") and isinstance(dig(value, "items"), list)
            manifests += value["items"] if is_a_list else [value]
        if not all(map(_names_an_object, manifests)):
            raise self._damaged(f"{what} has an entry without an apiVersion, a kind or a name")
        return manifests

    def _damaged(self, problem: str) -> DamagedRecord:
        return DamagedRecord(f"Helm's record {self._record_name} cannot be used: {problem}")


def _names_an_object(manifest: Any) -> bool:
    required = (dig(manifest, "apiVersion"), dig(manifest, "kind"), dig(manifest, "metadata", "name"))
    if not all(value and isinstance(value, str) for value in required):
        return False
    metadata = manifest["metadata"]
    return isinstance(metadata.get("namespace") or "", str) and isinstance(metadata.get("annotations") or {}, dict)


def _entry_for(manifest: Obj) -> ManifestEntry:
    metadata = manifest["metadata"]
    return ManifestEntry(
        group=group_of(manifest["apiVersion"]),
        kind=manifest["kind"],
        namespace=metadata.get("namespace") or None,
        name=metadata["name"],
        is_spared=is_spared_by_helm(manifest),
    )
