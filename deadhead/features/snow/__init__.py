"""EKS Anywhere on Snow devices: its configs, their rules, and the Cluster API objects that they stand for."""

from deadhead.features.contract import Feature, Permission
from deadhead.features.snow.config import select
from deadhead.features.snow.kinds import BUNDLES, DATACENTER, EKSA_RELEASE, MACHINE_CONFIG, SYSTEM_NAMESPACE
from deadhead.features.snow.problems import refuse_errors
from deadhead.kube.objects import Obj

_PERMISSIONS = (
    *(Permission(each, ()) for each in (DATACENTER, MACHINE_CONFIG)),
    *(Permission(each, ("get",), SYSTEM_NAMESPACE, optional=True) for each in (BUNDLES, EKSA_RELEASE)),
)


def prepare(manifests: list[Obj]) -> tuple[str | None, str, list[Obj]]:
    """The event's namespace and name, and the objects that the chains read. None of them holds a secret.

    The rules are left to `snow.apply`, since a config that breaks one can still be deleted.
    """
    config = select(manifests)
    refuse_errors(config.misreadings())
    # The chains never write the Cluster, so they do without its token, passwords and packages' environment.
    config.spec.proxy = config.spec.proxy and config.spec.proxy.anonymous()
    config.spec.packages = {key: {} for key, value in config.spec.packages.items() if value is not None}
    cluster = config.cluster.written()
    cluster["spec"].pop("licenseToken", None)
    return config.namespace, config.name, [cluster, *(part.written() for part in config.parts)]


FEATURE = Feature("snow", lambda _: _PERMISSIONS, prepare=prepare)
