"""Tells whether a cluster file calls for an upgrade of the live cluster, and gives every reason.

A reason is a new digest of the provider's manager or kube-vip image, or any difference in a Snow object's spec. The
Cluster's own fields are no reasons. They are compared only to find the changes that EKS Anywhere's webhooks refuse.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from deadhead.base.errors import InvalidInput
from deadhead.features.snow.bundles import Bundles, VersionsBundle, live_bundles
from deadhead.features.snow.cluster_specs import ClusterSpec
from deadhead.features.snow.comparison import Difference, differences
from deadhead.features.snow.config import ClusterConfig
from deadhead.features.snow.facts import version_change
from deadhead.features.snow.kinds import CLUSTER, GROUP, IP_POOL
from deadhead.features.snow.live import get_if_installed
from deadhead.features.snow.manifest import TypedManifest, live_spec
from deadhead.features.snow.problems import Problem, Problems, for_object
from deadhead.features.snow.versions import parse_kubernetes_version
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, annotations


@dataclass(frozen=True)
class UpgradeReason:
    """One difference that calls for an upgrade. It is a row of `deadhead snow diff`."""

    object: str
    field: str
    """Empty if the reason is about the object as a whole."""
    change: str
    missed_by_upstream: bool = False
    """True if EKS Anywhere's own comparison would not see this difference."""

    @property
    def remark(self) -> str:
        """The words to print after the change, if any."""
        return " (EKS Anywhere's own comparison misses this)" if self.missed_by_upstream else ""

    def __str__(self) -> str:
        return f"{self.field} {self.change}".lstrip()

    def as_json(self) -> Obj:
        return {
            "object": self.object,
            "field": self.field,
            "change": self.change,
            "missedByUpstream": self.missed_by_upstream,
        }


@dataclass
class Upgrade:
    """What `check_upgrade` has found. `deadhead snow diff` prints it, and `snow.apply` puts it in its details."""

    cluster_exists: bool
    """Whether the Cluster exists, and so has old bundles."""
    reasons: list[UpgradeReason] = field(default_factory=list)
    version_change: Obj | None = None
    """The old and the new version of the provider, if they differ."""
    forbidden: list[Problem] = field(default_factory=list)
    """The changes that EKS Anywhere's webhooks refuse."""
    bundles_error: str = ""
    """Why the bundles could not be compared. It is empty if they were, or did not need to be."""

    @property
    def is_needed(self) -> bool | None:
        """Whether to upgrade. It is None if only the bundles could tell, and they could not be compared."""
        if self.reasons:
            return True
        return None if self.bundles_error else False

    def as_json(self) -> Obj:
        return {
            "upgradeNeeded": self.is_needed,
            "reasons": [reason.as_json() for reason in self.reasons],
            "versionChange": self.version_change,
            "forbidden": [str(problem) for problem in self.forbidden],
            "errors": [self.bundles_error] if self.bundles_error else [],
        }


def check_upgrade(cluster: Cluster, config: ClusterConfig, bundles: Bundles | None = None) -> Upgrade:
    """Compare a cluster file with what is live on its management cluster.

    The old bundles are those of the live Cluster. The new ones are `bundles`, or else those that the file refers to.
    """
    live_cluster = get_if_installed(cluster, CLUSTER, config.namespace, config.name)
    upgrade = Upgrade(cluster_exists=live_cluster is not None)
    if live_cluster:
        old_spec = live_spec(ClusterSpec, live_cluster)
        # The webhook lets any change to a paused Cluster through.
        is_paused = annotations(live_cluster).get(f"{GROUP}/paused") == "true"
        if not is_paused:
            upgrade.forbidden += for_object(config.cluster, _forbidden_cluster_changes(old_spec, config))
        try:
            _compare_bundles(upgrade, cluster, old_spec, config.spec, bundles)
        except InvalidInput as error:
            upgrade.bundles_error = f"the bundles were not compared: {error}"

    for manifest in config.snow_objects:
        live = get_if_installed(cluster, manifest.resource, config.namespace, manifest.name)
        upgrade.reasons += spec_reasons(manifest, live)
        upgrade.forbidden += forbidden_pool_changes(manifest, live)
    return upgrade


def spec_reasons(manifest: TypedManifest[Any], live: Obj | None) -> list[UpgradeReason]:
    """List the ways in which the spec of a Snow object in the file differs from the live one."""
    # EKS Anywhere does not compare pools at all, so it misses whatever differs in one.
    is_pool = manifest.resource == IP_POOL
    if live is None:
        return [UpgradeReason(str(manifest), field="", change="does not exist yet", missed_by_upstream=is_pool)]

    old_spec = live_spec(type(manifest.spec), live).model_dump()
    new_spec = manifest.spec.model_dump()
    if is_pool:
        # The order of a pool's ranges means nothing.
        old_spec["pools"].sort(key=str)
        new_spec["pools"].sort(key=str)

    reasons = []
    for difference in differences("spec", old_spec, new_spec):
        missed_by_upstream = difference.is_removal or is_pool
        reasons.append(UpgradeReason(str(manifest), difference.field, difference.change, missed_by_upstream))
    return reasons


def forbidden_pool_changes(manifest: TypedManifest[Any], live: Obj | None) -> Problems:
    """Yield an error if `manifest` is a pool that differs from the live one, since a webhook refuses that."""
    if manifest.resource == IP_POOL and live and spec_reasons(manifest, live):
        yield Problem("spec.pools", "cannot change: use a pool with a new name", object=str(manifest))


def _forbidden_cluster_changes(old_spec: ClusterSpec, config: ClusterConfig) -> Problems:
    old_values = _immutable_fields(old_spec, config.name)
    new_values = _immutable_fields(config.spec, config.name)
    for name, old_value in old_values.items():
        if old_value != new_values[name]:
            yield Problem(f"spec.{name}", "cannot change")

    old_version = parse_kubernetes_version(old_spec.kubernetes_version)
    new_version = parse_kubernetes_version(config.spec.kubernetes_version)
    if old_version and new_version:
        next_version = (old_version.major, old_version.minor + 1)
        if new_version not in (old_version, next_version):
            message = f"can only go one minor version up from {old_spec.kubernetes_version}"
            yield Problem("spec.kubernetesVersion", message)


def _immutable_fields(spec: ClusterSpec, cluster_name: str) -> dict[str, object]:
    """Return what the webhook lets no update change, by field."""
    return {
        "managementCluster": spec.management_cluster.name or cluster_name,
        "datacenterRef": spec.datacenter_ref.to_dict(),
        "controlPlaneConfiguration.endpoint": spec.control_plane.endpoint.host,
        "clusterNetwork.pods": spec.network.pods.cidr_blocks,
        "clusterNetwork.services": spec.network.services.cidr_blocks,
        "clusterNetwork.dns": spec.network.dns,
        "clusterNetwork.nodes": spec.network.nodes.cidr_mask_size,
        # A stored request has lost the proxy's password, so that cannot be compared.
        "proxyConfiguration": spec.proxy.without_credentials().to_dict() if spec.proxy else None,
        # Only the choice between stacked and external etcd is fixed.
        "externalEtcdConfiguration": spec.etcd is None,
    }


def _compare_bundles(
    upgrade: Upgrade, cluster: Cluster, old_spec: ClusterSpec, new_spec: ClusterSpec, given: Bundles | None
) -> None:
    """Add the new digests and the provider's new version to `upgrade`. Read no bundles if they cannot differ."""
    # A file that names no release keeps the live one.
    names_a_release = bool(new_spec.bundles_ref or new_spec.eksa_version)
    names_the_old_release = (
        old_spec.bundles_ref == new_spec.bundles_ref and old_spec.eksa_version == new_spec.eksa_version
    )
    keeps_release = not names_a_release or names_the_old_release
    if not given and keeps_release and old_spec.kubernetes_version == new_spec.kubernetes_version:
        return

    old_bundles = live_bundles(cluster, old_spec)
    if given:
        new_bundles = given
    elif keeps_release:
        new_bundles = old_bundles
    else:
        new_bundles = live_bundles(cluster, new_spec)
    old_bundle = old_bundles.for_version(old_spec.kubernetes_version)
    new_bundle = new_bundles.for_version(new_spec.kubernetes_version)
    upgrade.reasons += _digest_reasons(old_bundle, new_bundle)
    upgrade.version_change = version_change(old_bundles.management, new_bundles.management)


def _digest_reasons(old: VersionsBundle, new: VersionsBundle) -> Iterator[UpgradeReason]:
    """Compare the two images that EKS Anywhere compares. Nothing else in a bundle calls for an upgrade."""
    for image in ("manager", "kubeVip"):
        if old.digest(image) != new.digest(image):
            difference = Difference(f"snow.{image}.imageDigest", old.digest(image), new.digest(image))
            yield UpgradeReason("Bundles", difference.field, difference.change)
