"""The flat listings of what an application has dispatched: the trackers' rows alone, or whole objects.

An object that is missing or cannot be read keeps its item, with `object` set to null, and adds an error.
"""

from deadhead.base.errors import DeadheadError, NotServed, Permanent, Transient
from deadhead.features.kubevela.clusters import Clusters, map_by_cluster
from deadhead.features.kubevela.entries import (
    Filter,
    TrackedObject,
    describe_row,
    objects_in_status,
    tracked_objects,
    without_empty,
    without_repeats,
)
from deadhead.features.kubevela.graph import Graph, ReadPlan
from deadhead.features.kubevela.listing import Listing
from deadhead.features.kubevela.nodes import describe_read_error
from deadhead.features.kubevela.reader import QueryResult
from deadhead.features.kubevela.redaction import redacted
from deadhead.features.kubevela.trackers import APP_REVISION, APPLICATION, COMPONENT, Trackers, find_trackers
from deadhead.features.kubevela.versions import predates_trackers
from deadhead.kube.objects import Obj, labels


def read_application(clusters: Clusters, namespace: str, name: str) -> Obj:
    """Read an Application from the hub. Raise Permanent if there is none of that name."""
    if application := clusters.hub.get(APPLICATION, namespace, name):
        return application
    raise Permanent(f"cluster {clusters.hub.name} has no application {name} in namespace {namespace}", 404)


def applied(clusters: Clusters, application: Obj, only: Filter) -> Listing:
    """List the trackers' rows. An object has one row for each tracker that names it. Only the trackers are read."""
    trackers = find_trackers(clusters.hub, application)
    errors: list[str] = []
    entries = tracked_objects(trackers, trackers.oldest_first(history=not only.newest), only, errors)
    rows = [entry.row for entry in entries if only.matches_type(entry.row)]
    return Listing(rows, errors)


def objects(clusters: Clusters, application: Obj, only: Filter, *, live: bool = False) -> Listing:
    """List each object once, as it was dispatched. Read it from its cluster with `live`, or if no tracker has it whole.

    As in KubeVela, `status.appliedResources` takes the place of the trackers for an application that predates them, and
    for one of unknown version whose trackers cannot be listed.
    """
    listing = Listing()
    is_legacy = predates_trackers(application)
    if is_legacy:
        _add_from_status(listing, clusters, application, only)
        return listing

    try:
        trackers = find_trackers(clusters.hub, application)
    except (Permanent, Transient) as error:
        version_is_known = is_legacy is not None
        if version_is_known:
            raise
        if not isinstance(error, NotServed):
            listing.errors.append(f"status.appliedResources was used, as the trackers cannot be read: {error}")
        _add_from_status(listing, clusters, application, only)
        return listing

    _add_from_trackers(listing, clusters, trackers, only, live=live)
    return listing


def _add_from_trackers(listing: Listing, clusters: Clusters, trackers: Trackers, only: Filter, *, live: bool) -> None:
    # Where several trackers have an object, the first in this order counts, as in KubeVela.
    order = [trackers.root, trackers.current]
    if not only.newest:
        order += trackers.history
    all_entries = tracked_objects(trackers, order, only, listing.errors)
    entries = without_repeats(entry for entry in all_entries if only.matches_type(entry.row))

    live_results = iter(_read_live(clusters, [entry for entry in entries if live or not entry.manifest]))
    for entry in entries:
        if live or not entry.manifest:
            result = next(live_results)
        else:
            # Redaction knows a Secret by its kind, so a manifest that lacks one gets that of its row.
            manifest = {"kind": entry.row["kind"]} | entry.manifest
            result = [manifest]
        _add_item(listing, entry.row, entry.row.get("publishVersion", ""), result)


def _add_from_status(listing: Listing, clusters: Clusters, application: Obj, only: Filter) -> None:
    """Add the objects of `status.appliedResources`. Here only an object's labels tell its component and revision."""
    entries = [
        entry
        for entry in objects_in_status(application, listing.errors)
        if only.matches_location(entry.row) and only.matches_type(entry.row)
    ]
    for entry, result in zip(entries, _read_live(clusters, entries), strict=True):
        if isinstance(result, DeadheadError) or not result:
            _add_item(listing, entry.row, "", result)
            continue
        object_labels = labels(result[0])
        if COMPONENT in object_labels and only.matches_component(object_labels[COMPONENT]):
            row = entry.row | {"component": object_labels[COMPONENT]}
            _add_item(listing, row, object_labels.get(APP_REVISION, ""), result)


def _read_live(clusters: Clusters, entries: list[TrackedObject]) -> list[QueryResult]:
    """Read each entry's object from its cluster, and return the results in the order of the entries."""
    roots_only = ReadPlan(rules={}, max_depth=0, only=Filter(), whole_objects=True)

    def read_on_cluster(cluster_name: str, rows: list[Obj]) -> list[QueryResult]:
        try:
            return Graph(cluster_name, clusters.named(cluster_name), rows, roots_only).roots
        except DeadheadError as error:
            return [error for _ in rows]

    return map_by_cluster([entry.row for entry in entries], read_on_cluster)


def _add_item(listing: Listing, row: Obj, revision: str, result: QueryResult) -> None:
    identity = without_empty({key: row.get(key) for key in ("apiVersion", "kind", "namespace", "name", "deleted")})
    item = {"cluster": row["cluster"], "component": row["component"], "revision": revision, **identity, "object": None}
    listing.items.append(item)
    if isinstance(result, DeadheadError):
        listing.errors.append(describe_read_error(row, result))
    elif not result:
        item["missing"] = True
        if not row.get("deleted"):
            listing.errors.append(f"{describe_row(row)} is missing")
    else:
        try:
            item["object"] = redacted(result[0])
        except Permanent as error:
            listing.errors.append(f"{describe_row(row)} cannot be shown: {error}")
