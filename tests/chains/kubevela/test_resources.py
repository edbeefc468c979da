"""The flat listings, on a real API server."""

from contextlib import nullcontext

import pytest

from deadhead.base.errors import Permanent
from deadhead.features.kubevela import resources
from deadhead.features.kubevela.entries import Filter
from deadhead.features.kubevela.trackers import (
    APP_NAME,
    APP_REVISION,
    COMPONENT,
    DEPLOY_VERSION,
    PRISM_TRACKER,
    PUBLISH_VERSION,
    find_trackers,
)
from deadhead.features.kubevela.versions import VERSION
from deadhead.sandbox.admin import manifest
from deadhead.sandbox.kubevela import deployment, entry, plant_application, plant_tracker, service
from tests.proxy import status_reply


def kinds(listing):
    return [item["kind"] for item in listing.items]


def refuse(proxy, **codes):
    """Answers requests for these plurals with these codes."""

    def intercept(request):
        code = codes.get(request.path.rpartition("/")[2])
        return status_reply(code) if code else None

    proxy.intercept = intercept


@pytest.fixture
def web(admin, namespace):
    """Entries for a Service and a Deployment that exist."""
    manifests = service(namespace, "web"), deployment(namespace, "web")
    for each in manifests:
        each["metadata"]["labels"] = {COMPONENT: "web", APP_REVISION: "shop-v7"}
    return [entry(admin.create(each)) for each in manifests]


@pytest.mark.parametrize("code", [401, 403])
def test_prism_stands_in_for_trackers_that_may_not_be_listed(admin, namespace, clusters, proxy, code):
    application = plant_application(admin, namespace, "shop")
    admin.define(PRISM_TRACKER)
    admin.create(manifest(PRISM_TRACKER, namespace, "rt", {"type": "root"}, labels={APP_NAME: "shop"}))

    refuse(proxy, resourcetrackers=code)
    assert find_trackers(clusters.hub, application).root["metadata"]["name"] == f"rt-{namespace}"

    refuse(proxy, resourcetrackers=code, applicationresourcetrackers=404)
    with pytest.raises(Permanent, match="no permission for ResourceTracker"):
        find_trackers(clusters.hub, application)


@pytest.mark.parametrize(("version", "revision"), [("v1.3.1", ""), ("v1.1.0", "shop-v7")])
def test_both_paths_give_the_live_objects_and_share_one_filter(admin, namespace, clusters, web, version, revision):
    legacy = version == "v1.1.0"
    application = plant_application(admin, namespace, "shop", None if legacy else web, annotations={VERSION: version})
    if legacy:
        foreign = entry(admin.pod(namespace, "of-no-component"))
        application = admin.set_status(application, {"appliedResources": [*web, web[0], foreign]})

    listing = resources.objects(clusters, application, Filter(cluster_namespace=namespace, components=("web",)))

    assert [item["object"]["kind"] for item in listing.items] == ["Service", "Deployment"] and not listing.errors
    assert all(item["object"]["metadata"]["uid"] and item["object"]["spec"] for item in listing.items)
    assert {(i["cluster"], i["component"], i["revision"]) for i in listing.items} == {("local", "web", revision)}
    assert kinds(resources.objects(clusters, application, Filter(kind="Service", api_version="v1"))) == ["Service"]
    assert kinds(resources.objects(clusters, application, Filter(components=("db",)))) == []


@pytest.mark.parametrize(
    ("version", "code", "expected", "errors"),
    [("master", None, [], 0), ("master", 404, ["Service"], 0), ("", 500, ["Service"], 1), ("v1.9.0", 404, None, 0)],
)
def test_only_an_unknown_version_falls_back(admin, namespace, clusters, proxy, web, version, code, expected, errors):
    application = plant_application(admin, namespace, "shop", annotations={VERSION: version})
    application = admin.set_status(application, {"appliedResources": web[:1]})
    refuse(proxy, resourcetrackers=code)

    with pytest.raises(Permanent) if expected is None else nullcontext():
        listing = resources.objects(clusters, application, Filter())
        assert (kinds(listing), len(listing.errors)) == (expected, errors)


def test_applied_resources_are_filtered_and_kept_for_each_tracker(admin, namespace, clusters, web):
    application = plant_application(admin, namespace, "shop")
    plant_tracker(admin, application, 0, managedResources=web)

    def applied(**filters):
        return resources.applied(clusters, application, Filter(components=("web",), **filters))

    assert kinds(applied()) == ["Service", "Deployment"]
    assert kinds(applied(api_version="apps/v1")) == ["Deployment"]
    assert kinds(applied(kind="Service")) == ["Service"]

    application = admin.patch(application, {"spec": {"components": [{"name": "web", "type": "webservice"}]}})
    raw = {"metadata": {"annotations": {DEPLOY_VERSION: "d2"}}}
    plant_tracker(admin, application, 1, managedResources=web)
    current = plant_tracker(admin, application, 2, managedResources=[web[0] | {"raw": raw, "trait": "expose"}])
    admin.annotate(current, {PUBLISH_VERSION: "p2"})

    rows = applied(kind="Service").items
    assert [(row["revision"], row["latest"]) for row in rows] == [
        ("shop-v1", False),
        ("shop", False),
        ("shop-v2", True),
    ]
    origin = {"deployVersion": "d2", "publishVersion": "p2", "revision": "shop-v2", "latest": True}
    assert rows[-1] == web[0] | {"cluster": "local", "trait": "expose"} | origin
    assert applied(kind="Service", newest=True).items == rows[1:]


def test_manifests_come_from_raw_unless_live_and_no_secret_data_from_either(admin, namespace, clusters):
    copy = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    metadata = {"namespace": namespace, "name": "key", "annotations": copy}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": "hunter2"}}
    gone, removed = service(namespace, "gone"), service(namespace, "removed")
    entries = [entry(admin.create(secret), raw=secret), entry(gone, raw=gone), entry(removed, deleted=True)]
    application = plant_application(admin, namespace, "shop", entries)

    dispatched = resources.objects(clusters, application, Filter())
    live = resources.objects(clusters, application, Filter(), live=True)

    assert dispatched.items[0]["object"]["stringData"] == live.items[0]["object"]["data"] == {"password": "<redacted>"}
    assert "hunter2" not in str([dispatched, live])
    assert (dispatched.items[1]["object"], dispatched.errors) == (gone, [])
    assert [(item["object"], item["missing"], item.get("deleted")) for item in live.items[1:]] == [
        (None, True, None),
        (None, True, True),
    ]
    assert live.errors == [f"Service {namespace}/gone on cluster local is missing"]
