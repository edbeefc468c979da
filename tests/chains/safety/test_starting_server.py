"""Nothing is decided while an API server is starting, because its discovery then leaves out the custom resources."""

import asyncio
import json
from base64 import b64encode
from contextlib import contextmanager

import httpx
import pytest

from deadhead.base.errors import DeadheadError, Transient
from deadhead.base.times import MINUTE
from deadhead.kube.cluster import Cluster
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import NAMESPACE, Resource
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import manifest
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.web import CLOSE_CONNECTION, Reply
from tests.chains.safety.objects import EXPIRED, by_name, references
from tests.harness import outcomes
from tests.proxy import FaultProxy, status_reply

WIDGET = Resource("example.com/v1", "Widget", "widgets")


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Give this file a control plane of its own, because one of its tests restarts the API server."""
    with ControlPlane(tmp_path_factory.mktemp("starting")) as plane:
        plane.admin.define(WIDGET)
        yield plane


@contextmanager
def starting(plane):
    """Restart the API server, and keep it in its starting state for the length of the block.

    That state usually passes in a second. It lasts while etcd has a CRD and an APIService that cannot be decoded.
    """

    def restart_after(operation, **fields):
        """Apply one of etcd's operations to the two garbled entries, while the API server is down."""
        plane.apiserver.kill()
        for kind in ("apiextensions.k8s.io/customresourcedefinitions", "apiregistration.k8s.io/apiservices"):
            entry = {"key": b64encode(f"/registry/{kind}/garbled".encode()).decode(), **fields}
            httpx.post(f"{plane.etcd_url}/v3/kv/{operation}", json=entry, trust_env=False).raise_for_status()
        plane.apiserver.start()

    restart_after("put", value="AAAA")
    plane.apiserver.wait_until(lambda: plane.admin.cluster.get(NAMESPACE, None, "default"))
    try:
        yield
    finally:
        restart_after("deleterange")
        plane.wait_until_ready()


def has_been_tried(status):
    return status.settled or status.state == State.RETRYING


def test_nothing_is_decided_without_the_custom_resources_and_the_work_goes_on_with_them(system, plane, admin, proxy):
    """The proxy answers /readyz itself, as some gateways do."""
    proxy.intercept = lambda request: Reply(200, b"ok") if request.path == "/readyz" else None

    def config_map(namespace, name, **metadata):
        metadata = {"namespace": admin.namespace(namespace), "name": name, **metadata}
        return admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    def widget(namespace, name, spec=None, **metadata):
        return admin.create(manifest(WIDGET, admin.namespace(namespace), name, spec or {}, **metadata))

    # These two are to go.
    config_map("unused", "stray")
    widget("owning", "due", annotations=EXPIRED)
    # Only a Widget keeps each of the other four: by using it, by depending on it, or by being in it.
    config_map("unused", "mentioned")
    widget("unused", "user", {"settings": "mentioned"})
    owning = config_map("owning", "depended-on", annotations=EXPIRED)
    widget("owning", "dependent", annotations={KEEP: "true"}, ownerReferences=references(owning))
    widget("occupied", "occupant")
    widget(admin.namespace("holding", annotations=EXPIRED), "held", annotations={KEEP: "true"})
    system.serve(
        rules=[
            {"name": "unused", "kinds": ["cm"], "namespaces": ["unused"], "unused": True, "after": "0s"},
            {"name": "empty", "kinds": ["ns"], "namespaces": ["occupied"], "empty": True, "after": "0s"},
        ],
        ttl={"includeResources": ["configmaps", "namespaces", "widgets"], "includeNamespaces": ["owning", "holding"]},
        protect={"allowKinds": ["Namespace"]},
        via=proxy,
    )
    targets = [
        ("ConfigMap", "unused", "mentioned"),
        ("ConfigMap", "unused", "stray"),
        ("ConfigMap", "owning", "depended-on"),
        ("Namespace", None, "occupied"),
        ("Namespace", None, "holding"),
        ("Widget", "owning", "due"),
    ]

    with starting(plane):
        events = [
            system.send("object.expire", namespace=namespace, name=name, params={"kind": kind})
            for kind, namespace, name in targets
        ]
        statuses = [system.until(event, has_been_tried) for event in events]

        assert not system.audit()
        for status in statuses:
            assert "cluster default may be hiding some kinds" in str((status.results, status.errors))

    results = [result for event in events for result in system.settled(event).results]
    assert {result.name: result.outcome for result in results} == {
        **dict.fromkeys(("mentioned", "depended-on", "occupied", "holding"), "kept"),
        **dict.fromkeys(("stray", "due"), "deleted"),
    }


def test_a_custom_resource_that_discovery_leaves_out_blocks_its_owning_object(
    system, admin, namespace, make, ttl, proxy, later
):
    owning = make("owning", annotations=EXPIRED)
    control = make("control", annotations=EXPIRED)
    make("kept", owning, kind=WIDGET.kind, api_version=WIDGET.api_version, annotations={KEEP: "true"})

    def without_widgets(request):
        if request.path != "/apis":
            return None
        groups = json.loads(proxy.forward(request).body)
        groups["items"] = [group for group in groups["items"] if group["metadata"]["name"] != WIDGET.group]
        return Reply(200, groups)

    proxy.intercept = without_widgets
    system.serve(ttl=ttl, via=proxy)

    results = by_name(system.do("object.expire", namespace=namespace))

    assert results["owning"].outcome == "blocked"
    assert "example.com/v1 is missing" in results["owning"].reason

    proxy.intercept = lambda _: None
    later(MINUTE)
    assert admin.get(owning)
    assert not admin.get(control)


def test_a_server_that_serves_everything_is_cleaned_although_it_is_not_ready(system, namespace, make, ttl, proxy):
    """That is how a server with a KMS v1 plugin that is down behaves."""
    make("expired", annotations=EXPIRED)
    proxy.intercept = lambda request: Reply(500, b"[-]kms-provider-0 failed") if request.path == "/readyz" else None
    system.serve(ttl=ttl, via=proxy)

    assert outcomes(system.do("object.expire", namespace=namespace)) == {"expired": "deleted"}


def as_a_worker(kubeconfig):
    return Cluster.connect("edge", kubeconfig).discovery()


def as_the_watcher(kubeconfig):
    async def discover():
        cluster = Cluster.connect("edge", kubeconfig).async_client()
        try:
            return await cluster.discovery()
        finally:
            await cluster.close()

    return asyncio.run(discover())


@pytest.mark.parametrize("discover", [as_a_worker, as_the_watcher])
class TestDiscoveryWithoutTheRightToListCrds:
    """Such an account cannot compare discovery with the list of CRDs, so it asks /readyz instead."""

    @pytest.fixture
    def proxy(self, plane):
        with FaultProxy(plane, "guest") as proxy:
            yield proxy

    @pytest.mark.parametrize(
        "reply", [Reply(500, b"[-]poststarthook/x failed"), status_reply(429), Reply(502), CLOSE_CONNECTION]
    )
    def test_it_fails_unless_the_server_says_that_it_is_ready(self, discover, proxy, reply):
        proxy.intercept = lambda request: reply if request.path == "/readyz" else None
        with pytest.raises(Transient):
            discover(proxy.kubeconfig)

    @pytest.mark.parametrize("reply", [status_reply(403), Reply(404, b"404 page not found")])
    def test_it_works_through_a_proxy_that_withholds_readyz(self, discover, proxy, reply):
        proxy.intercept = lambda request: reply if request.path == "/readyz" else None
        assert discover(proxy.kubeconfig).named("widget")

    def test_an_authorizer_that_has_not_synced_is_not_taken_for_such_a_proxy(self, discover, proxy):
        proxy.intercept = lambda _: status_reply(403) if len(proxy.calls) == 1 else None
        with pytest.raises(DeadheadError, match="403"):
            discover(proxy.kubeconfig)

    def test_an_account_without_rights_may_ask_whether_it_is_ready(self, discover, plane):
        answers = []
        with FaultProxy(plane, "guest") as proxy:

            def note_the_answer(request):
                reply = proxy.forward(request)
                answers.append((request.path, reply.status))

            proxy.intercept = note_the_answer
            discover(proxy.kubeconfig)
        assert ("/readyz", 200) in answers
