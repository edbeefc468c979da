"""What Ubuntu and Bottlerocket each need in a node's bootstrap configuration, with a proxy and a mirror."""

import json

import yaml

from deadhead.base.errors import InvalidInput
from deadhead.features.snow.addresses import host_and_port
from deadhead.features.snow.bundles import Bundle, Distro
from deadhead.features.snow.cluster_specs import ClusterSpec, Mirror
from deadhead.features.snow.machine_specs import MachineSpec
from deadhead.features.snow.network_rules import mirror_ca
from deadhead.kube.objects import Obj

BOOTSTRAP = "/etc/eks/bootstrap.sh"
KUBE_VIP_PATH = "/etc/kubernetes/manifests/kube-vip.yaml"
ADMIN_KUBECONFIG = "/etc/kubernetes/admin.conf"
SNOW_BOOTSTRAP_CONTAINER = {"name": "bottlerocket-bootstrap-snow", "mode": "always", "essential": False}

_MAIN_REGISTRY = "public.ecr.aws"
_CRI_REGISTRY = 'plugins."io.containerd.grpc.v1.cri".registry'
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
    repository, _, tag = uri.rpartition(":")
    if not (repository and tag) or "/" in tag:
        raise InvalidInput(f"the image {uri!r:.200} in the bundles has no tag")
    return {"imageRepository": repository, "imageTag": tag}


def kube_vip_file(image: str, address: str) -> Obj:
    """The text is upstream's to the byte, since any change to a file replaces the control plane's machines."""
    container = {
        "name": "kube-vip",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": ["manager"],
        "env": [{"name": name, "value": value} for name, value in (_KUBE_VIP_SETTINGS | {"address": address}).items()],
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
    files = []
    if spec.proxy:
        variables = {
            "HTTP_PROXY": spec.proxy.http_proxy,
            "HTTPS_PROXY": spec.proxy.https_proxy,
            "NO_PROXY": ",".join(_no_proxy(spec)),
        }
        # To systemd, % starts a specifier.
        lines = [f"Environment={json.dumps(f'{name}={value}').replace('%', '%%')}" for name, value in variables.items()]
        files.append(_file("/etc/systemd/system/containerd.service.d/http-proxy.conf", _text("[Service]", *lines)))
    if spec.mirror:
        files += _mirror_files(spec.mirror)
    return files


def ubuntu_commands(spec: ClusterSpec) -> list[str]:
    """Those that bring `ubuntu_files` into effect."""
    append = ["cat /etc/containerd/config_append.toml >> /etc/containerd/config.toml"] if spec.mirror else []
    restart = ["sudo systemctl daemon-reload", "sudo systemctl restart containerd"] if spec.mirror or spec.proxy else []
    return append + restart


def bottlerocket_settings(spec: ClusterSpec, machine: MachineSpec, bundle: Bundle, distro: Distro) -> Obj:
    """For a kubeadm `clusterConfiguration` or `joinConfiguration`."""
    snow_bootstrap = split_image(bundle.text("snow.bottlerocketBootstrapSnow.uri"))
    return {
        "pause": split_image(distro.image("pause")),
        "bottlerocketBootstrap": split_image(bundle.text("bottlerocketHostContainers.kubeadmBootstrap.uri")),
        "bottlerocketAdmin": split_image(bundle.text("bottlerocketHostContainers.admin.uri")),
        "bottlerocketControl": split_image(bundle.text("bottlerocketHostContainers.control.uri")),
        "bottlerocketCustomBootstrapContainers": [SNOW_BOOTSTRAP_CONTAINER | snow_bootstrap],
        "bottlerocket": kernel_settings(machine),
        "proxy": {key: value for key, value in proxy_settings(spec).items() if key != "httpProxy"},
        "registryMirror": mirror_settings(spec),
    }


def kernel_settings(machine: MachineSpec) -> Obj:
    settings = machine.host_os.bottlerocket_configuration if machine.host_os else None
    return settings.model_dump(include={"kernel", "boot"}, exclude_defaults=True) if settings else {}


def proxy_settings(spec: ClusterSpec) -> Obj:
    return spec.proxy.written() | {"noProxy": _no_proxy(spec)} if spec.proxy else {}


def mirror_settings(spec: ClusterSpec) -> Obj:
    if not spec.mirror:
        return {}
    return {"endpoint": _mirrored(spec.mirror).get(_MAIN_REGISTRY, ""), "caCert": mirror_ca(spec.mirror)}


def _no_proxy(spec: ClusterSpec) -> list[str]:
    own = spec.proxy.no_proxy if spec.proxy else []
    blocks = spec.network.pods.cidr_blocks + spec.network.services.cidr_blocks
    return [*blocks, *own, "localhost", "127.0.0.1", ".svc", spec.control_plane.endpoint.host]


def _mirrored(mirror: Mirror) -> dict[str, str]:
    """Where each registry is found on the mirror."""
    base = host_and_port(mirror.endpoint, mirror.port)
    paths = {each.registry: f"/v2/{each.namespace}" if each.namespace else "" for each in mirror.oci_namespaces}
    return {registry: base + path for registry, path in sorted((paths or {_MAIN_REGISTRY: ""}).items())}


def _mirror_files(mirror: Mirror) -> list[Obj]:
    base, ca = host_and_port(mirror.endpoint, mirror.port), mirror_ca(mirror)
    ca_path = f"/etc/containerd/certs.d/{base}/ca.crt"
    lines = [f"[{_CRI_REGISTRY}.mirrors]"]
    for registry, endpoint in _mirrored(mirror).items():
        lines.append(f"  [{_CRI_REGISTRY}.mirrors.{json.dumps(registry)}]")
        lines.append(f"    endpoint = {json.dumps([f'https://{endpoint}'])}")
    if ca or mirror.insecure_skip_verify:
        lines.append(f"  [{_CRI_REGISTRY}.configs.{json.dumps(base)}.tls]")
    if ca:
        lines.append(f"    ca_file = {json.dumps(ca_path)}")
    if mirror.insecure_skip_verify:
        lines.append("    insecure_skip_verify = true")
    return [_file("/etc/containerd/config_append.toml", _text(*lines)), *([_file(ca_path, ca)] if ca else [])]


def _text(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)


def _file(path: str, content: str) -> Obj:
    return {"path": path, "owner": "root:root", "content": content}
