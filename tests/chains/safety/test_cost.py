"""What evidence costs the API server, counted in requests."""

from collections import Counter

import pytest

from deadhead.kube.mark_keys import KEEP
from deadhead.safety import readings, surveys
from deadhead.sandbox.admin import EVICTED, in_parallel
from tests.chains.safety.objects import EXPIRED, is_list_of
from tests.harness import outcomes
from tests.proxy import status_reply


@pytest.fixture
def no_reading_grows_old(monkeypatch):
    """Let evidence stay fresh for an hour, so that the count of requests does not depend on the machine's speed."""
    monkeypatch.setattr(readings._SHARED, "max_age", 3600)
    monkeypatch.setattr("deadhead.safety.decision.MAX_AGE", 3600)
    monkeypatch.setattr(surveys, "REUSED_FOR", 3600)


@pytest.mark.usefixtures("no_reading_grows_old")
def test_a_batch_lists_the_metadata_of_each_kind_once(system, namespace, make, ttl, proxy):
    in_parallel(lambda number: make(f"c{number}", annotations=EXPIRED), range(60))
    system.serve(ttl=ttl, via=proxy)

    assert list(outcomes(system.do("object.expire", namespace=namespace)).values()) == ["deleted"] * 60

    lists = [call for call in proxy.calls if call.method == "GET" and f"/namespaces/{namespace}/" in call.path]
    evidence = [call for call in lists if "/configmaps" not in call.path]
    assert len(evidence) > 20  # There is a list for every namespaced kind.
    assert set(Counter(call.path for call in evidence).values()) == {1}
    assert all("PartialObjectMetadataList" in call.headers["accept"] for call in evidence)
    # One list finds them, one is their evidence, and one reads them whole for their backups.
    assert sum(is_list_of(call, "configmaps") for call in lists) == 3


def test_a_dead_pod_without_an_ephemeral_volume_needs_no_request_for_evidence(system, admin, namespace, proxy):
    of_a_replica_set = [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}]
    admin.pod(namespace, "labelled", EVICTED, labels={KEEP: "true"}, annotations={KEEP: "false"})
    admin.pod(namespace, "free", EVICTED, labels={KEEP: "false"}, ownerReferences=of_a_replica_set)
    system.serve(pods={}, via=proxy)

    assert outcomes(system.do("pods.collect", namespace=namespace)) == {"labelled": "kept", "free": "deleted"}

    # A worker reads kube-system once, to learn its cluster's identity.
    requests = [(call.method, call.path) for call in proxy.calls if not call.path.endswith("/kube-system")]
    pods = f"/api/v1/namespaces/{namespace}/pods"
    assert requests == [("GET", pods), ("DELETE", f"{pods}/free")]


@pytest.mark.usefixtures("no_reading_grows_old")
def test_a_job_uses_no_list_that_began_before_it_fell_due(system, admin, namespace, make, ttl):
    first = make("first", annotations=EXPIRED)
    second = make("second", annotations=EXPIRED)
    system.serve(ttl=ttl)

    def expire(name):
        return outcomes(system.do("object.expire", namespace=namespace, name=name, params={"kind": "ConfigMap"}))

    assert expire("first") == {"first": "deleted"}
    # The first job's list of ServiceAccounts is still fresh, but lacks this one.
    make("kept-dependent", second, kind="ServiceAccount", annotations={KEEP: "true"})
    assert expire("second") == {"second": "kept"}
    assert not admin.get(first)


@pytest.mark.usefixtures("no_reading_grows_old")
@pytest.mark.parametrize("may_list_everywhere", [True, False])
def test_across_many_namespaces_a_kind_without_objects_is_asked_for_once(
    system, admin, namespace, proxy, define, make, planned, may_list_everywhere
):
    rare = define("Rare")
    unused = define("Unused")
    namespaces = [admin.namespace(f"{namespace}-{number}") for number in range(6)]
    # Each namespace has an expired ConfigMap of its own name. Only the last of them has a dependent.
    config_maps = [make(name, namespace=name, annotations=EXPIRED) for name in namespaces]
    make("a", config_maps[-1], kind=rare.kind, api_version=rare.api_version, namespace=namespaces[-1])
    if not may_list_everywhere:
        proxy.intercept = lambda call: status_reply(403) if call.path in (rare.path(), unused.path()) else None
    system.policy(ttl={"includeNamespaces": namespaces, "includeResources": ["configmaps"]}, via=proxy)

    plan = planned()

    assert [plan[name]["dependents"] for name in namespaces] == [{}] * 5 + [{"Rare": 1}]
    assert {plan[name]["outcome"] for name in namespaces} == {"would-delete"}
    # The first two namespaces are listed singly, and then the whole cluster. If that is refused, the other four follow.
    expected_lists = 3 if may_list_everywhere else 7
    assert sum(is_list_of(call, unused.plural) for call in proxy.calls) == expected_lists
