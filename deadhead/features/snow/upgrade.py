"""Whether a cluster file calls for an upgrade, and every reason."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from deadhead.base.errors import InvalidInput
from deadhead.features.snow.bundles import Bundle, Bundles, live_bundles
from deadhead.features.snow.cluster_rules import minor_version
from deadhead.features.snow.cluster_specs import ClusterSpec
from deadhead.features.snow.comparison import Difference, differences
from deadhead.features.snow.config import Config
from deadhead.features.snow.facts import version_change
from deadhead.features.snow.kinds import CLUSTER, GROUP, IP_POOL
from deadhead.features.snow.live import find
from deadhead.features.snow.manifest import Manifest, live_spec
from deadhead.features.snow.problems import Problem, Problems, about
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, annotations


@dataclass(frozen=True)
class Reason:
    object: str
    field: str
    change: str
    missed_by_upstream: bool = False

    @property
    def remark(self) -> str:
        return " (upstream's comparison misses this)" if self.missed_by_upstream else ""

    def __str__(self) -> str:
        return f"{self.field} {self.change}".lstrip()


@dataclass
class Upgrade:
    running: bool
    """Whether the Cluster exists, and so has old bundles."""
    reasons: list[Reason] = field(default_factory=list)
    version_change: Obj | None = None
    forbidden: list[Problem] = field(default_factory=list)
    """Changes that EKS Anywhere's webhooks refuse."""
    unknown: str = ""
    """Why the bundles could not be compared."""

    def as_json(self) -> Obj:
        """`upgradeNeeded` is null if only the bundles could tell, and they could not be compared."""
        return {
            "upgradeNeeded": bool(self.reasons) or (None if self.unknown else False),
            "reasons": [
                {
                    "object": each.object,
                    "field": each.field,
                    "change": each.change,
                    "missedByUpstream": each.missed_by_upstream,
                }
                for each in self.reasons
            ],
            "versionChange": self.version_change,
            "forbidden": [str(each) for each in self.forbidden],
            "errors": [self.unknown] if self.unknown else [],
        }


def check_upgrade(cluster: Cluster, config: Config, bundles: Bundles | None = None) -> Upgrade:
    """`bundles` stands in for those that the file refers to. The old ones are the live Cluster's."""
    running = find(cluster, CLUSTER, config.namespace, config.name)
    upgrade = Upgrade(running is not None)
    if running:
        old = live_spec(ClusterSpec, running)
        if annotations(running).get(f"{GROUP}/paused") != "true":
            upgrade.forbidden += about(config.cluster, forbidden_updates(old, config))
        try:
            _compare_bundles(upgrade, cluster, old, config.spec, bundles)
        except InvalidInput as error:
            upgrade.unknown = f"the bundles were not compared: {error}"
    for part in config.parts:
        live = find(cluster, part.resource, config.namespace, part.name)
        upgrade.reasons += config_reasons(part, live)
        upgrade.forbidden += forbidden_pool_changes(part, live)
    return upgrade


def config_reasons(part: Manifest[Any], live: Obj | None) -> list[Reason]:
    """How a config of the file differs from the live one."""
    unseen = part.resource == IP_POOL  # Upstream does not look at pools.
    if live is None:
        return [Reason(str(part), "", "does not exist yet", unseen)]
    before, after = live_spec(type(part.spec), live).model_dump(), part.spec.model_dump()
    if unseen:
        before, after = ({"pools": sorted(each["pools"], key=str)} for each in (before, after))
    return [
        Reason(str(part), each.field, each.change, each.removal or unseen)
        for each in differences("spec", before, after)
    ]


def digest_reasons(old: Bundle, new: Bundle) -> Iterator[Reason]:
    for image in ("manager", "kubeVip"):
        digests = Difference(f"snow.{image}.imageDigest", old.digest(image), new.digest(image))
        if digests.live != digests.wanted:
            yield Reason("Bundles", digests.field, digests.change)


def forbidden_pool_changes(part: Manifest[Any], live: Obj | None) -> Problems:
    if part.resource == IP_POOL and live and config_reasons(part, live):
        yield Problem("spec.pools", "cannot change: use a pool with a new name", object=str(part))


def forbidden_updates(old: ClusterSpec, config: Config) -> Problems:
    before, after = _fixed_fields(old, config.name), _fixed_fields(config.spec, config.name)
    yield from (Problem(f"spec.{name}", "cannot change") for name in before if before[name] != after[name])
    was, will_be = minor_version(old.kubernetes_version), minor_version(config.spec.kubernetes_version)
    if was and will_be and will_be not in (was, (was[0], was[1] + 1)):
        yield Problem("spec.kubernetesVersion", f"can only go one minor version up from {old.kubernetes_version}")


def _fixed_fields(spec: ClusterSpec, name: str) -> dict[str, object]:
    return {
        "managementCluster": spec.management_cluster.name or name,
        "datacenterRef": spec.datacenter_ref.written(),
        "controlPlaneConfiguration.endpoint": spec.control_plane.endpoint.host,
        "clusterNetwork.pods": spec.network.pods.cidr_blocks,
        "clusterNetwork.services": spec.network.services.cidr_blocks,
        "clusterNetwork.dns": spec.network.dns,
        "clusterNetwork.nodes": spec.network.nodes.cidr_mask_size,
        "proxyConfiguration": spec.proxy and spec.proxy.anonymous().written(),
        "externalEtcdConfiguration": spec.etcd is None,
    }


def _compare_bundles(
    upgrade: Upgrade, cluster: Cluster, old: ClusterSpec, new: ClusterSpec, given: Bundles | None
) -> None:
    names_a_release = bool(new.bundles_ref or new.eksa_version)
    same_release = not names_a_release or (old.bundles_ref, old.eksa_version) == (new.bundles_ref, new.eksa_version)
    if not given and same_release and old.kubernetes_version == new.kubernetes_version:
        return
    before = live_bundles(cluster, old)
    after = given or (before if same_release else live_bundles(cluster, new))
    upgrade.reasons += digest_reasons(before.of(old.kubernetes_version), after.of(new.kubernetes_version))
    upgrade.version_change = version_change(before.management, after.management)
