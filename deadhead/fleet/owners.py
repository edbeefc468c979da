"""Whom an object belongs to, by `owners.from`, and the commands and the link that its owner needs."""

import shlex
import time
from urllib.parse import urlencode
from weakref import WeakKeyDictionary

from deadhead.base.errors import Permanent, Transient
from deadhead.base.text import shorten
from deadhead.base.times import DAY, format_duration
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import NAMESPACE, SHOOT, Obj, group_of
from deadhead.schema.policy import Policy

FRESH_FOR = 5
"""Seconds for which a namespace is not read again."""
SUGGESTED_DELAY = 3 * DAY

_namespaces = WeakKeyDictionary[Cluster, tuple[float, dict[str, Obj | Permanent | None]]]()


def owner_of(policy: Policy, cluster: Cluster, obj: Obj) -> str | None:
    """Raises Transient if its namespace cannot be read for now."""
    if not (sources := policy.owners and policy.owners.sources):
        return None
    if (own := _named_on(obj, sources)) or not (name := obj["metadata"].get("namespace")):
        return own
    return _named_on(namespace, sources) if isinstance(namespace := _namespace(cluster, name), dict) else None


def hidden_owner(policy: Policy, cluster: Cluster, obj: Obj) -> Permanent | None:
    """The refusal to show the namespace of an object that names no owner itself."""
    name, sources = obj["metadata"].get("namespace"), policy.owners and policy.owners.sources
    found = _namespace(cluster, name) if name and sources and not _named_on(obj, sources) else None
    return found if isinstance(found, Permanent) else None


def known_owner(policy: Policy, cluster: Cluster, obj: Obj) -> str | None:
    """For a result or a record, which must not fail for want of it."""
    try:
        return owner_of(policy, cluster, obj)
    except Transient:
        return None


def approval_command(obj: Obj, cluster: str = "") -> str:
    """With `cluster`, for a message: that may be read when another object has the name."""
    exactly = ["--cluster", cluster, "--uid", obj["metadata"]["uid"]] if cluster else []
    return shlex.join(["deadhead", "approve", *_naming(obj, bare=obj["kind"] == SHOOT.kind), *exactly])


def postpone_command(policy: Policy, cluster: str, obj: Obj) -> str:
    length = format_duration(min(SUGGESTED_DELAY, policy.max_postpone))
    return shlex.join(["deadhead", "postpone", *_naming(obj), "--cluster", cluster, "--for", length])


def console_link(policy: Policy, cluster: str, obj: Obj) -> str | None:
    if not (url := policy.notify and policy.notify.console_url):
        return None
    place = {key: obj["metadata"][key] for key in ("namespace", "name") if obj["metadata"].get(key)}
    return f"{url.rstrip('/')}/object?{urlencode({'cluster': cluster, 'kind': qualified_kind(obj), **place})}"


def qualified_kind(obj: Obj) -> str:
    """With its group where another add-on could have a kind of that name."""
    group = group_of(obj["apiVersion"])
    plain = "." not in group or group == SHOOT.group
    return str(obj["kind"]) if plain else f"{obj['kind']}.{group}"


def _naming(obj: Obj, bare: bool = False) -> list[str]:
    name, namespace = obj["metadata"]["name"], obj["metadata"].get("namespace")
    return [name if bare else f"{qualified_kind(obj).lower()}/{name}", *(["-n", namespace] if namespace else [])]


def _named_on(obj: Obj, sources: list[str]) -> str | None:
    for place, _, key in (each.partition(":") for each in sources):
        if value := (obj["metadata"].get(f"{place}s") or {}).get(key, "").strip():
            return shorten(value, 253)
    return None


def _namespace(cluster: Cluster, name: str) -> Obj | Permanent | None:
    since, read = _namespaces.get(cluster, (-FRESH_FOR, {}))
    if time.monotonic() - since >= FRESH_FOR:
        _, read = _namespaces[cluster] = time.monotonic(), {}
    if name not in read:
        try:
            read[name] = cluster.get(NAMESPACE, None, name, metadata_only=True)
        except Permanent as refusal:
            read[name] = refusal
    return read[name]
