"""Plants and changes objects on the sandbox, as their owners would."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from deadhead.base.errors import Conflict, DeadheadError
from deadhead.base.processes import wait_for
from deadhead.kube import writes
from deadhead.kube.cluster import Cluster
from deadhead.kube.credentials import Credentials
from deadhead.kube.objects import API_SERVICE, CRD, NAMESPACE, POD, Obj, Resource
from deadhead.kube.server_warnings import collect_warnings
from deadhead.kube.transport import Transport

T = TypeVar("T")

EVICTED = {"phase": "Failed", "reason": "Evicted"}


class Admin:
    def __init__(self, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig
        self.transport = Transport("sandbox", Credentials(kubeconfig, None))
        self.cluster = Cluster(self.transport)

    def resource_of(self, obj: Obj) -> Resource:
        return self.cluster.resource(obj["apiVersion"], obj["kind"])

    def create(self, manifest: Obj) -> Obj:
        with collect_warnings():  # They would be about the sandbox's props.
            return writes.create(self.cluster, self.resource_of(manifest), manifest, "sandbox")

    def get(self, obj: Obj) -> Obj | None:
        """Whatever has the name of `obj` now."""
        return self.cluster.get(self.resource_of(obj), obj["metadata"].get("namespace"), obj["metadata"]["name"])

    def names(self, resource: Resource, namespace: str | None = None) -> list[str]:
        return sorted(obj["metadata"]["name"] for obj in self.cluster.list(resource, namespace, metadata_only=True))

    def patch(self, obj: Obj, changes: Obj, subresource: str = "") -> Obj:
        path = self.resource_of(obj).path_of(obj) + (f"/{subresource}" if subresource else "")
        # Without a manager, the server would go by the user agent, and record the change as Deadhead's own.
        query = {"fieldManager": "sandbox-patch"}
        return self.transport.request("PATCH", path, query, changes, content_type="application/merge-patch+json")

    def annotate(self, obj: Obj, annotations: dict[str, str | None]) -> Obj:
        return self.patch(obj, {"metadata": {"annotations": annotations}})

    def set_status(self, obj: Obj, status: Obj) -> Obj:
        return self.patch(obj, {"status": status}, "status")

    def delete(self, obj: Obj, **options: object) -> Obj:
        return self.transport.request("DELETE", self.resource_of(obj).path_of(obj), body=options)

    def namespace(self, name: str, **metadata: object) -> str:
        with suppress(Conflict):
            writes.create(self.cluster, NAMESPACE, {"metadata": {"name": name, **metadata}}, "sandbox")
        return name

    def pod(self, namespace: str, name: str, status: Obj | None = None, node: str = "", **metadata: object) -> Obj:
        """With a `node`, a deleted pod that has not finished stays Terminating, as no kubelet ends it."""
        spec = {"containers": [{"name": "app", "image": "app"}], "nodeName": node}
        manifest = {"metadata": {"namespace": namespace, "name": name, **metadata}, "spec": spec}
        pod = writes.create(self.cluster, POD, manifest, "sandbox")
        return self.set_status(pod, status) if status else pod

    @contextmanager
    def api_that_is_down(self, group: str) -> Iterator[None]:
        """Register an aggregated API whose Service does not exist, so that the API server dials nothing."""
        spec: Obj = {"group": group, "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100}
        spec["service"] = {"namespace": "default", "name": "absent"}

        def is_down() -> bool:
            return f"{group}/v1beta1" in self.cluster.discovery(fresh=True).broken

        service = self.create(manifest(API_SERVICE, None, f"v1beta1.{group}", spec))
        try:
            wait_for(is_down, f"the outage of {group} to show")
            yield
        finally:
            self.delete(service)
            wait_for(lambda: not is_down(), f"the outage of {group} to end")

    def define(self, resource: Resource) -> None:
        """Installs a small CRD that accepts any content and has a status subresource."""
        group, version = resource.api_version.split("/")
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
        spec = {
            "group": group,
            "names": {"kind": resource.kind, "plural": resource.plural},
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "versions": [served],
        }
        self.install(
            {"apiVersion": CRD.api_version, "kind": CRD.kind, "metadata": {"name": str(resource)}, "spec": spec}
        )

    def install(self, definition: Obj) -> None:
        """Creates a CRD, unless it exists, and waits until it is served."""
        with suppress(Conflict):
            writes.create(self.cluster, CRD, definition, "sandbox")
        spec = definition["spec"]
        version = next(each["name"] for each in spec["versions"] if each["storage"])

        def served() -> str | None:
            with suppress(DeadheadError):
                return self.cluster.version(self.cluster.resource(f"{spec['group']}/{version}", spec["names"]["kind"]))
            return None

        wait_for(served, f"{definition['metadata']['name']} to be served")


def in_parallel(work: Callable[[T], Obj], items: Iterable[T]) -> list[Obj]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, items))


def manifest(resource: Resource, namespace: str | None, name: str, spec: Obj, **metadata: object) -> Obj:
    head = {"apiVersion": resource.api_version, "kind": resource.kind}
    return head | {"metadata": {"namespace": namespace, "name": name, **metadata}, "spec": spec}
