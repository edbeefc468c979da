"""The offline rules for a SnowDatacenterConfig, a SnowMachineConfig and a SnowIPPool.

Each function yields the problems of one part of a spec, with their fields named from that part.
"""

import re
from collections import Counter

from deadhead.features.snow.addresses import address_order, is_host, is_port, parse_address, parse_network
from deadhead.features.snow.credentials import holds_certificates
from deadhead.features.snow.machine_specs import (
    AddressRange,
    Bottlerocket,
    BottlerocketKubernetes,
    DatacenterSpec,
    HostOs,
    Interface,
    MachineSpec,
    Ntp,
    PoolSpec,
    Volume,
)
from deadhead.features.snow.manifest import is_object_name
from deadhead.features.snow.problems import NO_EFFECT, Problem, Problems, one_of, required, under_field, warning

INTERFACES_FIELD = "network.directNetworkInterfaces"

# These limits are EKS Anywhere's own. The sizes are in GiB.
_MAX_INTERFACES = 8
_MAX_VLAN_ID = 4095
_MIN_VOLUME_SIZE = 8
_MIN_BOTTLEROCKET_CONTAINERS_SIZE = 25


def check_datacenter(spec: DatacenterSpec) -> Problems:
    yield from one_of("identityRef.kind", spec.identity_ref.kind, "Secret")
    yield from required("identityRef.name", spec.identity_ref.name)
    if spec.identity_ref.name and not is_object_name(spec.identity_ref.name):
        yield Problem("identityRef.name", "is not a valid name for a Secret")


def check_machine(spec: MachineSpec) -> Problems:
    if not re.fullmatch(r"sbe-[cg]\.[0-9]*x?large", spec.instance_type):
        yield Problem("instanceType", f"{spec.instance_type!r:.80} is not a type such as sbe-c.large or sbe-g.2xlarge")
    yield from one_of("physicalNetworkConnector", spec.physical_network_connector, "SFP_PLUS", "QSFP", "RJ45")
    yield from _check_devices(spec.devices)
    yield from one_of("osFamily", spec.os_family, "ubuntu", "bottlerocket")
    yield from _check_interfaces(spec.interfaces)
    yield from _check_containers_volume(spec)
    if spec.host_os:
        yield from under_field("hostOSConfiguration", _check_host_os(spec.host_os, spec.is_bottlerocket))
    for index, volume in enumerate(spec.non_root_volumes):
        yield from under_field(f"nonRootVolumes[{index}]", _check_non_root_volume(volume))


def check_pool(spec: PoolSpec) -> Problems:
    if not spec.pools:
        yield warning("pools", "is empty, so no machine can get an address from it")
    for index, addresses in enumerate(spec.pools):
        yield from under_field(f"pools[{index}]", _check_address_range(addresses))


def _check_devices(devices: list[str]) -> Problems:
    if not devices:
        yield Problem("devices", "needs at least one device")
    for device, count in Counter(devices).items():
        if not parse_address(device):
            yield warning("devices", f"{device!r:.80} is not an IP address")
        if count > 1:
            yield warning("devices", f"{device!r:.80} is listed {count} times")


def _check_interfaces(interfaces: list[Interface]) -> Problems:
    if not 1 <= len(interfaces) <= _MAX_INTERFACES:
        yield Problem(INTERFACES_FIELD, f"needs 1 to {_MAX_INTERFACES} interfaces, and has {len(interfaces)}")
    primaries = [interface for interface in interfaces if interface.primary]
    if interfaces and len(primaries) != 1:
        yield Problem(INTERFACES_FIELD, f"needs exactly one primary interface, and has {len(primaries)}")
    for index, count in Counter(interface.index for interface in interfaces).items():
        if count > 1:
            yield warning(INTERFACES_FIELD, f"{count} interfaces have index {index}")

    for position, interface in enumerate(interfaces):
        field = f"{INTERFACES_FIELD}[{position}]"
        # An index of 0 passes, since it means that the field is absent, and is never sent.
        if not 0 <= interface.index <= _MAX_INTERFACES:
            yield Problem(f"{field}.index", f"must be 1 to {_MAX_INTERFACES}")
        if interface.vlan_id is not None and not 0 <= interface.vlan_id <= _MAX_VLAN_ID:
            yield Problem(f"{field}.vlanID", f"must be 0 to {_MAX_VLAN_ID}")
        if not interface.dhcp and not interface.ip_pool_ref:
            yield warning(field, "has neither dhcp nor an ipPoolRef, so it gets no address")


def _check_containers_volume(spec: MachineSpec) -> Problems:
    min_size = _MIN_BOTTLEROCKET_CONTAINERS_SIZE if spec.is_bottlerocket else _MIN_VOLUME_SIZE
    if spec.containers_volume:
        yield from under_field("containersVolume", _check_volume(spec.containers_volume, min_size))
    elif spec.is_bottlerocket:
        yield Problem("containersVolume", f"is required for Bottlerocket, with a size of at least {min_size}")


def _check_non_root_volume(volume: Volume) -> Problems:
    yield from required("deviceName", volume.device_name)
    if volume.device_name.startswith("/dev/sda"):
        yield Problem("deviceName", "must not start with /dev/sda, which is the root volume's")
    yield from _check_volume(volume, _MIN_VOLUME_SIZE)


def _check_volume(volume: Volume, min_size: int) -> Problems:
    if volume.size < min_size:
        yield Problem("size", f"must be at least {min_size} (Gi), not {volume.size}")
    if volume.type:
        yield from one_of("type", volume.type, "sbp1", "sbg1")


def _check_host_os(host: HostOs, is_bottlerocket: bool) -> Problems:
    if host.ntp_configuration:
        yield from _check_ntp(host.ntp_configuration)

    for index, bundle in enumerate(host.cert_bundles):
        yield from required(f"certBundles[{index}].name", bundle.name)
        if not holds_certificates(bundle.data):
            yield Problem(f"certBundles[{index}].data", "is not a PEM certificate")
    if host.cert_bundles and is_bottlerocket:
        yield warning("certBundles", NO_EFFECT)
    elif host.cert_bundles:
        yield Problem("certBundles", "is for Bottlerocket only")

    if host.bottlerocket_configuration:
        if not is_bottlerocket:
            yield Problem("bottlerocketConfiguration", "is for Bottlerocket only")
        yield from under_field("bottlerocketConfiguration", _check_bottlerocket(host.bottlerocket_configuration))


def _check_ntp(ntp: Ntp) -> Problems:
    yield from required("ntpConfiguration.servers", ntp.servers)
    for server in ntp.servers:
        host, _, port = server.rpartition(":")
        is_host_with_port = is_host(host) and is_port(port)
        if not is_host(server) and not is_host_with_port:
            yield Problem("ntpConfiguration.servers", f"{server!r:.80} is not a host")
    yield warning("ntpConfiguration", NO_EFFECT)


def _check_bottlerocket(settings: Bottlerocket) -> Problems:
    if settings.kernel and "" in settings.kernel.sysctl_settings:
        yield Problem("kernel.sysctlSettings", "has an empty key")
    if settings.boot and "" in settings.boot.boot_kernel_parameters:
        yield Problem("boot.bootKernelParameters", "has an empty key")
    if settings.kubernetes:
        yield from _check_bottlerocket_kubernetes(settings.kubernetes)


def _check_bottlerocket_kubernetes(kubernetes: BottlerocketKubernetes) -> Problems:
    if "" in kubernetes.allowed_unsafe_sysctls:
        yield Problem("kubernetes.allowedUnsafeSysctls", "has an empty entry")
    for address in kubernetes.cluster_dns_ips:
        if not parse_address(address):
            yield Problem("kubernetes.clusterDNSIPs", f"{address!r:.80} is not an IP address")
    if kubernetes.max_pods is not None and kubernetes.max_pods < 0:
        yield Problem("kubernetes.maxPods", "must not be negative")
    yield warning("kubernetes", NO_EFFECT)


def _check_address_range(addresses: AddressRange) -> Problems:
    """Check one range of a pool. As in EKS Anywhere, the gateway may lie outside the subnet."""
    for field, text in (("ipStart", addresses.ip_start), ("ipEnd", addresses.ip_end), ("gateway", addresses.gateway)):
        if not parse_address(text):
            yield Problem(field, f"{text!r:.80} is not an IP address")

    start = parse_address(addresses.ip_start)
    end = parse_address(addresses.ip_end)
    if start and end and address_order(start) >= address_order(end):
        yield Problem("ipEnd", f"must be above ipStart, {start}")

    subnet = parse_network(addresses.subnet)
    if not subnet:
        yield Problem("subnet", f"{addresses.subnet!r:.80} is not a CIDR")
        return
    for field, address in (("ipStart", start), ("ipEnd", end)):
        if address and address not in subnet:
            yield Problem(field, f"{address} is outside the subnet {addresses.subnet}")
