"""Lists what a Namespace or a CRD holds, for a backup or for the plan of a prune.

Deleting either kind of holder deletes all of its contents. Unlike `evidence`, this module reads afresh for each call,
and raises an error if it cannot see everything.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from deadhead.base.errors import NotServed, Permanent, Transient
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import CRD, NAMESPACE, Obj, Resource, describe, dig, is_a, type_of
from deadhead.kube.server_warnings import collect_warnings
from deadhead.safety.gaps import groups_that_are_down
from deadhead.safety.surveys import THREADS, surveyed_kinds
from deadhead.schema.policy.general import Protect

_IN_EVERY_NAMESPACE = {("", "ServiceAccount", "default"), ("", "ConfigMap", "kube-root-ca.crt")}


def has_contents(obj: Obj) -> bool:
    """Tell whether the object is a holder, which is a Namespace or a CRD."""
    return is_a(NAMESPACE, obj) or is_a(CRD, obj)


def comes_with_a_namespace(obj: Obj) -> bool:
    """Tell whether Kubernetes itself creates the object in every Namespace."""
    return (*type_of(obj), obj["metadata"]["name"]) in _IN_EVERY_NAMESPACE


def list_contents(
    cluster: Cluster, holder: Obj, protect: Protect, reduce: Callable[[Obj], Obj] = lambda obj: obj
) -> list[Obj]:
    """List the objects in a Namespace, or the instances of a CRD. Any other object has no contents.

    Only metadata is read, of which `reduce` says what to keep. A kind that cannot be listed raises an error, unless
    `protect.ignoreUnlistable` names it.
    """
    if not has_contents(holder):
        return []
    namespace = holder["metadata"]["name"] if is_a(NAMESPACE, holder) else None
    if namespace:
        discovery = cluster.discovery(fresh=True)
        gaps = [gap for gap in groups_that_are_down(discovery) if not gap.is_ignored(protect)]
        if gaps:
            problems = "; ".join(gap.blocker.problem for gap in gaps)
            raise Transient(f"cannot tell what namespace {namespace} holds: {problems}")
        kinds = surveyed_kinds(discovery, namespace)
    else:
        kinds = kinds_defined_by(cluster, holder)

    def list_kind(resource: Resource) -> list[Obj]:
        try:
            # Listing every kind is bound to meet deprecated ones, so the server's warnings are dropped.
            with collect_warnings():
                return list(map(reduce, cluster.list(resource, namespace, metadata_only=True)))
        except (Permanent, Transient) as error:
            if protect.ignores_kind(resource):
                return []
            problem = f"cannot tell what {describe(holder)} holds: {error}"
            if isinstance(error, NotServed | Transient):
                raise Transient(problem, getattr(error, "retry_after", 0)) from None
            raise Permanent(problem, error.status) from None

    with ThreadPoolExecutor(THREADS) as pool:
        return [obj for objects in pool.map(list_kind, kinds) for obj in objects]


def kinds_defined_by(cluster: Cluster, crd: Obj) -> list[Resource]:
    """Return the one kind that a CRD defines, or none if the CRD has gone."""
    definition = cluster.get(CRD, None, crd["metadata"]["name"])
    if definition is None:
        return []
    spec = definition["spec"]
    # Another version than the stored one may lack some of an object's fields.
    stored_first = sorted(spec["versions"], key=lambda version: not version.get("storage"))
    served = [version["name"] for version in stored_first if version.get("served")]
    if not served:
        raise Permanent(f"cannot tell what {describe(definition)} holds: it serves no version")
    api_version = f"{spec['group']}/{served[0]}"
    kind = dig(spec, "names", "kind")
    plural = dig(spec, "names", "plural")
    return [Resource(api_version, kind, plural, namespaced=spec["scope"] == "Namespaced")]
