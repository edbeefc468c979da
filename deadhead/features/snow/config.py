"""A cluster file: one Cluster and the Snow objects that it refers to, with their defaults filled in."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deadhead.base.documents import read_file
from deadhead.base.errors import InvalidInput
from deadhead.features.snow.cluster_specs import Cilium, ClusterSpec, Cni
from deadhead.features.snow.kinds import CLUSTER, DATACENTER, GROUP, IP_POOL, MACHINE_CONFIG
from deadhead.features.snow.machine_specs import DatacenterSpec, MachineSpec, PoolSpec
from deadhead.features.snow.manifest import Manifest, Spec, is_object_name, read_manifest
from deadhead.features.snow.parts import Ref
from deadhead.features.snow.problems import Problem, Problems, about
from deadhead.kube.objects import Obj, Resource, dig

AS_TEXT = frozenset({"kubernetesVersion", "kubeVersion"})
"""The keys whose unquoted `1.30` must not become 1.3."""


@dataclass
class Config:
    cluster: Manifest[ClusterSpec]
    datacenter: Manifest[DatacenterSpec] | None
    machines: dict[str, Manifest[MachineSpec]]
    pools: dict[str, Manifest[PoolSpec]]
    keyless: list[Manifest[MachineSpec]] = field(default_factory=list)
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
        return self.spec.management_cluster.name in ("", self.name)

    @property
    def default_key(self) -> str:
        return f"eksa-default-{self.name}"

    @property
    def secret_name(self) -> str:
        return self.datacenter.spec.identity_ref.name if self.datacenter else ""

    @property
    def parts(self) -> list[Manifest[Any]]:
        """Everything but the Cluster, each before what refers to it."""
        return [*filter(None, [self.datacenter]), *self.pools.values(), *self.machines.values()]

    def machine(self, ref: Ref | None) -> MachineSpec:
        """For a config that is known to be valid."""
        return self.machines[ref.name if ref else ""].spec

    def misreadings(self) -> Problems:
        """What leaves in doubt which objects the file means, or what they say."""
        yield from self.cluster.problems
        if not is_object_name(self.name.lower()):
            yield Problem("metadata.name", "must be letters, digits and hyphens", object=str(self.cluster))
        for part in self.parts:
            yield from part.problems
            yield from about(part, self._misplaced(part))

    def _misplaced(self, part: Manifest[Any]) -> Problems:
        if not is_object_name(part.name):
            yield Problem("metadata.name", "must be lower-case letters, digits, hyphens and dots")
        # Upstream looks for a pool beside the Cluster, whatever namespace the file gives it.
        if part.namespace != self.namespace and (part.resource != IP_POOL or part.metadata.namespace):
            yield Problem("metadata.namespace", f"must be the Cluster's, {self.namespace!r:.80}")


def read_objects(path: Path) -> list[Obj]:
    documents = read_file(path, AS_TEXT)
    for document in documents:
        if not isinstance(document.value, dict):
            raise InvalidInput(f"{document.position}: not a Kubernetes object")
    return list(_flattened(document.value for document in documents))


def load_config(objects: Sequence[Obj]) -> Config:
    """Other kinds, and Snow objects that nothing refers to, are ignored. Nothing is validated yet."""
    config = select(objects)
    _default_cluster(config.spec)
    if config.datacenter and config.datacenter.spec.identity_ref == Ref():
        config.datacenter.spec.identity_ref = Ref(kind="Secret", name=f"{config.datacenter.name}-snow-credentials")
    for machine in config.machines.values():
        _default_machine(config, machine)
    return config


def select(objects: Sequence[Obj]) -> Config:
    """The file's objects as they are written."""
    objects = list(_flattened(objects))
    clusters = _of_kind(objects, CLUSTER)
    if len(clusters) != 1:
        raise InvalidInput(f"a cluster file holds one Cluster of {GROUP}, and this one holds {len(clusters)}")
    cluster = read_manifest(CLUSTER, ClusterSpec, clusters[0])
    datacenters = _referred(objects, DATACENTER, DatacenterSpec, [cluster.spec.datacenter_ref])
    machines = _referred(objects, MACHINE_CONFIG, MachineSpec, cluster.spec.machine_refs().values())
    pool_refs = [interface.ip_pool_ref for machine in machines.values() for interface in machine.spec.interfaces]
    pools = _referred(objects, IP_POOL, PoolSpec, pool_refs)
    return Config(cluster, next(iter(datacenters.values()), None), machines, pools)


def _flattened(objects: Iterable[object]) -> Iterator[Obj]:
    """`kubectl get -o yaml` wraps its objects in a List."""
    for obj in objects:
        if not isinstance(obj, dict):
            raise InvalidInput("a cluster file holds something that is not a Kubernetes object")
        if obj.get("kind") == "List" and isinstance(obj.get("items"), list):
            yield from _flattened(obj["items"])
        else:
            yield obj


def _of_kind(objects: Iterable[Obj], resource: Resource) -> list[Obj]:
    """A wrong `apiVersion` is a mistake to report, unless it is that of Cluster API, which has a Cluster too."""
    return [
        obj for obj in objects if obj.get("kind") == resource.kind and "x-k8s.io/" not in str(obj.get("apiVersion"))
    ]


def _referred(
    objects: Sequence[Obj], resource: Resource, model: type[Spec], refs: Iterable[Ref | None]
) -> dict[str, Manifest[Spec]]:
    names = {ref.name for ref in refs if ref and ref.kind == resource.kind}
    found: dict[str, Manifest[Spec]] = {}
    for obj in _of_kind(objects, resource):
        if str(dig(obj, "metadata", "name")) in names:
            manifest = read_manifest(resource, model, obj)
            if found.setdefault(manifest.name, manifest) is not manifest:
                raise InvalidInput(f"{manifest} is in the file twice")
    return found


def _default_cluster(spec: ClusterSpec) -> None:
    if spec.workers and not spec.workers[0].name:
        spec.workers[0].name = "md-0"
    for group in spec.workers:
        if group.count is None:
            group.count = group.autoscaling_configuration.min_count if group.autoscaling_configuration else 1
    if spec.network.cni_config is None and spec.network.cni in ("cilium", "cilium-enterprise"):
        spec.network.cni, spec.network.cni_config = "", Cni(cilium=Cilium())
    if spec.mirror:
        spec.mirror.port = spec.mirror.port or "443"


def _default_machine(config: Config, machine: Manifest[MachineSpec]) -> None:
    spec, marks = machine.spec, machine.metadata.annotations
    spec.instance_type = spec.instance_type or "sbe-c.large"
    spec.physical_network_connector = spec.physical_network_connector or "SFP_PLUS"
    if not spec.ssh_key_name:
        spec.ssh_key_name = config.default_key
        config.keyless.append(machine)
    for role, user in (("control-plane", config.spec.control_plane), ("etcd", config.spec.etcd)):
        if user and user.machine_group_ref and user.machine_group_ref.name == machine.name:
            marks[f"{GROUP}/{role}"] = "true"
    if not config.self_managed:
        marks[f"{GROUP}/managed-by"] = config.spec.management_cluster.name
