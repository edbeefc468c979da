"""Which proxy the environment gives a URL, by the rules of Go programs such as kubectl."""

import os
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from deadhead.base.errors import InvalidInput

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


def proxy_for(url: str, *also: str) -> str:
    """Empty for none. `also` names variables to try after HTTPS_PROXY or HTTP_PROXY."""
    with suppress(ValueError):  # The client refuses such a URL.
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or _PORTS.get(parts.scheme)
        if is_loopback(host) or any(_exempts(each.strip(), host, port) for each in _variable("NO_PROXY").split(",")):
            return ""
    for name in (f"{url.partition(':')[0].upper()}_PROXY", *also):
        if value := _variable(name):
            return checked_proxy(value if "://" in value else f"http://{value}", name)
    return ""


def checked_proxy(url: str, source: str) -> str:
    """As libcurl must be told: it has other default ports, and would resolve names itself for `socks5`."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in _PORTS and parts.hostname:
            port = "" if parts.port else f":{_PORTS[parts.scheme]}"
            return f"{'socks5h' if parts.scheme == 'socks5' else parts.scheme}://{parts.netloc}{port}"
    raise InvalidInput(f"{source} must be an http, https or socks5 URL")


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := _address(host)) else host == "localhost"


def _address(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(host)
    return None


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _exempts(entry: str, host: str, port: int | None) -> bool:
    """`*`, an address, a range, `example.com` with its subdomains, or `.example.com` for those alone; and a port."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    with suppress(ValueError):
        parts = urlsplit(f"//{entry.removeprefix('*')}")
        name = parts.hostname or ""
        below = host.endswith(name if name.startswith(".") else f".{name}") and not _address(host)
        return entry == "*" or (bool(name) and (host == name or below) and parts.port in (None, port))
    return False
