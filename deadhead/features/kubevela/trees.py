"""An application's resource tree, and the listings that are drawn from it: pods, services and events."""

import os
import re
from dataclasses import replace

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.features.kubevela import nodes
from deadhead.features.kubevela.clusters import Clusters, by_cluster
from deadhead.features.kubevela.entries import Filter, address, tracked
from deadhead.features.kubevela.graph import Graph, Plan
from deadhead.features.kubevela.health.codes import Code, worst
from deadhead.features.kubevela.listing import Listing
from deadhead.features.kubevela.nodes import Branch
from deadhead.features.kubevela.redaction import redacted
from deadhead.features.kubevela.rules import rule_config_maps, with_custom_rules
from deadhead.features.kubevela.trackers import DEPLOY_VERSION, PUBLISH_VERSION, find_trackers
from deadhead.kube.objects import EVENT, Obj, annotations, dig, type_of

DEPTH_VARIABLE = "KUBEVELA_QUERYTREE_MAXDEPTH"
DEFAULT_DEPTH, DEEPEST = 5, 50


def collect(clusters: Clusters, application: Obj, only: Filter) -> Listing:
    """The roots, each once, as the newest tracker has it. No manifest is among them."""
    trackers = find_trackers(clusters.hub, application)
    errors: list[str] = []
    order = trackers.oldest_first(history=not only.newest)
    # The component is picked last, since a later revision may have moved the object to another.
    rows = {entry.key: entry.row for entry in tracked(trackers, order, replace(only, components=()), errors)}
    return Listing([row for row in rows.values() if only.picks_component(row["component"])], errors)


def expand(clusters: Clusters, roots: Listing, only: Filter, now: float) -> Listing:
    """`roots`, each with its `resourceTree`."""
    return _expand(clusters, roots, only, now)[0]


def flatten(clusters: Clusters, roots: Listing, api_version: str, kind: str, now: float) -> Listing:
    """Each object of one type in the tree, whole, with the workload directly above it."""
    only = Filter(kind=kind, api_version=api_version)
    tree, objects = _expand(clusters, roots, only, now)
    items = []
    for row in tree.items:
        for node, parent in nodes.walk(row["resourceTree"]):
            if "leafNodes" not in node and (obj := objects.pop((node["cluster"], node.get("uid", "")), None)):
                items.append(
                    {
                        "cluster": node["cluster"],
                        "workload": {key: parent.get(key, "") for key in ("apiVersion", "kind", "name", "namespace")},
                        "component": row["component"],
                        "object": redacted(obj),
                        "publishVersion": annotations(obj).get(PUBLISH_VERSION) or row.get("publishVersion", ""),
                        "deployVersion": annotations(obj).get(DEPLOY_VERSION) or row.get("deployVersion", ""),
                    }
                )
    return Listing(items, tree.errors, tree.warnings)


def events(clusters: Clusters, roots: Listing, kind: str, name: str, now: float) -> Listing:
    """The Events of the tree's objects that have this kind and name, oldest first."""
    tree = expand(clusters, roots, Filter(), now)
    found = {
        (node["cluster"], node["uid"]): node
        for row in tree.items
        for node, _ in nodes.walk(row["resourceTree"])
        if (node["kind"].lower(), node["name"]) == (kind.lower(), name) and "uid" in node
    }
    listing = Listing([], tree.errors, tree.warnings)
    if not found:
        listing.errors.append(f"the application's tree has no {kind} named {name}")
    for node in found.values():
        values = {key: re.sub(r"[\\,=]", r"\\\g<0>", node.get(key, "")) for key in ("name", "namespace", "kind", "uid")}
        fields = ",".join(f"involvedObject.{key}={value}" for key, value in values.items())
        try:
            listing.items += clusters.named(node["cluster"]).list(EVENT, node.get("namespace"), fields=fields)
        except DeadheadError as error:
            listing.errors.append(f"cannot list the events of {address(node)}: {error}")
    listing.items.sort(key=last_seen)
    return listing


def last_seen(event: Obj) -> str:
    stated = dig(event, "series", "lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime")
    return str(stated or event["metadata"]["creationTimestamp"])


def _expand(clusters: Clusters, roots: Listing, only: Filter, now: float) -> tuple[Listing, dict[tuple[str, str], Obj]]:
    """The tree, and its objects by cluster and UID."""
    tree = Listing([], list(roots.errors))
    plan = Plan(
        with_custom_rules(_custom_rules(clusters, tree.errors), tree.warnings),
        _max_depth(),
        only,
        checks=clusters.checks,
    )
    codes = [Code.UNKNOWN.value] if tree.errors else []
    rows = [row for row in roots.items if plan.leads_to_match(type_of(row))]
    branches = by_cluster(rows, lambda name, share: _branches(clusters, name, share, plan, now))
    objects: dict[tuple[str, str], Obj] = {}
    for row, branch in zip(rows, branches, strict=True):
        branch.root["worstHealth"] = nodes.worst_beneath(branch.root)
        codes.append(branch.root["worstHealth"])
        tree.errors += branch.errors
        objects |= {(row["cluster"], uid): obj for uid, obj in branch.objects.items()}
        if nodes.prune(branch.root, only):
            tree.items.append(row | {"resourceTree": branch.root})
    tree.worst_health = worst(codes)
    return tree, objects


def _branches(clusters: Clusters, name: str, rows: list[Obj], plan: Plan, now: float) -> list[Branch]:
    try:
        graph = Graph(name, clusters.named(name), rows, plan)
    except DeadheadError as error:
        return [replace(nodes.unreadable(row, error), errors=[f"cannot read cluster {name}: {error}"]) for row in rows]
    branches = []
    for row, answer in zip(rows, graph.roots, strict=True):
        if isinstance(answer, DeadheadError):
            branches.append(nodes.unreadable(row, answer))
        else:
            branches.append(nodes.grow(graph, name, answer[0], plan.max_depth, now) if answer else nodes.missing(row))
    branches[0].errors += [f"the tree may be incomplete on cluster {name}: {each}" for each in graph.unavailable]
    return branches


def _custom_rules(clusters: Clusters, errors: list[str]) -> list[Obj]:
    try:
        return rule_config_maps(clusters.hub)
    except DeadheadError as error:
        errors.append(f"only the built-in rules were used, as the ConfigMaps of custom ones cannot be listed: {error}")
        return []


def _max_depth() -> int:
    stated = os.environ.get(DEPTH_VARIABLE, "").strip() or str(DEFAULT_DEPTH)
    if stated not in map(str, range(1, DEEPEST + 1)):
        raise InvalidInput(f"{DEPTH_VARIABLE} is {stated!r:.40}: give a whole number from 1 to {DEEPEST}")
    return int(stated)
