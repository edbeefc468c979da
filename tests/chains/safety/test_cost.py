"""What evidence costs the API server, counted in requests."""

from collections import Counter

import pytest

from deadhead.kube.objects import CONFIG_MAP
from deadhead.safety import readings, surveys
from deadhead.safety.marks import KEEP
from deadhead.sandbox.admin import EVICTED, in_parallel
from tests.chains.safety.objects import EXPIRED, is_list_of, references
from tests.harness import outcomes
from tests.proxy import status_reply


@pytest.fixture
def no_reading_grows_old(monkeypatch):
    """Keeps the count of requests apart from the speed of the machine."""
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
    assert len(evidence) > 20 and set(Counter(call.path for call in evidence).values()) == {1}
    assert all("PartialObjectMetadataList" in call.headers["accept"] for call in evidence)
    # One list finds them, one is their evidence, and one reads them whole for their backups.
    assert sum(is_list_of(call, "configmaps") for call in lists) == 3


def test_a_dead_pod_without_an_ephemeral_volume_needs_no_request_for_evidence(system, admin, namespace, proxy):
    owner = [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}]
    admin.pod(namespace, "labelled", EVICTED, labels={KEEP: "true"}, annotations={KEEP: "false"})
    admin.pod(namespace, "free", EVICTED, labels={KEEP: "false"}, ownerReferences=owner)
    system.serve(pods={}, via=proxy)

    assert outcomes(system.do("pods.collect", namespace=namespace)) == {"labelled": "kept", "free": "deleted"}

    # A worker asks once who its cluster is.
    requests = [(call.method, call.path) for call in proxy.calls if not call.path.endswith("/kube-system")]
    pods = f"/api/v1/namespaces/{namespace}/pods"
    assert requests == [("GET", pods), ("DELETE", f"{pods}/free")]


@pytest.mark.usefixtures("no_reading_grows_old")
def test_a_job_uses_no_list_that_began_before_it_fell_due(system, admin, namespace, make, ttl):
    first, second = make("first", annotations=EXPIRED), make("second", annotations=EXPIRED)
    system.serve(ttl=ttl)

    def expire(name):
        return outcomes(system.do("object.expire", namespace=namespace, name=name, params={"kind": "ConfigMap"}))

    assert expire("first") == {"first": "deleted"}
    make("evidence", second, kind="ServiceAccount", annotations={KEEP: "true"})
    assert expire("second") == {"second": "kept"} and not admin.get(first)


@pytest.mark.usefixtures("no_reading_grows_old")
@pytest.mark.parametrize("may_list_everywhere", [True, False])
def test_across_many_namespaces_a_kind_without_objects_is_asked_for_once(
    system, admin, namespace, proxy, define, planned, may_list_everywhere
):
    def create(resource, place, name, **metadata):
        metadata = {"namespace": place, "name": name, **metadata}
        return admin.create({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata})

    rare, unused = define("Rare"), define("Unused")
    places = [admin.namespace(f"{namespace}-{number}") for number in range(6)]
    owners = [create(CONFIG_MAP, place, place, annotations=EXPIRED) for place in places]
    create(rare, places[-1], "a", ownerReferences=references(owners[-1]))
    if not may_list_everywhere:
        proxy.intercept = lambda call: status_reply(403) if call.path in (rare.path(), unused.path()) else None
    system.policy(ttl={"includeNamespaces": places, "includeResources": ["configmaps"]}, via=proxy)

    plan = planned()

    assert [plan[place]["dependents"] for place in places] == [{}] * 5 + [{"Rare": 1}]
    assert {plan[place]["outcome"] for place in places} == {"would-delete"}
    assert sum(is_list_of(call, unused.plural) for call in proxy.calls) == (3 if may_list_everywhere else 7)
