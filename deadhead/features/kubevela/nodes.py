"""Turns what was read into upstream's ResourceTreeNode, with marks of our own where something is amiss."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from deadhead.base.errors import DeadheadError
from deadhead.features.kubevela.entries import Filter, address, present
from deadhead.features.kubevela.graph import Graph
from deadhead.features.kubevela.health import health_of
from deadhead.features.kubevela.health.codes import Code, Health, worst
from deadhead.features.kubevela.info import additional_info
from deadhead.kube.objects import Obj, cache_key, describe

NO_TIME = "0001-01-01T00:00:00Z"


@dataclass
class Branch:
    """The tree of one root."""

    root: Obj
    errors: list[str] = field(default_factory=list)
    objects: dict[str, Obj] = field(default_factory=dict)
    """What its nodes stand for, by UID."""


def unreadable(row: Obj, error: DeadheadError) -> Branch:
    node = _node(row, Health(Code.UNKNOWN, "Unreadable", str(error))) | {"incomplete": True}
    return Branch(node, [cannot_read(row, error)])


def cannot_read(row: Obj, error: DeadheadError) -> str:
    """Names the kind and not the object, so that one cause is one error."""
    where = f" in {row['namespace']}" if "namespace" in row else ""
    return f"cannot read {row['kind']} objects{where} on cluster {row['cluster']}: {error}"


def missing(row: Obj) -> Branch:
    if row.get("deleted"):
        return Branch(_node(row, Health(Code.HEALTHY, "Deleted", "the application removed it")) | {"missing": True})
    node = _node(row, Health(Code.UNHEALTHY, "Missing", "it does not exist")) | {"missing": True}
    return Branch(node, [f"{address(row)} is missing"])


def grow(graph: Graph, cluster: str, root: Obj, max_depth: int, now: float) -> Branch:
    """Breadth first, so that an object with several parents appears once, as near to the root as it can.

    Its other parents link to it.
    """
    errors: list[str] = []
    branch = Branch(_live_node(graph, cluster, root, now, errors), errors, {cache_key(root): root})
    queue = deque([(root, branch.root, 0)])
    while queue:
        obj, node, depth = queue.popleft()
        if problems := graph.errors_beneath(obj):
            node["incomplete"] = True
            errors += problems
        for child in graph.children(obj):
            if cache_key(child) in branch.objects:
                if _leads_to(graph, child, obj):
                    node.setdefault("cycles", []).append(describe(child))
                elif cache_key(child) not in {each.get("uid") for each in node.get("leafNodes", ())}:
                    node.setdefault("sharedLeafNodes", []).append(_link(cluster, child))
            elif depth == max_depth:
                node["truncated"] = True
                errors.append(f"the tree of {address(branch.root)} is cut at the depth limit of {max_depth}")
            else:
                branch.objects[cache_key(child)] = child
                node.setdefault("leafNodes", []).append(leaf := _live_node(graph, cluster, child, now, errors))
                queue.append((child, leaf, depth + 1))
    return branch


def walk(node: Obj, parent: Obj | None = None) -> Iterator[tuple[Obj, Obj]]:
    """Each node with its parent. A root is its own."""
    yield node, parent or node
    for leaf in node.get("leafNodes", ()):
        yield from walk(leaf, node)


def worst_beneath(root: Obj) -> str:
    """The root counts too, and what could not be seen counts as UnKnown."""
    nodes = [node for node, _ in walk(root)]
    unseen = [Code.UNKNOWN for node in nodes if node.get("incomplete") or node.get("truncated")]
    return worst([*(node["healthStatus"]["statusCode"] for node in nodes), *unseen])


def prune(node: Obj, only: Filter) -> bool:
    """Drops what neither is of the type asked for nor leads to it. False if `node` itself must go."""
    if leaves := [leaf for leaf in node.pop("leafNodes", ()) if prune(leaf, only)]:
        node["leafNodes"] = leaves
    return bool(leaves) or only.picks_type(node)


def _leads_to(graph: Graph, start: Obj, goal: Obj) -> bool:
    seen, stack = {cache_key(start)}, [start]
    while stack and cache_key(goal) not in seen:
        new = {cache_key(child): child for child in graph.children(stack.pop()) if cache_key(child) not in seen}
        seen |= new.keys()
        stack += new.values()
    return cache_key(goal) in seen


def _link(cluster: str, obj: Obj) -> Obj:
    return _names(obj["metadata"] | {"cluster": cluster, "apiVersion": obj["apiVersion"], "kind": obj["kind"]})


def _live_node(graph: Graph, cluster: str, obj: Obj, now: float, errors: list[str]) -> Obj:
    fields = obj["metadata"] | _link(cluster, obj)
    try:
        return _node(fields, health_of(obj, graph.checks)) | present({"additionalInfo": additional_info(obj, now)})
    except (AttributeError, KeyError, TypeError, ValueError):  # A custom resource may hold anything.
        errors.append(f"{address(fields)} has a malformed status")
        return _node(fields, Health(Code.UNKNOWN, "Malformed", "its status cannot be read"))


def _node(fields: Obj, health: Health) -> Obj:
    times = {key: fields.get(key) or NO_TIME for key in ("deletionTimestamp", "creationTimestamp")}
    return _names(fields) | {"healthStatus": health.to_json()} | times


def _names(fields: Obj) -> Obj:
    return present({key: fields.get(key) for key in ("cluster", "apiVersion", "kind", "namespace", "name", "uid")})
