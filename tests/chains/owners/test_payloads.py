"""A webhook's payload has what a receiver needs to comment on a pull request: labels, rule, owner and link."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest

from deadhead.base.times import HOUR, MINUTE
from deadhead.ledger import keys
from deadhead.ledger.queue.job import State
from deadhead.monitoring.labels import MAX_LABELS
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from tests.helm import config_map
from tests.receivers import OWNERS

LABELS = {"team": "shop", "example.com/pull-request": "pr-4711"}
CONSOLE = "https://deadhead.example.test"


def notify(*routes):
    return {"routes": list(routes), "consoleUrl": CONSOLE}


def assert_describes(notice, obj, rule):
    metadata = obj["metadata"]
    assert (notice["labels"], notice["rule"], notice["owner"]) == (LABELS, rule, "shop")
    assert notice["link"].startswith(f"{CONSOLE}/object?")
    address = {"cluster": "default", "kind": obj["kind"], "namespace": metadata["namespace"], "name": metadata["name"]}
    assert dict(parse_qsl(urlsplit(notice["link"]).query)) == address


def test_a_warning_an_approval_and_a_deletion_describe_their_object_alike(
    system, namespace, hooks, rule, plant, sweep, later
):
    obj = plant(labels=LABELS)
    system.serve(rules=[rule(after="2h", warnFor="1h", approval=True)], owners=OWNERS, notify=notify(hooks.route("ci")))
    sweep()

    later(HOUR + MINUTE)
    hooks.awaited("ci", "warned")
    later(HOUR + 5 * MINUTE)
    hooks.awaited("ci", "approval")
    assert system.cli("approve", "configmap/a", "-n", namespace).status == 0
    hooks.awaited("ci", "deleted")

    assert [notice["topic"] for notice in hooks.notices("ci")] == ["warned", "approval", "deleted"]
    for notice in hooks.notices("ci"):
        assert_describes(notice, obj, "r")


def test_a_route_that_takes_only_approvals_gets_the_labels_too(system, hooks, rule, plant, sweep):
    obj = plant(labels=LABELS)
    system.serve(rules=[rule(approval=True)], owners=OWNERS, notify=notify(hooks.route("ci", topics=["approval"])))

    sweep()

    [notice] = hooks.awaited("ci", "approval")
    assert_describes(notice, obj, "r")


def test_the_labels_outlast_an_object_that_is_slow_to_go(system, admin, hooks, rule, plant, namespace, later):
    obj = plant(labels=LABELS, finalizers=["example.com/slow"])
    system.serve(rules=[rule()], owners=OWNERS, notify=notify(hooks.route("ci")))
    event = system.send("object.expire", namespace=namespace, params={"kind": "ConfigMap"})
    system.until(event, lambda status: [result.outcome for result in status.results] == ["deleting"])

    system.skip(2 * HOUR)
    [stuck] = hooks.awaited("ci", "stuck")
    admin.patch(admin.get(obj), {"metadata": {"finalizers": None}})
    later(HOUR)
    [deleted] = hooks.awaited("ci", "deleted")

    assert_describes(stuck, obj, "r")
    assert_describes(deleted, obj, "r")


def test_a_swept_pod_and_a_retired_shoot_are_described_too(system, admin, namespace, hooks):
    pod = admin.pod(namespace, "pod", EVICTED, labels=LABELS)
    shoot = plant_shoot(admin, namespace, "shoot", labels=LABELS)
    shoots = {"namespaces": [namespace], "maxAge": "1ms"}
    system.serve(pods={}, shoots=shoots, owners=OWNERS, notify=notify(hooks.route("ci")))

    system.do("pods.collect", namespace=namespace)
    system.do("shoot.retire", namespace=namespace)

    notices = {notice["name"]: notice for notice in hooks.awaited("ci", "deleted", count=2)}
    assert_describes(notices["pod"], pod, "pod.stale")
    assert_describes(notices["shoot"], shoot, "shoot.stale")


@pytest.mark.parametrize(
    ("route", "stores_labels"),
    [({}, True), ({"format": "slack"}, False), ({"topics": ["warned"]}, False), ({"namespaces": ["other"]}, False)],
)
def test_a_pod_sweep_stores_labels_only_for_a_webhook_that_will_show_them(
    system, admin, namespace, hooks, route, stores_labels
):
    admin.pod(namespace, "pod", EVICTED, labels=LABELS)
    system.serve(pods={}, notify=notify(hooks.route("ci", **route)))
    assert system.cli("pause").status == 0  # The batch then stays in Redis.

    assert system.do("pods.collect", namespace=namespace).state is State.HELD

    redis = system.ledger.store.redis
    jobs = "".join(redis.mget(redis.keys("deadhead:queue:job:*")))
    assert "pod.stale" in jobs
    assert ("pr-4711" in jobs) == stores_labels


def test_an_object_with_very_many_labels_sends_only_the_first(system, hooks, rule, plant, sweep):
    names = [f"label-{number:03}" for number in range(MAX_LABELS + 1)]
    plant(labels=dict.fromkeys(names, "x"))
    system.serve(rules=[rule()], notify=notify(hooks.route("ci")))

    sweep()

    [notice] = hooks.awaited("ci", "deleted")
    assert list(notice["labels"]) == names[:MAX_LABELS]


def test_a_notice_that_an_earlier_release_has_stored_is_sent_without_labels(system, hooks):
    url_file = hooks.route("ci")["urlFile"]
    stored = {"topic": "deleted", "cluster": "default", "kind": "Pod", "name": "web", "reason": "it was evicted"}
    system.ledger.store.redis.hset(keys.OUTBOX.of("webhook", "rest"), "a notice", json.dumps(stored))
    system.ledger.store.redis.sadd(keys.OUTBOXES, "webhook")

    system.serve(pods={}, notify={"webhookUrlFile": url_file})

    [notice] = hooks.awaited("ci", "deleted")
    assert (notice["name"], notice["labels"], notice["link"]) == ("web", {}, None)


def test_an_uninstalled_release_has_the_labels_that_helm_gave_it(system, namespace, helm, hooks, rule):
    labels = ",".join(f"{key}={value}" for key, value in LABELS.items())
    helm.deploy("shop", config_map(), flags=["--labels", labels])
    system.serve(rules=[rule(kinds=["releases.helm.sh"])], owners=OWNERS, notify=notify(hooks.route("ci")))

    system.do("object.expire", namespace=namespace)

    [notice] = hooks.awaited("ci", "deleted")
    assert (notice["kind"], notice["rule"], notice["owner"]) == ("Release", "r", "shop")
    assert LABELS.items() <= notice["labels"].items()
    assert notice["link"].startswith(f"{CONSOLE}/object?")
