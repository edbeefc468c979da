"""Generates the kubeadm and etcdadm configuration that sets up each kind of node.

The results may hold empty values, which `render` drops. What depends on the node's operating system is in `hosts`.
"""

from deadhead.features.snow import hosts
from deadhead.features.snow.bundles import DistroRelease, VersionsBundle
from deadhead.features.snow.cluster_specs import ClusterSpec, Nodes, WorkerGroup
from deadhead.features.snow.machine_specs import MachineSpec
from deadhead.features.snow.versions import parse_kubernetes_version, parse_release
from deadhead.kube.objects import Obj

CIPHER = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
"""The one cipher suite that EKS Anywhere gives to the control plane's components and to etcd."""
PROVIDER_ID = "aws-snow:////'{{ ds.meta_data.instance_id }}'"
"""A node's provider id. The placeholder is filled in on the node, when it boots."""

_BOTTLEROCKET_PKI = "/var/lib/kubeadm/pki"
_UBUNTU_PKI = "/etc/kubernetes/pki"

# From Kubernetes 1.29, admin.conf has no rights until the API server can be reached, and the API server cannot be
# reached without kube-vip. So on the node that runs `kubeadm init`, kube-vip gets super-admin.conf instead.
_SUPER_ADMIN_SINCE = (1, 29)
_USE_SUPER_ADMIN = (
    "if [ -f /run/kubeadm/kubeadm.yaml ]; then "
    f"sed -i 's#path: {hosts.ADMIN_KUBECONFIG}#path: /etc/kubernetes/super-admin.conf#' {hosts.KUBE_VIP_PATH}; fi"
)

_ETCD_URL_SINCE = (0, 19, 0)
"""The first release of EKS Anywhere that tells etcdadm where to download etcd. Development builds do so too."""


def control_plane_config(spec: ClusterSpec, machine: MachineSpec, bundle: VersionsBundle, distro: DistroRelease) -> Obj:
    """Generate the `kubeadmConfigSpec` of the KubeadmControlPlane."""
    control_plane = spec.control_plane
    registration = _node_registration(control_plane, kubelet_arguments={"tls-cipher-suites": CIPHER})
    mask_size = str(spec.network.nodes.cidr_mask_size or "")
    cluster_configuration: Obj = {
        "imageRepository": _kubeadm_image(distro, "kube-apiserver")["imageRepository"],
        "dns": _kubeadm_image(distro, "coredns"),
        "etcd": _external_etcd(machine) if spec.etcd else _stacked_etcd(distro),
        "apiServer": {"certSANs": control_plane.cert_sans},
        "controllerManager": {"extraArgs": {"tls-cipher-suites": CIPHER, "node-cidr-mask-size": mask_size}},
    }
    join_configuration: Obj = {"nodeRegistration": registration}
    files = [hosts.kube_vip_file(bundle.value_at("snow.kubeVip.uri"), control_plane.endpoint.host)]

    if machine.is_bottlerocket:
        settings = hosts.bottlerocket_settings(spec, machine, bundle, distro)
        join_configuration |= settings
        cluster_configuration |= settings
        cluster_configuration["certificatesDir"] = _BOTTLEROCKET_PKI
        cluster_configuration["scheduler"] = _kubeconfig_volume("scheduler")
        cluster_configuration["controllerManager"] |= _kubeconfig_volume("controller-manager")
        os_fields: Obj = {"format": "bottlerocket"}
    else:
        # The folder of static pods is not empty, as kube-vip's manifest is written before kubeadm runs.
        ignored_errors = ["DirAvailable--etc-kubernetes-manifests"]
        join_configuration["nodeRegistration"] = registration | {"ignorePreflightErrors": ignored_errors}
        files += hosts.ubuntu_files(spec)
        os_fields = {"preKubeadmCommands": _ubuntu_control_plane_commands(spec)}

    return {
        "clusterConfiguration": cluster_configuration,
        "initConfiguration": {"nodeRegistration": registration},
        "joinConfiguration": join_configuration,
        "files": files,
        **os_fields,
    }


def worker_config(
    spec: ClusterSpec, group: WorkerGroup, machine: MachineSpec, bundle: VersionsBundle, distro: DistroRelease
) -> Obj:
    """Generate the `spec.template.spec` of a worker group's KubeadmConfigTemplate."""
    config: Obj = {
        "clusterConfiguration": {"apiServer": {"certSANs": spec.control_plane.cert_sans}},
        "joinConfiguration": {"nodeRegistration": _node_registration(group, kubelet_arguments={})},
    }
    if machine.is_bottlerocket:
        config["joinConfiguration"] |= hosts.bottlerocket_settings(spec, machine, bundle, distro)
        config["format"] = "bottlerocket"
    else:
        config["files"] = hosts.ubuntu_files(spec)
        config["preKubeadmCommands"] = [hosts.BOOTSTRAP_SCRIPT, *hosts.ubuntu_commands(spec)]
    return config


def etcd_config(spec: ClusterSpec, machine: MachineSpec, bundle: VersionsBundle, distro: DistroRelease) -> Obj:
    """Generate the `etcdadmConfigSpec` of the EtcdadmCluster, for a cluster with external etcd."""
    config: Obj = {
        "etcdadmBuiltin": True,
        "cipherSuites": CIPHER,
        "proxy": hosts.proxy_settings(spec),
        "registryMirror": hosts.mirror_settings(spec),
    }
    if machine.is_bottlerocket:
        config["format"] = "bottlerocket"
        config["bottlerocketConfig"] = _bottlerocket_etcd_images(bundle, distro) | hosts.kernel_settings(machine)
    else:
        config["format"] = "cloud-config"
        config["cloudInitConfig"] = _ubuntu_etcd_installation(spec, distro)
        config["preEtcdadmCommands"] = [hosts.BOOTSTRAP_SCRIPT]
    return config


def _ubuntu_control_plane_commands(spec: ClusterSpec) -> list[str]:
    commands = [hosts.BOOTSTRAP_SCRIPT]
    version = parse_kubernetes_version(spec.kubernetes_version)
    if version and version >= _SUPER_ADMIN_SINCE:
        commands.append(_USE_SUPER_ADMIN)
    return commands + hosts.ubuntu_commands(spec)


def _bottlerocket_etcd_images(bundle: VersionsBundle, distro: DistroRelease) -> Obj:
    """Name the images of an etcd node. etcdadm takes whole URIs, where kubeadm takes a repository and a tag."""
    snow_bootstrap = {"image": bundle.value_at("snow.bottlerocketBootstrapSnow.uri")}
    return {
        "etcdImage": distro.image("etcd"),
        "pauseImage": distro.image("pause"),
        "bootstrapImage": bundle.value_at("bottlerocketHostContainers.kubeadmBootstrap.uri"),
        "adminImage": bundle.value_at("bottlerocketHostContainers.admin.uri"),
        "controlImage": bundle.value_at("bottlerocketHostContainers.control.uri"),
        "customBootstrapContainers": [hosts.SNOW_BOOTSTRAP_CONTAINER | snow_bootstrap],
    }


def _ubuntu_etcd_installation(spec: ClusterSpec, distro: DistroRelease) -> Obj:
    installation = {"version": distro.etcd_version(), "installDir": "/usr/bin"}
    release = parse_release(spec.eksa_version)
    if release and (release >= _ETCD_URL_SINCE or "-dev" in spec.eksa_version):
        installation["etcdReleaseURL"] = distro.etcd_archive()
    return installation


def _node_registration(nodes: Nodes, kubelet_arguments: dict[str, str]) -> Obj:
    # To kubeadm, an empty list means no taint, and an absent one means its default taint.
    taints = None
    if "taints" in nodes.model_fields_set:
        taints = [taint.to_dict() for taint in nodes.taints]
    labels = ",".join(sorted(f"{key}={value}" for key, value in nodes.labels.items()))
    return {
        "taints": taints,
        "kubeletExtraArgs": kubelet_arguments | {"provider-id": PROVIDER_ID, "node-labels": labels},
    }


def _kubeadm_image(distro: DistroRelease, name: str) -> Obj:
    """Return an image's repository and tag. The repository lacks its last segment, which kubeadm adds itself."""
    image = hosts.split_image(distro.image(name))
    parent, _, _ = image["imageRepository"].rpartition("/")
    return image | {"imageRepository": parent}


def _stacked_etcd(distro: DistroRelease) -> Obj:
    arguments = {
        "cipher-suites": CIPHER,
        "listen-peer-urls": "https://0.0.0.0:2380",
        "listen-client-urls": "https://0.0.0.0:2379",
    }
    return {"local": _kubeadm_image(distro, "etcd") | {"extraArgs": arguments}}


def _external_etcd(machine: MachineSpec) -> Obj:
    if machine.is_bottlerocket:
        folder = _BOTTLEROCKET_PKI
        certificate = "server-etcd-client.crt"
    else:
        folder = _UBUNTU_PKI
        certificate = "apiserver-etcd-client.crt"
    return {
        "external": {
            "endpoints": [],
            "caFile": f"{folder}/etcd/ca.crt",
            "certFile": f"{folder}/{certificate}",
            "keyFile": f"{folder}/apiserver-etcd-client.key",
        }
    }


def _kubeconfig_volume(component: str) -> Obj:
    """Mount a component's kubeconfig from where Bottlerocket keeps it, at the path where the component looks."""
    volume = {
        "name": "kubeconfig",
        "hostPath": f"/var/lib/kubeadm/{component}.conf",
        "mountPath": f"/etc/kubernetes/{component}.conf",
        "pathType": "File",
        "readOnly": True,
    }
    return {"extraVolumes": [volume]}
