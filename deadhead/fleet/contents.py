"""What a Namespace or a CRD holds. Unlike its dependents, that must be known in full before it may go."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from deadhead.base.errors import NotServed, Permanent, Transient
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import CRD, Obj, Resource, describe, dig, type_of
from deadhead.kube.server_warnings import collect_warnings

_IN_EVERY_NAMESPACE = {("", "ServiceAccount", "default"), ("", "ConfigMap", "kube-root-ca.crt")}


def contents(cluster: Cluster, holder: Obj, whole: Callable[[Resource], bool] = lambda _: False) -> list[Obj]:
    """All that would go with a Namespace or CRD, as metadata unless `whole`. Fails unless the answer is complete."""
    if not has_contents(holder):
        return []
    name = holder["metadata"]["name"]
    if holder["kind"] == "Namespace":
        discovery = cluster.discovery(fresh=True)
        if discovery.broken:
            raise Transient(f"cannot tell what namespace {name} holds: {'; '.join(discovery.broken.values())}")
        places = [(each, name) for each in discovery.deletable() if each.namespaced]
    else:
        places = [(each, None) for each in _served_by(cluster.get(CRD, None, name))]

    def read(place: tuple[Resource, str | None]) -> list[Obj]:
        try:
            with collect_warnings():  # That a kind is deprecated is no news to one who lists them all.
                return list(cluster.list(*place, metadata_only=not whole(place[0])))
        except NotServed as error:
            raise Transient(f"cannot tell what {describe(holder)} holds: {error}") from None
        except Permanent as error:
            raise Permanent(f"cannot tell what {describe(holder)} holds: {error}", error.status) from None

    with ThreadPoolExecutor(8) as pool:
        return [obj for found in pool.map(read, places) for obj in found]


def has_contents(obj: Obj) -> bool:
    return type_of(obj) in (("", "Namespace"), (CRD.group, CRD.kind))


def _served_by(definition: Obj | None) -> list[Resource]:
    if definition is None:
        return []
    spec = definition["spec"]
    served = [version["name"] for version in spec["versions"] if version.get("served")]
    if not served:
        raise Permanent(f"cannot tell what {describe(definition)} holds: it serves no version")
    kind, plural = dig(spec, "names", "kind"), dig(spec, "names", "plural")
    return [Resource(f"{spec['group']}/{served[0]}", kind, plural, spec["scope"] == "Namespaced")]


def comes_with_a_namespace(obj: Obj) -> bool:
    return (*type_of(obj), obj["metadata"]["name"]) in _IN_EVERY_NAMESPACE
