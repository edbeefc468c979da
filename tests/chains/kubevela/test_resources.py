"""The flat listings of an application's objects, from its trackers or its status, on a real API server."""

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
from deadhead.sandbox.kubevela import deployment, plant_application, plant_tracker, service, tracker_entry
from tests.proxy import status_reply


def kinds(listing):
    return [item["kind"] for item in listing.items]


def refuse(proxy, **codes):
    """Have the proxy answer the requests for these plurals with these status codes."""

    def intercept(request):
        code = codes.get(request.path.rpartition("/")[2])
        return status_reply(code) if code else None

    proxy.intercept = intercept


@pytest.fixture
def web(admin, namespace):
    """Entries for a Service and a Deployment that exist."""
    objects = [service(namespace, "web"), deployment(namespace, "web")]
    for obj in objects:
        obj["metadata"]["labels"] = {COMPONENT: "web", APP_REVISION: "shop-v7"}
    return [tracker_entry(admin.create(obj)) for obj in objects]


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
def test_trackers_and_the_legacy_status_give_the_live_objects_and_share_one_filter(
    admin, namespace, clusters, web, version, revision
):
    legacy = version == "v1.1.0"
    application = plant_application(admin, namespace, "shop", None if legacy else web, annotations={VERSION: version})
    if legacy:
        # Neither the repeated entry nor the object without a component label may show.
        foreign = tracker_entry(admin.pod(namespace, "of-no-component"))
        application = admin.set_status(application, {"appliedResources": [*web, web[0], foreign]})

    listing = resources.objects(clusters, application, Filter(cluster_namespace=namespace, components=("web",)))

    assert [item["object"]["kind"] for item in listing.items] == ["Service", "Deployment"]
    assert not listing.errors
    assert all(item["object"]["metadata"]["uid"] and item["object"]["spec"] for item in listing.items)
    origins = {(item["cluster"], item["component"], item["revision"]) for item in listing.items}
    assert origins == {("local", "web", revision)}
    assert kinds(resources.objects(clusters, application, Filter(kind="Service", api_version="v1"))) == ["Service"]
    assert kinds(resources.objects(clusters, application, Filter(components=("db",)))) == []


def application_with_a_service_in_its_status(admin, namespace, web, version):
    application = plant_application(admin, namespace, "shop", annotations={VERSION: version})
    return admin.set_status(application, {"appliedResources": web[:1]})


@pytest.mark.parametrize(
    ("version", "code", "expected", "error_count"),
    [("master", None, [], 0), ("master", 404, ["Service"], 0), ("", 500, ["Service"], 1)],
)
def test_an_unknown_version_falls_back_on_the_status_if_trackers_cannot_be_listed(
    admin, namespace, clusters, proxy, web, version, code, expected, error_count
):
    application = application_with_a_service_in_its_status(admin, namespace, web, version)
    refuse(proxy, resourcetrackers=code)

    listing = resources.objects(clusters, application, Filter())

    assert kinds(listing) == expected
    assert len(listing.errors) == error_count


def test_a_version_with_trackers_never_falls_back(admin, namespace, clusters, proxy, web):
    application = application_with_a_service_in_its_status(admin, namespace, web, "v1.9.0")
    refuse(proxy, resourcetrackers=404)

    with pytest.raises(Permanent):
        resources.objects(clusters, application, Filter())


def test_applied_resources_are_filtered_and_kept_for_each_tracker(admin, namespace, clusters, web):
    application = plant_application(admin, namespace, "shop")
    plant_tracker(admin, application, 0, managedResources=web)

    def applied(**filters):
        return resources.applied(clusters, application, Filter(components=("web",), **filters))

    assert kinds(applied()) == ["Service", "Deployment"]
    assert kinds(applied(api_version="apps/v1")) == ["Deployment"]
    assert kinds(applied(kind="Service")) == ["Service"]

    # A second revision. Generation 0 stands for the root tracker.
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
    last_applied = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    metadata = {"namespace": namespace, "name": "key", "annotations": last_applied}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": "hunter2"}}
    # Neither Service exists, but the application has removed the second one itself.
    gone = service(namespace, "gone")
    removed = service(namespace, "removed")
    entries = [
        tracker_entry(admin.create(secret), raw=secret),
        tracker_entry(gone, raw=gone),
        tracker_entry(removed, deleted=True),
    ]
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
