"""The fields of a cluster file, typed as upstream types them, because its comparison depends on that.

A plain field that is absent is "", 0, false or empty. Only an optional one is None.
"""

import re
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel


def _as_text(value: object) -> object:
    """`port: 443` and `spot: true` mean text here. A fraction has lost its spelling: 1.30 is 1.3."""
    if isinstance(value, float):
        raise ValueError(f"was read as the number {value}: put it in quotes")
    return str(value).lower() if isinstance(value, int) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], Field(default=[])]
TextMap = Annotated[dict[str, Text], Field(default={})]


class Part(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, serialize_by_alias=True, extra="allow", strict=True, defer_build=True
    )
    unread: ClassVar[str] = ""
    """Keys that are valid here, and that no rule reads."""

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data

    def written(self) -> dict[str, Any]:
        """As a manifest holds it."""
        return self.model_dump(exclude_defaults=True)


class Ref(Part):
    kind: Text = ""
    name: Text = ""


class Metadata(Part):
    unread = (
        "uid resourceVersion generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds "
        "finalizers ownerReferences managedFields selfLink generateName"
    )
    name: Text = ""
    namespace: Text = ""
    labels: TextMap
    annotations: TextMap


class DatacenterSpec(Part):
    identity_ref: Ref = Field(default_factory=Ref)


class Volume(Part):
    device_name: Text = ""
    size: int = 0
    type: Text = ""


class Interface(Part):
    index: int = 0
    vlan_id: int | None = Field(default=None, alias="vlanID")
    dhcp: bool = False
    ip_pool_ref: Ref | None = None
    primary: bool = False


class MachineNetwork(Part):
    direct_network_interfaces: list[Interface] = Field(default=[])


class Ntp(Part):
    servers: Texts


class CertBundle(Part):
    name: Text = ""
    data: Text = ""


class BottlerocketKubernetes(Part):
    unread = (
        "clusterDomain containerLogMaxFiles containerLogMaxSize cpuCFSQuota cpuManagerPolicy cpuManagerPolicyOptions "
        "cpuManagerReconcilePeriod eventBurst eventRecordQPS evictionHard evictionMaxPodGracePeriod evictionSoft "
        "evictionSoftGracePeriod imageGCHighThresholdPercent imageGCLowThresholdPercent kubeAPIBurst kubeAPIQPS "
        "kubeReserved memoryManagerPolicy podPidsLimit providerID registryBurst registryPullQPS shutdownGracePeriod "
        "shutdownGracePeriodCriticalPods systemReserved topologyManagerPolicy topologyManagerScope"
    )
    allowed_unsafe_sysctls: Texts
    cluster_dns_ips: list[Text] = Field(default=[], alias="clusterDNSIPs")
    max_pods: int | None = None


class Kernel(Part):
    sysctl_settings: TextMap


class Boot(Part):
    boot_kernel_parameters: dict[str, list[Text]] = Field(default={})


class Bottlerocket(Part):
    kubernetes: BottlerocketKubernetes | None = None
    kernel: Kernel | None = None
    boot: Boot | None = None


class HostOs(Part):
    ntp_configuration: Ntp | None = None
    cert_bundles: list[CertBundle] = Field(default=[])
    bottlerocket_configuration: Bottlerocket | None = None


class MachineSpec(Part):
    ami_id: Text = Field(default="", alias="amiID")
    instance_type: Text = ""
    physical_network_connector: Text = ""
    ssh_key_name: Text = ""
    devices: Texts
    os_family: Text = ""
    containers_volume: Volume | None = None
    non_root_volumes: list[Volume] = Field(default=[])
    network: MachineNetwork = Field(default_factory=MachineNetwork)
    host_os: HostOs | None = Field(default=None, alias="hostOSConfiguration")

    @property
    def interfaces(self) -> list[Interface]:
        return self.network.direct_network_interfaces

    @property
    def bottlerocket(self) -> bool:
        return self.os_family == "bottlerocket"


class AddressRange(Part):
    ip_start: Text = ""
    ip_end: Text = ""
    subnet: Text = ""
    gateway: Text = ""


class PoolSpec(Part):
    pools: list[AddressRange] = Field(default=[])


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
