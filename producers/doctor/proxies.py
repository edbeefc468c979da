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
"""The kinds whose lists such proxies are most likely to filter."""
_NAMESPACES_SAMPLED = 5
"""How many of the policy's namespaces are tried. Each costs a few requests."""


def examine_proxies(cluster: Cluster, needs: list[Permission], reviews: AccessReviews) -> Iterator[Finding]:
    """Yield a warning with the first sign of a filter, if the policy deletes on the evidence of lists."""
    evidence = [need for need in needs if need.is_evidence]
    if not evidence:
        return
    sign = next(_signs_of_a_filter(cluster, evidence, reviews), None)
    if sign:
        detail = f"its lists may be filtered, and what they hide cannot stop a deletion: {sign}"
        yield Finding("warning", f"cluster {cluster.name}", detail, _REMEDY)


def _signs_of_a_filter(cluster: Cluster, evidence: list[Permission], reviews: AccessReviews) -> Iterator[str]:
    """Yield a phrase for each sign. The cheapest checks come first, since the caller takes only the first sign."""
    if product := _known_proxy(cluster.kubeconfig_context()):
        yield f"its kubeconfig leads through {product}"

    # A plain API server refuses a list that its own access review denies. A filter answers with a part of the list.
    for denied in reviews.denied(Permission(resource, ("list",)) for resource in _OFTEN_FILTERED):
        with suppress(DeadheadError):
            cluster.version(denied.resource)
            yield f"a list of {denied.resource} succeeds although the access review denies it"

    # Every cluster has these objects, so each must be in the list of its kind.
    policy_namespaces = sorted({need.namespace for need in evidence if need.namespace})
    for namespace in dict.fromkeys([*policy_namespaces[:_NAMESPACES_SAMPLED], "default", "kube-system"]):
        with suppress(DeadheadError):
            yield from _signs_of_a_hidden_object(cluster, NAMESPACE, None, namespace, reviews)
        with suppress(DeadheadError):
            yield from _signs_of_a_hidden_object(cluster, CONFIG_MAP, namespace, "kube-root-ca.crt", reviews)


def _known_proxy(access: Context) -> str | None:
    """Return the name of the access proxy that a kubeconfig's context leads through, if it shows the marks of one."""
    server = urlsplit(access.server.server)
    plugin = PurePath(access.user.exec.command).stem if access.user.exec else None
    if plugin in ("tsh", "tbot") or access.server.tls_server_name.startswith("kube-teleport-proxy-alpn."):
        return "Teleport"
    if server.path.startswith("/k8s/clusters/"):
        return "Rancher"
    if "capsule-proxy" in f"{server.hostname} {access.server.tls_server_name}":
        return "Capsule"
    return None


def _signs_of_a_hidden_object(
    cluster: Cluster, resource: Resource, namespace: str | None, name: str, reviews: AccessReviews
) -> Iterator[str]:
    """Yield a phrase if an object is refused against the access review, or can be read but is missing from its list."""
    subject = object_name(resource.kind, namespace, name)
    try:
        obj = cluster.get(resource, namespace, name, metadata_only=True)
    except Permanent as error:
        if error.status == 403 and not reviews.denied([Permission(resource, ("get",), namespace)]):
            yield f"reading {subject} is refused although the access review allows it"
        return
    if obj is None:
        return

    listed = cluster.list(resource, namespace, fields=f"metadata.name={name}", metadata_only=True)
    if cache_key(obj) in map(cache_key, listed):
        return
    # The object may simply have been deleted between the two requests.
    read_again = cluster.get(resource, namespace, name, metadata_only=True)
    if read_again and cache_key(read_again) == cache_key(obj):
        yield f"{subject} exists, and the list of {resource} lacks it"
