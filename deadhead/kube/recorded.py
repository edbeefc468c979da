"""Lists everything in a cluster once, and then answers reads from memory.

`deadhead scan` asks about the same objects many times. `RecordedCluster` lets it use the code that a worker uses on a
live cluster, at the cost of one list for each resource.

Unknown is not empty here either. If a list failed, any read that it might have answered raises that list's error.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from itertools import count
from typing import Any

from deadhead.base.errors import DeadheadError, Permanent
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.helm.reading import get_release, list_releases
from deadhead.kube.helm.releases import holds_releases
from deadhead.kube.objects import SECRET, Obj, Resource
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.kube.schemas import Schema
from deadhead.kube.server_warnings import collect_warnings
from deadhead.kube.unparsed import Unparsed

CONCURRENT_LISTS = 4

_ObjectsByNamespace = defaultdict[str | None, dict[str, Unparsed]]
"""The objects of one resource, by namespace and then by name. Cluster-scoped objects are under None."""


class RecordedCluster(Cluster):
    """A `Cluster` that reads from a recording. The scan makes one for each cluster.

    It has no transport, so only the methods below work, and those of `Cluster` that are built on them.

    Of a secret it keeps only the metadata and the type. `unparsed` alone gives the values, by listing them anew.
    """

    is_live = False

    def __init__(
        self,
        live: Cluster,
        fallback: str,
        is_secret: Callable[[Resource], bool],
        progress: Callable[[int, int], None] = lambda *_: None,
    ) -> None:
        """Begin to list every stored resource of `live`, in the background. A read waits for the list that it needs.

        A resource that the account may not list across the cluster is listed in the namespace `fallback` instead.
        `progress` is called with the number of resources that are done, and their total.
        """
        self.name = live.name
        self._live = live
        self._fallback_namespace = fallback
        self._is_secret = is_secret
        self._discovery = live.discovery(fresh=True)
        self.contact = live.contact
        self._failures: dict[str, DeadheadError] = {}
        self._objects = defaultdict[str, _ObjectsByNamespace](lambda: defaultdict(dict))
        # These are the names of the resources that were listed in the fallback namespace.
        self._listed_in_fallback: set[str] = set()

        resources = self._discovery.stored()
        done = count(1)
        self._pool = ThreadPoolExecutor(CONCURRENT_LISTS)
        self._lists = {str(resource): self._pool.submit(self._record, resource) for resource in resources}
        for listing in self._lists.values():
            listing.add_done_callback(lambda _: progress(next(done), len(resources)))
        self._pool.shutdown(wait=False)

    def stop(self) -> None:
        """Free the recording. Drop the lists that have not begun, so that an interrupted command need not wait."""
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._objects.clear()

    @cached_property
    def failures(self) -> dict[str, DeadheadError]:
        """The error of each resource that could not be listed across the cluster, by the resource's name."""
        for listing in self._lists.values():
            listing.result()
        return {name: self._failures[name] for name in self._lists if name in self._failures}

    @property
    def live(self) -> Cluster:
        return self._live

    def cap_at_server_time(self, now: float) -> float:
        return self._live.cap_at_server_time(now)

    def discovery(self, *, fresh: bool = False) -> Discovery:
        return self._discovery

    def schema(self, resource: Resource) -> Schema | None:
        return self._live.schema(resource)

    def get(self, resource: Resource, namespace: str | None, name: str, *, metadata_only: bool = False) -> Obj | None:
        if holds_releases(resource):
            return get_release(self, namespace, name, metadata_only=metadata_only)
        by_name = self._listed(resource).get(namespace if resource.namespaced else None, {})
        entry = by_name.get(name)
        if not entry:
            self._raise_if_incomplete(resource, namespace)
            return None
        return entry.outline if metadata_only else entry.parsed()

    find = get

    def list(
        self, resource: Resource, namespace: str | None = None, *, metadata_only: bool = False, **_: Any
    ) -> Iterator[Obj]:
        """Yield the recorded objects. All other options of `Cluster.list` are ignored, selectors included."""
        if holds_releases(resource):
            yield from list_releases(self, namespace, metadata_only=metadata_only)
            return
        for entry in self._recorded_objects(resource, namespace):
            yield entry.outline if metadata_only else entry.parsed()

    def unparsed(self, resource: Resource, namespace: str | None = None) -> Iterator[Unparsed]:
        if not self._is_secret(resource):
            yield from self._recorded_objects(resource, namespace)
            return
        self._listed(resource)
        default_namespace = self._fallback_namespace if str(resource) in self._listed_in_fallback else None
        yield from self._live.unparsed(resource, namespace or default_namespace)
        self._raise_if_incomplete(resource, namespace)

    def _listed(self, resource: Resource) -> _ObjectsByNamespace:
        """Wait until a resource has been listed, and return its objects."""
        name = str(resource)
        if listing := self._lists.get(name):
            listing.result()
        return self._objects[name]

    def _recorded_objects(self, resource: Resource, namespace: str | None) -> Iterator[Unparsed]:
        """Yield what was recorded, and then raise the list's error if that may not be all."""
        by_namespace = self._listed(resource)
        if namespace and resource.namespaced:
            yield from by_namespace.get(namespace, {}).values()
        else:
            for by_name in by_namespace.values():
                yield from by_name.values()
        self._raise_if_incomplete(resource, namespace)

    def _raise_if_incomplete(self, resource: Resource, namespace: str | None) -> None:
        name = str(resource)
        is_covered_by_fallback = name in self._listed_in_fallback and namespace == self._fallback_namespace
        if name in self._failures and not is_covered_by_fallback:
            raise self._failures[name]

    def _record(self, resource: Resource) -> None:
        """List a resource across the cluster, or in the fallback namespace if that is forbidden."""
        try:
            self._list_and_keep(resource, namespace=None)
        except DeadheadError as error:
            self._failures[str(resource)] = error
            if error.status == 403 and resource.namespaced:
                with suppress(DeadheadError):  # The first error is the one to report.
                    self._list_and_keep(resource, self._fallback_namespace)
                    self._listed_in_fallback.add(str(resource))
        # A viewer's client takes the Secrets for absent, which would make whatever only they use look like waste.
        if str(resource) == str(SECRET) and self._live.has_hidden_secrets:
            self._failures[str(resource)] = Permanent("a shoot's viewer may not list Secrets", HTTPStatus.FORBIDDEN)

    def _list_and_keep(self, resource: Resource, namespace: str | None) -> None:
        by_namespace = self._objects[str(resource)]
        # The server's warnings are dropped. Someone who lists every resource need not hear that some are deprecated.
        with collect_warnings():
            for entry in self._live.unparsed(resource, namespace):
                metadata = entry.outline["metadata"]
                # This large annotation need not be kept twice, and the entry's text has it. For a secret it would also
                # hold the values.
                (metadata.get("annotations") or {}).pop(LAST_APPLIED, None)
                kept = _without_values(entry) if self._is_secret(resource) else entry
                by_namespace[metadata.get("namespace")][metadata["name"]] = kept


def _without_values(secret: Unparsed) -> Unparsed:
    return Unparsed.of(secret.outline | {"type": secret.parsed().get("type")})
