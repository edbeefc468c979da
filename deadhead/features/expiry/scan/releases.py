"""Describes a cluster's Helm releases for a scan, and finds those that have failed, are stuck or are idle.

The recording has their records' metadata, and keeps no Secret's values. So the records that are in force are listed
once more, and each is dropped as soon as its chart and its time have been taken from it.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from deadhead.base.errors import DeadheadError
from deadhead.base.text import shorten
from deadhead.base.times import DAY, format_duration, format_time
from deadhead.features.expiry.scan.finders.namespaces import IDLE_PREVIEW, looks_temporary
from deadhead.features.expiry.scan.findings import Suspicion, may_have_traffic
from deadhead.features.expiry.scan.inventory import Inventory
from deadhead.kube.cluster import Cluster
from deadhead.kube.helm.decoding import DamagedRecord, Revision
from deadhead.kube.helm.releases import (
    DRIVERS,
    RECORDS,
    group_records,
    helm_is_at_work,
    release_from,
    release_named_on,
    status_of,
)
from deadhead.kube.objects import Obj, Resource, cache_key, created_at
from deadhead.safety.managers import manager_of

IDLE_RELEASE = 90 * DAY
"""A release that is running counts as idle after this long without a deploy, unless it is an add-on."""

_IN_FORCE = f"{RECORDS},status!=superseded"


class ScannedRelease(NamedTuple):
    """One Helm release. `read_releases` makes it."""

    obj: Obj
    chart: str
    deployed_at: float

    def __str__(self) -> str:
        deploy = f"last deployed at {format_time(self.deployed_at)} as revision {self.obj['revision']}"
        return f"chart {self.chart}, status {self.obj['status']}, {deploy}"


def read_releases(inventory: Inventory) -> Iterator[ScannedRelease]:
    """Yield each release whose records could be listed. The scan reports failed lists."""
    for storage in DRIVERS.values():
        listed: list[Obj] = []
        with suppress(DeadheadError):
            listed.extend(inventory.objects(storage, metadata_only=True))
        newest_records = [records[-1] for records in group_records(listed).values()]
        decoded = _decode(inventory.cluster.live, storage, newest_records)
        for record in newest_records:
            chart, deployed_at = decoded.get(cache_key(record), ("unknown", None))
            yield ScannedRelease(release_from(record), chart, deployed_at or created_at(record))


def suspect_releases(releases: list[ScannedRelease], inventory: Inventory) -> Iterator[Suspicion]:
    add_ons = _with_cluster_scoped_objects(inventory) if releases else set()
    for release in releases:
        obj = release.obj
        namespace = obj["metadata"]["namespace"]
        name = obj["metadata"]["name"]
        workloads = inventory.workloads_by_release[namespace, name]
        working_pods = sum(not pod.trouble for workload in workloads for pod in workload.pods)
        against = [may_have_traffic(working_pods)] if working_pods else []

        idle_for = inventory.now - release.deployed_at
        idle_limit = IDLE_PREVIEW if looks_temporary(name) or looks_temporary(namespace) else IDLE_RELEASE
        # An add-on, or a release that Flux looks after, may rightly go without a deploy for a long time.
        managers = filter(None, (manager_of(workload.outline) for workload in workloads))
        may_be_old = (namespace, name) in add_ons or any(manager.recreates_by_itself for manager in managers)

        if status_of(obj) == "failed":
            category, evidence = "failed-release", f"its revision {obj['revision']} has failed"
        elif helm_is_at_work(obj):
            category, evidence = "stuck-release", f"its status is {status_of(obj)}, which blocks any upgrade"
            against.append("a Helm command may still be at work")
        elif status_of(obj) == "uninstalled":
            category, evidence = "uninstalled-release", "it has been uninstalled, and only its history is left"
            against.append("`helm rollback` can bring it back from that history")
        elif workloads and all(workload.does_no_work for workload in workloads):
            category, evidence = "idle-release", "none of its workloads has a pod that works"
        elif idle_for >= idle_limit and not may_be_old:
            category, evidence = "idle-release", f"it has not been deployed for {format_duration(idle_for, units=1)}"
        else:
            continue
        yield Suspicion(obj, category, evidence, against or ["it may still be wanted"], release.deployed_at)


def _with_cluster_scoped_objects(inventory: Inventory) -> set[tuple[str | None, str | None]]:
    """Return the namespace and the name of each release that extends the cluster, by a CRD, a role or the like."""
    releases: set[tuple[str | None, str | None]] = set()
    for resource in inventory.kinds.values():
        if not resource.namespaced and resource.kind not in ("Namespace", "PersistentVolume"):
            with suppress(DeadheadError):
                releases.update(map(release_named_on, inventory.cluster.list(resource, metadata_only=True)))
    return releases


def _decode(live: Cluster, storage: Resource, records: list[Obj]) -> dict[str, tuple[str, float | None]]:
    """Return the chart and the time of deploy of each record that can be read, by the record's UID."""
    if not records:
        return {}
    wanted = set(map(cache_key, records))
    namespaces = {record["metadata"]["namespace"] for record in records}
    only_namespace = namespaces.pop() if len(namespaces) == 1 else None
    decoded = {}
    with suppress(DeadheadError):
        for record in live.list(storage, only_namespace, selector=_IN_FORCE):
            if cache_key(record) in wanted:
                with suppress(DamagedRecord):
                    revision = Revision(record)
                    chart = shorten(f"{revision.chart['chart']}-{revision.chart['version']}", 200)
                    decoded[cache_key(record)] = (chart, revision.deployed_at)
    return decoded
