"""Indexes a recorded cluster for the finders: its objects by kind, its pods, and the workloads that run them.

Unknown is not empty. Whatever needs a list that has failed raises that list's error, and the finder that asked then
reports nothing more.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from deadhead.base.errors import DeadheadError
from deadhead.features.expiry.scan.workloads import PodFacts, Workload, scaled_by
from deadhead.kube.helm.releases import release_named_on
from deadhead.kube.objects import (
    CLAIM,
    CRON_JOB,
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    NAMESPACE,
    POD,
    REPLICA_SET,
    STATEFUL_SET,
    VOLUME,
    Obj,
    Resource,
    cache_key,
    controller,
    dig,
)
from deadhead.kube.recorded import RecordedCluster

_WORKLOAD_KINDS = (DEPLOYMENT, STATEFUL_SET, DAEMON_SET, CRON_JOB, JOB)


class Inventory:
    """One cluster as the finders see it. `scan` makes it, and each index is built at its first use."""

    def __init__(self, cluster: RecordedCluster, namespace: str | None, now: float) -> None:
        self.cluster = cluster
        self.namespace = namespace
        """The one namespace that is scanned, or None for the whole cluster."""
        self.now = now
        self.kinds = {(kind.group, kind.kind): kind for kind in cluster.discovery().stored()}
        """The kinds that the cluster stores, by their API group and name."""

    def objects(self, resource: Resource | None, *, metadata_only: bool = False) -> Iterator[Obj]:
        """Yield the objects of a kind that the scan is about. A scan of one namespace has no cluster-scoped ones."""
        if resource and (resource.namespaced or not self.namespace):
            yield from self.cluster.list(resource, self.namespace, metadata_only=metadata_only)

    def outlines(self) -> Iterator[Obj]:
        """Yield the metadata of every object that the scan is about, as far as it could be listed."""
        for resource in self.kinds.values():
            try:
                yield from self.objects(resource, metadata_only=True)
            except DeadheadError:
                continue

    def namespaces(self) -> list[Obj]:
        return [obj for obj in self.cluster.list(NAMESPACE) if self.namespace in (None, obj["metadata"]["name"])]

    def volume_of(self, claim: Obj) -> Obj | None:
        """Return the volume that a claim is bound to, or None if it has none or volumes cannot be read."""
        try:
            volume = self.cluster.get(VOLUME, None, claim["spec"].get("volumeName") or "")
        except DeadheadError:
            return None
        # A claim can name a volume that it will never get.
        names_it_back = all(
            dig(volume, "spec", "claimRef", key) == claim["metadata"][key] for key in ("namespace", "name")
        )
        return volume if names_it_back or dig(claim, "status", "phase") == "Bound" else None

    @cached_property
    def claims(self) -> dict[tuple[str, str], Obj]:
        """The claims by their namespace and name."""
        return {(claim["metadata"]["namespace"], claim["metadata"]["name"]): claim for claim in self.objects(CLAIM)}

    @cached_property
    def pods(self) -> dict[str, list[PodFacts]]:
        """The pods that have not finished, by their namespace."""
        by_namespace = defaultdict[str, list[PodFacts]](list)
        for outline, pod in zip(self.objects(POD, metadata_only=True), self.objects(POD), strict=True):
            if facts := PodFacts.of(pod, outline):
                by_namespace[outline["metadata"]["namespace"]].append(facts)
        return by_namespace

    @cached_property
    def workloads(self) -> dict[str, list[Workload]]:
        """The Deployments, StatefulSets, DaemonSets, CronJobs and Jobs with their pods, by their namespace."""
        by_uid = {cache_key(obj): Workload.of(obj) for kind in _WORKLOAD_KINDS for obj in self.objects(kind)}

        # A Deployment's pods name its ReplicaSet, which is taken to stand for the Deployment.
        by_controller_uid = dict(by_uid)
        for replica_set in self.objects(REPLICA_SET, metadata_only=True):
            if deployment := by_uid.get(_controller_uid(replica_set)):
                by_controller_uid[cache_key(replica_set)] = deployment
        for pods in self.pods.values():
            for pod in pods:
                if workload := by_controller_uid.get(_controller_uid(pod.outline)):
                    workload.pods.append(pod)

        scalers = dict(self._scalers())
        by_namespace = defaultdict[str, list[Workload]](list)
        for workload in by_uid.values():
            metadata = workload.outline["metadata"]
            workload.scaler = scalers.get((metadata["namespace"], metadata["name"]))
            if cron_job := by_uid.get(_controller_uid(workload.outline)):
                cron_job.jobs.append(workload)
            by_namespace[metadata["namespace"]].append(workload)
        return by_namespace

    @cached_property
    def workloads_by_release(self) -> dict[tuple[str | None, str | None], list[Workload]]:
        """The workloads by the namespace and the name of the Helm release that has installed them."""
        by_release = defaultdict[tuple[str | None, str | None], list[Workload]](list)
        for workloads in self.workloads.values():
            for workload in workloads:
                by_release[release_named_on(workload.outline)].append(workload)
        return by_release

    def _scalers(self) -> Iterator[tuple[tuple[str, str], str]]:
        """Yield the namespace and name of each workload that something can scale up from zero, with what does."""
        for resource in self.kinds.values():
            if resource.namespaced and (resource.is_custom or resource.group == "autoscaling"):
                try:
                    for listed in self.cluster.unparsed(resource, self.namespace):
                        yield from scaled_by(listed)
                except DeadheadError:
                    continue


def _controller_uid(obj: Obj) -> str:
    reference = controller(obj)
    return reference["uid"] if reference else ""
