"""Answers any number of queries on one cluster with a bounded number of requests for each kind and namespace.

The queries are grouped by collection, which is one kind in one namespace. For each collection, the reader fetches a
superset of what the queries want, indexes that in memory, and answers each query from the index.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from deadhead.base.errors import DeadheadError, NotServed, Transient
from deadhead.features.kubevela.queries import ANY, Query, Request, requests_for
from deadhead.features.kubevela.rules import ChildRule
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, cache_key, labels, type_of
from deadhead.kube.queries import PAGE_SIZE
from deadhead.kube.server_warnings import collect_warnings

LISTS_AT_ONCE = 8
"""How many collections of one cluster are read in parallel."""
MAX_NARROW_QUERIES = 8
"""The most requests by name or selector for one collection. If more would be needed, the whole collection is listed."""

QueryResult = list[Obj] | DeadheadError
"""The objects that match a query, or why they could not be read."""


class _Collection(NamedTuple):
    resource: Resource
    namespace: str | None


class _Index:
    """Objects of one kind by name, by owning object and by label. Each of those maps is built when first needed."""

    def __init__(self, objects: Iterable[Obj]) -> None:
        unique = {cache_key(obj): obj for obj in objects}.values()
        self._objects = sorted(unique, key=lambda obj: (obj["metadata"]["name"], obj["metadata"].get("namespace", "")))

    def find(self, query: Query) -> list[Obj]:
        if query.name:
            return self._by_name.get(query.name, [])
        if query.owner:
            candidates = self._by_owner.get(query.owner, [])
        else:
            # Only Flux's children are found by labels alone, and the first of those labels holds the parent's name.
            name_label = query.selector.requirements[0]
            candidates = self._by_label.get(f"{name_label.key}={name_label.values[0]}", [])
        return [obj for obj in candidates if query.selector.matches(labels(obj))]

    @cached_property
    def _by_name(self) -> dict[str, list[Obj]]:
        return self._group_by(lambda obj: [obj["metadata"]["name"]])

    @cached_property
    def _by_owner(self) -> dict[str, list[Obj]]:
        return self._group_by(lambda obj: {owner["uid"] for owner in obj["metadata"].get("ownerReferences") or ()})

    @cached_property
    def _by_label(self) -> dict[str, list[Obj]]:
        """The objects under each of their labels, which are written as `key=value`."""
        return self._group_by(lambda obj: map("=".join, labels(obj).items()))

    def _group_by(self, keys_of: Callable[[Obj], Iterable[str]]) -> dict[str, list[Obj]]:
        groups: dict[str, list[Obj]] = {}
        for obj in self._objects:
            for key in keys_of(obj):
                groups.setdefault(key, []).append(obj)
        return groups


class Reader:
    """Reads from one cluster for one listing. Each `Graph` makes its own, so nothing is cached between listings."""

    def __init__(self, cluster: Cluster, rows: list[Obj], needs_body: Callable[[Resource], bool]) -> None:
        """Find out which kinds the cluster serves. Raise an error at once if the cluster cannot say."""
        self._cluster = cluster
        self._needs_body = needs_body
        # A collection that has been listed whole also answers the queries of later rounds.
        self._listed_whole: dict[_Collection, _Index] = {}

        self.discovery = cluster.discovery()
        served = {(resource.api_version, resource.kind) for resource in self.discovery.resources}
        if self.discovery.broken or any((row["apiVersion"], row["kind"]) not in served for row in rows):
            # The cached discovery may be out of date, and must not be the reason for reporting an error.
            self.discovery = cluster.discovery(fresh=True)

    def query_of(self, row: Obj) -> Query:
        """Make the query for the object that a row names, in another API version if the row's is no longer served."""
        try:
            resource = self.discovery.find(row["apiVersion"], row["kind"])
        except NotServed:
            other_versions = [other for other in self.discovery.resources if (other.group, other.kind) == type_of(row)]
            if not other_versions:
                raise
            resource = other_versions[0]
        namespace = row.get("namespace", "") if resource.namespaced else None
        return Query(resource, namespace, name=row["name"])

    def resource_of(self, rule: ChildRule) -> Resource | None:
        """Return the resource of a rule's children, or None if the cluster has no such kind."""
        for api_version in filter(None, (rule.api_version, rule.older_version)):
            with suppress(NotServed):
                return self.discovery.find(api_version, rule.kind)
        return None

    def read(self, queries: Iterable[Query]) -> dict[Query, QueryResult]:
        """Answer the queries. A collection that cannot be read gives its error to each of its queries."""
        by_collection: dict[_Collection, list[Query]] = {}
        for query in queries:
            by_collection.setdefault(_Collection(query.resource, query.namespace), []).append(query)
        results: dict[Query, QueryResult] = {}
        with ThreadPoolExecutor(LISTS_AT_ONCE) as pool:
            for collection_results in pool.map(self._read_collection, by_collection.keys(), by_collection.values()):
                results |= collection_results
        return results

    def _read_collection(self, collection: _Collection, queries: list[Query]) -> dict[Query, QueryResult]:
        try:
            # The server's warnings are dropped. That Endpoints are deprecated is no news to one who asks for a tree.
            with collect_warnings():
                index = self._listed_whole.get(collection) or self._fetch(collection, requests_for(queries))
            return {query: index.find(query) for query in queries}
        except DeadheadError as error:
            return dict.fromkeys(queries, error)
        except (KeyError, TypeError, AttributeError):
            malformed = Transient(f"cluster {self._cluster.name} sent a malformed {collection.resource.kind}")
            return dict.fromkeys(queries, malformed)

    def _fetch(self, collection: _Collection, requests: list[Request]) -> _Index:
        """Fetch at least the objects that the requests ask for, in as few round trips as is cheap."""
        if ANY in requests or len(requests) > MAX_NARROW_QUERIES:
            return self._listed_whole.setdefault(collection, _Index(self._send(collection, ANY)))
        if len(requests) > 1:
            # One unfiltered page answers them all, unless the namespace is crowded.
            page = list(islice(self._send(collection, ANY), PAGE_SIZE))
            if len(page) < PAGE_SIZE:
                return self._listed_whole.setdefault(collection, _Index(page))
        return _Index(obj for request in requests for obj in self._send(collection, request))

    def _send(self, collection: _Collection, request: Request) -> Iterator[Obj]:
        resource, namespace = collection
        metadata_only = not self._needs_body(resource)
        if isinstance(request, str):
            obj = self._cluster.get(resource, namespace, request, metadata_only=metadata_only)
            return iter([obj] if obj else [])
        # A list by selector is served from the API server's cache. Outside that cache, the server would decode every
        # object of the namespace to apply the selector.
        selector = str(request) or None
        return self._cluster.list(
            resource, namespace, selector=selector, metadata_only=metadata_only, cached=bool(selector)
        )
