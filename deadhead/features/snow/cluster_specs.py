"""The fields of a Cluster."""

import re
from typing import Any

from pydantic import Field

from deadhead.features.snow.parts import Part, Ref, Text, TextMap, Texts


class Taint(Part):
    unread = "timeAdded"
    key: Text = ""
    value: Text = ""
    effect: Text = ""


class RollingUpdate(Part):
    max_surge: int = 0
    max_unavailable: int = 0


class Rollout(Part):
    type: Text = ""
    rolling_update: RollingUpdate | None = None


class Nodes(Part):
    """What the control plane and a worker group have in common."""

    unread = "machineHealthCheck"
    machine_group_ref: Ref | None = None
    taints: list[Taint] = Field(default=[])
    labels: TextMap
    upgrade_rollout_strategy: Rollout | None = None
    kubelet_configuration: dict[str, Any] | None = None


class Endpoint(Part):
    host: Text = ""


class ControlPlane(Nodes):
    count: int = 0
    endpoint: Endpoint = Field(default_factory=Endpoint)
    cert_sans: Texts
    api_server_extra_args: TextMap
    audit_policy_content: Text = ""
    skip_admission_for_system_resources: bool = False
    skip_load_balancer_deployment: bool = False


class Autoscaling(Part):
    min_count: int = 0
    max_count: int = 0


class WorkerGroup(Nodes):
    name: Text = ""
    count: int | None = None
    kubernetes_version: Text = ""
    autoscaling_configuration: Autoscaling | None = None
    failure_domains: Texts


class Etcd(Part):
    count: int = 0
    machine_group_ref: Ref | None = None


class Blocks(Part):
    cidr_blocks: Texts


class NodeNetwork(Part):
    cidr_mask_size: int | None = None


class Cilium(Part):
    unread = "cniExclusive egressMasqueradeInterfaces helmValues ipv6NativeRoutingCIDR"
    policy_enforcement_mode: Text = ""
    skip_upgrade: bool = False
    routing_mode: Text = ""
    native_routing_cidr: Text = Field(default="", alias="ipv4NativeRoutingCIDR")


class Cni(Part):
    cilium: Cilium | None = None
    kindnetd: dict[str, Any] | None = None


class ClusterNetwork(Part):
    pods: Blocks = Field(default_factory=Blocks)
    services: Blocks = Field(default_factory=Blocks)
    nodes: NodeNetwork = Field(default_factory=NodeNetwork)
    dns: dict[str, Any] = Field(default={})
    cni: Text = ""
    cni_config: Cni | None = None


class Proxy(Part):
    http_proxy: Text = ""
    https_proxy: Text = ""
    no_proxy: Texts

    def anonymous(self) -> "Proxy":
        """Without the user and password that its URLs may hold."""
        urls = {"http_proxy": self.http_proxy, "https_proxy": self.https_proxy}
        return self.model_copy(update={key: re.sub(r"(?s)^(\w+://)?.*@", r"\1", url) for key, url in urls.items()})


class OciNamespace(Part):
    registry: Text = ""
    namespace: Text = ""


class Mirror(Part):
    endpoint: Text = ""
    port: Text = ""
    ca_cert_content: Text = ""
    insecure_skip_verify: bool = False
    authenticate: bool = False
    oci_namespaces: list[OciNamespace] = Field(default=[])


class BundlesRef(Part):
    unread = "apiVersion"
    name: Text = ""
    namespace: Text = ""


class Management(Part):
    name: Text = ""


class PodIam(Part):
    service_account_issuer: Text = ""


class ClusterSpec(Part):
    unread = "licenseToken machineHealthCheck"
    kubernetes_version: Text = ""
    eksa_version: Text = ""
    bundles_ref: BundlesRef | None = None
    datacenter_ref: Ref = Field(default_factory=Ref)
    management_cluster: Management = Field(default_factory=Management)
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
        """By the field that holds each."""
        users: dict[str, Nodes | Etcd] = {"controlPlaneConfiguration": self.control_plane}
        if self.etcd:
            users["externalEtcdConfiguration"] = self.etcd
        users |= {f"workerNodeGroupConfigurations[{index}]": group for index, group in enumerate(self.workers)}
        return {f"{field}.machineGroupRef": user.machine_group_ref for field, user in users.items()}
