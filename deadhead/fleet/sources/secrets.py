"""Discovers clusters in Secrets that hold a kubeconfig, as Cluster API's do, or Argo CD's description of a cluster.

Whoever can write such a Secret chooses its content, so the content is untrusted. `vetted_context` refuses a kubeconfig
that would run a command or read a file. Argo CD's format is first turned into a kubeconfig, and then passes the same
check.
"""

import base64
import hashlib
import math
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import orjson

from deadhead.base.errors import InvalidInput
from deadhead.fleet.sources import Member
from deadhead.fleet.sources.objects import ObjectLister
from deadhead.kube.cluster import Cluster
from deadhead.kube.kubeconfig import read_config
from deadhead.kube.objects import SECRET, Obj, annotations
from deadhead.kube.untrusted import vetted_context
from deadhead.schema.policy.discover import Secrets

ARGO_SELECTOR = "argocd.argoproj.io/secret-type=cluster"
"""The label by which Argo CD finds the Secrets of its clusters."""
_ARGO_UNMANAGED = "argocd.argoproj.io/skip-reconcile"
"""The annotation that tells Argo CD to leave a cluster alone. Deadhead does so too."""


class SecretLister(ObjectLister):
    """The `Lister` of a `secrets` source. Each selected Secret is a member named `SOURCE.SECRET`."""

    def __init__(self, source: str, settings: Secrets, hub: Cluster, rate: float | None) -> None:
        self._source = source
        self._settings = settings
        self._rate = rate
        self._is_argo = settings.format == "argocd"

        selectors = [ARGO_SELECTOR] if self._is_argo else []
        if settings.selector:
            selectors.append(settings.selector)
        super().__init__(hub, SECRET, [settings.namespace], ",".join(selectors))

    def name_of(self, obj: Obj) -> str:
        return f"{self._source}.{obj['metadata']['name']}"

    def locate(self, member_name: str) -> tuple[str, str]:
        _, _, secret_name = member_name.partition(".")
        return self._settings.namespace, secret_name

    def member(self, obj: Obj) -> Member:
        name = self.name_of(obj)
        created = obj["metadata"]["creationTimestamp"]
        encoded = obj.get("data") or {}
        # Only a change of the data calls for a new client. The resourceVersion also changes with a label.
        version = hashlib.sha256(orjson.dumps(encoded, option=orjson.OPT_SORT_KEYS)).digest()
        data = {key: base64.b64decode(value or "") for key, value in encoded.items()}

        if self._is_argo and annotations(obj).get(_ARGO_UNMANAGED) == "true":
            return Member(name, version, "refused", f"it is annotated {_ARGO_UNMANAGED}", created)
        try:
            kubeconfig = _kubeconfig_from_argo(data) if self._is_argo else self._read_kubeconfig(name, data)
            context = vetted_context(kubeconfig, name, self._settings.allow)
        except InvalidInput as error:
            return Member(name, version, "refused", str(error), created)

        # These credentials never expire. When the Secret changes, a new member takes the place of this one.
        connect = partial(Cluster.with_issued_credentials, name, lambda: (context, math.inf), self._rate)
        return Member(name, version, created=created, connect=connect)

    def _read_kubeconfig(self, name: str, data: dict[str, bytes]) -> Obj:
        keys = [self._settings.key] if self._settings.key else ["kubeconfig", "value"]
        for key in keys:
            if data.get(key):
                return read_config(Path(name), data[key])
        raise InvalidInput(f"its Secret has no key {' or '.join(keys)}")


def _kubeconfig_from_argo(data: dict[str, bytes]) -> Obj:
    """Translate the data of Argo CD's cluster Secret into a kubeconfig that says the same."""
    try:
        server = data.get("server", b"").decode().strip()
        config = orjson.loads(data.get("config") or b"{}")
        host = urlsplit(server).hostname or ""
        tls = dict(config.get("tlsClientConfig") or {})
    except (ValueError, TypeError, AttributeError):
        raise InvalidInput("its `server` is not a URL, or its `config` not a JSON object") from None

    # From here, this address would lead to the cluster that Deadhead runs in, which may be another than Argo CD's.
    if host in ("kubernetes", "kubernetes.default") or host.startswith("kubernetes.default."):
        raise InvalidInput("its server is the cluster that Argo CD runs in: name that one under `clusters`")
    for key in ("execProviderConfig", "awsAuthConfig"):
        if config.get(key):
            raise InvalidInput(f"its config has `{key}`, which would run a command (exec)")

    cluster = {
        "server": server,
        "certificate-authority-data": tls.get("caData"),
        "tls-server-name": tls.get("serverName"),
        "insecure-skip-tls-verify": tls.get("insecure"),
        "proxy-url": config.get("proxyUrl"),
        "disable-compression": config.get("disableCompression"),
    }
    user = {
        "token": config.get("bearerToken"),
        "username": config.get("username"),
        "password": config.get("password"),
        "client-certificate-data": tls.get("certData"),
        "client-key-data": tls.get("keyData"),
    }
    return {
        "clusters": [{"name": "argocd", "cluster": cluster}],
        "users": [{"name": "argocd", "user": user}],
        "contexts": [{"name": "argocd", "context": {"cluster": "argocd", "user": "argocd"}}],
    }
