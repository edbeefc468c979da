"""What a sender stores for `snow.apply` or `snow.delete`."""

from deadhead.kube.objects import Obj
from deadhead.snow.config import select
from deadhead.snow.problems import refuse_errors
from deadhead.text import without_credentials


def prepare(manifests: list[Obj]) -> tuple[str | None, str, list[Obj]]:
    """The event's namespace and name, and the objects that the chains read. None of them holds a secret.

    The rules are left to `snow.apply`, since a config that breaks one can still be deleted.
    """
    config = select(manifests)
    refuse_errors(config.misreadings())
    if proxy := config.spec.proxy:
        proxy.http_proxy, proxy.https_proxy = _anonymous(proxy.http_proxy), _anonymous(proxy.https_proxy)
    # The chains never write the Cluster, so they can do without its token and its packages' environment.
    config.spec.packages = dict.fromkeys(config.spec.packages, True)
    cluster = config.cluster.written()
    cluster["spec"].pop("licenseToken", None)
    return config.namespace, config.name, [cluster, *(part.written() for part in config.parts)]


def _anonymous(proxy: str) -> str:
    return without_credentials(proxy) if "//" in proxy else proxy.rpartition("@")[2]
