"""Finds a cluster's Helm records, and makes the releases from them. `Cluster` calls this for the resource `RELEASE`.

Only the records' metadata is listed. A release's newest record is read whole if the caller wants its chart.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from deadhead.kube.discovery import Discovery
from deadhead.kube.helm.decoding import DamagedRecord, Revision
from deadhead.kube.helm.releases import (
    DRIVERS,
    RECORDS,
    RELEASE,
    RecordName,
    group_records,
    means_releases,
    parse_record_name,
    release_from,
)
from deadhead.kube.objects import LABEL_VALUE, Obj, Resource, cache_key, labels

if TYPE_CHECKING:
    from deadhead.kube.cluster import Cluster


def list_releases(cluster: "Cluster", namespace: str | None, *, metadata_only: bool) -> Iterator[Obj]:
    """Yield each release of a namespace, or of the whole cluster for None."""
    for records in group_records(_list_records(cluster, namespace, RECORDS)).values():
        yield _release(cluster, records[-1], metadata_only)


def get_release(cluster: "Cluster", namespace: str | None, name: str, *, metadata_only: bool) -> Obj | None:
    """Return a release, or None if complete lists have no record of it."""
    records = records_of(cluster, namespace, name) if namespace else []
    return _release(cluster, records[-1], metadata_only) if records else None


def reread_release(cluster: "Cluster", earlier: Obj, *, metadata_only: bool) -> Obj | None:
    """Do as `get_release` does, for a release that has been read before. Its outline is enough.

    A list by labels makes the API server read every Secret of the namespace. So if the same record is still the newest,
    that is found out by names instead.
    """
    namespace = earlier["metadata"]["namespace"]
    name = earlier["metadata"]["name"]
    revision = labels(earlier).get("version", "")
    if revision.isascii() and revision.isdigit():
        for storage in DRIVERS.values():
            record = cluster.find(storage, namespace, str(RecordName(name, int(revision))), metadata_only=True)
            release = release_from(record) if record and parse_record_name(record) else None
            if record and release and cache_key(release) == cache_key(earlier):
                if not has_a_later_revision(cluster, release):
                    return _release(cluster, record, metadata_only)
                break
    return get_release(cluster, namespace, name, metadata_only=metadata_only)


def records_of(cluster: "Cluster", namespace: str, name: str) -> list[Obj]:
    """Return the metadata of a release's records. The newest comes last."""
    if not re.fullmatch(LABEL_VALUE, name):  # No release has such a name, and it could change the selector's meaning.
        return []
    return group_records(_list_records(cluster, namespace, f"{RECORDS},name={name}")).get((namespace, name), [])


def read_revision(cluster: "Cluster", record: Obj) -> Revision | None:
    """Read and unpack the record of which the caller has the metadata. Return None if that record has gone."""
    metadata = record["metadata"]
    whole = cluster.live.find(DRIVERS[record["kind"].lower()], metadata["namespace"], metadata["name"])
    return Revision(whole) if whole and whole["metadata"]["uid"] == metadata["uid"] else None


def has_a_later_revision(cluster: "Cluster", release: Obj) -> bool:
    """Tell whether an upgrade or a rollback has begun since the release was read. Either first writes a new record."""
    metadata = release["metadata"]
    next_record = str(RecordName(metadata["name"], release["revision"] + 1))
    return bool(cluster.get(DRIVERS[release["driver"]], metadata["namespace"], next_record, metadata_only=True))


def resources_meant_by(word: str, discovery: Discovery, namespace: str | None) -> list[Resource]:
    """Return the resources in which a person may be looking for one object, as `Discovery.named` does.

    `release` means a Helm release too, beside any CRD of that name. `namespace` is the one that the person has given.
    """
    if means_releases(word):
        return [RELEASE]
    if word.lower() not in ("release", "releases"):
        return discovery.named(word)
    served = [resource for resource in discovery.preferred() if resource.plural == RELEASE.plural]
    return [*served, RELEASE] if namespace or not served else served


def _list_records(cluster: "Cluster", namespace: str | None, selector: str) -> Iterator[Obj]:
    for kind in DRIVERS.values():
        yield from cluster.list(kind, namespace, selector=selector, metadata_only=True)


def _release(cluster: "Cluster", newest_record: Obj, metadata_only: bool) -> Obj:
    release = release_from(newest_record)
    if metadata_only:
        return release
    # A damaged record must hide no other release. This one then has no chart, and its evidence blocks its deletion.
    with suppress(DamagedRecord):
        if revision := read_revision(cluster, newest_record):
            release |= revision.chart
    return release
