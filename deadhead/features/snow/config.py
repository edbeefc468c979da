"""Loads a cluster file: one Cluster and the Snow objects that it refers to.

`read_objects` reads the file, `select_objects` picks and parses the objects that matter, and `load_config` also fills
in EKS Anywhere's defaults. None of them applies the rules, which is the job of `validation`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deadhead.base.documents import read_file
from deadhead.base.errors import InvalidInput
from deadhead.features.snow.cluster_specs import Cilium, ClusterSpec, Cni
from deadhead.features.snow.kinds import CLUSTER, DATACENTER, GROUP, IP_POOL, MACHINE_CONFIG
from deadhead.features.snow.machine_specs import DatacenterSpec, MachineSpec, PoolSpec
from deadhead.features.snow.manifest import SpecT, TypedManifest, is_object_name, parse_manifest
from deadhead.features.snow.models import Ref
from deadhead.features.snow.problems import Problem, Problems, for_object
from deadhead.kube.objects import Obj, Resource, dig

DEFAULT_KEY_PREFIX = "eksa-default-"
"""Starts the name of an SSH key that was generated for a cluster, by Deadhead or by EKS Anywhere."""

_VERSION_KEYS = frozenset({"kubernetesVersion", "kubeVersion"})
"""The values of these keys are read as text, so that an unquoted `1.30` does not become the number 1.3."""


@dataclass
class ClusterConfig:
    """The objects of one cluster file. `select_objects` makes it, and every `snow` command and step works on it."""

    cluster: TypedManifest[ClusterSpec]
    datacenter: TypedManifest[DatacenterSpec] | None
    """None if the file lacks the datacenter config that the Cluster refers to."""
    machines: dict[str, TypedManifest[MachineSpec]]
    """The machine configs that the Cluster refers to, by name."""
    pools: dict[str, TypedManifest[PoolSpec]]
    """The IP pools that those machine configs refer to, by name."""
    machines_with_default_key: list[TypedManifest[MachineSpec]] = field(default_factory=list)
    """The machine configs that name no SSH key, and so use the default one."""

    @property
    def name(self) -> str:
        return self.cluster.name

    @property
    def namespace(self) -> str:
        return self.cluster.namespace

    @property
    def spec(self) -> ClusterSpec:
        return self.cluster.spec

    @property
    def self_managed(self) -> bool:
        """Whether the cluster is its own management cluster. If not, it is a workload cluster."""
        return self.spec.management_cluster.name in ("", self.name)

    @property
    def default_key_name(self) -> str:
        return f"{DEFAULT_KEY_PREFIX}{self.name}"

    @property
    def secret_name(self) -> str:
        """The name of the Secret that holds the devices' credentials, or "" without a datacenter config."""
        return self.datacenter.spec.identity_ref.name if self.datacenter else ""

    @property
    def snow_objects(self) -> list[TypedManifest[Any]]:
        """Every object but the Cluster, in the order of an apply: each comes before whatever refers to it."""
        datacenters = [self.datacenter] if self.datacenter else []
        return [*datacenters, *self.pools.values(), *self.machines.values()]

    def machine_spec(self, ref: Ref | None) -> MachineSpec:
        """Return the spec of the machine config that `ref` names. Only a valid file is sure to have it."""
        return self.machines[ref.name if ref else ""].spec

    def parse_problems(self) -> Problems:
        """Yield the problems that leave in doubt which objects the file means, or what they say."""
        yield from self.cluster.problems
        # Deadhead never writes the Cluster, so capitals and dots in its name are left for `cluster_rules` to report.
        if not is_object_name(self.name.lower()):
            yield Problem("metadata.name", "must be letters, digits and hyphens", object=str(self.cluster))
        for manifest in self.snow_objects:
            yield from manifest.problems
            yield from for_object(manifest, self._check_name_and_namespace(manifest))

    def _check_name_and_namespace(self, manifest: TypedManifest[Any]) -> Problems:
        if not is_object_name(manifest.name):
            yield Problem("metadata.name", "must be lower-case letters, digits, hyphens and dots")
        # A pool need not name a namespace: EKS Anywhere looks for it beside the Cluster, whatever the file says.
        is_pool_without_namespace = manifest.resource == IP_POOL and not manifest.metadata.namespace
        if manifest.namespace != self.namespace and not is_pool_without_namespace:
            yield Problem("metadata.namespace", f"must be the Cluster's, {self.namespace!r:.80}")


def read_objects(path: Path) -> list[Obj]:
    """Read the Kubernetes objects in a cluster file or a bundles file, with any List unwrapped."""
    documents = read_file(path, _VERSION_KEYS)
    for document in documents:
        if not isinstance(document.value, dict):
            raise InvalidInput(f"{document.position}: not a Kubernetes object")
    return list(_unwrap_lists(document.value for document in documents))


def load_config(objects: Sequence[Obj]) -> ClusterConfig:
    """Select the objects of a cluster file, and fill in their defaults. Nothing is validated yet."""
    config = select_objects(objects)
    _fill_cluster_defaults(config.spec)
    datacenter = config.datacenter
    if datacenter and datacenter.spec.identity_ref == Ref():
        datacenter.spec.identity_ref = Ref(kind="Secret", name=f"{datacenter.name}-snow-credentials")
    for machine in config.machines.values():
        _fill_machine_defaults(config, machine)
    return config


def select_objects(objects: Sequence[Obj]) -> ClusterConfig:
    """Parse the Cluster and the Snow objects that it refers to, without defaults. All other objects are ignored."""
    objects = list(_unwrap_lists(objects))
    clusters = _of_kind(objects, CLUSTER)
    if len(clusters) != 1:
        raise InvalidInput(f"a cluster file holds one Cluster of {GROUP}, and this one holds {len(clusters)}")
    cluster = parse_manifest(CLUSTER, ClusterSpec, clusters[0])

    datacenters = _parse_referenced(objects, DATACENTER, DatacenterSpec, [cluster.spec.datacenter_ref])
    machines = _parse_referenced(objects, MACHINE_CONFIG, MachineSpec, cluster.spec.machine_refs().values())
    pool_refs = [interface.ip_pool_ref for machine in machines.values() for interface in machine.spec.interfaces]
    pools = _parse_referenced(objects, IP_POOL, PoolSpec, pool_refs)
    datacenter = next(iter(datacenters.values()), None)
    return ClusterConfig(cluster, datacenter, machines, pools)


def _unwrap_lists(objects: Iterable[object]) -> Iterator[Obj]:
    """Replace each List with its items, since `kubectl get -o yaml` wraps its objects in one."""
    for obj in objects:
        if not isinstance(obj, dict):
            raise InvalidInput("a cluster file holds something that is not a Kubernetes object")
        if obj.get("kind") == "List" and isinstance(obj.get("items"), list):
            yield from _unwrap_lists(obj["items"])
        else:
            yield obj


def _of_kind(objects: Iterable[Obj], resource: Resource) -> list[Obj]:
    """Pick objects by kind alone, so that a wrong `apiVersion` is reported as a mistake later.

    Cluster API's objects are left out, because it has a kind named Cluster too.
    """
    same_kind = [obj for obj in objects if obj.get("kind") == resource.kind]
    return [obj for obj in same_kind if "x-k8s.io/" not in str(obj.get("apiVersion"))]


def _parse_referenced(
    objects: Sequence[Obj], resource: Resource, model: type[SpecT], refs: Iterable[Ref | None]
) -> dict[str, TypedManifest[SpecT]]:
    """Parse the objects of one kind that `refs` name, and return them by name."""
    names = {ref.name for ref in refs if ref and ref.kind == resource.kind}
    manifests: dict[str, TypedManifest[SpecT]] = {}
    for obj in _of_kind(objects, resource):
        if str(dig(obj, "metadata", "name")) not in names:
            continue
        manifest = parse_manifest(resource, model, obj)
        if manifest.name in manifests:
            raise InvalidInput(f"{manifest} is in the file twice")
        manifests[manifest.name] = manifest
    return manifests


def _fill_cluster_defaults(spec: ClusterSpec) -> None:
    # Only the first worker group has a default name.
    if spec.workers and not spec.workers[0].name:
        spec.workers[0].name = "md-0"
    for group in spec.workers:
        if group.count is None:
            group.count = group.autoscaling_configuration.min_count if group.autoscaling_configuration else 1
    if spec.network.cni_config is None and spec.network.cni in ("cilium", "cilium-enterprise"):
        spec.network.cni = ""
        spec.network.cni_config = Cni(cilium=Cilium())
    if spec.mirror:
        spec.mirror.port = spec.mirror.port or "443"


def _fill_machine_defaults(config: ClusterConfig, machine: TypedManifest[MachineSpec]) -> None:
    spec = machine.spec
    spec.instance_type = spec.instance_type or "sbe-c.large"
    spec.physical_network_connector = spec.physical_network_connector or "SFP_PLUS"
    if not spec.ssh_key_name:
        spec.ssh_key_name = config.default_key_name
        config.machines_with_default_key.append(machine)

    # EKS Anywhere annotates a machine config with the role of its machines, and with their management cluster.
    annotations = machine.metadata.annotations
    for role, nodes in (("control-plane", config.spec.control_plane), ("etcd", config.spec.etcd)):
        if nodes and nodes.machine_group_ref and nodes.machine_group_ref.name == machine.name:
            annotations[f"{GROUP}/{role}"] = "true"
    if not config.self_managed:
        annotations[f"{GROUP}/managed-by"] = config.spec.management_cluster.name
