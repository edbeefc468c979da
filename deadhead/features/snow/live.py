"""Reads from a management cluster, on which some of EKS Anywhere's kinds may not be installed.

A kind that the server does not serve counts as having no objects, but only once the cluster has confirmed that the
kind is not installed. Otherwise a passing fault could make a config look unused.
"""

from deadhead.base.errors import NotServed
from deadhead.features.snow.config import DEFAULT_KEY_PREFIX, ClusterConfig
from deadhead.features.snow.kinds import CLUSTER, DATACENTER, MACHINE_CONFIG
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, dig


def get_if_installed(cluster: Cluster | None, resource: Resource, namespace: str, name: str) -> Obj | None:
    """Read an object. Return None if there is no such object, no such kind, or no cluster to ask."""
    if cluster is None:
        return None
    try:
        return cluster.get(resource, namespace, name)
    except NotServed:
        cluster.confirm_not_installed(resource)
        return None


def clusters_using(cluster: Cluster, obj: Obj) -> list[str]:
    """Name the live Clusters that refer to a datacenter or machine config, including those that are being deleted."""
    metadata = obj["metadata"]
    try:
        eksa_clusters = list(cluster.list(CLUSTER, metadata["namespace"]))
    except NotServed:
        cluster.confirm_not_installed(CLUSTER)
        return []
    return [
        eksa_cluster["metadata"]["name"]
        for eksa_cluster in eksa_clusters
        if (obj["kind"], metadata["name"]) in _referenced_configs(eksa_cluster)
    ]


def keep_generated_keys(cluster: Cluster | None, config: ClusterConfig) -> None:
    """Give each machine config that names no SSH key the default key that its live object already has.

    EKS Anywhere ends a default key's name with a random part. Changing that name would replace every machine.
    """
    for machine in config.machines_with_default_key:
        live = get_if_installed(cluster, MACHINE_CONFIG, config.namespace, machine.name)
        key_name = dig(live, "spec", "sshKeyName")
        if str(key_name).startswith(DEFAULT_KEY_PREFIX):
            machine.spec.ssh_key_name = key_name


def _referenced_configs(eksa_cluster: Obj) -> set[tuple[str, str]]:
    """Return the kind and name of each config that a live Cluster refers to.

    The Cluster is not parsed into its model, so that no oddity in it can hide what it uses.
    """
    spec = eksa_cluster.get("spec") or {}
    node_groups = [spec.get("controlPlaneConfiguration"), spec.get("externalEtcdConfiguration")]
    node_groups += spec.get("workerNodeGroupConfigurations") or ()
    machine_configs = {_kind_and_name(dig(group, "machineGroupRef"), MACHINE_CONFIG) for group in node_groups}
    return {_kind_and_name(spec.get("datacenterRef"), DATACENTER), *machine_configs}


def _kind_and_name(ref: object, default: Resource) -> tuple[str, str]:
    return dig(ref, "kind") or default.kind, dig(ref, "name")
