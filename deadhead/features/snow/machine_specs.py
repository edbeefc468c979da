"""The typed fields of a SnowDatacenterConfig, a SnowMachineConfig and a SnowIPPool.

`manifest` parses a cluster file into these models, and the rules and the renderer read them. The models check types
only. `models` explains their conventions.
"""

from pydantic import Field

from deadhead.features.snow.models import Ref, SnowModel, Text, TextList, TextMap


class DatacenterSpec(SnowModel):
    """The `spec` of a SnowDatacenterConfig."""

    identity_ref: Ref = Field(default_factory=Ref)
    """Names the Secret that holds the devices' credentials."""


class Volume(SnowModel):
    """A disk of a machine, beside its root volume."""

    device_name: Text = ""
    size: int = 0
    """The size is in GiB."""
    type: Text = ""


class Interface(SnowModel):
    """A direct network interface of a machine, which gets its address by DHCP or from a SnowIPPool."""

    index: int = 0
    vlan_id: int | None = Field(default=None, alias="vlanID")
    dhcp: bool = False
    ip_pool_ref: Ref | None = None
    primary: bool = False


class MachineNetwork(SnowModel):
    """The `network` of a machine config."""

    direct_network_interfaces: list[Interface] = Field(default=[])


class Ntp(SnowModel):
    """A host's time servers. They are validated, but reach no generated object."""

    servers: TextList


class CertBundle(SnowModel):
    """Certificates for a Bottlerocket host to trust. They are validated, but reach no generated object."""

    name: Text = ""
    data: Text = ""


class BottlerocketKubernetes(SnowModel):
    """Bottlerocket's settings for the kubelet. Three are validated, and none reaches a generated object."""

    unchecked_keys = (
        "clusterDomain",
        "containerLogMaxFiles",
        "containerLogMaxSize",
        "cpuCFSQuota",
        "cpuManagerPolicy",
        "cpuManagerPolicyOptions",
        "cpuManagerReconcilePeriod",
        "eventBurst",
        "eventRecordQPS",
        "evictionHard",
        "evictionMaxPodGracePeriod",
        "evictionSoft",
        "evictionSoftGracePeriod",
        "imageGCHighThresholdPercent",
        "imageGCLowThresholdPercent",
        "kubeAPIBurst",
        "kubeAPIQPS",
        "kubeReserved",
        "memoryManagerPolicy",
        "podPidsLimit",
        "providerID",
        "registryBurst",
        "registryPullQPS",
        "shutdownGracePeriod",
        "shutdownGracePeriodCriticalPods",
        "systemReserved",
        "topologyManagerPolicy",
        "topologyManagerScope",
    )

    allowed_unsafe_sysctls: TextList
    cluster_dns_ips: list[Text] = Field(default=[], alias="clusterDNSIPs")
    max_pods: int | None = None


class Kernel(SnowModel):
    """The sysctls of a Bottlerocket host."""

    sysctl_settings: TextMap


class Boot(SnowModel):
    """The kernel's command line on a Bottlerocket host. A key with an empty list is a flag."""

    boot_kernel_parameters: dict[str, list[Text]] = Field(default={})


class Bottlerocket(SnowModel):
    """The `bottlerocketConfiguration`."""

    kubernetes: BottlerocketKubernetes | None = None
    kernel: Kernel | None = None
    boot: Boot | None = None


class HostOs(SnowModel):
    """The `hostOSConfiguration`."""

    ntp_configuration: Ntp | None = None
    cert_bundles: list[CertBundle] = Field(default=[])
    bottlerocket_configuration: Bottlerocket | None = None


class MachineSpec(SnowModel):
    """The `spec` of a SnowMachineConfig."""

    ami_id: Text = Field(default="", alias="amiID")
    instance_type: Text = ""
    physical_network_connector: Text = ""
    ssh_key_name: Text = ""
    devices: TextList
    """The IP addresses of the Snow devices on which the machines may run."""
    os_family: Text = ""
    containers_volume: Volume | None = None
    non_root_volumes: list[Volume] = Field(default=[])
    network: MachineNetwork = Field(default_factory=MachineNetwork)
    host_os: HostOs | None = Field(default=None, alias="hostOSConfiguration")

    @property
    def interfaces(self) -> list[Interface]:
        return self.network.direct_network_interfaces

    @property
    def is_bottlerocket(self) -> bool:
        return self.os_family == "bottlerocket"


class AddressRange(SnowModel):
    """One range of a pool's addresses, with both of its ends included."""

    ip_start: Text = ""
    ip_end: Text = ""
    subnet: Text = ""
    gateway: Text = ""


class PoolSpec(SnowModel):
    """The `spec` of a SnowIPPool."""

    pools: list[AddressRange] = Field(default=[])
