"""How kubeadm and etcdadm set up each kind of node. Empty values are left for the caller to drop."""

from deadhead.features.snow import hosts
from deadhead.features.snow.bundles import Bundle, Distro
from deadhead.features.snow.cluster_rules import minor_version, semantic_version
from deadhead.features.snow.cluster_specs import ClusterSpec, Nodes, WorkerGroup
from deadhead.features.snow.machine_specs import MachineSpec
from deadhead.kube.objects import Obj

CIPHER = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
PROVIDER_ID = "aws-snow:////'{{ ds.meta_data.instance_id }}'"

_BOTTLEROCKET_PKI = "/var/lib/kubeadm/pki"
# From 1.29, admin.conf has no rights until the API server is up, which it is not without kube-vip.
_USE_SUPER_ADMIN = (
    "if [ -f /run/kubeadm/kubeadm.yaml ]; then "
    f"sed -i 's#path: {hosts.ADMIN_KUBECONFIG}#path: /etc/kubernetes/super-admin.conf#' {hosts.KUBE_VIP_PATH}; fi"
)


def control_plane_config(spec: ClusterSpec, machine: MachineSpec, bundle: Bundle, distro: Distro) -> Obj:
    plane, mask = spec.control_plane, spec.network.nodes.cidr_mask_size
    node = _registration(plane, {"tls-cipher-suites": CIPHER})
    cluster: Obj = {
        "imageRepository": _distro_image(distro, "kube-apiserver")["imageRepository"],
        "dns": _distro_image(distro, "coredns"),
        "etcd": _external_etcd(machine) if spec.etcd else _stacked_etcd(distro),
        "apiServer": {"certSANs": plane.cert_sans},
        "controllerManager": {"extraArgs": {"tls-cipher-suites": CIPHER, "node-cidr-mask-size": str(mask or "")}},
    }
    join: Obj = {"nodeRegistration": node}
    config: Obj = {
        "clusterConfiguration": cluster,
        "initConfiguration": {"nodeRegistration": node},
        "joinConfiguration": join,
        "files": [hosts.kube_vip_file(bundle.text("snow.kubeVip.uri"), plane.endpoint.host)],
    }
    if machine.bottlerocket:
        settings = hosts.bottlerocket_settings(spec, machine, bundle, distro)
        join |= settings
        cluster |= settings | {"certificatesDir": _BOTTLEROCKET_PKI, "scheduler": _kubeconfig_volume("scheduler")}
        cluster["controllerManager"] |= _kubeconfig_volume("controller-manager")
        return config | {"format": "bottlerocket"}
    join["nodeRegistration"] = node | {"ignorePreflightErrors": ["DirAvailable--etc-kubernetes-manifests"]}
    config["files"] += hosts.ubuntu_files(spec)
    super_admin = [_USE_SUPER_ADMIN] if (minor_version(spec.kubernetes_version) or (0, 0)) >= (1, 29) else []
    return config | {"preKubeadmCommands": [hosts.BOOTSTRAP, *super_admin, *hosts.ubuntu_commands(spec)]}


def worker_config(spec: ClusterSpec, group: WorkerGroup, machine: MachineSpec, bundle: Bundle, distro: Distro) -> Obj:
    join: Obj = {"nodeRegistration": _registration(group, {})}
    cluster = {"apiServer": {"certSANs": spec.control_plane.cert_sans}}
    config = {"clusterConfiguration": cluster, "joinConfiguration": join}
    if machine.bottlerocket:
        join |= hosts.bottlerocket_settings(spec, machine, bundle, distro)
        return config | {"format": "bottlerocket"}
    commands = [hosts.BOOTSTRAP, *hosts.ubuntu_commands(spec)]
    return config | {"files": hosts.ubuntu_files(spec), "preKubeadmCommands": commands}


def etcd_config(spec: ClusterSpec, machine: MachineSpec, bundle: Bundle, distro: Distro) -> Obj:
    config: Obj = {
        "etcdadmBuiltin": True,
        "cipherSuites": CIPHER,
        "proxy": hosts.proxy_settings(spec),
        "registryMirror": hosts.mirror_settings(spec),
    }
    if machine.bottlerocket:
        snow_bootstrap = {"image": bundle.text("snow.bottlerocketBootstrapSnow.uri")}
        images = {
            "etcdImage": distro.image("etcd"),
            "pauseImage": distro.image("pause"),
            "bootstrapImage": bundle.text("bottlerocketHostContainers.kubeadmBootstrap.uri"),
            "adminImage": bundle.text("bottlerocketHostContainers.admin.uri"),
            "controlImage": bundle.text("bottlerocketHostContainers.control.uri"),
            "customBootstrapContainers": [hosts.SNOW_BOOTSTRAP_CONTAINER | snow_bootstrap],
        }
        return config | {"format": "bottlerocket", "bottlerocketConfig": images | hosts.kernel_settings(machine)}
    install = {"version": distro.etcd_version(), "installDir": "/usr/bin"}
    release = semantic_version(spec.eksa_version)
    if release and (release >= (0, 19, 0) or "-dev" in spec.eksa_version):
        install["etcdReleaseURL"] = distro.etcd_archive()
    return config | {"format": "cloud-config", "cloudInitConfig": install, "preEtcdadmCommands": [hosts.BOOTSTRAP]}


def _registration(nodes: Nodes, arguments: dict[str, str]) -> Obj:
    labels = ",".join(sorted(f"{key}={value}" for key, value in nodes.labels.items()))
    return {
        # To kubeadm, an empty list means no taint, and none means its default one.
        "taints": [taint.written() for taint in nodes.taints] if "taints" in nodes.model_fields_set else None,
        "kubeletExtraArgs": arguments | {"provider-id": PROVIDER_ID, "node-labels": labels},
    }


def _distro_image(distro: Distro, name: str) -> Obj:
    """kubeadm adds the last segment of the image's path itself."""
    image = hosts.split_image(distro.image(name))
    return image | {"imageRepository": image["imageRepository"].rpartition("/")[0]}


def _stacked_etcd(distro: Distro) -> Obj:
    arguments = {
        "cipher-suites": CIPHER,
        "listen-peer-urls": "https://0.0.0.0:2380",
        "listen-client-urls": "https://0.0.0.0:2379",
    }
    return {"local": _distro_image(distro, "etcd") | {"extraArgs": arguments}}


def _external_etcd(machine: MachineSpec) -> Obj:
    folder, client = (_BOTTLEROCKET_PKI, "server") if machine.bottlerocket else ("/etc/kubernetes/pki", "apiserver")
    files = {"caFile": "etcd/ca.crt", "certFile": f"{client}-etcd-client.crt", "keyFile": "apiserver-etcd-client.key"}
    return {"external": {"endpoints": [], **{key: f"{folder}/{name}" for key, name in files.items()}}}


def _kubeconfig_volume(component: str) -> Obj:
    paths = {"hostPath": f"/var/lib/kubeadm/{component}.conf", "mountPath": f"/etc/kubernetes/{component}.conf"}
    return {"extraVolumes": [{"name": "kubeconfig", **paths, "pathType": "File", "readOnly": True}]}
