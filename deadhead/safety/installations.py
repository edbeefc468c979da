"""Finds out what a Helm release consists of: its records, its live objects and its delete hooks.

A record's manifest only says where to look, because anyone who can write a Secret in the namespace can forge one. An
object counts as the release's only if it exists, and both of Helm's annotations on it name that release.

As in `evidence`, nothing here raises an error for a request that fails. But no setting excuses a gap here: an uninstall
that could not see an object would delete the records, and leave that object behind for good.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from deadhead.base.errors import DeadheadError
from deadhead.kube.discovery import Discovery
from deadhead.kube.helm.decoding import DamagedRecord, Hook, ManifestEntry, Revision
from deadhead.kube.helm.reading import read_revision
from deadhead.kube.helm.releases import (
    DRIVERS,
    belongs_to,
    group_records,
    is_spared_by_helm,
    release_from,
    release_named_on,
    status_of,
)
from deadhead.kube.objects import Obj, Resource, cache_key, describe, group_of
from deadhead.safety.gaps import EvidenceGap, groups_that_are_down, unreadable_kind
from deadhead.safety.readings import Reading, Readings
from deadhead.safety.surveys import Surveyor
from deadhead.schema.results import Blocker

RECORDS_CHANGING = "helm-changing"
"""The cause that blocks a release whose records have changed between its verdict and its evidence."""

_UNINSTALL_ORDER = (
    *("PriorityClass", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "APIService", "Ingress"),
    *("IngressClass", "Service", "CronJob", "Job", "StatefulSet", "HorizontalPodAutoscaler", "Deployment"),
    *("ReplicaSet", "ReplicationController", "Pod", "DaemonSet", "RoleBinding", "Role", "ClusterRoleBinding"),
    *("ClusterRole", "CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume", "StorageClass"),
    *("ConfigMap", "Secret", "ServiceAccount", "PodDisruptionBudget", "LimitRange", "ResourceQuota", "NetworkPolicy"),
    "Namespace",
)
"""The order in which kinds are deleted. What receives traffic goes before what serves it, as with Helm.

Other kinds come first here, and last with Helm. A custom object then goes while its operator is still running.
"""
_SUCCESSORS_OF_GROUPS = {"extensions": ("apps", "networking.k8s.io", "policy")}
"""The groups to which a removed group's kinds have moved. An old manifest still names the removed one."""


@dataclass(frozen=True)
class Installation:
    """What one Helm release consists of. `InstallationReader` makes it, for the evidence and for an uninstall."""

    release: Obj
    """The release as its newest record shows it."""
    records: tuple[Obj, ...]
    """The outlines of its records. The newest comes last."""
    objects: tuple[Obj, ...] = ()
    """The outlines of the live objects that an uninstall deletes, in that order."""
    spared: tuple[Obj, ...] = ()
    """The outlines of those that it leaves, because of `helm.sh/resource-policy: keep`."""
    has_hooks: bool = False
    hooks: tuple[Hook, ...] = ()
    """The delete hooks in their order, unless they cannot be run."""
    why_hooks_cannot_run: str = ""


class _Incomplete(Exception):
    """Ends the reading of an installation at its first gap."""

    def __init__(self, gap: EvidenceGap) -> None:
        self.gap = gap.inexcusable()


class InstallationReader:
    """Reads installations for the evidence about one object. That object's reader makes it."""

    def __init__(self, readings: Readings, surveyor: Surveyor, value_of: Callable[[Reading[Any]], Any]) -> None:
        """Prepare to read. `value_of` unwraps a reading, and counts its age towards the evidence."""
        self._readings = readings
        self._surveyor = surveyor
        self._value_of = value_of

    def of_release(self, release: Obj) -> Installation | EvidenceGap:
        metadata = release["metadata"]
        try:
            records = self._records_in(metadata["namespace"]).get((metadata["namespace"], metadata["name"]))
            if not records or cache_key(release_from(records[-1])) != cache_key(release):
                raise _changing(release)
            return self._installation(records)
        except _Incomplete as incomplete:
            return incomplete.gap

    def in_namespace(self, namespace: str) -> list[Installation] | EvidenceGap:
        """Read every release of a namespace. The one that was installed last comes first, as it may need the others."""
        try:
            releases = list(self._records_in(namespace).values())
            releases.sort(key=lambda records: records[0]["metadata"].get("creationTimestamp", ""), reverse=True)
            return [self._installation(records) for records in releases]
        except _Incomplete as incomplete:
            return incomplete.gap

    def _installation(self, records: list[Obj]) -> Installation:
        release = release_from(records[-1])
        if len({record["kind"] for record in records}) > 1:
            problem = f"{describe(release)} has records in both Secrets and ConfigMaps, so some are not its own"
            raise _Incomplete(EvidenceGap(Blocker("helm-two-drivers", problem, "delete the records that are not")))
        installation = Installation(release, tuple(records))
        try:
            revisions = [self._revision(record) for record in _records_in_effect(records)]
            # Only the history is left of a release that was uninstalled with `--keep-history`.
            if status_of(release) == "uninstalled":
                return installation
            entries = [entry for revision in revisions for entry in revision.entries]
        except DamagedRecord as error:
            raise _Incomplete(EvidenceGap(Blocker("helm-damaged-record", str(error), "remove it by hand"))) from None

        _require_at_home(release, revisions[0])
        live_objects = {entry: self._live_object(entry, release) for entry in entries}
        _require_annotations(release, [obj for entry, obj in live_objects.items() if not entry.is_spared])

        # An object that several revisions list is spared if the newest of them says so.
        objects: dict[str, Obj] = {}
        spared: dict[str, Obj] = {}
        for entry, obj in live_objects.items():
            if obj and belongs_to(release, obj) and cache_key(obj) not in objects and cache_key(obj) not in spared:
                group = spared if entry.is_spared or is_spared_by_helm(obj) else objects
                group[cache_key(obj)] = obj
        in_order = sorted(objects.values(), key=_rank)
        installation = replace(installation, objects=tuple(in_order), spared=tuple(spared.values()))
        return self._with_hooks(installation, revisions[0])

    def _with_hooks(self, installation: Installation, revision: Revision) -> Installation:
        """Add the delete hooks. Deadhead's account is stronger than a release's author, so each must stay at home."""
        if not revision.has_delete_hooks:
            return installation
        installation = replace(installation, has_hooks=True)
        try:
            hooks = revision.delete_hooks
        except DamagedRecord as error:
            return replace(installation, why_hooks_cannot_run=str(error))

        namespace = installation.release["metadata"]["namespace"]
        for hook in hooks:
            resource = self._resource(group_of(hook.manifest["apiVersion"]), hook.manifest["kind"])
            if not resource:
                return replace(installation, why_hooks_cannot_run=f"the cluster does not serve the kind of its {hook}")
            if hook.manifest["apiVersion"] not in self._versions_of(resource):
                return replace(installation, why_hooks_cannot_run=f"its {hook} has an API version that is not served")
            if not resource.namespaced or (hook.manifest["metadata"].get("namespace") or namespace) != namespace:
                return replace(installation, why_hooks_cannot_run=f"its {hook} is outside the namespace {namespace}")
        return replace(installation, hooks=tuple(hooks))

    def _records_in(self, namespace: str) -> dict[tuple[str, str], list[Obj]]:
        def group() -> Reading[dict[tuple[str, str], list[Obj]] | EvidenceGap]:
            listings = [self._surveyor.outlines(kind, namespace) for kind in DRIVERS.values()]
            outlines: list[Obj] = []
            for listing in listings:
                if isinstance(listing.value, EvidenceGap):
                    return Reading(listing.value, listing.began)
                outlines += listing.value
            return Reading(group_records(outlines), min(listing.began for listing in listings))

        records: dict[tuple[str, str], list[Obj]] = self._complete(self._readings.combine(("helm", namespace), group))
        return records

    def _revision(self, record: Obj) -> Revision:
        def read() -> Revision | DeadheadError | None:
            try:
                return read_revision(self._readings.cluster, record)
            except DeadheadError as error:
                return error.with_traceback(None)

        revision: Revision | DeadheadError | None = self._value_of(self._readings.read(cache_key(record), read))
        if isinstance(revision, DamagedRecord):
            raise revision
        if isinstance(revision, DeadheadError):
            storage = DRIVERS[record["kind"].lower()]
            raise _Incomplete(unreadable_kind(storage, record["metadata"]["namespace"], revision))
        if revision is None:
            raise _changing(release_from(record))
        return revision

    def _live_object(self, entry: ManifestEntry, release: Obj) -> Obj | None:
        """Return the outline of the object that an entry names, if that exists. It may be another's."""
        groups = (entry.group, *_SUCCESSORS_OF_GROUPS.get(entry.group, ()))
        resource = next(filter(None, (self._resource(group, entry.kind) for group in groups)), None)
        if not resource:
            return None
        namespace = (entry.namespace or release["metadata"]["namespace"]) if resource.namespaced else None
        key = ("by name", str(resource), namespace)
        index_by_name = partial(self._surveyor.outlines_by, lambda obj: obj["metadata"]["name"], resource, namespace)
        by_name: dict[str, Obj] = self._complete(self._readings.combine(key, index_by_name))
        return by_name.get(entry.name)

    def _resource(self, group: str, kind: str) -> Resource | None:
        """Find a kind in any version, as a manifest outlives its API version. Return None if there is no such kind."""
        discovery: Discovery = self._complete(self._surveyor.discovery())
        for resource in discovery.resources:
            if resource.kind == kind and resource.group == group and "list" in resource.verbs:
                return resource
        for gap in groups_that_are_down(discovery):
            if gap.group == group:
                raise _Incomplete(gap)
        return None

    def _versions_of(self, resource: Resource) -> set[str]:
        discovery: Discovery = self._complete(self._surveyor.discovery())
        return {served.api_version for served in discovery.resources if str(served) == str(resource)}

    def _complete(self, reading: Reading[Any]) -> Any:
        value = self._value_of(reading)
        if isinstance(value, EvidenceGap):
            raise _Incomplete(value)
        return value


def _records_in_effect(records: list[Obj]) -> list[Obj]:
    """Return the records whose objects may exist, the newest first.

    An upgrade that fails removes nothing. So after failed revisions, the last one that succeeded counts too.
    """
    in_effect = []
    for record in reversed(records):
        in_effect.append(record)
        if status_of(record) in ("deployed", "uninstalled"):
            break
    return in_effect


def _require_at_home(release: Obj, revision: Revision) -> None:
    """Refuse a release that is installed in another namespace than its records are in, as Flux can arrange.

    To follow such a record would let anyone who can write a Secret take down a namesake in any other namespace.
    """
    if revision.target_namespace != release["metadata"]["namespace"]:
        problem = f"{describe(release)} is installed in another namespace than its records are in"
        remedy = "remove it through the tool that installed it, such as by deleting Flux's HelmRelease"
        raise _Incomplete(EvidenceGap(Blocker("helm-other-namespace", problem, remedy)))


def _require_annotations(release: Obj, listed: list[Obj | None]) -> None:
    """Refuse a release of which most objects lack Helm's annotations, since its records would go and they would stay.

    Helm has set those since 3.2, and converting a release of Helm 2 does not. `listed` has None for each object that
    has gone. Those count towards the whole, so that the answer cannot change in the middle of an uninstall.
    """
    unmarked = sum(1 for obj in listed if obj and not any(release_named_on(obj)))
    if 2 * unmarked > len(listed):
        problem = f"most objects of {describe(release)} lack the annotations that would show that they are its own"
        remedy = "upgrade it once with Helm 3.2 or later, or uninstall it with Helm"
        raise _Incomplete(EvidenceGap(Blocker("helm-unmarked", problem, remedy)))


def _rank(obj: Obj) -> int:
    return _UNINSTALL_ORDER.index(obj["kind"]) if obj["kind"] in _UNINSTALL_ORDER else -1


def _changing(release: Obj) -> _Incomplete:
    problem = f"the records of {describe(release)} have just changed"
    return _Incomplete(EvidenceGap(Blocker(RECORDS_CHANGING, problem, "wait for the next look")))
