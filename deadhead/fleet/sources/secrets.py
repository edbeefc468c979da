"""Secrets that hold a kubeconfig, as Cluster API's do, or Argo CD's description of a cluster."""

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
from deadhead.kube.untrusted import context_in
from deadhead.schema.policy.discover import Secrets

ARGO_SELECTOR = "argocd.argoproj.io/secret-type=cluster"
_ARGO_UNMANAGED = "argocd.argoproj.io/skip-reconcile"


class SecretLister(ObjectLister):
    def __init__(self, source: str, settings: Secrets, hub: Cluster, rate: float | None) -> None:
        self._source, self._settings, self._rate, self._argo = source, settings, rate, settings.format == "argocd"
        selector = ",".join(filter(None, (ARGO_SELECTOR if self._argo else None, settings.selector)))
        super().__init__(hub, SECRET, [settings.namespace], selector)

    def name_of(self, obj: Obj) -> str:
        return f"{self._source}.{obj['metadata']['name']}"

    def place_of(self, name: str) -> tuple[str, str]:
        return self._settings.namespace, name.partition(".")[2]

    def member(self, obj: Obj) -> Member:
        name, encoded = self.name_of(obj), obj.get("data") or {}
        version = hashlib.sha256(orjson.dumps(encoded, option=orjson.OPT_SORT_KEYS)).digest()
        member = partial(Member, name, version, created=obj["metadata"]["creationTimestamp"])
        data = {key: base64.b64decode(value or "") for key, value in encoded.items()}
        try:
            if self._argo and annotations(obj).get(_ARGO_UNMANAGED) == "true":
                raise InvalidInput(f"it is annotated {_ARGO_UNMANAGED}")
            config = _from_argo(data) if self._argo else self._kubeconfig(name, data)
            context = context_in(config, name, self._settings.allow)
        except InvalidInput as error:
            return member("refused", str(error))
        return member(connect=partial(Cluster.with_issued, name, lambda: (context, math.inf), self._rate))

    def _kubeconfig(self, name: str, data: dict[str, bytes]) -> Obj:
        keys = [self._settings.key] if self._settings.key else ["kubeconfig", "value"]
        if not (found := next((data[key] for key in keys if data.get(key)), None)):
            raise InvalidInput(f"its Secret has no key {' or '.join(keys)}")
        return read_config(Path(name), found)


def _from_argo(data: dict[str, bytes]) -> Obj:
    """The kubeconfig that says the same."""
    try:
        server, config = data.get("server", b"").decode().strip(), orjson.loads(data.get("config") or b"{}")
        host, tls = urlsplit(server).hostname or "", dict(config.get("tlsClientConfig") or {})
    except (ValueError, TypeError, AttributeError):
        raise InvalidInput("its `server` is not a URL, or its `config` not a JSON object") from None
    if f"{host}.".startswith("kubernetes.default.") or host == "kubernetes":
        raise InvalidInput("its server is the cluster that Argo CD runs in: name that one under `clusters`")
    if command := next((key for key in ("execProviderConfig", "awsAuthConfig") if config.get(key)), None):
        raise InvalidInput(f"its config has `{command}`, which would run a command (exec)")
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
    sections = {"cluster": cluster, "user": user, "context": {"cluster": "argocd", "user": "argocd"}}
    return {f"{kind}s": [{"name": "argocd", kind: section}] for kind, section in sections.items()}
