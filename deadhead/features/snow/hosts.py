"""Generates the parts of a node's bootstrap configuration that depend on its operating system.

Ubuntu is set up through files and shell commands, and Bottlerocket through typed settings. So the proxy and the
registry mirror each have two forms here. `bootstrap` puts the parts together.
"""

import json

import yaml

from deadhead.base.errors import InvalidInput
from deadhead.features.snow.addresses import host_and_port
from deadhead.features.snow.bundles import DistroRelease, VersionsBundle
from deadhead.features.snow.cluster_specs import ClusterSpec, Mirror, Proxy
from deadhead.features.snow.machine_specs import MachineSpec
from deadhead.features.snow.network_rules import mirror_ca
from deadhead.kube.objects import Obj

BOOTSTRAP_SCRIPT = "/etc/eks/bootstrap.sh"
"""The first command that an Ubuntu node runs."""
KUBE_VIP_PATH = "/etc/kubernetes/manifests/kube-vip.yaml"
ADMIN_KUBECONFIG = "/etc/kubernetes/admin.conf"
SNOW_BOOTSTRAP_CONTAINER = {"name": "bottlerocket-bootstrap-snow", "mode": "always", "essential": False}
"""The bootstrap container of every Bottlerocket node on Snow, without its image."""

_MAIN_REGISTRY = "public.ecr.aws"
"""The registry of EKS Anywhere's own images. It is the one that is mirrored if the file names none."""
_CRI_REGISTRY = 'plugins."io.containerd.grpc.v1.cri".registry'
"""The table of containerd's configuration that holds the mirrors."""
_KUBE_VIP_SETTINGS = {
    "vip_arp": "true",
    "port": "6443",
    "vip_cidr": "32",
    "cp_enable": "true",
    "cp_namespace": "kube-system",
    "vip_ddns": "false",
    "vip_leaderelection": "true",
    "vip_leaseduration": "15",
    "vip_renewdeadline": "10",
    "vip_retryperiod": "2",
}


def split_image(uri: str) -> Obj:
    """Split an image's URI into the two fields by which kubeadm names an image."""
    repository, _, tag = uri.rpartition(":")
    # A slash after the last colon shows that the colon starts the registry's port.
    if not repository or not tag or "/" in tag:
        raise InvalidInput(f"the image {uri!r:.200} in the bundles has no tag")
    return {"imageRepository": repository, "imageTag": tag}


def kube_vip_file(image: str, address: str) -> Obj:
    """Generate the manifest of the static pod that holds the control plane's address.

    The text deliberately matches EKS Anywhere's to the byte, down to its empty fields and its double quotes, since any
    change to a file replaces the control plane's machines.
    """
    settings = _KUBE_VIP_SETTINGS | {"address": address}
    container = {
        "name": "kube-vip",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": ["manager"],
        "env": [{"name": name, "value": value} for name, value in settings.items()],
        "resources": {},
        "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}},
        "volumeMounts": [{"name": "kubeconfig", "mountPath": ADMIN_KUBECONFIG}],
    }
    volumes = [{"name": "kubeconfig", "hostPath": {"path": ADMIN_KUBECONFIG}}]
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "kube-vip", "namespace": "kube-system", "creationTimestamp": None},
        "spec": {"containers": [container], "hostNetwork": True, "volumes": volumes},
        "status": {},
    }
    return _file(KUBE_VIP_PATH, yaml.safe_dump(pod).replace("'", '"'))


def ubuntu_files(spec: ClusterSpec) -> list[Obj]:
    """Generate the files that make containerd use the cluster's proxy and mirror."""
    files = []
    if spec.proxy:
        files.append(_proxy_file(spec, spec.proxy))
    if spec.mirror:
        files += _mirror_files(spec.mirror)
    return files


def ubuntu_commands(spec: ClusterSpec) -> list[str]:
    """Generate the commands that bring `ubuntu_files` into effect."""
    commands = []
    if spec.mirror:
        commands.append("cat /etc/containerd/config_append.toml >> /etc/containerd/config.toml")
    if spec.mirror or spec.proxy:
        commands += ["sudo systemctl daemon-reload", "sudo systemctl restart containerd"]
    return commands


def bottlerocket_settings(
    spec: ClusterSpec, machine: MachineSpec, bundle: VersionsBundle, distro: DistroRelease
) -> Obj:
    """Generate the fields that Bottlerocket adds to a kubeadm `clusterConfiguration` or `joinConfiguration`."""
    snow_bootstrap = split_image(bundle.value_at("snow.bottlerocketBootstrapSnow.uri"))
    return {
        "pause": split_image(distro.image("pause")),
        "bottlerocketBootstrap": split_image(bundle.value_at("bottlerocketHostContainers.kubeadmBootstrap.uri")),
        "bottlerocketAdmin": split_image(bundle.value_at("bottlerocketHostContainers.admin.uri")),
        "bottlerocketControl": split_image(bundle.value_at("bottlerocketHostContainers.control.uri")),
        "bottlerocketCustomBootstrapContainers": [SNOW_BOOTSTRAP_CONTAINER | snow_bootstrap],
        "bottlerocket": kernel_settings(machine),
        "proxy": {key: value for key, value in proxy_settings(spec).items() if key != "httpProxy"},
        "registryMirror": mirror_settings(spec),
    }


def kernel_settings(machine: MachineSpec) -> Obj:
    """Return a Bottlerocket machine's sysctls and boot parameters. No other host setting reaches a node."""
    settings = machine.host_os.bottlerocket_configuration if machine.host_os else None
    if not settings:
        return {}
    return settings.model_dump(include={"kernel", "boot"}, exclude_defaults=True)


def proxy_settings(spec: ClusterSpec) -> Obj:
    """Generate the proxy as typed settings, for Bottlerocket and for etcdadm."""
    if not spec.proxy:
        return {}
    return spec.proxy.to_dict() | {"noProxy": _no_proxy(spec, spec.proxy)}


def mirror_settings(spec: ClusterSpec) -> Obj:
    """Generate the mirror as typed settings, for Bottlerocket and for etcdadm. They cover the main registry only."""
    if not spec.mirror:
        return {}
    return {"endpoint": _mirror_endpoints(spec.mirror).get(_MAIN_REGISTRY, ""), "caCert": mirror_ca(spec.mirror)}


def _no_proxy(spec: ClusterSpec, proxy: Proxy) -> list[str]:
    """List what a node reaches without the proxy: the user's entries, and the cluster's own addresses."""
    cluster_networks = spec.network.pods.cidr_blocks + spec.network.services.cidr_blocks
    return [*cluster_networks, *proxy.no_proxy, "localhost", "127.0.0.1", ".svc", spec.control_plane.endpoint.host]


def _proxy_file(spec: ClusterSpec, proxy: Proxy) -> Obj:
    variables = {
        "HTTP_PROXY": proxy.http_proxy,
        "HTTPS_PROXY": proxy.https_proxy,
        "NO_PROXY": ",".join(_no_proxy(spec, proxy)),
    }
    lines = ["[Service]"]
    for name, value in variables.items():
        quoted = json.dumps(f"{name}={value}")
        # To systemd, a single % starts a specifier.
        lines.append(f"Environment={quoted.replace('%', '%%')}")
    return _file("/etc/systemd/system/containerd.service.d/http-proxy.conf", _join_lines(lines))


def _mirror_endpoints(mirror: Mirror) -> dict[str, str]:
    """Return where on the mirror each registry is found, in the order of the registries' names."""
    address = host_and_port(mirror.endpoint, mirror.port)
    if not mirror.oci_namespaces:
        return {_MAIN_REGISTRY: address}
    endpoints = {}
    for mapping in mirror.oci_namespaces:
        endpoints[mapping.registry] = f"{address}/v2/{mapping.namespace}" if mapping.namespace else address
    return dict(sorted(endpoints.items()))


def _mirror_files(mirror: Mirror) -> list[Obj]:
    """Generate an addition to containerd's TOML, and the mirror's CA file if it has one. JSON's quoting suits TOML."""
    address = host_and_port(mirror.endpoint, mirror.port)
    certificate = mirror_ca(mirror)
    certificate_path = f"/etc/containerd/certs.d/{address}/ca.crt"

    lines = [f"[{_CRI_REGISTRY}.mirrors]"]
    for registry, endpoint in _mirror_endpoints(mirror).items():
        lines.append(f"  [{_CRI_REGISTRY}.mirrors.{json.dumps(registry)}]")
        lines.append(f"    endpoint = {json.dumps([f'https://{endpoint}'])}")
    if certificate or mirror.insecure_skip_verify:
        lines.append(f"  [{_CRI_REGISTRY}.configs.{json.dumps(address)}.tls]")
    if certificate:
        lines.append(f"    ca_file = {json.dumps(certificate_path)}")
    if mirror.insecure_skip_verify:
        lines.append("    insecure_skip_verify = true")

    files = [_file("/etc/containerd/config_append.toml", _join_lines(lines))]
    if certificate:
        files.append(_file(certificate_path, certificate))
    return files


def _join_lines(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _file(path: str, content: str) -> Obj:
    return {"path": path, "owner": "root:root", "content": content}
