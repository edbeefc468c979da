"""Turns what trackers say an application has dispatched into rows, with the fields of KubeVela's AppliedResource.

A tracker or an entry that cannot be used is left out, and is named in a list of errors that the caller passes in.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from deadhead.base.errors import Permanent
from deadhead.features.kubevela.clusters import HUB
from deadhead.features.kubevela.compression import managed_resources
from deadhead.features.kubevela.trackers import (
    APP_REVISION,
    DEPLOY_VERSION,
    PUBLISH_VERSION,
    Trackers,
    describe_tracker,
)
from deadhead.kube.objects import Obj, annotations, dig, labels, type_of

_REQUIRED_FIELDS = ("apiVersion", "kind", "name")
_TEXT_FIELDS = (*_REQUIRED_FIELDS, "cluster", "component", "trait", "namespace", "uid", "resourceVersion")


@dataclass(frozen=True)
class Filter:
    """Says which of an application's objects a listing shows. The commands make it from their flags.

    Each field must match exactly, whatever the other fields say. An empty field is no restriction.
    """

    cluster: str = ""
    cluster_namespace: str = ""
    """The namespace of the dispatched object, as opposed to that of the application."""
    components: tuple[str, ...] = ()
    kind: str = ""
    api_version: str = ""
    newest: bool = False
    """Leave out the trackers of earlier revisions."""

    def matches_location(self, row: Obj) -> bool:
        return self.cluster in ("", row["cluster"]) and self.cluster_namespace in ("", row.get("namespace"))

    def matches_component(self, component: str) -> bool:
        return not self.components or component in self.components

    def matches_type(self, row: Obj) -> bool:
        return self.kind in ("", row["kind"]) and self.api_version in ("", row["apiVersion"])


@dataclass(frozen=True)
class TrackedObject:
    """One object that an application has dispatched. This module makes it for `trees` and `resources`."""

    row: Obj
    """What a listing shows about the object."""
    manifest: Obj | None = None
    """The object as it was dispatched, if the tracker has that. It may hold Secret data."""

    @property
    def key(self) -> tuple[str, ...]:
        """What makes two entries the same object for KubeVela's controller. The API version is no part of it."""
        row = self.row
        return row["cluster"], *type_of(row), row.get("namespace", ""), row["name"]


def describe_row(row: Obj) -> str:
    """Name the object of a row or a node, as in `Pod shop/web-0 on cluster local`."""
    path = "/".join(part for part in (row.get("namespace"), row["name"]) if part)
    return f"{row['kind']} {path} on cluster {row['cluster']}"


def without_repeats(entries: Iterable[TrackedObject]) -> list[TrackedObject]:
    """Keep the first entry for each object."""
    unique: dict[tuple[str, ...], TrackedObject] = {}
    for entry in entries:
        unique.setdefault(entry.key, entry)
    return list(unique.values())


def tracked_objects(
    trackers: Trackers, order: Iterable[Obj | None], only: Filter, errors: list[str]
) -> Iterator[TrackedObject]:
    """Yield the entries of the trackers in `order` that are on the filter's cluster, namespace and components.

    The filter's kind is not applied, since a root of another kind may have a match beneath it.
    """
    errors += trackers.errors
    for tracker in filter(None, order):
        try:
            references = managed_resources(tracker)
        except Permanent as error:
            errors.append(f"{describe_tracker(tracker)} is left out: {error}")
            continue
        versions = {
            "publishVersion": annotations(tracker).get(PUBLISH_VERSION),
            "revision": labels(tracker).get(APP_REVISION),
        }
        tracker_fields = without_empty(versions) | {"latest": tracker is trackers.current}
        for entry in _parse_references(references, describe_tracker(tracker), errors):
            if only.matches_location(entry.row) and only.matches_component(entry.row["component"]):
                yield TrackedObject(entry.row | tracker_fields, entry.manifest)


def objects_in_status(application: Obj, errors: list[str]) -> list[TrackedObject]:
    """Return the entries of `status.appliedResources`, where KubeVela kept them before it had these trackers."""
    references = dig(application, "status", "appliedResources") or []
    if not isinstance(references, list):
        references = [references]
    return _parse_references(references, "status.appliedResources", errors)


def without_empty(fields: Obj) -> Obj:
    """Drop the fields whose value is empty, as KubeVela's JSON does."""
    return {key: value for key, value in fields.items() if value}


def _parse_references(references: list[Any], source: str, errors: list[str]) -> list[TrackedObject]:
    entries = [_parse_reference(reference) for reference in references if _is_reference(reference)]
    if unusable_count := len(references) - len(entries):
        errors.append(f"{source}: {unusable_count} of its {len(references)} entries name no object, and are left out")
    return without_repeats(entries)


def _is_reference(reference: Any) -> bool:
    return (
        isinstance(reference, dict)
        and all(reference.get(key) for key in _REQUIRED_FIELDS)
        and all(isinstance(reference.get(key), str | None) for key in _TEXT_FIELDS)
    )


def _parse_reference(reference: Obj) -> TrackedObject:
    manifest = reference["raw"] if isinstance(reference.get("raw"), dict) else None
    deploy_version = dig(manifest, "metadata", "annotations", DEPLOY_VERSION)
    fields = {key: reference.get(key) for key in _TEXT_FIELDS}
    fields["deployVersion"] = deploy_version if isinstance(deploy_version, str) else None
    fields["deleted"] = reference.get("deleted") is True
    defaults = {"cluster": HUB, "component": "", "trait": ""}
    return TrackedObject(defaults | without_empty(fields), manifest)
