"""The fields of a SnowDatacenterConfig, a SnowMachineConfig and a SnowIPPool."""

from pydantic import Field

from deadhead.features.snow.parts import Part, Ref, Text, TextMap, Texts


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
