"""The typed fields of an EKS Anywhere Cluster, from its innermost mappings up to `ClusterSpec`.

`manifest` parses a cluster file into these models, and the rules and the renderer read them. The models check types
only. `models` explains their conventions.
"""

import re
from typing import Any

from pydantic import Field

from deadhead.features.snow.models import Ref, SnowModel, Text, TextList, TextMap


class Taint(SnowModel):
    """A taint that the nodes register with."""

    unchecked_keys = ("timeAdded",)

    key: Text = ""
    value: Text = ""
    effect: Text = ""


class RollingUpdate(SnowModel):
    """How many machines a rollout may add or take away at a time."""

    max_surge: int = 0
    max_unavailable: int = 0


class Rollout(SnowModel):
    """An `upgradeRolloutStrategy`: how machines are replaced."""

    type: Text = ""
    rolling_update: RollingUpdate | None = None


class Nodes(SnowModel):
    """What the control plane and a worker group have in common."""

    unchecked_keys = ("machineHealthCheck",)

    machine_group_ref: Ref | None = None
    """Names the SnowMachineConfig of these nodes."""
    taints: list[Taint] = Field(default=[])
    labels: TextMap
    upgrade_rollout_strategy: Rollout | None = None
    kubelet_configuration: dict[str, Any] | None = None


class Endpoint(SnowModel):
    """The virtual IP address at which kube-vip offers the API server."""

    host: Text = ""


class ControlPlane(Nodes):
    """The `controlPlaneConfiguration`."""

    count: int = 0
    endpoint: Endpoint = Field(default_factory=Endpoint)
    cert_sans: TextList
    api_server_extra_args: TextMap
    audit_policy_content: Text = ""
    skip_admission_for_system_resources: bool = False
    skip_load_balancer_deployment: bool = False


class Autoscaling(SnowModel):
    """The bounds within which the cluster autoscaler may size a worker group."""

    min_count: int = 0
    max_count: int = 0


class WorkerGroup(Nodes):
    """One item of `workerNodeGroupConfigurations`."""

    name: Text = ""
    count: int | None = None
    """None until `load_config` has filled in the default. Zero is a valid count."""
    kubernetes_version: Text = ""
    """If empty, the group runs the Cluster's version."""
    autoscaling_configuration: Autoscaling | None = None
    failure_domains: TextList


class Etcd(SnowModel):
    """The `externalEtcdConfiguration`. Without it, etcd runs on the control plane's nodes."""

    count: int = 0
    machine_group_ref: Ref | None = None


class CidrBlocks(SnowModel):
    """The network of the pods, or that of the services."""

    cidr_blocks: TextList


class NodeNetwork(SnowModel):
    """The size of each node's share of the pods' network."""

    cidr_mask_size: int | None = None


class Cilium(SnowModel):
    """The settings of Cilium, which is the only CNI on Snow."""

    unchecked_keys = ("cniExclusive", "egressMasqueradeInterfaces", "helmValues", "ipv6NativeRoutingCIDR")

    policy_enforcement_mode: Text = ""
    skip_upgrade: bool = False
    routing_mode: Text = ""
    native_routing_cidr: Text = Field(default="", alias="ipv4NativeRoutingCIDR")


class Cni(SnowModel):
    """The `cniConfig`. `kindnetd` is read only so that it can be refused by name."""

    cilium: Cilium | None = None
    kindnetd: dict[str, Any] | None = None


class ClusterNetwork(SnowModel):
    """The `clusterNetwork`."""

    pods: CidrBlocks = Field(default_factory=CidrBlocks)
    services: CidrBlocks = Field(default_factory=CidrBlocks)
    nodes: NodeNetwork = Field(default_factory=NodeNetwork)
    dns: dict[str, Any] = Field(default={})
    cni: Text = ""
    """The deprecated way to choose a CNI. `load_config` turns it into `cni_config`."""
    cni_config: Cni | None = None


class Proxy(SnowModel):
    """The `proxyConfiguration`: the HTTP proxy that the nodes use."""

    http_proxy: Text = ""
    https_proxy: Text = ""
    no_proxy: TextList

    def without_credentials(self) -> "Proxy":
        """Return a copy without the user and password that the URLs may hold."""
        urls = {"http_proxy": _without_user(self.http_proxy), "https_proxy": _without_user(self.https_proxy)}
        return self.model_copy(update=urls)


def _without_user(url: str) -> str:
    """Drop all between the scheme, if there is one, and the last `@`. The URL has not been validated yet."""
    return re.sub(r"(?s)^(\w+://)?.*@", r"\1", url)


class OciNamespace(SnowModel):
    """The namespace of the mirror that holds the images of one registry."""

    registry: Text = ""
    namespace: Text = ""


class Mirror(SnowModel):
    """The `registryMirrorConfiguration`: where the nodes pull their images from."""

    endpoint: Text = ""
    port: Text = ""
    ca_cert_content: Text = ""
    insecure_skip_verify: bool = False
    authenticate: bool = False
    oci_namespaces: list[OciNamespace] = Field(default=[])


class BundlesRef(SnowModel):
    """Names the Bundles object of the cluster's release."""

    unchecked_keys = ("apiVersion",)

    name: Text = ""
    namespace: Text = ""


class ManagementCluster(SnowModel):
    """Names the cluster that manages this one. No name, or its own, means that it manages itself."""

    name: Text = ""


class PodIam(SnowModel):
    """The `podIamConfig`, which is validated but cannot be rendered."""

    service_account_issuer: Text = ""


class ClusterSpec(SnowModel):
    """The `spec` of a Cluster."""

    unchecked_keys = ("licenseToken", "machineHealthCheck")

    kubernetes_version: Text = ""
    eksa_version: Text = ""
    bundles_ref: BundlesRef | None = None
    datacenter_ref: Ref = Field(default_factory=Ref)
    management_cluster: ManagementCluster = Field(default_factory=ManagementCluster)
    control_plane: ControlPlane = Field(default_factory=ControlPlane, alias="controlPlaneConfiguration")
    workers: list[WorkerGroup] = Field(default=[], alias="workerNodeGroupConfigurations")
    etcd: Etcd | None = Field(default=None, alias="externalEtcdConfiguration")
    network: ClusterNetwork = Field(default_factory=ClusterNetwork, alias="clusterNetwork")
    proxy: Proxy | None = Field(default=None, alias="proxyConfiguration")
    mirror: Mirror | None = Field(default=None, alias="registryMirrorConfiguration")
    identity_provider_refs: list[Ref] = Field(default=[])
    git_ops_ref: Ref | None = None
    pod_iam_config: PodIam | None = None
    packages: dict[str, Any] = Field(default={})
    etcd_encryption: list[Any] | None = None

    def machine_refs(self) -> dict[str, Ref | None]:
        """Return each reference to a machine config, by the field that holds it. A missing reference is None."""
        refs = {"controlPlaneConfiguration.machineGroupRef": self.control_plane.machine_group_ref}
        if self.etcd:
            refs["externalEtcdConfiguration.machineGroupRef"] = self.etcd.machine_group_ref
        for index, group in enumerate(self.workers):
            refs[f"workerNodeGroupConfigurations[{index}].machineGroupRef"] = group.machine_group_ref
        return refs
