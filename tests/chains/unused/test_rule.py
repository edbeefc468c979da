"""A rule with `unused: true`: its clock, its last search, and a search that fails."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR
from deadhead.features.expiry.unused import search
from deadhead.ledger.queue.job import State
from tests.chains.unused.manifests import CM, NAMED, SECRET, obj, plant, volume
from tests.harness import outcomes
from tests.proxy import status_reply


@pytest.fixture
def rule(namespace):
    return {"name": "old", "kinds": [CM, SECRET], "namespaces": [namespace], "unused": True, "after": "2h"}


def test_a_pod_that_comes_and_goes_starts_the_clock_again(system, admin, namespace, rule):
    used, stray = (plant(admin, namespace, obj(CM, f"{name}-{namespace}")) for name in ("used", "stray"))
    system.serve(rules=[rule])
    watcher = system.watcher().watcher
    wait_for(
        lambda: not watcher.readiness() and len(system.clocks()) == 2,
        "clocks",
    )
    system.rest()
    system.skip(1.5 * HOUR)
    system.stop_workers()

    admin.delete(plant(admin, namespace, volume(configMap=NAMED), used["metadata"]["name"]))
    wait_for(system.events, "the pod's going")
    system.worker()
    system.rest()
    system.skip(HOUR)
    system.rest()

    assert admin.get(used) and not admin.get(stray)


def test_it_searches_again_before_it_deletes_and_a_secret_needs_its_opt_in(system, admin, namespace, rule):
    late, secret = (plant(admin, namespace, obj(kind, f"{kind.lower()}-{namespace}")) for kind in (CM, SECRET))
    worker = system.serve(rules=[rule | {"after": "0s"}])
    worker.before_step = lambda step: (
        step == "expire.delete" and plant(admin, namespace, volume(configMap=NAMED), late["metadata"]["name"])
    )

    status = system.do("object.expire")

    assert outcomes(status) == {late["metadata"]["name"]: "kept", secret["metadata"]["name"]: "blocked"}
    assert "protect.allowKinds" in str(status.results) and admin.get(late)
    system.serve(rules=[rule | {"after": "0s"}], protect={"allowKinds": [SECRET]})
    wait_for(lambda: not admin.get(secret), "the Secret to go under the new policy")
    assert admin.get(late)


def test_one_failed_list_keeps_it(system, admin, namespace, proxy, rule):
    stray = plant(admin, namespace, obj(CM, f"stray-{namespace}"))
    proxy.intercept = lambda request: status_reply(500) if request.path.endswith("/leases") else None
    system.serve(via=proxy, rules=[rule | {"after": "0s"}])

    [result] = system.do("object.expire").results

    assert (result.outcome, result.cause) == ("blocked", "unavailable:leases.coordination.k8s.io") and admin.get(stray)


def test_the_pause_after_a_slow_search_holds_up_no_expiry(system, admin, namespace, rule, monkeypatch):
    monkeypatch.setattr(search, "COOLDOWN_FACTOR", 10_000)
    plant(admin, namespace, obj(CM, f"stray-{namespace}"))
    system.serve(rules=[rule], ttl={"includeResources": ["configmaps"], "includeNamespaces": [namespace]})
    system.do("object.expire")
    metadata = {"namespace": namespace, "name": "expired", "annotations": {"janitor/expires": "2020-01-01"}}
    expired = admin.create({"apiVersion": "v1", "kind": CM, "metadata": metadata})

    system.watcher()

    wait_for(lambda: not admin.get(expired), "the watcher's first sweep to find it")
    admin.delete(plant(admin, namespace, volume(configMap=NAMED), "another"))
    wait_for(lambda: list(system.ledger.jobs.having(State.WAITING)), "the search for the pod's sake to wait")


def test_a_batch_is_searched_for_once_before_its_deletion(system, admin, namespace, proxy, rule):
    for number in range(20):
        plant(admin, namespace, obj(CM, f"stray{number}x-{namespace}"))
    system.serve(via=proxy, rules=[rule | {"after": "0s"}])

    assert list(outcomes(system.do("object.expire")).values()) == ["deleted"] * 20

    searches = [
        each for each in proxy.calls if each.path.endswith("/leases") and "Partial" not in each.headers["accept"]
    ]
    assert 2 <= len(searches) <= 3
