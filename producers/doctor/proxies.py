"""Looks for a proxy that filters lists.

Some access proxies answer a list with 200, and leave out what the caller's role in the proxy does not cover. Such a
reply looks complete, so a Namespace with a hidden claim looks empty. No check can rule that out. This module reports
the signs that can be seen: a kubeconfig for a known proxy, and answers that a plain API server would not give.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from urllib.parse import urlsplit

from deadhead.base.errors import DeadheadError, Permanent
from deadhead.features.contract import Permission
from deadhead.kube.cluster import Cluster
from deadhead.kube.kubeconfig import Context
from deadhead.kube.objects import CLAIM, CONFIG_MAP, NAMESPACE, NODE, POD, VOLUME, Resource, cache_key, object_name
from producers.doctor import Finding
from producers.doctor.rights import AccessReviews

_REMEDY = "reach the API server directly, or give Deadhead a role in the proxy that sees every object"
_OFTEN_FILTERED = (NAMESPACE, NODE, VOLUME, CLAIM, POD)
_NAMESPACES_SAMPLED = 5


def examine_proxies(cluster: Cluster, needs: list[Permission], reviews: AccessReviews) -> Iterator[Finding]:
    """Yield a warning with the first sign of a filter, if the policy deletes on the evidence of lists."""
    evidence = [need for need in needs if need.is_evidence]
    if not evidence:
        return
    sign = next(_signs(cluster, evidence, reviews), None)
    if sign:
        detail = f"its lists may be filtered, and what they hide cannot stop a deletion: {sign}"
        yield Finding("warning", f"cluster {cluster.name}", detail, _REMEDY)


def _signs(cluster: Cluster, evidence: list[Permission], reviews: AccessReviews) -> Iterator[str]:
    if product := _known_proxy(cluster.access()):
        yield f"its kubeconfig leads through {product}"

    for denied in reviews.denied(Permission(resource, ("list",)) for resource in _OFTEN_FILTERED):
        with suppress(DeadheadError):
            cluster.version(denied.resource)
            yield f"a list of {denied.resource} succeeds although the access review denies it"

    # Every cluster has these objects, so each must be in the list of its kind.
    named = sorted({need.namespace for need in evidence if need.namespace})
    for namespace in dict.fromkeys([*named[:_NAMESPACES_SAMPLED], "default", "kube-system"]):
        with suppress(DeadheadError):
            yield from _hidden(cluster, NAMESPACE, None, namespace, reviews)
        with suppress(DeadheadError):
            yield from _hidden(cluster, CONFIG_MAP, namespace, "kube-root-ca.crt", reviews)


def _known_proxy(access: Context) -> str | None:
    server = urlsplit(access.server.server)
    plugin = PurePath(access.user.exec.command).stem if access.user.exec else None
    if plugin in ("tsh", "tbot") or access.server.tls_server_name.startswith("kube-teleport-proxy-alpn."):
        return "Teleport"
    if server.path.startswith("/k8s/clusters/"):
        return "Rancher"
    if "capsule-proxy" in f"{server.hostname} {access.server.tls_server_name}":
        return "Capsule"
    return None


def _hidden(
    cluster: Cluster, resource: Resource, namespace: str | None, name: str, reviews: AccessReviews
) -> Iterator[str]:
    subject = object_name(resource.kind, namespace, name)
    try:
        found = cluster.get(resource, namespace, name, metadata_only=True)
    except Permanent as error:
        if error.status == 403 and not reviews.denied([Permission(resource, ("get",), namespace)]):
            yield f"reading {subject} is refused although the access review allows it"
        return
    if found is None:
        return

    listed = cluster.list(resource, namespace, fields=f"metadata.name={name}", metadata_only=True)
    if cache_key(found) in map(cache_key, listed):
        return
    # The object may simply have been deleted between the two requests.
    found_again = cluster.get(resource, namespace, name, metadata_only=True)
    if found_again and cache_key(found_again) == cache_key(found):
        yield f"{subject} exists, and the list of {resource} lacks it"
