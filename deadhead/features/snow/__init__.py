"""EKS Anywhere on Snow devices: its configs, their rules, and the Cluster API objects that they stand for."""

from deadhead.features.contract import Feature, Permission, evidence_for
from deadhead.features.snow.config import select
from deadhead.features.snow.kinds import (
    BUNDLES,
    CLUSTER,
    DATACENTER,
    DISTRO_RELEASE,
    EKSA_RELEASE,
    IP_POOL,
    MACHINE_CONFIG,
    SYSTEM_NAMESPACE,
)
from deadhead.features.snow.problems import refuse_errors
from deadhead.kube.objects import Obj, dig

_PERMISSIONS = (
    *(Permission(each, ("get", "create", "patch", "delete"), by_request=True) for each in (DATACENTER, MACHINE_CONFIG)),
    *evidence_for(Permission(MACHINE_CONFIG, ("delete",), by_request=True)),
    Permission(IP_POOL, ("get", "create", "patch"), optional=True, by_request=True),
    Permission(CLUSTER, ("get", "list"), optional=True, by_request=True),
    Permission(DISTRO_RELEASE, ("get",), SYSTEM_NAMESPACE, optional=True, by_request=True),
    *(Permission(each, ("get",), SYSTEM_NAMESPACE, optional=True) for each in (BUNDLES, EKSA_RELEASE)),
)


def prepare(manifests: list[Obj]) -> tuple[str | None, str, list[Obj]]:
    """The event's namespace and name, and the objects that the chains read. None of them holds a secret.

    The rules are left to `snow.apply`, since a config that breaks one can still be deleted.
    """
    config = select(manifests)
    refuse_errors(config.misreadings())
    # The chains never write the Cluster, so they do without its token, passwords, Helm values and environment.
    config.spec.proxy = config.spec.proxy and config.spec.proxy.anonymous()
    config.spec.packages = {key: {} for key, value in config.spec.packages.items() if value is not None}
    cluster = config.cluster.written()
    cluster["spec"].pop("licenseToken", None)
    (dig(cluster, "spec", "clusterNetwork", "cniConfig", "cilium") or {}).pop("helmValues", None)
    return config.namespace, config.name, [cluster, *(part.written() for part in config.parts)]


FEATURE = Feature(
    "snow",
    lambda _: _PERMISSIONS,
    prepare=prepare,
    left_to_grant="get, create and patch on Secrets, where your Clusters are",
)
