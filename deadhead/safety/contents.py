"""What a Namespace or a CRD holds, read once for a prune's plan or for a backup. Deleting either deletes all of it."""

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
    return is_a(NAMESPACE, obj) or is_a(CRD, obj)


def comes_with_a_namespace(obj: Obj) -> bool:
    return (*type_of(obj), obj["metadata"]["name"]) in _IN_EVERY_NAMESPACE


def contents(
    cluster: Cluster, holder: Obj, protect: Protect, whole: Callable[[Resource], bool] = lambda _: False
) -> list[Obj]:
    """List all that the holder holds, as metadata unless `whole` says otherwise for a kind.

    Raise an error unless the answer is complete, but for the kinds that `protect` lets go unseen.
    """
    if not has_contents(holder):
        return []
    namespace = holder["metadata"]["name"] if is_a(NAMESPACE, holder) else None
    if namespace:
        discovery = cluster.discovery(fresh=True)
        if gaps := [gap for gap in groups_that_are_down(discovery) if not gap.is_ignored(protect)]:
            problems = "; ".join(gap.blocker.problem for gap in gaps)
            raise Transient(f"cannot tell what namespace {namespace} holds: {problems}")
        kinds = surveyed_kinds(discovery, namespace)
    else:
        kinds = kinds_defined_by(cluster, holder)

    def read(resource: Resource) -> list[Obj]:
        try:
            with collect_warnings():  # That a kind is deprecated is no news to one who lists them all.
                return list(cluster.list(resource, namespace, metadata_only=not whole(resource)))
        except (Permanent, Transient) as error:
            if protect.ignores_kind(resource):
                return []
            problem = f"cannot tell what {describe(holder)} holds: {error}"
            if isinstance(error, NotServed | Transient):
                raise Transient(problem, getattr(error, "retry_after", 0)) from None
            raise Permanent(problem, error.status) from None

    with ThreadPoolExecutor(THREADS) as pool:
        return [obj for found in pool.map(read, kinds) for obj in found]


def kinds_defined_by(cluster: Cluster, crd: Obj) -> list[Resource]:
    """Return the one kind that a CRD defines, or none if the CRD has gone."""
    definition = cluster.get(CRD, None, crd["metadata"]["name"])
    if definition is None:
        return []
    spec = definition["spec"]
    served = [version["name"] for version in spec["versions"] if version.get("served")]
    if not served:
        raise Permanent(f"cannot tell what {describe(definition)} holds: it serves no version")
    kind, plural = dig(spec, "names", "kind"), dig(spec, "names", "plural")
    return [Resource(f"{spec['group']}/{served[0]}", kind, plural, spec["scope"] == "Namespaced")]
