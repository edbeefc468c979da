"""The offline rules for a Cluster's networks, proxy and registry mirror."""

import os
import re
from pathlib import Path

from deadhead.base.errors import InvalidInput
from deadhead.features.snow.addresses import is_host, is_port, parse_address, parse_network
from deadhead.features.snow.cluster_specs import ClusterNetwork, ClusterSpec, Mirror, Proxy
from deadhead.features.snow.problems import Problem, Problems, one_of, required, under, warning

ENDPOINT = "controlPlaneConfiguration.endpoint.host"
MIRROR_CA_VARIABLE = "EKSA_REGISTRY_MIRROR_CA"

_CURATED_PACKAGES = re.compile(r"783794618700\.dkr\.ecr\..*\.amazonaws\.com")


def check_networking(spec: ClusterSpec) -> Problems:
    yield from _endpoint(spec.control_plane.endpoint.host, spec.network)
    yield from under("clusterNetwork", _blocks(spec.network))
    yield from under("clusterNetwork", _cni(spec.network))
    if spec.proxy:
        yield from under("proxyConfiguration", _proxy(spec.proxy))
    if spec.mirror:
        yield from under("registryMirrorConfiguration", _mirror(spec.mirror))


def mirror_ca(mirror: Mirror) -> str:
    """The mirror's CA certificate: from the cluster file, else from the file that the usual variable names."""
    if mirror.ca_cert_content or not (path := os.environ.get(MIRROR_CA_VARIABLE)):
        return mirror.ca_cert_content
    try:
        return Path(path).read_text("utf-8-sig")
    except (OSError, UnicodeError):
        raise InvalidInput(f"{MIRROR_CA_VARIABLE} names {path}, which cannot be read as text") from None


def _endpoint(host: str, network: ClusterNetwork) -> Problems:
    yield from required(ENDPOINT, host)
    if not (address := parse_address(host)):
        if host:
            yield Problem(ENDPOINT, f"must be an IP address without a port, not {host!r:.80}")
        return
    for block in (*network.pods.cidr_blocks, *network.services.cidr_blocks):
        if address in (parse_network(block) or ()):
            yield Problem(ENDPOINT, f"{host} is inside the cluster's own network {block}")


def _blocks(network: ClusterNetwork) -> Problems:
    pods, services = network.pods.cidr_blocks, network.services.cidr_blocks
    for field, blocks in (("pods.cidrBlocks", pods), ("services.cidrBlocks", services)):
        if len(blocks) != 1:
            yield Problem(field, f"needs exactly one CIDR, and has {len(blocks)}")
        yield from (Problem(field, f"{block!r:.80} is not a CIDR") for block in blocks if not parse_network(block))
    mask = 24 if network.nodes.cidr_mask_size is None else network.nodes.cidr_mask_size
    if pods and (block := parse_network(pods[0])) and not 1 <= mask - block.prefixlen <= 16:
        yield Problem("nodes.cidrMaskSize", f"{mask} must be 1 to 16 above the pods' prefix length, {block.prefixlen}")


def _cni(network: ClusterNetwork) -> Problems:
    config = network.cni_config
    if network.cni:
        yield Problem("cni", "cannot be set beside cniConfig" if config else "must be cilium")
    if config and config.kindnetd is not None:
        yield Problem("cniConfig.kindnetd", "is not supported on Snow: use cilium")
    elif not network.cni and not (config and config.cilium):
        yield Problem("cniConfig.cilium", "is required; {} gives its defaults")
    if config and (cilium := config.cilium):
        field = "cniConfig.cilium.policyEnforcementMode"
        yield from one_of(field, cilium.policy_enforcement_mode, "", "default", "always", "never")
        if cilium.skip_upgrade and cilium.policy_enforcement_mode:
            yield Problem(field, "cannot be set with skipUpgrade")
        if cilium.routing_mode == "direct" and not cilium.native_routing_cidr:
            yield Problem("cniConfig.cilium.ipv4NativeRoutingCIDR", "is required with routingMode direct")


def _proxy(proxy: Proxy) -> Problems:
    for field, url in (("httpProxy", proxy.http_proxy), ("httpsProxy", proxy.https_proxy)):
        yield from required(field, url)
        found = re.fullmatch(r"(?:https?://(?:[^\s/]*@)?)?(?P<host>[^\s/@]+):(?P<port>[0-9]+)/?", url)
        if url and not (found and is_host(found["host"]) and is_port(found["port"])):
            # The value is not quoted back, since it may hold a password.
            yield Problem(field, "must be host:port or http://host:port, with a port of 1 to 65535")


def _mirror(mirror: Mirror) -> Problems:
    yield from required("endpoint", mirror.endpoint)
    if mirror.endpoint and not is_host(mirror.endpoint):
        yield warning("endpoint", "is not a bare host: leave out any scheme, port and path")
    if not is_port(mirror.port):
        yield Problem("port", f"must be 1 to 65535, not {mirror.port!r:.80}")
    for index, each in enumerate(mirror.oci_namespaces):
        yield from required(f"ociNamespaces[{index}].registry", each.registry)
    if sum(bool(_CURATED_PACKAGES.match(each.registry)) for each in mirror.oci_namespaces) > 1:
        yield Problem("ociNamespaces", "may hold only one registry for curated packages")
    try:
        mirror_ca(mirror)
    except InvalidInput as error:
        yield Problem("caCertContent", str(error))
