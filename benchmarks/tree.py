"""Measures the time and the requests that it takes to build a KubeVela application's resource tree.

First, Deadhead's batched lists run on a large application, beside our copy of KubeVela's node-by-node walk. Both use
the same client, and must find the same objects. Then Deadhead builds the tree of one component among 10,000 unrelated
pods, beside the same component alone in its namespace. The controller manager makes the objects below those that are
planted.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.measure import report_target, run_in_turns, sandbox, timed
from deadhead.base.processes import wait_for
from deadhead.features.kubevela import nodes, trees
from deadhead.features.kubevela.clusters import Clusters
from deadhead.features.kubevela.entries import Filter
from deadhead.features.kubevela.health import health_of
from deadhead.features.kubevela.info import additional_info
from deadhead.features.kubevela.rules import BUILT_IN, Link, rule_config_maps
from deadhead.kube.cluster import Cluster
from deadhead.kube.credentials import Credentials
from deadhead.kube.objects import POD, Obj, labels, type_of
from deadhead.kube.selectors import Selector
from deadhead.kube.transport import Transport
from deadhead.sandbox.admin import Admin, in_parallel
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.kubevela import deployment, install_kubevela, plant_application, service, tracker_entry

COMPONENTS = 200
REPLICAS = 5
NEIGHBOURS = 10_000
"""The unrelated pods in the crowded namespace."""


class CountingTransport(Transport):
    """A transport that notes how many objects each reply has. `Comparison` makes it and reads the counts."""

    def __init__(self, credentials: Credentials) -> None:
        super().__init__("hub", credentials)
        self.objects_per_reply: list[int] = []

    def request(self, *arguments: Any, **options: Any) -> Obj:
        reply = super().request(*arguments, **options)
        # A reply that is not a list is one object, and an empty list may have null for its items.
        objects = reply.get("items", [reply]) or ()
        self.objects_per_reply.append(len(objects))
        return reply


def batched(hub: Cluster, application: Obj) -> Counter[str]:
    """Build the tree as Deadhead does, and return how often each UID is in it."""
    clusters = Clusters(hub, {})
    tree = trees.expand(clusters, trees.collect(clusters, application, Filter()), Filter(), time.time())
    assert not tree.errors, tree.errors
    return Counter(node["uid"] for row in tree.items for node, _ in nodes.walk(row["resourceTree"]))


def node_by_node(hub: Cluster, application: Obj) -> Counter[str]:
    """Make KubeVela's requests one after another on our client, and return how often each UID was found."""

    def get(obj: Obj) -> Obj:
        # A root is an entry of a resource tracker, which has its name and namespace at the top.
        names = obj.get("metadata", obj)
        found = hub.get(hub.resource(obj["apiVersion"], obj["kind"]), names["namespace"], names["name"])
        assert found
        return found

    def visit(obj: Obj) -> Iterator[str]:
        # The results are unused, but building a tree includes this work.
        health_of(obj)
        additional_info(obj, time.time())
        yield obj["metadata"]["uid"]
        parent = get(obj) if type_of(obj) in BUILT_IN else obj
        for rule in BUILT_IN.get(type_of(obj), ()):
            selectors = {Link.SELECTOR: parent["spec"]["selector"], Link.NAME: {"matchLabels": labels(parent)}}
            namespace = None if rule.link is Link.OWNER else parent["metadata"]["namespace"]
            selector = str(Selector.from_spec(selectors.get(rule.link, {}))) or None
            for child in hub.list(hub.resource(rule.api_version, rule.kind), namespace, selector=selector):
                owning_uids = [reference["uid"] for reference in child["metadata"].get("ownerReferences", ())]
                is_owned_by_parent = parent["metadata"]["uid"] in owning_uids
                is_linked_by_labels = not owning_uids and rule.link is not Link.OWNER
                if is_owned_by_parent or is_linked_by_labels:
                    yield from visit(child)

    rule_config_maps(hub)  # KubeVela reads its custom rules first.
    roots = trees.collect(Clusters(hub, {}), application, Filter()).items
    return Counter(uid for row in roots for uid in visit(get(row)))


def plant(admin: Admin, namespace: str, components: int) -> Obj:
    """Plant an application, and return it once the controller manager has made all of its objects."""
    admin.namespace(namespace)
    manifests = []
    for number in range(components):
        name = f"web-{number}"
        labelled_service = service(namespace, name)
        # Without labels of its own, KubeVela would take every Endpoints object for a child of the Service.
        labelled_service["metadata"]["labels"] = {"app": name}
        manifests += [deployment(namespace, name, REPLICAS), labelled_service]
    in_parallel(admin.create, manifests)
    application = plant_application(admin, namespace, "shop", [tracker_entry(obj, raw=obj) for obj in manifests])

    # Beside its pods, a component has a Deployment, a ReplicaSet, a Service, Endpoints and an EndpointSlice.
    size = components * (REPLICAS + 5)
    wait_for(lambda: len(batched(admin.cluster, application)) == size, "the controllers", 300, interval=1)
    return application


class Comparison:
    """Times ways of building a tree, and keeps what each way fetched and found in its last round. `main` makes it."""

    def __init__(self, plane: ControlPlane) -> None:
        self._transport = CountingTransport(Credentials(plane.kubeconfig, None))
        self.hub = Cluster(self._transport)
        """The client that the cases must use, for their requests to be counted."""
        self.replies: dict[str, list[int]] = {}
        """The number of objects in each reply, by the case's name."""
        self.found: dict[str, Counter[str]] = {}
        """The UIDs in the tree, by the case's name."""

    def run(self, cases: dict[str, Callable[[], Counter[str]]], rounds: int) -> dict[str, float]:
        """Run the cases in turns, print what each fetched, and return the median seconds of each."""
        medians = run_in_turns({name: partial(self._time, name, build) for name, build in cases.items()}, rounds)
        for name in cases:
            print(f"  {name}: {len(self.replies[name]):,} requests, {sum(self.replies[name]):,} objects fetched")
        return medians

    def _time(self, name: str, build: Callable[[], Counter[str]]) -> float:
        def build_and_keep() -> None:
            self.found[name] = build()

        # Discovery is refreshed first, so that it is neither timed nor counted.
        self.hub.discovery(fresh=True)
        self._transport.objects_per_reply = []
        seconds = timed(build_and_keep)
        self.replies[name] = list(self._transport.objects_per_reply)
        return seconds


def main() -> None:
    with sandbox(controllers=True) as plane:
        comparison = Comparison(plane)
        install_kubevela(plane.admin)
        _compare_with_the_walk(plane.admin, comparison)
        _compare_alone_and_crowded(plane.admin, comparison)


def _compare_with_the_walk(admin: Admin, comparison: Comparison) -> None:
    print(f"{COMPONENTS} Deployments of {REPLICAS} pods, and {COMPONENTS} Services")
    hub = comparison.hub
    large = plant(admin, "large", COMPONENTS)
    seconds = comparison.run(
        {"batched": partial(batched, hub, large), "walk": partial(node_by_node, hub, large)}, rounds=3
    )
    assert comparison.found["batched"] == comparison.found["walk"], "the two ways found different objects"
    report_target(
        "times fewer requests", len(comparison.replies["walk"]) / len(comparison.replies["batched"]), at_least=20
    )
    report_target("times faster", seconds["walk"] / seconds["batched"], at_least=10)


def _compare_alone_and_crowded(admin: Admin, comparison: Comparison) -> None:
    print(f"One component, alone and among {NEIGHBOURS:,} other pods")
    hub = comparison.hub
    alone = plant(admin, "alone", components=1)
    crowded = plant(admin, "crowded", components=1)
    in_parallel(lambda number: admin.pod("crowded", f"other-{number}", labels={"app": "other"}), range(NEIGHBOURS))

    seconds = comparison.run(
        {"alone": partial(batched, hub, alone), "crowded": partial(batched, hub, crowded)}, rounds=9
    )
    list_seconds = timed(lambda: list(hub.list(POD, "crowded")))
    more_objects = sum(comparison.replies["crowded"]) - sum(comparison.replies["alone"])
    report_target("more objects fetched in the crowd", more_objects, at_most=0)
    report_target("times slower in the crowd", seconds["crowded"] / seconds["alone"], at_most=2)
    print(f"  listing the crowd would take {list_seconds / seconds['crowded']:.2g} times as long as the tree")


if __name__ == "__main__":
    main()
