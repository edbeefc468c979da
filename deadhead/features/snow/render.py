"""The Cluster API objects of a Snow cluster, at v1beta1. Live objects are read for names, and never written."""

from collections.abc import Iterable, Iterator
from typing import Any

from deadhead.base.errors import InvalidInput, Permanent
from deadhead.features.snow import kinds
from deadhead.features.snow.bootstrap import control_plane_config, etcd_config, worker_config
from deadhead.features.snow.bundles import Bundles, Distro
from deadhead.features.snow.cluster_rules import semantic_version
from deadhead.features.snow.cluster_specs import ClusterSpec, WorkerGroup
from deadhead.features.snow.comparison import USERS_MAPS
from deadhead.features.snow.config import Config
from deadhead.features.snow.credentials import credentials_secret
from deadhead.features.snow.hosts import split_image
from deadhead.features.snow.live import find
from deadhead.features.snow.machine_specs import MachineSpec
from deadhead.features.snow.naming import template_name
from deadhead.features.snow.parts import Ref
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, describe, dig, labels

_CLUSTER_NAME = "cluster.x-k8s.io/cluster-name"
_CLUSTER_NAMESPACE = f"cluster.{kinds.GROUP}/cluster-namespace"
_GROUP_SIZE = "cluster.x-k8s.io/cluster-api-autoscaler-node-group"
_KEPT_AS_IS = ("ami", "endpoints", "selector", *USERS_MAPS)  # Their schemas require the first three, even empty.

LAST_FITTING_RELEASE = (0, 19)


def misfit(config: Config, bundles: Bundles) -> str | None:
    """A warning, if the cluster's EKS Anywhere is newer than the one whose objects these are."""
    version = config.spec.eksa_version or str(dig(bundles.management.entry, "eksa", "version") or "")
    if (semantic_version(version) or ())[:2] <= LAST_FITTING_RELEASE:
        return None
    return (
        f"these are the objects of EKS Anywhere v{'.'.join(map(str, LAST_FITTING_RELEASE))}, and the cluster has "
        f"{version}: later releases label and taint the control plane, and set up a mirror in another format"
    )


class Renderer:
    def __init__(self, config: Config, bundles: Bundles, cluster: Cluster | None = None) -> None:
        """Without `cluster`, the objects are those of a new cluster."""
        if unsupported := list(_unsupported(config.spec)):
            raise InvalidInput(
                f"{config.cluster}: cannot be rendered, for lack of support for {', '.join(unsupported)}"
            )
        self._config, self._spec, self._bundles, self._cluster = config, config.spec, bundles, cluster
        self._bundle = bundles.of(config.spec.kubernetes_version)
        self._distro = bundles.distro(config.spec.kubernetes_version)
        self._labels = {
            _CLUSTER_NAME: config.name,
            f"cluster.{kinds.GROUP}/cluster-name": config.name,
            _CLUSTER_NAMESPACE: config.namespace,
        }

    def everything(self, secret_data: dict[str, str]) -> list[Obj]:
        """Both streams, with a pool that they share once."""
        unique: dict[str, Obj] = {}
        for obj in (*self.control_plane(secret_data), *self.workers()):
            if unique.setdefault(describe(obj), obj) is not obj and obj["kind"] != kinds.SNOW_IP_POOL.kind:
                raise InvalidInput(f"two objects would be {describe(obj)}: rename the worker group")
        return list(unique.values())

    def control_plane(self, secret_data: dict[str, str]) -> list[Obj]:
        name, plane = self._config.name, self._spec.control_plane
        live = self._live(kinds.CONTROL_PLANE, name)
        current = dig(live, "spec", "machineTemplate", "infrastructureRef", "name")
        template = self._machine_template(plane.machine_group_ref, f"{name}-control-plane", current)
        control_plane = self._kubeadm_control_plane(template, live)
        etcd = self._etcd(self._live(kinds.ETCD_CLUSTER, f"{name}-etcd") if live and self._spec.etcd else None)
        moved = {"clusterctl.cluster.x-k8s.io/move": "true"}
        secret = credentials_secret(kinds.SYSTEM_NAMESPACE, f"{name}-snow-credentials", secret_data, labels=moved)
        infrastructure = {
            "region": "snow",
            "controlPlaneEndpoint": {"host": plane.endpoint.host, "port": 6443},
            "identityRef": {"kind": "Secret", "name": secret["metadata"]["name"]},
        }
        snow_cluster = _object(kinds.SNOW_CLUSTER, name, infrastructure)
        cluster = self._capi_cluster(control_plane, snow_cluster, etcd[0] if etcd else None)
        pools = self._pools(each.machine_group_ref for each in (plane, self._spec.etcd) if each)
        return [cluster, control_plane, snow_cluster, template, *etcd, secret, *pools]

    def workers(self) -> list[Obj]:
        groups = self._spec.workers
        objects = [obj for group in groups for obj in self._worker_group(group)]
        return objects + self._pools(group.machine_group_ref for group in groups)

    def _capi_cluster(self, control_plane: Obj, snow_cluster: Obj, etcd: Obj | None) -> Obj:
        live, namespace = self._live(kinds.CAPI_CLUSTER, self._config.name), self._config.namespace
        if live and (owner := labels(live).get(_CLUSTER_NAMESPACE) or namespace) != namespace:
            raise Permanent(f"{describe(live)} belongs to the cluster of that name in namespace {owner}")
        network, filled_in = self._spec.network, dig(live, "spec", "controlPlaneEndpoint")
        spec = {
            "clusterNetwork": {"pods": network.pods.written(), "services": network.services.written()},
            "controlPlaneEndpoint": filled_in if dig(filled_in, "host") else None,
            "controlPlaneRef": _ref(control_plane),
            "infrastructureRef": _ref(snow_cluster),
            "managedExternalEtcdRef": etcd and _ref(etcd) | {"namespace": kinds.SYSTEM_NAMESPACE},
        }
        return _object(kinds.CAPI_CLUSTER, self._config.name, spec, labels=self._labels)

    def _kubeadm_control_plane(self, template: Obj, live: Obj | None) -> Obj:
        plane = self._spec.control_plane
        machine = self._config.machine(plane.machine_group_ref)
        config = control_plane_config(self._spec, machine, self._bundle, self._distro)
        external = ("clusterConfiguration", "etcd", "external")
        if self._spec.etcd:  # A controller fills these in, and applying an empty list would erase them.
            dig(config, *external)["endpoints"] = dig(live, "spec", "kubeadmConfigSpec", *external, "endpoints") or []
        rollout = plane.upgrade_rollout_strategy
        spec = {
            "replicas": plane.count,
            "version": _kubernetes_tag(self._distro),
            "machineTemplate": {"infrastructureRef": _ref(template)},
            "rolloutStrategy": rollout and rollout.model_dump(exclude={"rolling_update": {"max_unavailable"}}),
            "kubeadmConfigSpec": config,
        }
        return _object(kinds.CONTROL_PLANE, self._config.name, spec)

    def _etcd(self, live: Obj | None) -> list[Obj]:
        if not (etcd := self._spec.etcd):
            return []
        name, machine = f"{self._config.name}-etcd", self._config.machine(etcd.machine_group_ref)
        current = dig(live, "spec", "infrastructureTemplate", "name")
        template = self._machine_template(etcd.machine_group_ref, name, current)
        spec = {
            "replicas": etcd.count,
            "infrastructureTemplate": _ref(template),
            "etcdadmConfigSpec": etcd_config(self._spec, machine, self._bundle, self._distro),
        }
        return [_object(kinds.ETCD_CLUSTER, name, spec), template]

    def _worker_group(self, group: WorkerGroup) -> list[Obj]:
        cluster_name = self._config.name
        name, machine = f"{cluster_name}-{group.name}", self._config.machine(group.machine_group_ref)
        live = self._live(kinds.MACHINE_DEPLOYMENT, name)
        if (owner := dig(live, "spec", "clusterName") or cluster_name) != cluster_name:
            raise Permanent(f"MachineDeployment {name} belongs to cluster {owner}: rename the worker group")
        refs = dig(live, "spec", "template", "spec")
        config = worker_config(self._spec, group, machine, self._bundle, self._distro)
        bootstrap = self._template(kinds.CONFIG_TEMPLATE, config, name, dig(refs, "bootstrap", "configRef", "name"))
        template = self._machine_template(group.machine_group_ref, name, dig(refs, "infrastructureRef", "name"))
        distro = self._bundles.distro(group.kubernetes_version) if group.kubernetes_version else self._distro
        machines = {
            "clusterName": cluster_name,
            "bootstrap": {"configRef": _ref(bootstrap)},
            "infrastructureRef": _ref(template),
            "version": _kubernetes_tag(distro),
        }
        replicas, sizes = group.count, {}
        if scaling := group.autoscaling_configuration:
            sizes = {
                f"{_GROUP_SIZE}-min-size": str(scaling.min_count),
                f"{_GROUP_SIZE}-max-size": str(scaling.max_count),
            }
            if (scaled := dig(live, "spec", "replicas")) is not None:  # The autoscaler's choice stands.
                replicas = min(max(scaled, scaling.min_count), scaling.max_count)
        spec = {
            "clusterName": cluster_name,
            "replicas": replicas,
            "selector": {},
            "strategy": group.upgrade_rollout_strategy and group.upgrade_rollout_strategy.model_dump(),
            "template": {"metadata": {"labels": {_CLUSTER_NAME: cluster_name}}, "spec": machines},
        }
        return [
            bootstrap,
            _object(kinds.MACHINE_DEPLOYMENT, name, spec, labels=self._labels, annotations=sizes),
            template,
        ]

    def _machine_template(self, ref: Ref | None, stem: str, current: str | None) -> Obj:
        return self._template(kinds.MACHINE_TEMPLATE, _machine(self._config.machine(ref)), stem, current)

    def _template(self, resource: Resource, spec: Obj, stem: str, current: str | None) -> Obj:
        name = template_name(self._cluster, resource, spec, stem, current)
        return _object(resource, name, {"template": {"spec": spec}})

    def _pools(self, machines: Iterable[Ref | None]) -> list[Obj]:
        interfaces = (interface for ref in machines for interface in self._config.machine(ref).interfaces)
        names = dict.fromkeys(each.ip_pool_ref.name for each in interfaces if each.ip_pool_ref)
        return [_object(kinds.SNOW_IP_POOL, name, self._config.pools[name].spec.written()) for name in names]

    def _live(self, resource: Resource, name: str) -> Obj | None:
        return find(self._cluster, resource, kinds.SYSTEM_NAMESPACE, name)


def _unsupported(spec: ClusterSpec) -> Iterator[str]:
    """The fields that would change the generated objects, and that are not rendered."""
    plane = spec.control_plane
    yield from (f"{ref.kind} {ref.name} in identityProviderRefs" for ref in spec.identity_provider_refs)
    used = {
        "podIamConfig": spec.pod_iam_config,
        "apiServerExtraArgs": plane.api_server_extra_args,
        "auditPolicyContent": plane.audit_policy_content,
        "skipAdmissionForSystemResources": plane.skip_admission_for_system_resources,
        "kubeletConfiguration": any(nodes.kubelet_configuration for nodes in (plane, *spec.workers)),
        "failureDomains": any(group.failure_domains for group in spec.workers),
        "registryMirrorConfiguration.authenticate": spec.mirror and spec.mirror.authenticate,
    }
    yield from (field for field, value in used.items() if value)


def _machine(machine: MachineSpec) -> Obj:
    written = machine.written()
    copied = ("instanceType", "sshKeyName", "devices", "osFamily", "containersVolume", "nonRootVolumes", "network")
    for interface in dig(written, "network", "directNetworkInterfaces") or ():
        if pool := interface.pop("ipPoolRef", None):
            interface["ipPool"] = {"kind": kinds.SNOW_IP_POOL.kind, "name": pool["name"]}
    return {key: written.get(key) for key in copied} | {
        "ami": {"id": machine.ami_id},
        "physicalNetworkConnectorType": machine.physical_network_connector,
        "imageLookupBaseOS": "bottlerocket" if machine.bottlerocket else "",
        "iamInstanceProfile": "control-plane.cluster-api-provider-aws.sigs.k8s.io",
        "cloudInit": {"insecureSkipSecretsManager": True},
    }


def _kubernetes_tag(distro: Distro) -> str:
    return str(split_image(distro.image("kube-apiserver"))["imageTag"])


def _object(resource: Resource, name: str, spec: Obj, **metadata: object) -> Obj:
    metadata = {"name": name, "namespace": kinds.SYSTEM_NAMESPACE, **metadata}
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": _tidy(metadata), "spec": _tidy(spec)}


def _ref(obj: Obj) -> Obj:
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": obj["metadata"]["name"]}


def _tidy(value: Any) -> Any:
    """A copy without what is empty."""
    if isinstance(value, list):
        return [_tidy(item) for item in value]
    if not isinstance(value, dict):
        return value

    def empty(key: str) -> tuple[object, ...]:
        return (None,) if key == "taints" else (None, "", [], {})

    inner = {key: item if key in _KEPT_AS_IS else _tidy(item) for key, item in value.items()}
    return {key: item for key, item in inner.items() if key in _KEPT_AS_IS or item not in empty(key)}
