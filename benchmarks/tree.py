"""A resource tree: batched lists against KubeVela's node-by-node walk, and a small application among many pods."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.measure import alternate, sandbox, target, timed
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
from deadhead.sandbox.kubevela import deployment, entry, install_kubevela, plant_application, service

COMPONENTS, REPLICAS, NEIGHBOURS = 200, 5, 10_000


class Counting(Transport):
    def __init__(self, credentials: Credentials) -> None:
        super().__init__("hub", credentials)
        self.objects_per_reply: list[int] = []

    def request(self, *arguments: Any, **options: Any) -> Obj:
        reply = super().request(*arguments, **options)
        self.objects_per_reply.append(len(reply.get("items", [reply]) or ()))
        return reply


def batched(hub: Cluster, application: Obj) -> Counter[str]:
    """Both ways return the UIDs that they found."""
    clusters = Clusters(hub, {})
    tree = trees.expand(clusters, trees.collect(clusters, application, Filter()), Filter(), time.time())
    assert not tree.errors, tree.errors
    return Counter(node["uid"] for row in tree.items for node, _ in nodes.walk(row["resourceTree"]))


def node_by_node(hub: Cluster, application: Obj) -> Counter[str]:
    """KubeVela's requests, one after another, on our client."""

    def get(obj: Obj) -> Obj:
        names = obj.get("metadata", obj)
        found = hub.get(hub.resource(obj["apiVersion"], obj["kind"]), names["namespace"], names["name"])
        assert found
        return found

    def visit(obj: Obj) -> Iterator[str]:
        health_of(obj), additional_info(obj, time.time())
        yield obj["metadata"]["uid"]
        parent = get(obj) if type_of(obj) in BUILT_IN else obj
        for rule in BUILT_IN.get(type_of(obj), ()):
            selector = {Link.SELECTOR: parent["spec"]["selector"], Link.NAME: {"matchLabels": labels(parent)}}
            namespace = None if rule.link is Link.OWNER else parent["metadata"]["namespace"]
            text = str(Selector.from_spec(selector.get(rule.link, {}))) or None
            for child in hub.list(hub.resource(rule.api_version, rule.kind), namespace, selector=text):
                owners = [each["uid"] for each in child["metadata"].get("ownerReferences", ())]
                if parent["metadata"]["uid"] in owners or (not owners and rule.link is not Link.OWNER):
                    yield from visit(child)

    rule_config_maps(hub)
    roots = trees.collect(Clusters(hub, {}), application, Filter()).items
    return Counter(uid for row in roots for uid in visit(get(row)))


def plant(admin: Admin, namespace: str, components: int) -> Obj:
    """Returns when the controller manager has made everything."""
    admin.namespace(namespace)
    manifests = []
    for name in (f"web-{n}" for n in range(components)):
        manifests += [deployment(namespace, name, REPLICAS), service(namespace, name)]
        manifests[-1]["metadata"]["labels"] = {"app": name}  # Or KubeVela would give it every Endpoints.
    in_parallel(admin.create, manifests)
    application = plant_application(admin, namespace, "shop", [entry(each, raw=each) for each in manifests])
    size = components * (REPLICAS + 5)
    wait_for(lambda: len(batched(admin.cluster, application)) == size, "the controllers", 300, interval=1)
    return application


def main() -> None:
    with sandbox(controllers=True) as plane:
        admin, transport = plane.admin, Counting(Credentials(plane.kubeconfig, None))
        hub = Cluster(transport)
        install_kubevela(admin)
        replies: dict[str, list[int]] = {}
        found: dict[str, Counter[str]] = {}

        def compare(cases: dict[str, Callable[[], Counter[str]]], rounds: int) -> dict[str, float]:
            def once(name: str) -> float:
                hub.discovery(fresh=True)
                replies[name] = transport.objects_per_reply = []
                seconds = timed(lambda: found.update({name: cases[name]()}))
                transport.objects_per_reply = []
                return seconds

            medians = alternate({name: partial(once, name) for name in cases}, rounds)
            for name in cases:
                print(f"  {name}: {len(replies[name]):,} requests, {sum(replies[name]):,} objects fetched")
            return medians

        print(f"{COMPONENTS} Deployments of {REPLICAS} pods, and {COMPONENTS} Services")
        large = plant(admin, "large", COMPONENTS)
        seconds = compare({"batched": partial(batched, hub, large), "walk": partial(node_by_node, hub, large)}, 3)
        assert found["batched"] == found["walk"], "the two ways found different objects"
        target("times fewer requests", len(replies["walk"]) / len(replies["batched"]), at_least=20)
        target("times faster", seconds["walk"] / seconds["batched"], at_least=10)

        print(f"One component, alone and among {NEIGHBOURS:,} other pods")
        small = {name: partial(batched, hub, plant(admin, name, 1)) for name in ("alone", "crowded")}
        in_parallel(lambda n: admin.pod("crowded", f"other-{n}", labels={"app": "other"}), range(NEIGHBOURS))
        seconds = compare(small, 9)
        everything = timed(lambda: list(hub.list(POD, "crowded")))
        target("more objects fetched in the crowd", sum(replies["crowded"]) - sum(replies["alone"]), at_most=0)
        target("times slower in the crowd", seconds["crowded"] / seconds["alone"], at_most=2)
        print(f"  listing the crowd would take {everything / seconds['crowded']:.2g} times as long as the tree")


if __name__ == "__main__":
    main()
