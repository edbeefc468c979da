"""Generates the Cluster API objects of a Snow cluster, at v1beta1.

The objects and their order deliberately match those of EKS Anywhere, which generates two streams: that of the control
plane, and that of the workers. Nothing is written. Live objects are read for three reasons: to choose the templates'
names, to keep what controllers have filled in, and to refuse a name that belongs to another cluster.

The methods here build their mappings with empty values where a field does not apply, and `_new_object` drops those.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from deadhead.base.errors import InvalidInput, Permanent
from deadhead.features.snow import kinds
from deadhead.features.snow.bootstrap import control_plane_config, etcd_config, worker_config
from deadhead.features.snow.bundles import Bundles, DistroRelease
from deadhead.features.snow.cluster_specs import ClusterSpec, Etcd, WorkerGroup
from deadhead.features.snow.comparison import FREE_FORM_MAPS
from deadhead.features.snow.config import ClusterConfig
from deadhead.features.snow.credentials import credentials_secret
from deadhead.features.snow.hosts import split_image
from deadhead.features.snow.live import get_if_installed
from deadhead.features.snow.machine_specs import MachineSpec
from deadhead.features.snow.models import Ref
from deadhead.features.snow.naming import template_name
from deadhead.features.snow.versions import parse_release
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, describe, dig, labels

LAST_MATCHING_RELEASE = (0, 19)
"""The major and minor version of the last release of EKS Anywhere that generates the same objects."""

_CLUSTER_NAME_LABEL = "cluster.x-k8s.io/cluster-name"
_CLUSTER_NAMESPACE_LABEL = f"cluster.{kinds.GROUP}/cluster-namespace"
_AUTOSCALER_PREFIX = "cluster.x-k8s.io/cluster-api-autoscaler-node-group"
_KEPT_EVEN_IF_EMPTY = ("ami", "endpoints", "selector", *FREE_FORM_MAPS)
"""The values of these keys are kept as they are. The objects' schemas require the first three, even if empty."""


def newer_release_warning(config: ClusterConfig, bundles: Bundles) -> str | None:
    """Return a warning if the cluster's release of EKS Anywhere is newer than the one whose objects are generated."""
    version = config.spec.eksa_version or str(dig(bundles.management.entry, "eksa", "version") or "")
    release = parse_release(version)
    if not release or release[:2] <= LAST_MATCHING_RELEASE:
        return None
    major, minor = LAST_MATCHING_RELEASE
    return (
        f"these are the objects of EKS Anywhere v{major}.{minor}, and the cluster has "
        f"{version}: later releases label and taint the control plane, and set up a mirror in another format"
    )


class Renderer:
    """Generates the objects of one valid cluster file. `deadhead snow render` makes it, and prints them."""

    def __init__(self, config: ClusterConfig, bundles: Bundles, cluster: Cluster | None = None) -> None:
        """Refuse a file that cannot be rendered. Without a management `cluster`, the objects are a new cluster's."""
        unsupported = ", ".join(_unsupported_fields(config.spec))
        if unsupported:
            raise InvalidInput(f"{config.cluster}: cannot be rendered, for lack of support for {unsupported}")
        self._config = config
        self._spec = config.spec
        self._bundles = bundles
        self._cluster = cluster
        self._bundle = bundles.for_version(config.spec.kubernetes_version)
        self._distro = bundles.distro(config.spec.kubernetes_version)
        self._labels = {
            _CLUSTER_NAME_LABEL: config.name,
            f"cluster.{kinds.GROUP}/cluster-name": config.name,
            _CLUSTER_NAMESPACE_LABEL: config.namespace,
        }

    def all_objects(self, secret_data: dict[str, str]) -> list[Obj]:
        """Generate both streams. A pool that both use is given once, and any other repeated name is an error."""
        objects: dict[str, Obj] = {}
        for obj in (*self.control_plane(secret_data), *self.workers()):
            description = describe(obj)
            if description not in objects:
                objects[description] = obj
            elif obj["kind"] != kinds.SNOW_IP_POOL.kind:
                raise InvalidInput(f"two objects would be {description}: rename the worker group")
        return list(objects.values())

    def control_plane(self, secret_data: dict[str, str]) -> list[Obj]:
        """Generate the stream of the control plane, with any external etcd, the credentials and their pools."""
        name = self._config.name
        machine_ref = self._spec.control_plane.machine_group_ref
        live = self._live(kinds.CONTROL_PLANE, name)
        current_name = dig(live, "spec", "machineTemplate", "infrastructureRef", "name")
        template = self._machine_template(machine_ref, f"{name}-control-plane", current_name)
        control_plane = self._kubeadm_control_plane(template, live)

        machine_refs = [machine_ref]
        etcd_cluster = None
        etcd_objects = []
        if self._spec.etcd:
            # Like EKS Anywhere, look for a live etcd only if the control plane exists.
            live_etcd = self._live(kinds.ETCD_CLUSTER, f"{name}-etcd") if live else None
            etcd_cluster, etcd_template = self._external_etcd(self._spec.etcd, live_etcd)
            etcd_objects = [etcd_cluster, etcd_template]
            machine_refs.append(self._spec.etcd.machine_group_ref)

        # The label makes `clusterctl move` take the Secret along with the cluster.
        move_label = {"clusterctl.cluster.x-k8s.io/move": "true"}
        secret = credentials_secret(kinds.SYSTEM_NAMESPACE, f"{name}-snow-credentials", secret_data, labels=move_label)
        snow_cluster = self._snow_cluster(secret)
        capi_cluster = self._capi_cluster(control_plane, snow_cluster, etcd_cluster)
        return [capi_cluster, control_plane, snow_cluster, template, *etcd_objects, secret, *self._pools(machine_refs)]

    def workers(self) -> list[Obj]:
        """Generate the stream of the workers: the objects of each group, and then their pools."""
        groups = self._spec.workers
        objects = [obj for group in groups for obj in self._worker_group(group)]
        return objects + self._pools(group.machine_group_ref for group in groups)

    def _snow_cluster(self, secret: Obj) -> Obj:
        spec = {
            "region": "snow",
            "controlPlaneEndpoint": {"host": self._spec.control_plane.endpoint.host, "port": 6443},
            "identityRef": {"kind": "Secret", "name": secret["metadata"]["name"]},
        }
        return _new_object(kinds.SNOW_CLUSTER, self._config.name, spec)

    def _capi_cluster(self, control_plane: Obj, snow_cluster: Obj, etcd_cluster: Obj | None) -> Obj:
        # The generated objects of all clusters share one namespace, so two Clusters of one name would collide.
        live = self._live(kinds.CAPI_CLUSTER, self._config.name)
        live_namespace = labels(live).get(_CLUSTER_NAMESPACE_LABEL) if live else None
        if live and live_namespace and live_namespace != self._config.namespace:
            raise Permanent(f"{describe(live)} belongs to the cluster of that name in namespace {live_namespace}")

        # A controller fills in the endpoint, and applying a blank one would erase it.
        live_endpoint = dig(live, "spec", "controlPlaneEndpoint")
        network = self._spec.network
        spec = {
            "clusterNetwork": {"pods": network.pods.to_dict(), "services": network.services.to_dict()},
            "controlPlaneEndpoint": live_endpoint if dig(live_endpoint, "host") else None,
            "controlPlaneRef": _ref_to(control_plane),
            "infrastructureRef": _ref_to(snow_cluster),
        }
        if etcd_cluster:
            spec["managedExternalEtcdRef"] = _ref_to(etcd_cluster) | {"namespace": kinds.SYSTEM_NAMESPACE}
        return _new_object(kinds.CAPI_CLUSTER, self._config.name, spec, labels=self._labels)

    def _kubeadm_control_plane(self, template: Obj, live: Obj | None) -> Obj:
        control_plane = self._spec.control_plane
        machine = self._config.machine_spec(control_plane.machine_group_ref)
        kubeadm_config = control_plane_config(self._spec, machine, self._bundle, self._distro)
        if self._spec.etcd:
            # A controller fills in etcd's endpoints, and applying an empty list would erase them.
            live_etcd = dig(live, "spec", "kubeadmConfigSpec", "clusterConfiguration", "etcd", "external")
            kubeadm_config["clusterConfiguration"]["etcd"]["external"]["endpoints"] = dig(live_etcd, "endpoints") or []

        rollout = None
        if control_plane.upgrade_rollout_strategy:
            # A KubeadmControlPlane has no maxUnavailable.
            rollout = control_plane.upgrade_rollout_strategy.model_dump(exclude={"rolling_update": {"max_unavailable"}})
        spec = {
            "replicas": control_plane.count,
            "version": _kubernetes_tag(self._distro),
            "machineTemplate": {"infrastructureRef": _ref_to(template)},
            "rolloutStrategy": rollout,
            "kubeadmConfigSpec": kubeadm_config,
        }
        return _new_object(kinds.CONTROL_PLANE, self._config.name, spec)

    def _external_etcd(self, etcd: Etcd, live: Obj | None) -> tuple[Obj, Obj]:
        """Generate the EtcdadmCluster and its machine template."""
        name = f"{self._config.name}-etcd"
        machine = self._config.machine_spec(etcd.machine_group_ref)
        current_name = dig(live, "spec", "infrastructureTemplate", "name")
        template = self._machine_template(etcd.machine_group_ref, name, current_name)
        spec = {
            "replicas": etcd.count,
            "infrastructureTemplate": _ref_to(template),
            "etcdadmConfigSpec": etcd_config(self._spec, machine, self._bundle, self._distro),
        }
        return _new_object(kinds.ETCD_CLUSTER, name, spec), template

    def _worker_group(self, group: WorkerGroup) -> list[Obj]:
        """Generate a group's KubeadmConfigTemplate, MachineDeployment and machine template."""
        cluster_name = self._config.name
        name = f"{cluster_name}-{group.name}"
        machine = self._config.machine_spec(group.machine_group_ref)

        # Group `b-c` of cluster `a` has the same name as group `c` of cluster `a-b`.
        live = self._live(kinds.MACHINE_DEPLOYMENT, name)
        live_cluster_name = dig(live, "spec", "clusterName")
        if live_cluster_name and live_cluster_name != cluster_name:
            raise Permanent(f"MachineDeployment {name} belongs to cluster {live_cluster_name}: rename the worker group")

        # The two templates are numbered independently, each from the name that the live deployment refers to.
        live_machines = dig(live, "spec", "template", "spec")
        current_config_name = dig(live_machines, "bootstrap", "configRef", "name")
        current_machine_name = dig(live_machines, "infrastructureRef", "name")
        kubeadm_config = worker_config(self._spec, group, machine, self._bundle, self._distro)
        config_template = self._template(kinds.CONFIG_TEMPLATE, kubeadm_config, name, current_config_name)
        machine_template = self._machine_template(group.machine_group_ref, name, current_machine_name)

        distro = self._bundles.distro(group.kubernetes_version) if group.kubernetes_version else self._distro
        machines = {
            "clusterName": cluster_name,
            "bootstrap": {"configRef": _ref_to(config_template)},
            "infrastructureRef": _ref_to(machine_template),
            "version": _kubernetes_tag(distro),
        }
        rollout = group.upgrade_rollout_strategy
        spec = {
            "clusterName": cluster_name,
            "replicas": _replicas(group, live),
            "selector": {},
            "strategy": rollout.model_dump() if rollout else None,
            "template": {"metadata": {"labels": {_CLUSTER_NAME_LABEL: cluster_name}}, "spec": machines},
        }
        annotations = _autoscaler_annotations(group)
        deployment = _new_object(kinds.MACHINE_DEPLOYMENT, name, spec, labels=self._labels, annotations=annotations)
        return [config_template, deployment, machine_template]

    def _machine_template(self, machine_ref: Ref | None, stem: str, current_name: str | None) -> Obj:
        spec = _machine_template_spec(self._config.machine_spec(machine_ref))
        return self._template(kinds.MACHINE_TEMPLATE, spec, stem, current_name)

    def _template(self, resource: Resource, spec: Obj, stem: str, current_name: str | None) -> Obj:
        name = template_name(self._cluster, resource, spec, stem, current_name)
        return _new_object(resource, name, {"template": {"spec": spec}})

    def _pools(self, machine_refs: Iterable[Ref | None]) -> list[Obj]:
        """Generate each pool that these machine configs use, once."""
        interfaces = (interface for ref in machine_refs for interface in self._config.machine_spec(ref).interfaces)
        names = dict.fromkeys(interface.ip_pool_ref.name for interface in interfaces if interface.ip_pool_ref)
        return [_new_object(kinds.SNOW_IP_POOL, name, self._config.pools[name].spec.to_dict()) for name in names]

    def _live(self, resource: Resource, name: str) -> Obj | None:
        return get_if_installed(self._cluster, resource, kinds.SYSTEM_NAMESPACE, name)


def _unsupported_fields(spec: ClusterSpec) -> Iterator[str]:
    """Name the fields in use that would change EKS Anywhere's objects, and that Deadhead does not render."""
    for ref in spec.identity_provider_refs:
        yield f"{ref.kind} {ref.name} in identityProviderRefs"
    control_plane = spec.control_plane
    is_used = {
        "podIamConfig": spec.pod_iam_config,
        "apiServerExtraArgs": control_plane.api_server_extra_args,
        "auditPolicyContent": control_plane.audit_policy_content,
        "skipAdmissionForSystemResources": control_plane.skip_admission_for_system_resources,
        "kubeletConfiguration": any(nodes.kubelet_configuration for nodes in (control_plane, *spec.workers)),
        "failureDomains": any(group.failure_domains for group in spec.workers),
        "registryMirrorConfiguration.authenticate": spec.mirror and spec.mirror.authenticate,
    }
    yield from (field for field in is_used if is_used[field])


def _replicas(group: WorkerGroup, live_deployment: Obj | None) -> int | None:
    """Return the file's count. For a live autoscaled group, the autoscaler's choice stands, within the new bounds."""
    scaling = group.autoscaling_configuration
    live_replicas: int | None = dig(live_deployment, "spec", "replicas")
    if not scaling or live_replicas is None:
        return group.count
    return min(max(live_replicas, scaling.min_count), scaling.max_count)


def _autoscaler_annotations(group: WorkerGroup) -> dict[str, str]:
    scaling = group.autoscaling_configuration
    if not scaling:
        return {}
    return {
        f"{_AUTOSCALER_PREFIX}-min-size": str(scaling.min_count),
        f"{_AUTOSCALER_PREFIX}-max-size": str(scaling.max_count),
    }


def _machine_template_spec(machine: MachineSpec) -> Obj:
    """Translate a SnowMachineConfig's spec into that of an AWSSnowMachineTemplate."""
    fields = machine.to_dict()
    for interface in dig(fields, "network", "directNetworkInterfaces") or ():
        pool_ref = interface.pop("ipPoolRef", None)
        if pool_ref:
            interface["ipPool"] = {"kind": kinds.SNOW_IP_POOL.kind, "name": pool_ref["name"]}
    copied_keys = ("instanceType", "sshKeyName", "devices", "osFamily", "containersVolume", "nonRootVolumes", "network")
    return {
        **{key: fields.get(key) for key in copied_keys},
        "ami": {"id": machine.ami_id},
        "physicalNetworkConnectorType": machine.physical_network_connector,
        "imageLookupBaseOS": "bottlerocket" if machine.is_bottlerocket else "",
        # EKS Anywhere gives this profile to the workers too.
        "iamInstanceProfile": "control-plane.cluster-api-provider-aws.sigs.k8s.io",
        "cloudInit": {"insecureSkipSecretsManager": True},
    }


def _kubernetes_tag(distro: DistroRelease) -> str:
    return str(split_image(distro.image("kube-apiserver"))["imageTag"])


def _new_object(resource: Resource, name: str, spec: Obj, **metadata: object) -> Obj:
    metadata = {"name": name, "namespace": kinds.SYSTEM_NAMESPACE, **metadata}
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": _without_empty_values(metadata),
        "spec": _without_empty_values(spec),
    }


def _ref_to(obj: Obj) -> Obj:
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": obj["metadata"]["name"]}


def _without_empty_values(value: Any) -> Any:
    """Return a copy without the keys whose value is None or empty. False and 0 stay."""
    if isinstance(value, list):
        return [_without_empty_values(item) for item in value]
    if not isinstance(value, dict):
        return value

    kept = {}
    for key, item in value.items():
        if key in _KEPT_EVEN_IF_EMPTY:
            kept[key] = item
            continue
        cleaned = _without_empty_values(item)
        # An empty list of taints stays, since kubeadm gives a node its default taint if the key is absent.
        is_empty = cleaned is None if key == "taints" else cleaned in (None, "", [], {})
        if not is_empty:
            kept[key] = cleaned
    return kept
