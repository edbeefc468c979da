"""Reads Argo CD's cluster Secrets. It checks nothing that `UntrustedKubeconfig` checks."""

import re
from urllib.parse import urlsplit

import orjson

from deadhead.base.errors import InvalidInput
from deadhead.kube.objects import DNS_LABEL, Obj
from deadhead.schema.policy.traits import Confinement

SELECTOR = "argocd.argoproj.io/secret-type=cluster"
"""The label by which Argo CD finds the Secrets of its clusters."""
UNMANAGED = "argocd.argoproj.io/skip-reconcile"
"""The annotation that tells Argo CD to leave a cluster alone. Deadhead does so too."""


def as_kubeconfig(data: dict[str, bytes]) -> Obj:
    """Translate the data of a cluster Secret into a kubeconfig that says the same."""
    try:
        server = data.get("server", b"").decode().strip()
        config = orjson.loads(data.get("config") or b"{}")
        host = urlsplit(server).hostname or ""
        tls = dict(config.get("tlsClientConfig") or {})
        requested_login = _as_exec(config)
    except (ValueError, TypeError, AttributeError):
        raise InvalidInput("its `server` is not a URL, or its `config` not JSON in Argo CD's format") from None

    # From here, this address would lead to the cluster that Deadhead runs in, which may be another than Argo CD's.
    if host in ("kubernetes", "kubernetes.default") or host.startswith("kubernetes.default."):
        raise InvalidInput("its server is the cluster that Argo CD runs in: name that one under `clusters`")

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
        "exec": requested_login,
    }
    name = _text(data, "name") or "(no name)"
    return {
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": "argocd", "user": user}],
        "contexts": [{"name": "argocd", "context": {"cluster": name, "user": "argocd"}}],
    }


def confinement_of(data: dict[str, bytes]) -> Confinement | None:
    """Read the namespaces to which the Secret confines Argo CD. Return None if it covers the whole cluster."""
    names = [name for entry in _text(data, "namespaces").split(",") if (name := entry.strip())]
    if not names:
        return None
    if not all(re.fullmatch(DNS_LABEL, name) for name in names):
        raise InvalidInput("its `namespaces` is not a list of namespaces' names with commas between them")
    return Confinement(tuple(sorted(set(names))), has_cluster_resources=_text(data, "clusterResources") == "true")


def _as_exec(config: Obj) -> Obj | None:
    """Translate the config's cloud login, if it has one, into a kubeconfig's `exec`. That is read, and never run."""
    if aws := config.get("awsAuthConfig"):
        return {"args": ["--cluster-name", aws.get("clusterName"), "--role-arn", aws.get("roleARN")]}
    if provider := config.get("execProviderConfig"):
        variables = provider.get("env") or {}
        return {
            "args": provider.get("args"),
            "env": [{"name": key, "value": value} for key, value in variables.items()],
        }
    return None


def _text(data: dict[str, bytes], key: str) -> str:
    return data.get(key, b"").decode(errors="replace").strip()
