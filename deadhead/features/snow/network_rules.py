"""The offline rules for a Cluster's networks, proxy and registry mirror.

Each check yields the problems of one part of the Cluster, with their fields named from that part.
"""

import os
import re
from pathlib import Path

from deadhead.base.errors import InvalidInput
from deadhead.features.snow.addresses import is_host, is_port, parse_address, parse_network
from deadhead.features.snow.cluster_specs import Cilium, ClusterNetwork, ClusterSpec, Mirror, Proxy
from deadhead.features.snow.problems import Problem, Problems, one_of, required, under_field, warning

ENDPOINT_FIELD = "controlPlaneConfiguration.endpoint.host"
MIRROR_CA_VARIABLE = "EKSA_REGISTRY_MIRROR_CA"

_DEFAULT_NODE_MASK_SIZE = 24
"""The prefix length of each node's share of the pods' network, if the file sets none."""
_CURATED_PACKAGES_REGISTRY = re.compile(r"783794618700\.dkr\.ecr\..*\.amazonaws\.com")
"""Matches the registry of EKS Anywhere's curated packages, in any region."""


def check_networking(spec: ClusterSpec) -> Problems:
    yield from _check_endpoint(spec.control_plane.endpoint.host, spec.network)
    yield from under_field("clusterNetwork", _check_cidr_blocks(spec.network))
    yield from under_field("clusterNetwork", _check_cni(spec.network))
    if spec.proxy:
        yield from under_field("proxyConfiguration", _check_proxy(spec.proxy))
    if spec.mirror:
        yield from under_field("registryMirrorConfiguration", _check_mirror(spec.mirror))


def mirror_ca(mirror: Mirror) -> str:
    """Return the mirror's CA certificate: the cluster file's, else that in EKS Anywhere's variable, else ""."""
    path = os.environ.get(MIRROR_CA_VARIABLE)
    if mirror.ca_cert_content or not path:
        return mirror.ca_cert_content
    try:
        return Path(path).read_text("utf-8-sig")
    except (OSError, UnicodeError):
        raise InvalidInput(f"{MIRROR_CA_VARIABLE} names {path}, which cannot be read as text") from None


def _check_endpoint(host: str, network: ClusterNetwork) -> Problems:
    if not host:
        yield from required(ENDPOINT_FIELD, host)
        return
    address = parse_address(host)
    if not address:
        yield Problem(ENDPOINT_FIELD, f"must be an IP address without a port, not {host!r:.80}")
        return
    for block in (*network.pods.cidr_blocks, *network.services.cidr_blocks):
        cluster_network = parse_network(block)
        if cluster_network and address in cluster_network:
            yield Problem(ENDPOINT_FIELD, f"{host} is inside the cluster's own network {block}")


def _check_cidr_blocks(network: ClusterNetwork) -> Problems:
    pod_blocks = network.pods.cidr_blocks
    for field, blocks in (("pods.cidrBlocks", pod_blocks), ("services.cidrBlocks", network.services.cidr_blocks)):
        if len(blocks) != 1:
            yield Problem(field, f"needs exactly one CIDR, and has {len(blocks)}")
        for block in blocks:
            if not parse_network(block):
                yield Problem(field, f"{block!r:.80} is not a CIDR")

    mask_size = network.nodes.cidr_mask_size
    if mask_size is None:
        mask_size = _DEFAULT_NODE_MASK_SIZE
    pod_network = parse_network(pod_blocks[0]) if pod_blocks else None
    if pod_network and not 1 <= mask_size - pod_network.prefixlen <= 16:
        message = f"{mask_size} must be 1 to 16 above the pods' prefix length, {pod_network.prefixlen}"
        yield Problem("nodes.cidrMaskSize", message)


def _check_cni(network: ClusterNetwork) -> Problems:
    cni_config = network.cni_config
    cilium = cni_config.cilium if cni_config else None
    # `load_config` has turned a valid `cni` into a `cniConfig`, so any that is left is a mistake.
    if network.cni:
        yield Problem("cni", "cannot be set beside cniConfig" if cni_config else "must be cilium")
    if cni_config and cni_config.kindnetd is not None:
        yield Problem("cniConfig.kindnetd", "is not supported on Snow: use cilium")
    elif not network.cni and not cilium:
        yield Problem("cniConfig.cilium", "is required; {} gives its defaults")
    if cilium:
        yield from under_field("cniConfig.cilium", _check_cilium(cilium))


def _check_cilium(cilium: Cilium) -> Problems:
    if cilium.policy_enforcement_mode:
        yield from one_of("policyEnforcementMode", cilium.policy_enforcement_mode, "default", "always", "never")
        if cilium.skip_upgrade:
            yield Problem("policyEnforcementMode", "cannot be set with skipUpgrade")
    if cilium.routing_mode == "direct" and not cilium.native_routing_cidr:
        yield Problem("ipv4NativeRoutingCIDR", "is required with routingMode direct")


def _check_proxy(proxy: Proxy) -> Problems:
    for field, url in (("httpProxy", proxy.http_proxy), ("httpsProxy", proxy.https_proxy)):
        yield from required(field, url)
        if url and not _is_proxy_url(url):
            # The value is not quoted back, since it may hold a password.
            yield Problem(field, "must be host:port or http://host:port, with a port of 1 to 65535")


def _is_proxy_url(url: str) -> bool:
    """Tell whether `url` is `host:port`. A scheme may come before that, and with a scheme a user and password."""
    match = re.fullmatch(r"(?:https?://(?:[^\s/]*@)?)?(?P<host>[^\s/@]+):(?P<port>[0-9]+)/?", url)
    return match is not None and is_host(match["host"]) and is_port(match["port"])


def _check_mirror(mirror: Mirror) -> Problems:
    yield from required("endpoint", mirror.endpoint)
    if mirror.endpoint and not is_host(mirror.endpoint):
        yield warning("endpoint", "is not a bare host: leave out any scheme, port and path")
    if not is_port(mirror.port):
        yield Problem("port", f"must be 1 to 65535, not {mirror.port!r:.80}")

    registries = [mapping.registry for mapping in mirror.oci_namespaces]
    for index, registry in enumerate(registries):
        yield from required(f"ociNamespaces[{index}].registry", registry)
    curated_registries = [registry for registry in registries if _CURATED_PACKAGES_REGISTRY.match(registry)]
    if len(curated_registries) > 1:
        yield Problem("ociNamespaces", "may hold only one registry for curated packages")

    try:
        mirror_ca(mirror)
    except InvalidInput as error:
        yield Problem("caCertContent", str(error))
