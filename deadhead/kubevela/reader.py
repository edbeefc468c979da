"""Answers any number of wants on one cluster with a bounded number of requests for each kind and namespace."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import islice

from deadhead.errors import DeadheadError, NotServed, Transient
from deadhead.kube.cluster import PAGE_SIZE, Cluster
from deadhead.kube.objects import Obj, Resource, labels
from deadhead.kubevela.entries import type_of
from deadhead.kubevela.rules import Child
from deadhead.kubevela.wants import ANY, Query, Want, queries_for

LISTS_AT_ONCE = 8
MAX_NARROW_QUERIES = 8

Answer = list[Obj] | DeadheadError
Scope = tuple[Resource, str | None]


def identity(obj: Obj) -> str:
    metadata = obj["metadata"]
    return str(metadata.get("uid") or (*type_of(obj), metadata.get("namespace"), metadata["name"]))


class _Index:
    """Objects of one kind by name, by owner and by label."""

    def __init__(self, objects: Iterable[Obj]) -> None:
        unique = {identity(obj): obj for obj in objects}.values()
        self._objects = sorted(unique, key=lambda obj: (obj["metadata"]["name"], obj["metadata"].get("namespace", "")))

    def find(self, want: Want) -> list[Obj]:
        if want.name:
            return self._by_name.get(want.name, [])
        if want.owner:
            candidates = self._by_owner.get(want.owner, [])
        else:  # Flux's labels, of which the first is the parent's name.
            first = want.selector.requirements[0]
            candidates = self._by_label.get(f"{first.key}={first.values[0]}", [])
        return [obj for obj in candidates if want.selector.matches(labels(obj))]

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
        self._whole: dict[Scope, _Index] = {}
        self.discovery = cluster.discovery()
        served = {(each.api_version, each.kind) for each in self.discovery.resources}
        if self.discovery.broken or any((row["apiVersion"], row["kind"]) not in served for row in rows):
            self.discovery = cluster.discovery(fresh=True)  # Bad news must not come from a cache.

    def want_of(self, row: Obj) -> Want:
        """The object that a row names, in another version if the row's is no longer served."""
        try:
            resource = self.discovery.find(row["apiVersion"], row["kind"])
        except NotServed:
            others = [each for each in self.discovery.resources if (each.group, each.kind) == type_of(row)]
            if not others:
                raise
            resource = others[0]
        return Want(resource, row.get("namespace", "") if resource.namespaced else None, name=row["name"])

    def resource_of(self, child: Child) -> Resource | None:
        """None if the cluster has no such kind."""
        for api_version in filter(None, (child.api_version, child.older_version)):
            with suppress(NotServed):
                return self.discovery.find(api_version, child.kind)
        return None

    def read(self, wants: Iterable[Want]) -> dict[Want, Answer]:
        scopes: dict[Scope, list[Want]] = {}
        for want in wants:
            scopes.setdefault((want.resource, want.namespace), []).append(want)
        with ThreadPoolExecutor(LISTS_AT_ONCE) as pool:
            answers = pool.map(self._answer, scopes, scopes.values())
            return {want: answer for each in answers for want, answer in each.items()}

    def _answer(self, scope: Scope, wants: list[Want]) -> dict[Want, Answer]:
        try:
            index = self._whole.get(scope) or self._fetch(scope, queries_for(wants))
            return {want: index.find(want) for want in wants}
        except DeadheadError as error:
            return dict.fromkeys(wants, error)
        except (KeyError, TypeError, AttributeError):
            return dict.fromkeys(wants, Transient(f"cluster {self._cluster.name} sent a malformed {scope[0].kind}"))

    def _fetch(self, scope: Scope, queries: list[Query]) -> _Index:
        if ANY in queries or len(queries) > MAX_NARROW_QUERIES:
            return self._whole.setdefault(scope, _Index(self._ask(scope, ANY)))
        if len(queries) > 1:
            # One page answers them all, unless the namespace is crowded.
            page = list(islice(self._ask(scope, ANY), PAGE_SIZE))
            if len(page) < PAGE_SIZE:
                return self._whole.setdefault(scope, _Index(page))
        return _Index(obj for query in queries for obj in self._ask(scope, query))

    def _ask(self, scope: Scope, query: Query) -> Iterator[Obj]:
        resource, namespace = scope
        brief = not self._needs_body(resource)
        if isinstance(query, str):
            return filter(None, [self._cluster.get(resource, namespace, query, metadata_only=brief)])
        # Outside its cache, a server decodes every object of the namespace to apply a selector.
        selector = str(query) or None
        return self._cluster.list(resource, namespace, selector=selector, metadata_only=brief, cached=bool(selector))
