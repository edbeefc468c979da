"""What the Python client checks, stores and answers by itself: on a real Redis, with no worker."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import deadhead
from deadhead import Client, InvalidInput, State, Transient

MAP = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"namespace": "shop", "name": "a", "labels": {"tanka.dev/environment": "shop"}},
}
SNOW = {
    "apiVersion": "anywhere.eks.amazonaws.com/v1alpha1",
    "kind": "Cluster",
    "metadata": {"namespace": "edge", "name": "ship"},
    "spec": {"licenseToken": "s3cret"},
}


@pytest.fixture
def client(redis_server):
    with Client(redis_server.url) as client:
        yield client


def nested(depth):
    """Wrap a manifest in so many Lists."""
    value = SNOW
    for _ in range(depth):
        value = {"kind": "List", "items": [value]}
    return value


def test_the_client_loads_nothing_heavy_and_the_package_alone_loads_nothing(redis_server):
    script = f"""
import sys, deadhead
assert not {{"redis", "pydantic"}} & set(sys.modules)
deadhead.Client({redis_server.url!r}).submit("environment.apply", manifests=[{MAP!r}]).status()
print(sorted({{"celery", "kombu", "kubernetes", "workers", "producers", "fastapi", "redis"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['redis']\n"


def test_every_offered_name_exists_and_no_other():
    assert [getattr(deadhead, name).__name__ for name in deadhead.__all__] == deadhead.__all__
    assert not hasattr(deadhead, "Ledger")


def test_a_job_is_queued_times_out_and_is_cancelled_before_any_worker_sees_it(client, ledger):
    job = client.submit("pods.collect", namespace="apps", dry_run=True)

    entry = ledger.stream.get(job.id)
    assert (entry.sender, entry.event().namespace, entry.event().dry_run) == ("python", "apps", True)
    with pytest.raises(TimeoutError, match="is still queued"):
        job.wait(0.05)

    assert job.cancel() is True
    assert job.cancel() is False
    assert client.job(job.id).wait().state is State.CANCELLED
    assert ledger.stream.backlog() == 0


def test_a_whole_event_keeps_its_dry_run_and_is_not_changed(client, ledger):
    event = {"action": "pods.collect", "dryRun": True}

    job = client.submit(event, namespace="apps")

    sent = ledger.stream.get(job.id).event()
    assert (sent.dry_run, sent.namespace) == (True, "apps")
    assert event == {"action": "pods.collect", "dryRun": True}


def test_an_unknown_id_is_never_taken_for_an_ended_job(client):
    for call in (client.job("1-1").status, client.job("nonsense *").cancel):
        with pytest.raises(InvalidInput, match="no job is known"):
            call()
    with pytest.raises(TimeoutError, match="is unknown"):
        client.job("1-1").wait(0)


def test_bad_events_are_refused_with_their_cause_and_leave_nothing_in_redis(client, ledger):
    # Each case is the action, the keyword arguments, and a part of the error.
    cases = [
        ("pods.colect", {}, "did you mean pods.collect"),
        ("pods.collect", {"namespace": ""}, "namespace: '' is not a namespace"),
        ("pods.collect", {"namespace": "apps", "name": ""}, "name: '' is not an object name"),
        ("pods.collect", {"name": "web"}, "needs one with a name"),
        ("pods.collect", {"dry_run": "false"}, "dryRun"),
        ("pods.collect", {"idempotency_key": ""}, "idempotencyKey"),
        ("pods.collect", {"params": {"all": True}}, "all: unknown key"),
        ({"action": "pods.collect", "dry_run": True}, {}, "did you mean dryRun"),
        ("pods.collect", {"manifests": [MAP]}, "only these actions"),
        ("environment.prune", {"manifests": []}, "empty"),
        ("environment.prune", {"manifests": MAP}, "must be a list"),
        ("environment.prune", {"manifests": [MAP], "name": "other"}, "the manifests call for shop"),
        ("environment.prune", {"manifests": [MAP], "namespace": "shop"}, "the manifests call for none"),
        ("environment.prune", {"manifests": [MAP], "params": {"manifests": "0" * 64}}, "no key manifests"),
        ("environment.prune", {"manifests": [MAP], "params": {"evrywhere": True}}, "did you mean everywhere"),
        ("snow.apply", {"manifests": [SNOW], "namespace": "other"}, "the manifests call for edge"),
        ("snow.apply", {"manifests": [SNOW | {"status": object()}]}, "not JSON"),
        ("snow.apply", {"manifests": [nested(2000)]}, "nested too deeply"),
    ]
    before = ledger.store.redis.keys()
    for action, fields, cause in cases:
        with pytest.raises(InvalidInput, match=cause):
            client.submit(action, **fields)
    assert ledger.store.redis.keys() == before


def test_manifests_name_their_request_and_travel_outside_the_event(client, ledger):
    job = client.submit("environment.apply", manifests=[MAP], params={"prune": True})

    event = ledger.stream.get(job.id).event()
    assert (event.namespace, event.name, event.params["prune"]) == (None, "shop", True)
    assert ledger.manifests.get(event.params["manifests"]) == [MAP]


def test_a_snow_request_is_named_after_its_cluster_and_is_stored_without_its_licence_token(client, ledger):
    job = client.submit("snow.delete", manifests=[SNOW])

    event = ledger.stream.get(job.id).event()
    [stored] = ledger.manifests.get(event.params["manifests"])
    assert (event.namespace, event.name, stored["kind"]) == ("edge", "ship", "Cluster")
    assert "s3cret" not in str(stored)


def test_one_idempotency_key_is_one_event_even_in_a_race(client, ledger):
    def submit(cluster, **fields):
        return client.submit("pods.collect", cluster=cluster, idempotency_key="k", **fields).id

    with ThreadPoolExecutor(16) as pool:
        ids = set(pool.map(submit, ["a"] * 64))

    # An event that leaves the cluster out still counts as a repeat.
    assert ids == {submit(None)}
    assert ledger.stream.backlog() == 1
    for cluster, fields in [("b", {}), ("a", {"namespace": "apps"}), ("a", {"dry_run": True})]:
        with pytest.raises(InvalidInput, match="was used for another event"):
            submit(cluster, **fields)


def test_a_sender_cannot_pass_for_the_watcher(redis_server):
    for name in ("watcher", "Watcher", "watcher ", "", "a\nb", "x" * 101):
        with pytest.raises(InvalidInput, match="sender"):
            Client(redis_server.url, sender=name)


def test_a_missing_url_is_named():
    for url in (None, ""):
        with pytest.raises(InvalidInput, match="DEADHEAD_REDIS_URL"):
            Client(url)


def test_wait_outlasts_a_restart_of_redis(client, redis_server):
    job = client.submit("pods.collect")
    job.cancel()

    redis_server.stop()
    with pytest.raises(Transient, match="cannot use Redis"):
        client.submit("pods.collect")
    with pytest.raises(TimeoutError, match="cannot use Redis"):
        job.wait(0)

    # Redis comes back while the client is waiting.
    restart = threading.Timer(0.3, redis_server.start)
    restart.start()
    assert job.wait(60).state is State.CANCELLED
    restart.join()
