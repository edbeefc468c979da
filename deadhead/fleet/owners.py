"""Finds the team or person that an object belongs to, and writes the commands and the link that this owner needs.

The policy's `owners.from` lists labels and annotations. The first of them that the object has names its owner. If the
object has none of them, its Namespace is asked in the same way.
"""

import shlex
import time
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode
from weakref import WeakKeyDictionary

from deadhead.base.errors import Permanent, Transient
from deadhead.base.text import shorten
from deadhead.base.times import DAY, format_duration
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import NAMESPACE, SHOOT, Obj, group_of
from deadhead.schema.policy import Policy

FRESH_FOR = 5
"""Seconds for which a Namespace is not read again. A batch asks for the owner of each of its objects."""
SUGGESTED_DELAY = 3 * DAY
"""The postponement that a warning suggests, in seconds, unless the policy allows less."""
_LONGEST_OWNER = 253
"""Characters to which an owner's name is shortened, since an annotation can be very long."""


class _NamespaceCache(NamedTuple):
    """The Namespaces of one cluster that were read lately. The whole cache expires at once."""

    created_at: float
    """In `time.monotonic` seconds."""
    by_name: dict[str, Obj | Permanent | None]


_namespaces = WeakKeyDictionary[Cluster, _NamespaceCache]()


def owner_of(policy: Policy, cluster: Cluster, obj: Obj) -> str | None:
    """Return the owner that the object or its Namespace names, if any.

    Raise Transient if the Namespace cannot be read for now. A Namespace that may not be read names no owner.
    """
    sources = policy.owner_sources
    if not sources:
        return None
    if owner := owner_named_on(obj, sources):
        return owner
    namespace_name = obj["metadata"].get("namespace")
    if not namespace_name:
        return None
    namespace = _read_namespace(cluster, namespace_name)
    return owner_named_on(namespace, sources) if isinstance(namespace, dict) else None


def owner_lookup_refusal(policy: Policy, cluster: Cluster, obj: Obj) -> Permanent | None:
    """Return the cluster's refusal, if only the object's Namespace could name the owner and it may not be read."""
    namespace_name = obj["metadata"].get("namespace")
    sources = policy.owner_sources
    if not namespace_name or not sources or owner_named_on(obj, sources):
        return None
    namespace = _read_namespace(cluster, namespace_name)
    return namespace if isinstance(namespace, Permanent) else None


def owner_if_known(policy: Policy, cluster: Cluster, obj: Obj) -> str | None:
    """Return the owner, or None if it cannot be read for now. A result or a record must not fail for want of one."""
    try:
        return owner_of(policy, cluster, obj)
    except Transient:
        return None


def approval_command(obj: Obj, cluster: str = "") -> str:
    """Write the command that approves the object's deletion.

    With `cluster`, the command also names the cluster and the UID. A message needs that, because people may read the
    message when another object has taken the name.
    """
    is_shoot = obj["kind"] == SHOOT.kind
    words = ["deadhead", "approve", *_object_arguments(obj, without_kind=is_shoot)]
    if cluster:
        words += ["--cluster", cluster, "--uid", obj["metadata"]["uid"]]
    return shlex.join(words)


def postpone_command(policy: Policy, cluster: str, obj: Obj) -> str:
    """Write the command that postpones the object's deletion by a few days, or by as much as the policy allows."""
    delay = format_duration(min(SUGGESTED_DELAY, policy.max_postpone))
    return shlex.join(["deadhead", "postpone", *_object_arguments(obj), "--cluster", cluster, "--for", delay])


def console_link(policy: Policy, cluster: str, obj: Obj) -> str | None:
    """Return the URL of the object's page in the console, or None if the policy does not say where the console is."""
    console_url = policy.notify.console_url if policy.notify else None
    if not console_url:
        return None
    metadata = obj["metadata"]
    address = {key: metadata[key] for key in ("namespace", "name") if metadata.get(key)}
    query = urlencode({"cluster": cluster, "kind": qualified_kind(obj), **address})
    return f"{console_url.rstrip('/')}/object?{query}"


def qualified_kind(obj: Obj) -> str:
    """Return the object's kind, with its API group where another add-on could have a kind of that name."""
    group = group_of(obj["apiVersion"])
    is_unambiguous = "." not in group or group == SHOOT.group
    return str(obj["kind"]) if is_unambiguous else f"{obj['kind']}.{group}"


def _object_arguments(obj: Obj, without_kind: bool = False) -> list[str]:
    """Name the object as a command's arguments do, as in `deployment/web -n shop`."""
    name = obj["metadata"]["name"]
    arguments = [name if without_kind else f"{qualified_kind(obj).lower()}/{name}"]
    if namespace := obj["metadata"].get("namespace"):
        arguments += ["-n", namespace]
    return arguments


def owner_named_on(obj: Obj, sources: Sequence[str]) -> str | None:
    """Return the value of the first source that the object has. A source is `label:KEY` or `annotation:KEY`."""
    for source in sources:
        label_or_annotation, _, key = source.partition(":")
        values = obj["metadata"].get(f"{label_or_annotation}s") or {}
        owner = values.get(key, "").strip()
        # Helm labels each of its records `owner=helm`, which names no team.
        if owner and (source, owner) != ("label:owner", "helm"):
            return shorten(owner, _LONGEST_OWNER)
    return None


def _read_namespace(cluster: Cluster, name: str) -> Obj | Permanent | None:
    """Return the Namespace's metadata, the cluster's refusal to show it, or None if there is no such Namespace."""
    cache = _namespaces.get(cluster)
    if cache is None or time.monotonic() - cache.created_at >= FRESH_FOR:
        cache = _NamespaceCache(time.monotonic(), {})
        _namespaces[cluster] = cache
    if name not in cache.by_name:
        try:
            cache.by_name[name] = cluster.get(NAMESPACE, None, name, metadata_only=True)
        except Permanent as refusal:
            cache.by_name[name] = refusal
    return cache.by_name[name]
