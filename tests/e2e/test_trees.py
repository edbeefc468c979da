"""KubeVela trees through the commands and the chain, on objects that the real controller manager made."""

import json
import re

import pytest
import yaml

from deadhead.kube.objects import POD, labels
from deadhead.kubevela.nodes import walk
from deadhead.processes import wait_for
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.kubevela import (
    CRASHING,
    READY,
    compressed,
    deployment,
    entry,
    install_kubevela,
    plant_application,
    plant_tracker,
    service,
)
from deadhead.sandbox.proxy import status_reply
from tests.harness import deadhead, outcomes

HOSTILE = '\x1b[2J[bold red]x[/]"] --> evil\n%%{init}%% <b> `a` #35; direction TB \u202e'


@pytest.fixture(autouse=True)
def _kubevela(admin):
    install_kubevela(admin)


def secret_entry(admin, namespace):
    metadata = {
        "namespace": namespace,
        "name": "key",
        "annotations": {"app.oam.dev/last-applied-configuration": "hunter2"},
    }
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": "hunter2"}}
    return entry(admin.create(secret), raw=secret)


def test_a_tree_across_two_api_servers(plane, managed_plane, namespace, tmp_path):
    edge = managed_plane.admin
    edge.namespace(namespace)
    stateful = deployment(namespace, "db") | {"kind": "StatefulSet"}
    daemon = deployment(namespace, "agent") | {"kind": "DaemonSet"}
    del daemon["spec"]["replicas"]
    daemon["spec"]["template"]["spec"] |= {"nodeName": namespace, "tolerations": [{"operator": "Exists"}]}
    node = edge.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": namespace}})
    manifests = deployment(namespace, "web", 2), service(namespace, "web"), stateful, daemon
    entries = [entry(edge.create(each), cluster="edge") for each in manifests]
    plant_application(plane.admin, namespace, "shop", [*entries, secret_entry(plane.admin, namespace)])
    wait_for(lambda: len(edge.names(POD, namespace)) == 4, "the pods")
    for pod in edge.cluster.list(POD, namespace):
        edge.set_status(pod, CRASHING if labels(pod)["app"] == "db" else READY)
    wait_for(lambda: edge.get(manifests[0])["status"].get("availableReplicas") == 2, "the rollout")
    clusters = {"hub": {"kubeconfig": str(plane.kubeconfig)}, "edge": {"kubeconfig": str(managed_plane.kubeconfig)}}
    (tmp_path / "deadhead.yaml").write_text(yaml.safe_dump({"clusters": clusters}))

    def run(command, *flags):
        return deadhead(command, "shop", "-n", namespace, "--cluster", "hub", *flags, cwd=tmp_path)

    tree, pods = run("tree", "-o", "json"), run("resources", "--show", "pods", "--component", "db")
    live = run("resources", "--show", "live", "--target-cluster", "local", "-o", "json")
    edge.delete(node)

    assert (tree.status, tree.json["errors"], tree.json["worstHealth"]) == (0, [], "UnHealthy")
    roots = [row["resourceTree"] for row in tree.json["list"]]
    assert [(root["cluster"], [each["kind"] for each, _ in walk(root)]) for root in roots] == [
        ("edge", ["Deployment", "ReplicaSet", "Pod", "Pod"]),
        ("edge", ["Service", "EndpointSlice", "Endpoints"]),
        ("edge", ["StatefulSet", "Pod"]),
        ("edge", ["DaemonSet", "Pod"]),
        ("local", ["Secret"]),
    ]
    assert [root["worstHealth"] for root in roots[:3]] == ["Healthy", "Healthy", "UnHealthy"]
    assert roots[0]["additionalInfo"]["Ready"] == "2/2"
    assert re.search(rf"edge +db +Pod {namespace}/db-0 +StatefulSet db +UnHealthy .*Restarts 7", pods.stdout)
    assert [item["object"]["data"] for item in live.json["list"]] == [{"password": "<redacted>"}]
    assert "hunter2" not in tree.stdout + live.stdout
    assert plane.writes(namespace) == []


def test_text_from_the_cluster_stays_text_and_a_missing_object_exits_1(plane, admin, namespace):
    pod = admin.pod(namespace, "web", {"phase": "Unknown", "message": HOSTILE})
    entries = [entry(pod, component=HOSTILE), entry(service(namespace, "gone"), name="[red]\x1b[31m")]
    plant_application(admin, namespace, "shop", entries)

    def run(command, *flags):
        return deadhead(command, "shop", "-n", namespace, *flags, env={"KUBECONFIG": str(plane.kubeconfig)})

    drawn, mermaid, table = run("tree"), run("tree", "-o", "mermaid"), run("resources")

    assert (drawn.status, mermaid.status, table.status) == (1, 1, 0)
    for each in (drawn, mermaid, table):
        assert not re.search("[\x1b\u202e]", each.stdout + each.stderr)
    assert len(drawn.stdout.splitlines()) == len(table.stdout.splitlines()) == 3
    assert drawn.stdout.count("[bold red]x[/]") == 2 and "UnHealthy  Missing" in drawn.stdout
    assert rf"Service {namespace}/[red]\x1b[31m on cluster local is missing" in drawn.stderr
    boxes = mermaid.stdout.splitlines()[1:4]
    assert all(re.fullmatch(r'  (n0 --> )?n\d\["([\w ./,-]|#\d+;|<br>)+"\]:::\w+', line) for line in boxes)
    assert "direction TB" not in mermaid.stdout


def test_the_tables_of_manifests_services_and_events(plane, admin, namespace):
    web = admin.create(service(namespace, "web"))
    subject = {"kind": "Service"} | {key: web["metadata"][key] for key in ("namespace", "name", "uid")}
    event = {"involvedObject": subject, "type": "Warning", "reason": "Odd", "message": "see\x1b[2J"}
    admin.create({"apiVersion": "v1", "kind": "Event", "metadata": {"namespace": namespace, "name": "e"}} | event)
    plant_application(admin, namespace, "shop", [entry(web), entry(service(namespace, "old"), deleted=True)])

    def rows(*flags):
        done = deadhead("resources", "shop", "-n", namespace, *flags, env={"KUBECONFIG": str(plane.kubeconfig)})
        assert done.status == 0
        return [" ".join(line.split()[1:]) for line in done.stdout.splitlines()[1:]]

    assert rows("--show", "manifests") == [
        f"web Service {namespace}/web",
        f"old Service {namespace}/old deleted, missing",
    ]
    assert rows("--show", "services") == [f"web Service {namespace}/web Service web Healthy"]
    assert rows("--events", "service/web") == [r"Warning Odd 1 see\x1b[2J"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["tree", "absent", "-o", "json"], 1, '"list": [],\n  "errors": [\n    "cluster default has no application'),
        (["tree", "a/b"], 2, "is not an object name"),
        (["resources", "shop", "--events", "web"], 2, "KIND/NAME"),
    ],
)
def test_a_wrong_question_gets_a_clear_answer(plane, arguments, status, words):
    done = deadhead(*arguments, env={"KUBECONFIG": str(plane.kubeconfig)})
    assert done.status == status and words in done.stdout + done.stderr


def test_the_watcher_keeps_a_tree_current_and_it_goes_with_its_application(system, admin, namespace):
    def stored():
        return system.ledger.shelves.trees.get(f"default/{namespace}/shop")

    def names():
        return [row["name"] for row in (stored() or {}).get("list", ())]

    system.policy("dry-run", applications={"syncPeriod": "1h"})
    system.worker()
    watcher = system.watcher()
    wait_for(lambda: watcher.output().count('"synced"') == 2, "both watches")
    application = plant_application(admin, namespace, "shop")
    assert wait_for(stored, "the empty tree")["list"] == []

    tracker = plant_tracker(admin, application, managedResources=[entry(admin.pod(namespace, "web", READY))])
    wait_for(lambda: names() == ["web"], "the tracker to be noticed")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", stored()["time"]) and stored()["errors"] == []
    admin.delete(tracker)
    wait_for(lambda: names() == [], "the tracker's end to be noticed")
    admin.delete(application)
    wait_for(lambda: stored() is None, "the tree to go")


def test_the_watcher_sweeps_on_its_period(system):
    system.policy(applications={"syncPeriod": "200ms"})
    system.watcher()
    wait_for(lambda: sum(not each.name for each in system.events()) > 5, "more sweeps than the first lists send")
    assert {each.action for each in system.events()} == {"application.tree"}


def test_a_sweep_stores_partial_trees_drops_stale_ones_and_no_secret_reaches_redis(system, admin, namespace, proxy):
    plant_application(admin, namespace, "whole", [secret_entry(admin, namespace)])
    plant_application(admin, namespace, "partial", [entry(service(namespace, "gone"))])
    shelf = system.ledger.shelves.trees
    for name in (f"default/{namespace}/left", "default/elsewhere/other"):
        shelf.put(name, {}, 600)
    faults = [status_reply(500)]
    proxy.intercept = lambda request: faults.pop() if "whole" in request.target and faults else None
    system.policy(applications={}, via=proxy)
    system.worker()

    with system.ledger.store.redis.monitor() as monitor:
        status = system.do("application.tree", namespace=namespace)
        system.ledger.store.redis.echo("the end")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO the end"))

    assert outcomes(status) == {"whole": "done", "partial": "done", "left": "gone"} and not faults
    assert status.errors == [f"application {namespace}/partial: Service {namespace}/gone on cluster local is missing"]
    assert shelf.names() == {f"default/{namespace}/whole", f"default/{namespace}/partial", "default/elsewhere/other"}
    assert shelf.get(f"default/{namespace}/partial")["list"][0]["resourceTree"]["missing"]
    assert "resourceTree" in json.dumps(commands) and not re.search("hunter2|aHVudGVyMg", json.dumps(commands))


def test_on_upstreams_definitions(upstream_data, tmp_path):
    with ControlPlane(tmp_path / "plane") as plane:
        admin = plane.admin
        for path in (upstream_data / "kubevela").glob("*.yaml"):
            admin.install(yaml.load(path.read_bytes(), yaml.CSafeLoader))
        manifests = [service("default", name) for name in ("plain", "gzip", "zstd")]
        plain, *packed = [entry(admin.create(each), raw=each) for each in manifests]
        application = plant_application(admin, "default", "shop", packed[1:])
        plant_tracker(admin, application, 0, managedResources=[plain], compression={})
        application = admin.patch(application, {"spec": {"components": [{"name": "web", "type": "webservice"}]}})
        plant_tracker(admin, application, 2, compression=compressed(packed[:1], "gzip"))

        tree = deadhead("tree", "shop", "-o", "json", env={"KUBECONFIG": str(plane.kubeconfig)})

    assert tree.status == 0
    rows = [(row["resourceTree"]["name"], row["latest"]) for row in tree.json["list"]]
    assert rows == [("zstd", False), ("plain", False), ("gzip", True)]
