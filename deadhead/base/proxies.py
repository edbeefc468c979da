"""Chooses the proxy for a URL from the environment, by the rules of Go programs such as kubectl.

libcurl and Python each read these variables by other rules. Following Go's means that Deadhead reaches a cluster by the
same way as kubectl does in the same shell.
"""

import os
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from deadhead.base.errors import InvalidInput

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


def proxy_for(url: str, *fallback_variables: str) -> str:
    """Return the URL of the proxy for `url`, or "" for a direct connection.

    HTTPS_PROXY or HTTP_PROXY is read first, according to the URL's scheme, and then each of `fallback_variables`.
    """
    if _bypasses_proxies(url):
        return ""
    scheme, _, _ = url.partition(":")
    for variable in (f"{scheme.upper()}_PROXY", *fallback_variables):
        if proxy := _read_variable(variable):
            if "://" not in proxy:
                proxy = f"http://{proxy}"
            return normalise_proxy_url(proxy, variable)
    return ""


def normalise_proxy_url(url: str, source: str) -> str:
    """Validate a proxy's URL, and spell it so that libcurl does with it what Go would. `source` names it in the error.

    The port is made explicit, because libcurl has other default ports. `socks5` becomes `socks5h`, because libcurl
    would otherwise resolve host names itself, where Go leaves that to the proxy.
    """
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in _DEFAULT_PORTS and parts.hostname:
            scheme = "socks5h" if parts.scheme == "socks5" else parts.scheme
            added_port = "" if parts.port else f":{_DEFAULT_PORTS[parts.scheme]}"
            return f"{scheme}://{parts.netloc.removesuffix(':')}{added_port}"
    raise InvalidInput(f"{source} must be an http, https or socks5 URL")


def is_loopback(host: str) -> bool:
    if address := _parse_address(host):
        return address.is_loopback
    return host == "localhost"


def _bypasses_proxies(url: str) -> bool:
    """Tell whether the URL is on loopback, or NO_PROXY exempts it."""
    try:
        parts = urlsplit(url)
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return False  # The HTTP client will refuse this URL.
    host = parts.hostname or ""
    if is_loopback(host):
        return True
    return any(_exempts(entry.strip(), host, port) for entry in _read_variable("NO_PROXY").split(","))


def _exempts(entry: str, host: str, port: int | None) -> bool:
    """Tell whether one entry of NO_PROXY covers a host and port.

    An entry is `*`, an IP address, a CIDR range, `example.com` for that domain and its subdomains, or `.example.com`
    for the subdomains alone. An address or a domain may have a port, and then covers only that port.
    """
    if entry == "*":
        return True
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    with suppress(ValueError):
        domain = entry.removeprefix("*") if entry.startswith("*.") else entry
        parts = urlsplit(f"//{domain}")
        if name := parts.hostname:
            suffix = name if name.startswith(".") else f".{name}"
            is_subdomain = host.endswith(suffix) and not _parse_address(host)
            return (host == name or is_subdomain) and parts.port in (None, port)
    return False


def _parse_address(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(host)
    return None


def _read_variable(name: str) -> str:
    """Read an environment variable by its upper-case name, or else by its lower-case one."""
    return os.environ.get(name) or os.environ.get(name.lower(), "")
