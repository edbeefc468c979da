"""Answers any number of queries on one cluster with a bounded number of requests for each kind and namespace."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import islice

from deadhead.base.errors import DeadheadError, NotServed, Transient
from deadhead.features.kubevela.queries import ANY, Query, Request, requests_for
from deadhead.features.kubevela.rules import Child
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, cache_key, labels, type_of
from deadhead.kube.queries import PAGE_SIZE
from deadhead.kube.server_warnings import collect_warnings

LISTS_AT_ONCE = 8
MAX_NARROW_QUERIES = 8

Answer = list[Obj] | DeadheadError
Place = tuple[Resource, str | None]


class _Index:
    """Objects of one kind by name, by owner and by label."""

    def __init__(self, objects: Iterable[Obj]) -> None:
        unique = {cache_key(obj): obj for obj in objects}.values()
        self._objects = sorted(unique, key=lambda obj: (obj["metadata"]["name"], obj["metadata"].get("namespace", "")))

    def find(self, query: Query) -> list[Obj]:
        if query.name:
            return self._by_name.get(query.name, [])
        if query.owner:
            candidates = self._by_owner.get(query.owner, [])
        else:  # Flux's labels, of which the first is the parent's name.
            first = query.selector.requirements[0]
            candidates = self._by_label.get(f"{first.key}={first.values[0]}", [])
        return [obj for obj in candidates if query.selector.matches(labels(obj))]

    @cached_property
    def _by_name(self) -> dict[str, list[Obj]]:
        return self._grouped(lambda obj: [obj["metadata"]["name"]])

    @cached_property
    def _by_owner(self) -> dict[str, list[Obj]]:
        return self._grouped(lambda obj: {owner["uid"] for owner in obj["metadata"].get("ownerReferences") or ()})

    @cached_property
    def _by_label(self) -> dict[str, list[Obj]]:
        return self._grouped(lambda obj: map("=".join, labels(obj).items()))

    def _grouped(self, keys_of: Callable[[Obj], Iterable[str]]) -> dict[str, list[Obj]]:
        groups: dict[str, list[Obj]] = {}
        for obj in self._objects:
            for key in keys_of(obj):
                groups.setdefault(key, []).append(obj)
        return groups


class Reader:
    """Lasts for one listing. Raises at once if the cluster cannot say what it serves."""

    def __init__(self, cluster: Cluster, rows: list[Obj], needs_body: Callable[[Resource], bool]) -> None:
        self._cluster, self._needs_body = cluster, needs_body
        self._whole: dict[Place, _Index] = {}
        self.discovery = cluster.discovery()
        served = {(each.api_version, each.kind) for each in self.discovery.resources}
        if self.discovery.broken or any((row["apiVersion"], row["kind"]) not in served for row in rows):
            self.discovery = cluster.discovery(fresh=True)  # Bad news must not come from a cache.

    def query_of(self, row: Obj) -> Query:
        """The object that a row names, in another version if the row's is no longer served."""
        try:
            resource = self.discovery.find(row["apiVersion"], row["kind"])
        except NotServed:
            others = [each for each in self.discovery.resources if (each.group, each.kind) == type_of(row)]
            if not others:
                raise
            resource = others[0]
        return Query(resource, row.get("namespace", "") if resource.namespaced else None, name=row["name"])

    def resource_of(self, child: Child) -> Resource | None:
        """None if the cluster has no such kind."""
        for api_version in filter(None, (child.api_version, child.older_version)):
            with suppress(NotServed):
                return self.discovery.find(api_version, child.kind)
        return None

    def read(self, queries: Iterable[Query]) -> dict[Query, Answer]:
        places: dict[Place, list[Query]] = {}
        for query in queries:
            places.setdefault((query.resource, query.namespace), []).append(query)
        with ThreadPoolExecutor(LISTS_AT_ONCE) as pool:
            answers = pool.map(self._answer, places, places.values())
            return {query: answer for each in answers for query, answer in each.items()}

    def _answer(self, place: Place, queries: list[Query]) -> dict[Query, Answer]:
        try:
            with collect_warnings():  # That Endpoints are deprecated is no news to one who asked for a tree.
                index = self._whole.get(place) or self._fetch(place, requests_for(queries))
            return {query: index.find(query) for query in queries}
        except DeadheadError as error:
            return dict.fromkeys(queries, error)
        except (KeyError, TypeError, AttributeError):
            return dict.fromkeys(queries, Transient(f"cluster {self._cluster.name} sent a malformed {place[0].kind}"))

    def _fetch(self, place: Place, requests: list[Request]) -> _Index:
        if ANY in requests or len(requests) > MAX_NARROW_QUERIES:
            return self._whole.setdefault(place, _Index(self._ask(place, ANY)))
        if len(requests) > 1:
            # One page answers them all, unless the namespace is crowded.
            page = list(islice(self._ask(place, ANY), PAGE_SIZE))
            if len(page) < PAGE_SIZE:
                return self._whole.setdefault(place, _Index(page))
        return _Index(obj for request in requests for obj in self._ask(place, request))

    def _ask(self, place: Place, request: Request) -> Iterator[Obj]:
        resource, namespace = place
        brief = not self._needs_body(resource)
        if isinstance(request, str):
            return filter(None, [self._cluster.get(resource, namespace, request, metadata_only=brief)])
        # Outside its cache, a server decodes every object of the namespace to apply a selector.
        selector = str(request) or None
        return self._cluster.list(resource, namespace, selector=selector, metadata_only=brief, cached=bool(selector))
