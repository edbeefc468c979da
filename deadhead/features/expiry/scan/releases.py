"""Describes a cluster's Helm releases for a scan.

The recording has their records' metadata, and keeps no Secret's values. So the records that are in force are listed
once more, and each is dropped as soon as its chart's name and version have been taken from it.
"""

from collections.abc import Iterator
from contextlib import suppress

from deadhead.base.errors import DeadheadError
from deadhead.base.text import shorten
from deadhead.base.times import format_time
from deadhead.features.expiry.idle.deploys import created_at
from deadhead.kube.cluster import Cluster
from deadhead.kube.helm.decoding import DamagedRecord, Revision
from deadhead.kube.helm.releases import DRIVERS, RECORDS, group_records, release_from
from deadhead.kube.objects import Obj, Resource, cache_key

_IN_FORCE = f"{RECORDS},status!=superseded"


def describe_releases(cluster: Cluster, namespace: str | None) -> Iterator[tuple[Obj, str]]:
    """Yield each release with words for its chart, its status and its last deploy. The scan reports failed lists."""
    for storage in DRIVERS.values():
        listed: list[Obj] = []
        with suppress(DeadheadError):
            listed.extend(cluster.list(storage, namespace, metadata_only=True))
        newest_records = [records[-1] for records in group_records(listed).values()]
        charts = _charts_of(cluster.live, storage, newest_records)
        for record in newest_records:
            release = release_from(record)
            chart = charts.get(cache_key(record), "unknown")
            deploy = f"last deployed at {format_time(created_at(record))} as revision {release['revision']}"
            yield release, f"chart {chart}, status {release['status']}, {deploy}"


def _charts_of(live: Cluster, storage: Resource, records: list[Obj]) -> dict[str, str]:
    """Name the chart of each record that can be read, by the record's UID."""
    if not records:
        return {}
    wanted = set(map(cache_key, records))
    namespaces = {record["metadata"]["namespace"] for record in records}
    only_namespace = namespaces.pop() if len(namespaces) == 1 else None
    charts = {}
    with suppress(DeadheadError):
        for record in live.list(storage, only_namespace, selector=_IN_FORCE):
            if cache_key(record) in wanted:
                with suppress(DamagedRecord):
                    chart = Revision(record).chart
                    charts[cache_key(record)] = shorten(f"{chart['chart']}-{chart['version']}", 200)
    return charts
