"""Manages the configs of EKS Anywhere clusters that run on AWS Snow devices.

The input is EKS Anywhere's ordinary cluster file: one Cluster, with the SnowDatacenterConfig, SnowMachineConfigs and
SnowIPPools that it refers to. Deadhead validates the file, generates its Cluster API objects, compares it with a
management cluster, and applies or deletes the Snow objects. It never writes the Cluster itself. The steps that write
are in `workers/chains/snow.py`. Start reading at `config`, which loads the file.

- Reading the file: `config` and `manifest`, with the typed fields in `models`, `cluster_specs` and `machine_specs`.
- Validating it: `validation` runs the offline rules of `cluster_rules`, `machine_rules` and `network_rules`, and
  `online` asks the devices. Both report `problems`.
- Generating objects: `render`, with the nodes' set-up in `bootstrap` and `hosts`, the templates' names in `naming`, and
  the images in `bundles`. `facts` describes the provider to Cluster API's tools.
- Comparing with a cluster: `upgrade` and `changes`, which build on `comparison` and `live`.
- Talking to a device: `devices` reads and `writes` writes, with `credentials` and the SSH key in `keys`.
"""

from deadhead.features.contract import Feature, Permission, evidence_permissions
from deadhead.features.snow.config import select_objects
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
from deadhead.features.snow.problems import raise_if_errors
from deadhead.kube.objects import Obj, dig

_PERMISSIONS = (
    Permission(DATACENTER, ("get", "create", "patch", "delete"), depends_on_request=True),
    Permission(MACHINE_CONFIG, ("get", "create", "patch", "delete"), depends_on_request=True),
    # The evidence for a deletion takes `list` on every namespaced kind. That covers the datacenter config too.
    *evidence_permissions(Permission(MACHINE_CONFIG, ("delete",), depends_on_request=True)),
    Permission(IP_POOL, ("get", "create", "patch"), optional=True, depends_on_request=True),
    Permission(CLUSTER, ("get", "list"), optional=True, depends_on_request=True),
    Permission(DISTRO_RELEASE, ("get",), SYSTEM_NAMESPACE, optional=True, depends_on_request=True),
    Permission(BUNDLES, ("get",), SYSTEM_NAMESPACE, optional=True),
    Permission(EKSA_RELEASE, ("get",), SYSTEM_NAMESPACE, optional=True),
)


def prepare(manifests: list[Obj]) -> tuple[str | None, str, list[Obj]]:
    """Return a request's namespace and name, and the objects to store for it. None of those holds a secret.

    This runs in the sender, before anything reaches Redis. Only a file that cannot be read for certain is refused here.
    The other rules are left to `snow.apply`, since a config that breaks one can still be deleted.
    """
    config = select_objects(manifests)
    raise_if_errors(config.parse_problems())

    # The chains never write the Cluster, so they can do without the fields that may hold a secret: the proxy's
    # password, the packages' environment variables, the license token and Cilium's Helm values.
    spec = config.spec
    if spec.proxy:
        spec.proxy = spec.proxy.without_credentials()
    # The keys stay, because `cluster_rules` refuses some of them on a workload cluster.
    spec.packages = {key: {} for key, value in spec.packages.items() if value is not None}
    cluster = config.cluster.to_object()
    cluster["spec"].pop("licenseToken", None)
    cilium = dig(cluster, "spec", "clusterNetwork", "cniConfig", "cilium")
    if cilium:
        cilium.pop("helmValues", None)

    snow_objects = [manifest.to_object() for manifest in config.snow_objects]
    return config.namespace, config.name, [cluster, *snow_objects]


FEATURE = Feature(
    "snow",
    permissions=lambda _: _PERMISSIONS,
    prepare_request=prepare,
    further_rights_note="get, create and patch on Secrets, where your Clusters are",
)
