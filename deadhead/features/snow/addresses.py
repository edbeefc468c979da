"""Parses addresses, networks, hosts and ports as EKS Anywhere does. Nothing here resolves a name."""

import ipaddress
import re

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address
IpNetwork = ipaddress.IPv4Network | ipaddress.IPv6Network

_EC2_IPV6_SERVICES = ipaddress.ip_network("fd00:ec2::/32")
"""Holds the IPv6 address of EC2's metadata service, which is not link-local as its IPv4 address is."""


def parse_address(text: str) -> IpAddress | None:
    """Parse an IP address, or return None. An IPv6 zone such as `%eth0` is refused, as Go refuses it."""
    if "%" in text:
        return None
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def parse_network(text: str) -> IpNetwork | None:
    """Parse a CIDR, or return None. The prefix length is required, and the host bits may be set."""
    if not re.fullmatch(r"[^%/]+/[0-9]{1,3}", text):
        return None
    try:
        return ipaddress.ip_network(text, strict=False)
    except ValueError:
        return None


def address_order(address: IpAddress) -> tuple[int, int]:
    """Return a key that orders addresses of either family. Comparing IPv4 with IPv6 directly would raise."""
    return address.version, int(address)


def is_host(text: str) -> bool:
    """Tell whether `text` is a host name or an IP address, which may be in brackets."""
    without_brackets = text.removeprefix("[").removesuffix("]")
    return bool(parse_address(without_brackets) or re.fullmatch(r"\w[-.\w]{0,252}", text))


def is_port(text: str) -> bool:
    return re.fullmatch(r"[0-9]{1,5}", text) is not None and 1 <= int(text) <= 65535


def host_and_port(host: str, port: object) -> str:
    """Join a host and a port, with an IPv6 address in brackets."""
    needs_brackets = ":" in host and not host.startswith("[")
    return f"[{host}]:{port}" if needs_brackets else f"{host}:{port}"


def may_be_dialled(text: str) -> bool:
    """Tell whether a device or a control plane can have this address, so that Deadhead may connect to it.

    Neither goes by a host name or has a link-local address. A cloud's metadata service does, and a cluster file must
    not be able to send a worker there.
    """
    address = parse_address(text)
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    if address is None or address in _EC2_IPV6_SERVICES:
        return False
    return not (address.is_link_local or address.is_multicast or address.is_unspecified)
