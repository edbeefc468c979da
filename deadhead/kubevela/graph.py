"""Reads, on one cluster, the roots and everything beneath them."""

from dataclasses import dataclass, field

from deadhead.errors import DeadheadError, NotServed
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, describe
from deadhead.kubevela.entries import Filter, type_of
from deadhead.kubevela.health import HEALTH_RULES
from deadhead.kubevela.reader import Answer, Reader, identity
from deadhead.kubevela.rules import Child, GroupKind, Link, Rules, types_beneath
from deadhead.kubevela.wants import Want, children_wanted


@dataclass(frozen=True)
class Plan:
    """What is worth reading."""

    rules: Rules
    max_depth: int
    only: Filter
    whole_objects: bool = False

    def leads_to_match(self, kind: GroupKind) -> bool:
        """Whether an object of this kind, or anything beneath it, could pass the filter."""
        only, group = self.only, self.only.api_version.rpartition("/")[0]
        return any(
            only.kind in ("", each[1]) and (not only.api_version or group == each[0])
            for each in (kind, *types_beneath(self.rules, kind))
        )

    def needs_body(self, resource: Resource) -> bool:
        """For all other kinds, Secrets among them, metadata is all that is asked for."""
        kind = resource.group, resource.kind
        links = {child.link for child in self.rules.get(kind, ())}
        return self.whole_objects or kind in HEALTH_RULES or not links.isdisjoint((Link.SELECTOR, Link.JOB_TEMPLATE))


@dataclass
class _Parent:
    depth: int
    wants: list[Want] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class Graph:
    """Raises if the cluster cannot be reached at all. Any later failure stays with the objects that it concerns."""

    def __init__(self, name: str, cluster: Cluster, rows: list[Obj], plan: Plan) -> None:
        self._name, self._plan = name, plan
        self._reader = Reader(cluster, rows, plan.needs_body)
        self.unavailable = list(self._reader.discovery.broken.values())
        self._rules = {
            kind: [child for child in children if plan.leads_to_match(child.type)]
            for kind, children in plan.rules.items()
        }
        self._resources: dict[Child, Resource | None] = {}
        self._parents: dict[str, _Parent] = {}
        self._answers: dict[Want, Answer] = {}
        self._pending: dict[Want, int] = {}
        """Each with the depth of the objects that it will find."""
        roots = [self._want_root(row) for row in rows]
        while self._pending:
            self._read_next()
        self.roots = [self._answers[root] if isinstance(root, Want) else root for root in roots]

    def children(self, obj: Obj) -> list[Obj]:
        parent = self._parents.get(identity(obj))
        answers = [self._answers[want] for want in parent.wants] if parent else []
        return [child for answer in answers if isinstance(answer, list) for child in answer]

    def errors_beneath(self, obj: Obj) -> list[str]:
        """Why some of its children are unknown."""
        parent = self._parents[identity(obj)]
        return parent.errors + [
            f"cannot list {want.resource} in {want.namespace or 'all namespaces'} on cluster {self._name}: {answer}"
            for want in parent.wants
            if not isinstance(answer := self._answers[want], list | NotServed)
        ]

    def _want_root(self, row: Obj) -> Want | DeadheadError:
        try:
            want = self._reader.want_of(row)
        except DeadheadError as error:
            return error
        self._pending[want] = 0
        return want

    def _read_next(self) -> None:
        """A kind waits while another may still lead to it, so that pods are listed once for all of their owners."""
        kinds = {want: (want.resource.group, want.resource.kind) for want in self._pending}
        later = {each for kind in set(kinds.values()) for each in types_beneath(self._plan.rules, kind) - {kind}}
        ready = [want for want, kind in kinds.items() if kind not in later] or list(kinds)
        depths = {want: self._pending.pop(want) for want in ready}
        self._answers |= self._reader.read(want for want in ready if want not in self._answers)
        for want, depth in depths.items():
            if isinstance(found := self._answers[want], list) and depth <= self._plan.max_depth:
                for obj in found:
                    self._want_children(obj, depth)

    def _want_children(self, obj: Obj, depth: int) -> None:
        if (known := self._parents.get(identity(obj))) and known.depth <= depth:
            return
        parent = self._parents[identity(obj)] = _Parent(depth)
        for child in self._rules.get(type_of(obj), ()):
            try:
                if child not in self._resources:
                    self._resources[child] = self._reader.resource_of(child)
                if resource := self._resources[child]:
                    parent.wants.append(children_wanted(obj, child.link, resource))
            except DeadheadError as error:
                parent.errors.append(f"no {child.kind} is known under {describe(obj)} on cluster {self._name}: {error}")
        for want in parent.wants:
            self._pending[want] = min(depth + 1, self._pending.get(want, depth + 1))
