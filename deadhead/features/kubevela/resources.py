"""The flat listings of what an application has dispatched: references alone, or whole objects."""

from deadhead.base.errors import DeadheadError, NotServed, Permanent, Transient
from deadhead.features.kubevela.clusters import Clusters, by_cluster
from deadhead.features.kubevela.entries import Entry, Filter, address, first_of_each, from_status, present, tracked
from deadhead.features.kubevela.graph import Graph, Plan
from deadhead.features.kubevela.listing import Listing
from deadhead.features.kubevela.nodes import cannot_read
from deadhead.features.kubevela.reader import Answer
from deadhead.features.kubevela.redaction import redacted
from deadhead.features.kubevela.trackers import APP_REVISION, APPLICATION, COMPONENT, find_trackers
from deadhead.features.kubevela.versions import predates_trackers
from deadhead.kube.objects import Obj, labels


def read_application(clusters: Clusters, namespace: str, name: str) -> Obj:
    if application := clusters.hub.get(APPLICATION, namespace, name):
        return application
    raise Permanent(f"cluster {clusters.hub.name} has no application {name} in namespace {namespace}", 404)


def applied(clusters: Clusters, application: Obj, only: Filter) -> Listing:
    """One row for each tracker that has the object. Nothing but the trackers is read."""
    trackers, listing = find_trackers(clusters.hub, application), Listing()
    order = trackers.oldest_first(history=not only.newest)
    listing.items = [each.row for each in tracked(trackers, order, only, listing.errors) if only.picks_type(each.row)]
    return listing


def objects(clusters: Clusters, application: Obj, only: Filter, *, live: bool = False) -> Listing:
    """Each object once: as it was dispatched if a tracker has its manifest, unless `live`."""
    listing, legacy = Listing(), predates_trackers(application)
    if legacy:
        return _from_status(clusters, application, only, listing)
    try:
        trackers = find_trackers(clusters.hub, application)
    except (Permanent, Transient) as error:
        if legacy is not None:
            raise
        if not isinstance(error, NotServed):
            listing.errors.append(f"status.appliedResources was used, as the trackers cannot be read: {error}")
        return _from_status(clusters, application, only, listing)
    order = [trackers.root, trackers.current, *([] if only.newest else trackers.history)]
    entries = first_of_each(e for e in tracked(trackers, order, only, listing.errors) if only.picks_type(e.row))
    answers = iter(_read(clusters, [entry for entry in entries if live or not entry.raw]))
    for entry in entries:
        answer = next(answers) if live or not entry.raw else [{"kind": entry.row["kind"]} | entry.raw]
        _add(listing, entry.row, entry.row.get("publishVersion", ""), answer)
    return listing


def _from_status(clusters: Clusters, application: Obj, only: Filter, listing: Listing) -> Listing:
    """Here only an object's labels tell its component and its revision."""
    entries = [
        e for e in from_status(application, listing.errors) if only.picks_place(e.row) and only.picks_type(e.row)
    ]
    for entry, answer in zip(entries, _read(clusters, entries), strict=True):
        if isinstance(answer, DeadheadError) or not answer:
            _add(listing, entry.row, "", answer)
        elif COMPONENT in (marks := labels(answer[0])) and only.picks_component(marks[COMPONENT]):
            _add(listing, entry.row | {"component": marks[COMPONENT]}, marks.get(APP_REVISION, ""), answer)
    return listing


def _read(clusters: Clusters, entries: list[Entry]) -> list[Answer]:
    def read(name: str, rows: list[Obj]) -> list[Answer]:
        try:
            return Graph(name, clusters.named(name), rows, Plan({}, 0, Filter(), whole_objects=True)).roots
        except DeadheadError as error:
            return [error] * len(rows)

    return by_cluster([entry.row for entry in entries], read)


def _add(listing: Listing, row: Obj, revision: str, answer: Answer) -> None:
    names = present({key: row.get(key) for key in ("apiVersion", "kind", "namespace", "name", "deleted")})
    item = {"cluster": row["cluster"], "component": row["component"], "revision": revision, **names, "object": None}
    listing.items.append(item)
    if isinstance(answer, DeadheadError):
        listing.errors.append(cannot_read(row, answer))
    elif not answer:
        item["missing"] = True
        listing.errors += [] if row.get("deleted") else [f"{address(row)} is missing"]
    else:
        try:
            item["object"] = redacted(answer[0])
        except Permanent as error:
            listing.errors.append(f"{address(row)} cannot be shown: {error}")
