"""Clusters' labels: what `clusterSelector`, expressions and `--cluster-selector` make of them, and how they follow."""

import threading

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR
from deadhead.fleet.snapshot import Snapshot
from deadhead.fleet.sources import Member
from deadhead.kube.objects import CONFIG_MAP
from deadhead.ledger.queue.job import State
from deadhead.operations.clusters import known_clusters, publish_clusters
from deadhead.sandbox.admin import EVICTED, manifest
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.traits import ClusterTraits
from producers.watcher import cluster as cluster_watcher
from tests.harness import outcomes
from tests.proxy import FaultProxy, status_reply


@pytest.fixture
def relabel(admin, member, put_secret):
    """Puts the second API server in the fleet as `capi.edge`, with `env=dev`. The function changes that label."""
    secret = put_secret("edge", {"fleet": "true", "env": "dev"}, value=member.inline_kubeconfig())
    return lambda env: admin.patch(secret, {"metadata": {"labels": {"env": env}}})


@pytest.fixture
def two_tiers(member):
    """The policy's `clusters`: the hub is stable, and the second API server is the canary."""
    return {
        "default": {"labels": {"tier": "stable"}},
        "edge": {"kubeconfig": str(member.kubeconfig), "labels": {"tier": "canary"}},
    }


def leftover(admin, namespace, name="a"):
    return admin.create(manifest(CONFIG_MAP, namespace, name, {}, labels={"leftover": "true"}))


def leftovers_rule(namespace, **keys):
    return {"name": "old", "kinds": ["cm"], "namespaces": [namespace], "selector": "leftover", "after": "0s"} | keys


def test_a_rule_enforces_on_the_canaries_and_is_a_dry_run_elsewhere(system, admin, member, namespace, two_tiers):
    canary = leftovers_rule(namespace, name="canary", clusterSelector="tier=canary")
    elsewhere = leftovers_rule(namespace, clusterSelector="tier!=canary", mode="dry-run")
    system.serve(clusters=two_tiers, rules=[canary, elsewhere])
    stable_object = leftover(admin, namespace)
    leftover(member.admin, namespace)

    assert outcomes(system.do("object.expire", cluster="edge")) == {"a": "deleted"}
    assert outcomes(system.do("object.expire", cluster="default")) == {"a": "would-delete"}
    assert admin.get(stable_object)


def test_commands_take_a_cluster_selector(system, admin, member, namespace, two_tiers, evict):
    later = leftovers_rule(namespace, clusters=["*"], after="1d")
    system.serve(clusters=two_tiers, pods={"clusters": ["*"]}, rules=[later])
    stable_pod = admin.pod(namespace, "web", EVICTED)
    evict("web")
    for cluster_admin in (admin, member.admin):
        leftover(cluster_admin, namespace)

    def clusters_in(key, *command, selector="tier=canary"):
        rows = system.cli(*command, "--cluster-selector", selector, "-o", "json").json[key]
        return {row.get("cluster") or row["name"] for row in rows}

    assert clusters_in("clusters", "clusters") == {"edge"}
    assert clusters_in("results", "plan") == {"edge"}
    assert clusters_in("results", "scan", "-n", namespace) == {"edge"}
    assert clusters_in("results", "explain", "pod/web", "-n", namespace) == {"edge"}
    assert clusters_in("results", "run") == {"edge"}
    assert admin.get(stable_pod)

    system.cli("run")
    assert clusters_in("objects", "objects") == {"edge"}
    assert clusters_in("records", "audit") == {"edge"}
    assert clusters_in("jobs", "jobs", "--state", "finished") == {"edge"}
    assert clusters_in("groups", "report", selector="tier=stable") == {"default"}

    system.cli("pause", "--cluster-selector", "tier=canary")
    assert system.ledger.pauses.reasons().keys() == {"edge"}
    system.cli("resume", "--cluster-selector", "tier")
    assert not system.ledger.pauses.reasons()

    assert "no cluster has labels that match" in system.cli("pause", "--cluster-selector", "teir=canary").stderr
    assert not system.ledger.pauses.reasons()
    assert "is not a label selector" in system.cli("plan", "--cluster-selector", "a=b=c").stderr


def test_resume_clears_the_breaker_of_each_selected_cluster_that_has_tripped(system, namespace, two_tiers, evict):
    system.serve(clusters=two_tiers, pods={"clusters": ["*"]}, budget={"perCluster": {"pods": 1}})
    for name in "ab":
        evict(name)
    system.do("pods.collect", cluster="edge", namespace=namespace)
    assert list(system.ledger.limits.breakers()) == ["pods/edge"]

    assert system.cli("resume", "--budget", "pods", "--cluster-selector", "tier").status == 0

    assert not system.ledger.limits.breakers()


def test_resume_goes_past_a_selected_cluster_whose_pause_it_may_not_lift(system, two_tiers):
    system.serve(clusters=two_tiers, pods={"clusters": ["*"]})
    pauses = system.ledger.pauses
    for person in ("first", "second"):
        pauses.add("default", person, "paused", None)

    system.cli("pause", "--cluster", "edge")
    [version] = [pause.version for pause in pauses.standing() if pause.cluster == "edge"]
    assert system.cli("resume", "--cluster-selector", "tier", "--version", str(version)).status == 0
    assert pauses.reasons().keys() == {"default"}

    system.cli("pause", "--cluster", "edge")
    assert "none is yours" in system.cli("resume", "--cluster-selector", "tier").stderr
    assert pauses.reasons().keys() == {"default"}


def test_doctor_warns_of_a_selector_that_reads_a_label_which_no_cluster_has(system, two_tiers):
    system.policy(clusters=two_tiers, pods={"clusterSelector": "teir!=stable"})

    assert "clusterSelector reads teir, which no cluster has" in system.cli("doctor").stdout


@pytest.mark.parametrize("selection", [{"clusterSelector": "env=test"}, {"when": "cluster.labels.env == 'test'"}])
def test_the_scope_follows_a_label(system, member, namespace, secrets_source, relabel, evict, monkeypatch, selection):
    monkeypatch.setattr(cluster_watcher, "WORKERS_KNOW_LABELS_AFTER", 1)
    due = leftovers_rule(namespace, clusters=["capi.*"], **selection)
    later = due | {"name": "later", "selector": "later", "after": "1d"}
    worker = system.serve(discover={"capi": secrets_source}, pods={"clusterSelector": "env=test"}, rules=[due, later])
    watcher = system.watcher().watcher
    wait_for(lambda: "capi.edge" in worker.clusters() and "capi.edge" in watcher.clusters, "the cluster to join")
    client = watcher.fleet.current.clusters["capi.edge"]
    pod = evict("web")
    config_map = leftover(member.admin, namespace)
    waiting = member.admin.create(manifest(CONFIG_MAP, namespace, "b", {}, labels={"later": "true"}))
    refused = system.do("pods.collect", cluster="capi.edge", namespace=namespace, name="web")
    assert "no clusterSelector matches it" in refused.errors[0]

    relabel("test")
    wait_for(lambda: not member.admin.get(pod) and not member.admin.get(config_map), "both to go")
    wait_for(lambda: system.ledger.objects.get(waiting["metadata"]["uid"]), "the other to be scheduled")

    relabel("prod")
    wait_for(lambda: not system.ledger.objects.get(waiting["metadata"]["uid"]), "its plans to end")
    assert watcher.fleet.current.clusters["capi.edge"] is client, "a label needs no new connection"


def test_a_pause_finds_a_cluster_by_a_label_that_it_has_just_got(system, member, secrets_source, relabel, monkeypatch):
    monkeypatch.setattr("workers.engine.dispatcher.CLUSTER_REPORT_INTERVAL", HOUR)
    worker = system.serve(discover={"capi": secrets_source}, pods={"clusterSelector": "env=dev"})
    wait_for(lambda: "capi.edge" in worker.clusters(), "the cluster to join")

    relabel("test")

    wait_for(lambda: system.cli("pause", "--cluster-selector", "env=test").status == 0, "the pause to find it")


def test_a_worker_that_has_not_listed_a_source_leaves_its_clusters_on_record(ledger):
    policy = validate(Policy, {"discover": {"lab": {"folder": "fleet"}}}, "policy")
    member = Member("lab.a", version=1, state="asleep", traits=ClusterTraits({"env": "dev"}))
    publish_clusters(ledger, Snapshot(policy, {}, {"lab.a": member}, listed=frozenset(["lab"])))

    def known_after_a_report(listed):
        publish_clusters(ledger, Snapshot(policy, {}, listed=frozenset(listed)))
        return {status.name: status.labels for status in known_clusters(ledger, None)}

    assert known_after_a_report(listed=[]) == {"lab.a": {"env": "dev"}}
    assert known_after_a_report(listed=["lab"]) == {}


def test_a_held_deletion_is_called_off_when_its_cluster_loses_the_label(system, member, secrets_source, relabel, evict):
    system.serve(discover={"capi": secrets_source}, pods={"clusterSelector": "env=dev"})
    system.cli("pause")
    pod = evict("web")
    event = system.send("pods.collect", cluster="capi.edge", namespace=pod["metadata"]["namespace"], name="web")
    assert outcomes(system.settled(event)) == {"web": "held"}

    relabel("prod")

    system.until(event, lambda status: status.state.ended)
    system.cli("resume")
    system.rest()
    assert member.admin.get(pod)


def test_a_label_that_changes_during_a_step_stops_its_deletion(
    system, member, namespace, secrets_source, relabel, evict
):
    worker = system.serve(discover={"capi": secrets_source}, pods={"clusterSelector": "env=dev"})
    pod = evict("web")
    wait_for(lambda: "capi.edge" in worker.clusters(), "the cluster to join")
    fleet = worker.fleet
    client = fleet.current.clusters["capi.edge"]
    read = client.get

    def relabel_after_reading(*place, **options):
        found = read(*place, **options)
        relabel("prod")
        wait_for(lambda: fleet.current.labels_of("capi.edge")["env"] == "prod", "the worker to see that")
        return found

    client.get = relabel_after_reading

    # With the UID, one step both reads and deletes the pod.
    done = system.do("pods.collect", cluster="capi.edge", namespace=namespace, name="web", uid=pod["metadata"]["uid"])

    assert outcomes(done) == {"web": "kept"}
    assert member.admin.get(pod)


@pytest.mark.usefixtures("relabel")
def test_work_that_goes_by_labels_waits_while_their_source_cannot_be_read(
    system, plane, member, namespace, secrets_source, evict
):
    hub_is_down = threading.Event()
    with FaultProxy(plane) as hub:
        hub.intercept = lambda _: status_reply(503) if hub_is_down.is_set() else None
        worker = system.serve(via=hub, discover={"capi": secrets_source}, pods={"clusterSelector": "env=dev"})
        wait_for(lambda: "capi.edge" in worker.clusters(), "the cluster to join")
        hub_is_down.set()
        wait_for(lambda: worker.fleet.current.problems, "the worker to miss the hub")
        pod = evict("web")

        event = system.send("pods.collect", cluster="capi.edge", namespace=namespace, name="web")

        [held] = system.settled(event).results
        assert held.outcome == "held"
        assert "labels of cluster capi.edge, which cannot be read" in held.reason
        assert member.admin.get(pod)

        hub_is_down.clear()
        system.until(event, lambda status: status.state is State.FINISHED)
        assert not member.admin.get(pod)
