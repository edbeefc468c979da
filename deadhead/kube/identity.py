"""Tells which cluster a connection really leads to, whatever name the policy or a kubeconfig gives it.

A fingerprint has two parts, `UID/DIGEST`. The UID is that of the Namespace kube-system, and is empty if the account
may not read it. The digest covers the server's certificate authority and path, and counts only where a UID is missing.
"""

import hashlib
from urllib.parse import urlsplit

from deadhead.kube.credentials import Login
from deadhead.kube.objects import NAMESPACE, Obj, dig

SYSTEM_NAMESPACE_PATH = NAMESPACE.path(None, "kube-system")


def fingerprint_of(login: Login, system_namespace: Obj | None) -> str:
    authority = b"".join(login.tls.authorities.split())
    # One gateway may serve many clusters, each under its own path.
    path = urlsplit(login.server).path.rstrip("/")
    address = authority + path.encode() if authority else login.server.rstrip("/").encode()
    uid = dig(system_namespace, "metadata", "uid") or ""
    return f"{uid}/{hashlib.sha256(address).hexdigest()[:16]}"


def same_cluster(fingerprint: str, other: str) -> bool:
    uid, _, digest = fingerprint.partition("/")
    other_uid, _, other_digest = other.partition("/")
    if uid and other_uid:
        return uid == other_uid
    return digest == other_digest
