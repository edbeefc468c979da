"""Reads, on one cluster, the roots and everything beneath them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from deadhead.base.errors import DeadheadError, NotServed
from deadhead.features.kubevela.entries import Filter
from deadhead.features.kubevela.health import check_for, has_health
from deadhead.features.kubevela.queries import Query, children_query
from deadhead.features.kubevela.reader import Answer, Reader
from deadhead.features.kubevela.rules import Child, GroupKind, Link, Rules, types_beneath
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, cache_key, describe, group_of, type_of
from deadhead.schema.policy.applications import HealthCheck


@dataclass(frozen=True)
class Plan:
    """What is worth reading."""

    rules: Rules
    max_depth: int
    only: Filter
    whole_objects: bool = False
    checks: Sequence[HealthCheck] = ()

    def leads_to_match(self, kind: GroupKind) -> bool:
        """Whether an object of this kind, or anything beneath it, could pass the filter."""
        only, group = self.only, group_of(self.only.api_version)
        return any(
            only.kind in ("", each[1]) and (not only.api_version or group == each[0])
            for each in (kind, *types_beneath(self.rules, kind))
        )

    def needs_body(self, resource: Resource) -> bool:
        """For all other kinds, Secrets among them, metadata is all that is asked for."""
        kind = resource.group, resource.kind
        links = {child.link for child in self.rules.get(kind, ())}
        judged = has_health(*kind) or bool(check_for(kind, self.checks))
        return self.whole_objects or judged or not links.isdisjoint((Link.SELECTOR, Link.JOB_TEMPLATE))


@dataclass
class _Parent:
    depth: int
    queries: list[Query] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class Graph:
    """Raises if the cluster cannot be reached at all. Any later failure stays with the objects that it concerns."""

    def __init__(self, name: str, cluster: Cluster, rows: list[Obj], plan: Plan) -> None:
        self._name, self._plan, self.checks = name, plan, plan.checks
        self._reader = Reader(cluster, rows, plan.needs_body)
        self.unavailable = list(self._reader.discovery.broken.values())
        self._rules = {
            kind: [child for child in children if plan.leads_to_match(child.type)]
            for kind, children in plan.rules.items()
        }
        self._resources: dict[Child, Resource | None] = {}
        self._parents: dict[str, _Parent] = {}
        self._answers: dict[Query, Answer] = {}
        self._pending: dict[Query, int] = {}
        """Each with the depth of the objects that it will find."""
        roots = [self._root_query(row) for row in rows]
        while self._pending:
            self._read_next()
        self.roots = [self._answers[root] if isinstance(root, Query) else root for root in roots]

    def children(self, obj: Obj) -> list[Obj]:
        parent = self._parents.get(cache_key(obj))
        answers = [self._answers[query] for query in parent.queries] if parent else []
        return [child for answer in answers if isinstance(answer, list) for child in answer]

    def errors_beneath(self, obj: Obj) -> list[str]:
        """Why some of its children are unknown."""
        parent = self._parents[cache_key(obj)]
        return parent.errors + [
            f"cannot list {query.resource} in {query.namespace or 'all namespaces'} on cluster {self._name}: {answer}"
            for query in parent.queries
            if not isinstance(answer := self._answers[query], list | NotServed)
        ]

    def _root_query(self, row: Obj) -> Query | DeadheadError:
        try:
            query = self._reader.query_of(row)
        except DeadheadError as error:
            return error
        self._pending[query] = 0
        return query

    def _read_next(self) -> None:
        """A kind waits while another may still lead to it, so that pods are listed once for all of their owners."""
        kinds = {query: (query.resource.group, query.resource.kind) for query in self._pending}
        later = {each for kind in set(kinds.values()) for each in types_beneath(self._plan.rules, kind) - {kind}}
        ready = [query for query, kind in kinds.items() if kind not in later] or list(kinds)
        depths = {query: self._pending.pop(query) for query in ready}
        self._answers |= self._reader.read(query for query in ready if query not in self._answers)
        for query, depth in depths.items():
            if isinstance(found := self._answers[query], list) and depth <= self._plan.max_depth:
                for obj in found:
                    self._want_children(obj, depth)

    def _want_children(self, obj: Obj, depth: int) -> None:
        if (known := self._parents.get(cache_key(obj))) and known.depth <= depth:
            return
        parent = self._parents[cache_key(obj)] = _Parent(depth)
        for child in self._rules.get(type_of(obj), ()):
            try:
                if child not in self._resources:
                    self._resources[child] = self._reader.resource_of(child)
                if resource := self._resources[child]:
                    parent.queries.append(children_query(obj, child.link, resource))
            except DeadheadError as error:
                parent.errors.append(f"no {child.kind} is known under {describe(obj)} on cluster {self._name}: {error}")
        for query in parent.queries:
            self._pending[query] = min(depth + 1, self._pending.get(query, depth + 1))
