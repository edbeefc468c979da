"""The offline rules for a SnowDatacenterConfig, a SnowMachineConfig and a SnowIPPool."""

import re
from collections import Counter

from deadhead.features.snow.addresses import is_host, is_port, parse_address, parse_network, position
from deadhead.features.snow.credentials import holds_certificates
from deadhead.features.snow.machine_specs import (
    AddressRange,
    Bottlerocket,
    DatacenterSpec,
    HostOs,
    Interface,
    MachineSpec,
    PoolSpec,
    Volume,
)
from deadhead.features.snow.manifest import is_object_name
from deadhead.features.snow.problems import NO_EFFECT, Problem, Problems, one_of, required, under, warning

INTERFACES = "network.directNetworkInterfaces"
MAX_INTERFACES = 8


def check_datacenter(spec: DatacenterSpec) -> Problems:
    yield from one_of("identityRef.kind", spec.identity_ref.kind, "Secret")
    yield from required("identityRef.name", spec.identity_ref.name)
    if spec.identity_ref.name and not is_object_name(spec.identity_ref.name):
        yield Problem("identityRef.name", "is not a valid name for a Secret")


def check_machine(spec: MachineSpec) -> Problems:
    if not re.fullmatch(r"sbe-[cg]\.[0-9]*x?large", spec.instance_type):
        yield Problem("instanceType", f"{spec.instance_type!r:.80} is not a type such as sbe-c.large or sbe-g.2xlarge")
    yield from one_of("physicalNetworkConnector", spec.physical_network_connector, "SFP_PLUS", "QSFP", "RJ45")
    yield from _devices(spec.devices)
    yield from one_of("osFamily", spec.os_family, "ubuntu", "bottlerocket")
    yield from _interfaces(spec.interfaces)
    if spec.containers_volume:
        yield from under("containersVolume", _volume(spec.containers_volume, 25 if spec.bottlerocket else 8))
    elif spec.bottlerocket:
        yield Problem("containersVolume", "is required for Bottlerocket, with a size of at least 25")
    if spec.host_os:
        yield from under("hostOSConfiguration", _host_os(spec.host_os, spec.bottlerocket))
    for index, volume in enumerate(spec.non_root_volumes):
        yield from under(f"nonRootVolumes[{index}]", _non_root_volume(volume))


def check_pool(spec: PoolSpec) -> Problems:
    if not spec.pools:
        yield warning("pools", "is empty, so no machine can get an address from it")
    for index, addresses in enumerate(spec.pools):
        yield from under(f"pools[{index}]", _address_range(addresses))


def _devices(devices: list[str]) -> Problems:
    if not devices:
        yield Problem("devices", "needs at least one device")
    for device, count in Counter(devices).items():
        if not parse_address(device):
            yield warning("devices", f"{device!r:.80} is not an IP address")
        if count > 1:
            yield warning("devices", f"{device!r:.80} is listed {count} times")


def _interfaces(interfaces: list[Interface]) -> Problems:
    if not 1 <= len(interfaces) <= MAX_INTERFACES:
        yield Problem(INTERFACES, f"needs 1 to {MAX_INTERFACES} interfaces, and has {len(interfaces)}")
    if interfaces and (primaries := sum(each.primary for each in interfaces)) != 1:
        yield Problem(INTERFACES, f"needs exactly one primary interface, and has {primaries}")
    for index, count in Counter(each.index for each in interfaces).items():
        if count > 1:
            yield warning(INTERFACES, f"{count} interfaces have index {index}")
    for number, interface in enumerate(interfaces):
        field = f"{INTERFACES}[{number}]"
        if not 0 <= interface.index <= MAX_INTERFACES:  # 0 is "absent", and is never sent.
            yield Problem(f"{field}.index", f"must be 1 to {MAX_INTERFACES}")
        if not 0 <= (interface.vlan_id or 0) <= 4095:
            yield Problem(f"{field}.vlanID", "must be 0 to 4095")
        if not interface.dhcp and not interface.ip_pool_ref:
            yield warning(field, "has neither dhcp nor an ipPoolRef, so it gets no address")


def _volume(volume: Volume, least: int) -> Problems:
    if volume.size < least:
        yield Problem("size", f"must be at least {least} (Gi), not {volume.size}")
    yield from one_of("type", volume.type, "", "sbp1", "sbg1")


def _non_root_volume(volume: Volume) -> Problems:
    yield from required("deviceName", volume.device_name)
    if volume.device_name.startswith("/dev/sda"):
        yield Problem("deviceName", "must not start with /dev/sda, which is the root volume's")
    yield from _volume(volume, 8)


def _host_os(host: HostOs, bottlerocket: bool) -> Problems:
    if ntp := host.ntp_configuration:
        yield from required("ntpConfiguration.servers", ntp.servers)
        for server in ntp.servers:
            name, _, port = server.rpartition(":")
            if not (is_host(server) or (is_host(name) and is_port(port))):
                yield Problem("ntpConfiguration.servers", f"{server!r:.80} is not a host")
        yield warning("ntpConfiguration", NO_EFFECT)
    for index, bundle in enumerate(host.cert_bundles):
        yield from required(f"certBundles[{index}].name", bundle.name)
        if not holds_certificates(bundle.data):
            yield Problem(f"certBundles[{index}].data", "is not a PEM certificate")
    if host.cert_bundles:
        yield Problem("certBundles", NO_EFFECT if bottlerocket else "is for Bottlerocket only", warning=bottlerocket)
    if host.bottlerocket_configuration:
        if not bottlerocket:
            yield Problem("bottlerocketConfiguration", "is for Bottlerocket only")
        yield from under("bottlerocketConfiguration", _bottlerocket(host.bottlerocket_configuration))


def _bottlerocket(settings: Bottlerocket) -> Problems:
    if settings.kernel and "" in settings.kernel.sysctl_settings:
        yield Problem("kernel.sysctlSettings", "has an empty key")
    if settings.boot and "" in settings.boot.boot_kernel_parameters:
        yield Problem("boot.bootKernelParameters", "has an empty key")
    if kubernetes := settings.kubernetes:
        if "" in kubernetes.allowed_unsafe_sysctls:
            yield Problem("kubernetes.allowedUnsafeSysctls", "has an empty entry")
        for address in kubernetes.cluster_dns_ips:
            if not parse_address(address):
                yield Problem("kubernetes.clusterDNSIPs", f"{address!r:.80} is not an IP address")
        if (kubernetes.max_pods or 0) < 0:
            yield Problem("kubernetes.maxPods", "must not be negative")
        yield warning("kubernetes", NO_EFFECT)


def _address_range(addresses: AddressRange) -> Problems:
    for field, text in (("ipStart", addresses.ip_start), ("ipEnd", addresses.ip_end), ("gateway", addresses.gateway)):
        if not parse_address(text):
            yield Problem(field, f"{text!r:.80} is not an IP address")
    start, end = parse_address(addresses.ip_start), parse_address(addresses.ip_end)
    if start and end and position(start) >= position(end):
        yield Problem("ipEnd", f"must be above ipStart, {start}")
    if not (subnet := parse_network(addresses.subnet)):
        yield Problem("subnet", f"{addresses.subnet!r:.80} is not a CIDR")
        return
    for field, address in (("ipStart", start), ("ipEnd", end)):
        if address and address not in subnet:
            yield Problem(field, f"{address} is outside the subnet {addresses.subnet}")
