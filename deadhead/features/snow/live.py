"""Reads from a management cluster, on which some of the kinds may not be installed."""

from deadhead.base.errors import NotServed, Transient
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
        _confirm_not_installed(cluster, resource)
        return None


def clusters_using(cluster: Cluster, obj: Obj) -> list[str]:
    """The live Clusters that refer to a datacenter or machine config. One that is being deleted still does."""
    metadata = obj["metadata"]
    try:
        neighbours = list(cluster.list(CLUSTER, metadata["namespace"]))
    except NotServed:
        _confirm_not_installed(cluster, CLUSTER)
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


def _confirm_not_installed(cluster: Cluster, resource: Resource) -> None:
    """A 404 may also come from a proxy, or mean that the objects are served in another version."""
    discovery = cluster.discovery(fresh=True)
    for api_version, reason in discovery.broken.items():
        if api_version.startswith(f"{resource.group}/"):
            raise Transient(reason)
    versions = [each.api_version for each in discovery.resources if str(each) == str(resource)]
    if resource.api_version in versions:
        raise Transient(f"cluster {cluster.name} lists {resource}, and answered 404 for them")
    if versions:
        raise NotServed(f"cluster {cluster.name} serves {resource} in {versions[0]}, not {resource.api_version}", 404)
