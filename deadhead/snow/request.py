"""What a sender stores for `snow.apply` or `snow.delete`."""

from deadhead.kube.objects import Obj
from deadhead.snow.config import select
from deadhead.snow.problems import refuse_errors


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
