"""What trackers say an application has dispatched, as rows with upstream's AppliedResource fields."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from deadhead.base.errors import Permanent
from deadhead.features.kubevela.clusters import HUB
from deadhead.features.kubevela.compression import managed_resources
from deadhead.features.kubevela.trackers import APP_REVISION, DEPLOY_VERSION, PUBLISH_VERSION, Trackers, name_of
from deadhead.kube.objects import Obj, annotations, dig, labels, type_of

_REQUIRED = ("apiVersion", "kind", "name")
_OPTIONAL = ("cluster", "component", "trait", "namespace", "uid", "resourceVersion")


@dataclass(frozen=True)
class Filter:
    """Each part is exact, holds by itself, and is no restriction when it is empty."""

    cluster: str = ""
    cluster_namespace: str = ""
    components: tuple[str, ...] = ()
    kind: str = ""
    api_version: str = ""
    newest: bool = False
    """Leave out the trackers of earlier revisions."""

    def picks_place(self, row: Obj) -> bool:
        return self.cluster in ("", row["cluster"]) and self.cluster_namespace in ("", row.get("namespace"))

    def picks_component(self, component: str) -> bool:
        return not self.components or component in self.components

    def picks_type(self, row: Obj) -> bool:
        return self.kind in ("", row["kind"]) and self.api_version in ("", row["apiVersion"])


@dataclass(frozen=True)
class Entry:
    row: Obj
    raw: Obj | None = None
    """The manifest as it was dispatched. It may hold Secret data."""

    @property
    def key(self) -> tuple[str, ...]:
        """The controller's own idea of "the same object"."""
        row = self.row
        return row["cluster"], *type_of(row), row.get("namespace", ""), row["name"]


def address(row: Obj) -> str:
    """`Pod shop/web-0 on cluster local`, for a row or a node."""
    return f"{row['kind']} {'/'.join(filter(None, (row.get('namespace'), row['name'])))} on cluster {row['cluster']}"


def first_of_each(entries: Iterable[Entry]) -> list[Entry]:
    unique: dict[tuple[str, ...], Entry] = {}
    for entry in entries:
        unique.setdefault(entry.key, entry)
    return list(unique.values())


def tracked(trackers: Trackers, order: Iterable[Obj | None], only: Filter, errors: list[str]) -> Iterator[Entry]:
    """The entries of the trackers in `order` that have the place and the component asked for."""
    errors += trackers.errors
    for tracker in filter(None, order):
        try:
            references = managed_resources(tracker)
        except Permanent as error:
            errors.append(f"{name_of(tracker)} is left out: {error}")
            continue
        origin = {
            "publishVersion": annotations(tracker).get(PUBLISH_VERSION),
            "revision": labels(tracker).get(APP_REVISION),
        }
        for entry in _entries(references, name_of(tracker), errors):
            if only.picks_place(entry.row) and only.picks_component(entry.row["component"]):
                yield Entry(entry.row | present(origin) | {"latest": tracker is trackers.current}, entry.raw)


def from_status(application: Obj, errors: list[str]) -> list[Entry]:
    """Where KubeVela kept its references before it had these trackers."""
    references = dig(application, "status", "appliedResources") or []
    return _entries(references if isinstance(references, list) else [references], "status.appliedResources", errors)


def present(fields: Obj) -> Obj:
    return {key: value for key, value in fields.items() if value}


def _entries(references: list[Any], source: str, errors: list[str]) -> list[Entry]:
    entries = [_entry(reference) for reference in references if _is_reference(reference)]
    if unusable := len(references) - len(entries):
        errors.append(f"{source}: {unusable} of its {len(references)} entries name no object, and are left out")
    return first_of_each(entries)


def _is_reference(reference: Any) -> bool:
    return (
        isinstance(reference, dict)
        and all(reference.get(key) for key in _REQUIRED)
        and all(isinstance(reference.get(key), str | None) for key in (*_REQUIRED, *_OPTIONAL))
    )


def _entry(reference: Obj) -> Entry:
    raw = reference["raw"] if isinstance(reference.get("raw"), dict) else None
    deployed = dig(raw, "metadata", "annotations", DEPLOY_VERSION)
    stated = {key: reference.get(key) for key in (*_REQUIRED, *_OPTIONAL)}
    stated["deployVersion"] = deployed if isinstance(deployed, str) else None
    stated["deleted"] = reference.get("deleted") is True
    return Entry({"cluster": HUB, "component": "", "trait": ""} | present(stated), raw)
