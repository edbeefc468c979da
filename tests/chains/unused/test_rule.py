"""A rule with `unused: true`: its clock, its last search, and a search that fails."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR
from deadhead.features.expiry.unused import search
from deadhead.kube.objects import CONFIG_MAP
from deadhead.ledger.queue.job import State
from tests.chains.unused.manifests import CM, NAMED, SECRET, obj, plant, pod_with_volume
from tests.harness import outcomes
from tests.proxy import status_reply


@pytest.fixture
def rule(namespace):
    return {"name": "old", "kinds": [CM, SECRET], "namespaces": [namespace], "unused": True, "after": "2h"}


def test_a_pod_that_comes_and_goes_starts_the_clock_again(system, admin, namespace, rule):
    used, stray = (plant(admin, namespace, obj(CM, f"{name}-{namespace}")) for name in ("used", "stray"))
    system.serve(rules=[rule])
    watcher = system.watcher().watcher
    wait_for(lambda: not watcher.readiness() and len(system.clocks()) == 2, "both clocks")
    system.rest()
    system.skip(1.5 * HOUR)
    system.stop_workers()

    # No worker runs while the pod exists, so only the watcher can see the use.
    pod = plant(admin, namespace, pod_with_volume(configMap=NAMED), used["metadata"]["name"])
    admin.delete(pod)
    wait_for(system.events, "the pod's going")
    system.worker()
    system.rest()
    system.skip(HOUR)
    system.rest()

    assert admin.get(used)
    assert not admin.get(stray)


def test_the_cluster_is_searched_again_before_a_deletion(system, admin, namespace, rule):
    late, secret = (plant(admin, namespace, obj(kind, f"{kind.lower()}-{namespace}")) for kind in (CM, SECRET))
    worker = system.serve(rules=[rule | {"after": "0s"}])

    def use_it_just_before_its_deletion(step):
        if step == "expire.delete":
            plant(admin, namespace, pod_with_volume(configMap=NAMED), late["metadata"]["name"])

    worker.before_step = use_it_just_before_its_deletion

    status = system.do("object.expire")

    assert outcomes(status) == {late["metadata"]["name"]: "kept", secret["metadata"]["name"]: "deleted"}
    assert admin.get(late)


def test_one_failed_list_blocks_an_unreferenced_object(system, admin, namespace, proxy, rule):
    stray = plant(admin, namespace, obj(CM, f"stray-{namespace}"))
    proxy.intercept = lambda request: status_reply(500) if request.path.endswith("/leases") else None
    system.serve(via=proxy, rules=[rule | {"after": "0s"}])

    [result] = system.do("object.expire").results

    assert (result.outcome, result.cause) == ("blocked", "unavailable:leases.coordination.k8s.io")
    assert admin.get(stray)


def test_the_cool_down_after_a_slow_search_holds_up_no_expiry(system, admin, namespace, rule, monkeypatch):
    monkeypatch.setattr(search, "COOLDOWN_FACTOR", 10_000)  # The cool-down outlasts the test.
    plant(admin, namespace, obj(CM, f"stray-{namespace}"))
    system.serve(rules=[rule], ttl={"includeResources": ["configmaps"], "includeNamespaces": [namespace]})
    system.do("object.expire")
    metadata = {"namespace": namespace, "name": "expired", "annotations": {"janitor/expires": "2020-01-01"}}
    expired = admin.create({"apiVersion": "v1", "kind": CM, "metadata": metadata})

    system.watcher()

    wait_for(lambda: not admin.get(expired), "the watcher's first sweep to find it")
    admin.delete(plant(admin, namespace, pod_with_volume(configMap=NAMED), "another"))
    wait_for(lambda: list(system.ledger.jobs.in_states(State.WAITING)), "the search for the pod's sake to wait")


def test_a_batch_is_searched_for_once_before_its_deletion(system, admin, namespace, proxy, rule):
    for number in range(20):
        plant(admin, namespace, obj(CM, f"stray{number}x-{namespace}"))
    system.serve(via=proxy, rules=[rule | {"after": "0s"}])

    assert list(outcomes(system.do("object.expire")).values()) == ["deleted"] * 20

    # Only a search lists Leases in full. There is one for the sweep and one for the batch, which may be renewed once.
    lease_lists = [call for call in proxy.calls if call.path.endswith("/leases")]
    searches = [call for call in lease_lists if "Partial" not in call.headers["accept"]]
    assert 2 <= len(searches) <= 3


def test_names_that_share_words_are_told_apart_without_parsing_every_pair(system, admin, namespace, rule, monkeypatch):
    names = [f"shared.{namespace}.part-{number}" for number in range(10)]
    for name in names:
        plant(admin, namespace, obj(CM, name))
    plant(admin, namespace, pod_with_volume(configMap=NAMED), names[3])
    checked = set()
    field_naming = search.field_naming
    monkeypatch.setattr(search, "field_naming", lambda obj, name: checked.add(name) or field_naming(obj, name))
    system.serve(rules=[rule | {"after": "0s"}])

    system.do("object.expire")

    assert admin.names(CONFIG_MAP, namespace) == [names[3]]
    assert checked == {names[3]}
