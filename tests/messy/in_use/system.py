"""Nodes, the built-in Namespaces, DNS, the CSI driver, and the access of people and outside systems."""

from tests.messy import manifests as m
from tests.messy.controllers.kubelet import NODES
from tests.messy.controllers.storage import DRIVER, RECLAIM_POLICIES
from tests.messy.history import ago, condition
from tests.messy.installers import BY_HAND, KUBELET, Installer


def plant(planter):
    for name in ("default", "kube-system", "kube-public", "kube-node-lease"):
        namespace = m.obj("Namespace", name)
        planter.site(name, "Kubernetes needs this Namespace.").adopt(planter.admin.get(namespace), namespace)
    _nodes(planter.site("kube-node-lease", "The node is ready, and runs pods.").by(KUBELET))
    system = planter.site("kube-system", "It is part of the cluster's own machinery.")
    _core(system)
    _csi_driver(system.because("It is part of the CSI driver, which serves every disk."))
    _people(system)
    _gardener(planter)


def _nodes(site):
    for name, address in NODES.items():
        capacity = {"cpu": "32", "memory": "128Gi", "pods": "110"}
        status = {
            "capacity": capacity,
            "allocatable": capacity,
            "addresses": [{"type": "InternalIP", "address": address}],
            "conditions": [condition("Ready", True, 420, "KubeletReady") | {"lastHeartbeatTime": ago(0)}],
        }
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        node = site.add(m.obj("Node", name, labels=labels, status=status))
        site.add(m.lease(name, name, owner=node))


def _core(site):
    dns = m.pod_spec("coredns:v1.12.1", m.files_from("coredns"), account="coredns")
    proxy = m.pod_spec("kube-proxy:v1.34.3", m.files_from("kube-proxy"), account="kube-proxy")
    proxy_account = m.account_subject("kube-system", "kube-proxy")
    site.add(
        *m.cluster_access("kube-system", "coredns", m.rule("services endpoints pods namespaces")),
        m.config_map("coredns", {"Corefile": ".:53 {\n  kubernetes cluster.local\n  cache 30\n}\n"}),
        m.deployment("coredns", dns, 2),
        m.service("kube-dns", "coredns"),
        m.disruption_budget("coredns"),
        m.service_account("kube-proxy"),
        m.binding("ClusterRoleBinding", "kube-proxy", "ClusterRole", "system:node-proxier", proxy_account),
        m.config_map("kube-proxy", {"config.conf": "mode: iptables"}),
        m.daemon_set("kube-proxy", proxy),
        m.lease("kube-scheduler", "control-plane-1"),
        m.lease("kube-controller-manager", "control-plane-1"),
    )
    site.because("The cloud's authenticator reads it by name, and nodes could not join without it.").add(
        m.config_map(
            "aws-auth", {"mapRoles": "- groups: [system:nodes]\n  rolearn: arn:aws:iam::111122223333:role/node"}
        )
    )
    site.within("kube-public").because("Nodes read it when they join.").by(Installer("kubeadm")).add(
        m.config_map("cluster-info", {"kubeconfig": "apiVersion: v1\nkind: Config"})
    )


def _csi_driver(site):
    rules = [m.rule("persistentvolumes persistentvolumeclaims", m.WRITE), m.rule("*", group="storage.k8s.io")]
    site.add(
        m.obj("CSIDriver", DRIVER, spec={"attachRequired": True}),
        *m.operator("kube-system", "ebs-csi-controller", *rules),
        *m.cluster_access("kube-system", "ebs-csi-node", m.rule("nodes", "get")),
        m.daemon_set("ebs-csi-node", m.pod_spec("ebs-csi-driver:v1.45.0", account="ebs-csi-node")),
        *m.operator("kube-system", "snapshot-controller", m.rule("*", m.WRITE, "snapshot.storage.k8s.io")),
        m.lease("ebs-csi-aws-com", "ebs-csi-controller"),
        m.obj("VolumeSnapshotClass", "ebs", driver=DRIVER, deletionPolicy="Delete"),
    )
    parameters = {
        "type": "gp3",
        "csi.storage.k8s.io/provisioner-secret-name": "ebs-provisioner-key",
        "csi.storage.k8s.io/provisioner-secret-namespace": "kube-system",
    }
    for name, policy in RECLAIM_POLICIES.items():
        site.add(m.obj("StorageClass", name, provisioner=DRIVER, reclaimPolicy=policy, parameters=parameters))
    site.because("Only the StorageClasses name it.").by(BY_HAND).add(m.secret("ebs-provisioner-key", "key_id"))


def _people(site):
    member = {"example.com/aggregate-to-on-call": "true"}
    site.because("The on-call engineers get their rights from it.").add(
        m.cluster_role("on-call", aggregationRule={"clusterRoleSelectors": [{"matchLabels": member}]}),
        m.binding("ClusterRoleBinding", "on-call", "ClusterRole", "on-call", m.group_subject("oidc:on-call")),
    )
    site.because("Nothing binds it, but it is aggregated into a ClusterRole that is bound.").add(
        m.cluster_role("pod-debugger", m.rule("pods/log pods/exec", "get create"), labels=member)
    )
    site.because("Pods of the shop have this priority.").add(m.obj("PriorityClass", "customer-facing", value=1000))


def _gardener(planter):
    site = planter.namespace("seed-aws-eu1", "Gardener keeps the credentials of a live seed here.")
    site = site.by(Installer("gardenlet"))
    spec = {"registrationRef": {"name": "provider-aws"}, "seedRef": {"name": "aws-eu1"}}
    status = {"conditions": [condition("Healthy", True, 30, "ControllerHealthy")]}
    site.add(m.obj("ControllerInstallation", "provider-aws-x7k2p", spec=spec, status=status))
    site.because("Gardener names it after a ControllerInstallation, whose extension logs in with it.").add(
        m.service_account("extension-provider-aws-x7k2p", automountServiceAccountToken=False)
    )
