"""Reads from a management cluster, on which some of the kinds may not be installed."""

from deadhead.base.errors import NotServed
from deadhead.features.snow.config import Config
from deadhead.features.snow.kinds import CLUSTER, DATACENTER, MACHINE_CONFIG
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, dig


def find(cluster: Cluster | None, resource: Resource, namespace: str, name: str) -> Obj | None:
    """None if there is no such object, no such kind, or no cluster to ask."""
    if cluster is None:
        return None
    try:
        return cluster.get(resource, namespace, name)
    except NotServed:
        cluster.confirm_not_installed(resource)
        return None


def clusters_using(cluster: Cluster, obj: Obj) -> list[str]:
    """The live Clusters that refer to a datacenter or machine config. One that is being deleted still does."""
    metadata = obj["metadata"]
    try:
        neighbours = list(cluster.list(CLUSTER, metadata["namespace"]))
    except NotServed:
        cluster.confirm_not_installed(CLUSTER)
        return []
    return [each["metadata"]["name"] for each in neighbours if (obj["kind"], metadata["name"]) in _references(each)]


def keep_generated_keys(cluster: Cluster | None, config: Config) -> None:
    """Upstream ends a default key's name with a random part. Renaming that key would replace every machine."""
    for machine in config.keyless:
        key = dig(find(cluster, MACHINE_CONFIG, config.namespace, machine.name), "spec", "sshKeyName")
        if str(key).startswith("eksa-default-"):
            machine.spec.ssh_key_name = key


def _references(cluster: Obj) -> set[tuple[str, str]]:
    """Read loosely, so that no oddity in a Cluster can hide what it uses."""
    spec = cluster.get("spec") or {}
    users = [spec.get("controlPlaneConfiguration"), spec.get("externalEtcdConfiguration")]
    users += spec.get("workerNodeGroupConfigurations") or ()
    refs = [
        (DATACENTER, spec.get("datacenterRef")),
        *((MACHINE_CONFIG, dig(each, "machineGroupRef")) for each in users),
    ]
    return {(dig(ref, "kind") or resource.kind, dig(ref, "name")) for resource, ref in refs}
