"""Creates, changes and deletes objects on the sandbox, as their owners would."""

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
"""The status of a pod that the kubelet has evicted."""

_FIELD_MANAGER = "sandbox"
_PARALLEL_REQUESTS = 8


class Admin:
    """A client with every right on one sandbox cluster, which writes past Deadhead's guard.

    Each `ControlPlane` makes one. Tests, benchmarks and the demo's scenes set the cluster up with it, and check it.
    """

    def __init__(self, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig
        self.transport = Transport("sandbox", Credentials(kubeconfig, None))
        self.cluster = Cluster(self.transport)

    def resource_of(self, obj: Obj) -> Resource:
        """Find the resource that serves an object's apiVersion and kind."""
        return self.cluster.resource(obj["apiVersion"], obj["kind"])

    def create(self, manifest: Obj) -> Obj:
        """Create an object, and return it as the server has stored it."""
        # The server's warnings are dropped. They would be about our own sample objects, and only clutter the output.
        with collect_warnings():
            return writes.create(self.cluster, self.resource_of(manifest), manifest, _FIELD_MANAGER)

    def get(self, obj: Obj) -> Obj | None:
        """Read the object that has the name of `obj` now, whatever its UID. Return None if there is none."""
        metadata = obj["metadata"]
        return self.cluster.get(self.resource_of(obj), metadata.get("namespace"), metadata["name"])

    def names(self, resource: Resource, namespace: str | None = None) -> list[str]:
        """List the names of a resource's objects, in sorted order."""
        return sorted(obj["metadata"]["name"] for obj in self.cluster.list(resource, namespace, metadata_only=True))

    def patch(self, obj: Obj, changes: Obj, subresource: str = "") -> Obj:
        """Apply a JSON merge patch, in which None removes a field. Return the changed object."""
        path = self.resource_of(obj).path_of(obj)
        if subresource:
            path += f"/{subresource}"
        # Without a field manager, the server would go by the user agent, and record the change as Deadhead's own.
        query = {"fieldManager": "sandbox-patch"}
        return self.transport.request("PATCH", path, query, changes, content_type="application/merge-patch+json")

    def annotate(self, obj: Obj, annotations: dict[str, str | None]) -> Obj:
        """Set annotations, and remove those whose value is None."""
        return self.patch(obj, {"metadata": {"annotations": annotations}})

    def set_status(self, obj: Obj, status: Obj) -> Obj:
        """Merge fields into the object's status, as its controller would."""
        return self.patch(obj, {"status": status}, "status")

    def delete(self, obj: Obj, **options: object) -> Obj:
        """Delete an object. `options` are fields of DeleteOptions, such as `gracePeriodSeconds`."""
        return self.transport.request("DELETE", self.resource_of(obj).path_of(obj), body=options)

    def namespace(self, name: str, **metadata: object) -> str:
        """Create a namespace unless it exists, and return its name."""
        with suppress(Conflict):
            writes.create(self.cluster, NAMESPACE, {"metadata": {"name": name, **metadata}}, _FIELD_MANAGER)
        return name

    def pod(self, namespace: str, name: str, status: Obj | None = None, node: str = "", **metadata: object) -> Obj:
        """Create a pod, and give it a status.

        If the pod is on a `node` and has not finished, it stays Terminating once deleted, because no kubelet ends it.
        """
        spec = {"containers": [{"name": "app", "image": "app"}], "nodeName": node}
        manifest = {"metadata": {"namespace": namespace, "name": name, **metadata}, "spec": spec}
        pod = writes.create(self.cluster, POD, manifest, _FIELD_MANAGER)
        return self.set_status(pod, status) if status else pod

    @contextmanager
    def api_that_is_down(self, group: str) -> Iterator[None]:
        """Make an API group unavailable for the length of the block.

        The group is registered as an aggregated API whose Service does not exist, so the API server dials nothing.
        """
        spec: Obj = {"group": group, "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100}
        spec["service"] = {"namespace": "default", "name": "absent"}

        def is_down() -> bool:
            return f"{group}/v1beta1" in self.cluster.discovery(fresh=True).broken

        api_service = self.create(manifest(API_SERVICE, None, f"v1beta1.{group}", spec))
        try:
            wait_for(is_down, f"the outage of {group} to show")
            yield
        finally:
            self.delete(api_service)
            wait_for(lambda: not is_down(), f"the outage of {group} to end")

    def define(self, resource: Resource) -> None:
        """Install a small CRD that accepts any content and has a status subresource."""
        group, version = resource.api_version.split("/")
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
        spec = {
            "group": group,
            "names": {"kind": resource.kind, "plural": resource.plural},
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "versions": [served],
        }
        metadata = {"name": str(resource)}
        self.install({"apiVersion": CRD.api_version, "kind": CRD.kind, "metadata": metadata, "spec": spec})

    def install(self, definition: Obj) -> None:
        """Create a CRD unless it exists, and wait until its kind is served."""
        with suppress(Conflict):
            writes.create(self.cluster, CRD, definition, _FIELD_MANAGER)

        spec = definition["spec"]
        storage_version = next(version["name"] for version in spec["versions"] if version["storage"])

        def is_served() -> bool:
            """Tell whether discovery has the kind, and whether a list of the kind succeeds."""
            with suppress(DeadheadError):
                resource = self.cluster.resource(f"{spec['group']}/{storage_version}", spec["names"]["kind"])
                return bool(self.cluster.version(resource))
            return False

        wait_for(is_served, f"{definition['metadata']['name']} to be served")


def in_parallel(work: Callable[[T], Obj], items: Iterable[T]) -> list[Obj]:
    """Call `work` for each item on a few threads, to plant many objects quickly. Keep the order of the items."""
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        return list(pool.map(work, items))


def manifest(resource: Resource, namespace: str | None, name: str, spec: Obj, **metadata: object) -> Obj:
    """Build a manifest, without creating the object. `metadata` holds further fields, such as `labels`."""
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"namespace": namespace, "name": name, **metadata},
        "spec": spec,
    }
