"""Addresses as upstream reads them. Nothing here resolves a name."""

import ipaddress
import re

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def parse_address(text: str) -> Address | None:
    try:
        return None if "%" in text else ipaddress.ip_address(text)
    except ValueError:
        return None


def parse_network(text: str) -> Network | None:
    """A CIDR, whose host bits may be set."""
    try:
        return ipaddress.ip_network(text, strict=False) if re.fullmatch(r"[^%/]+/[0-9]{1,3}", text) else None
    except ValueError:
        return None


def position(address: Address) -> tuple[int, int]:
    """Orders addresses of either family."""
    return address.version, int(address)


def is_host(text: str) -> bool:
    return bool(parse_address(text.removeprefix("[").removesuffix("]")) or re.fullmatch(r"\w[-.\w]{0,252}", text))


def is_port(text: str) -> bool:
    return re.fullmatch(r"[0-9]{1,5}", text) is not None and 1 <= int(text) <= 65535


def host_and_port(host: str, port: object) -> str:
    return f"[{host}]:{port}" if ":" in host and not host.startswith("[") else f"{host}:{port}"


def may_be_dialled(text: str) -> bool:
    """No device has a name or a link-local address, and a cloud's metadata service has one of these."""
    address = parse_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    if address is None or address in ipaddress.ip_network("fd00:ec2::/32"):
        return False
    return not (address.is_link_local or address.is_multicast or address.is_unspecified)
