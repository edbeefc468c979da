import base64
import gzip

import pytest

from deadhead.base.errors import Permanent
from deadhead.features.kubevela import compression
from deadhead.features.kubevela.compression import managed_resources
from deadhead.features.kubevela.entries import Filter, tracked_objects
from deadhead.features.kubevela.redaction import REDACTED, redacted
from deadhead.features.kubevela.trackers import APP_UID, PUBLISH_VERSION, classify
from deadhead.features.kubevela.versions import VERSION, predates_trackers
from deadhead.sandbox.kubevela import compressed

WEB = {"kind": "Service", "namespace": "default", "name": "web", "apiVersion": "v1", "component": "web"}
GO_ZSTD = (
    "KLUv/QQA2QIAW3sia2luZCI6IlNlcnZpY2UiLCJuYW1lc3BhY2UiOiJkZWZhdWx0IiwibmFtZSI6IndlYiIsImFwaVZlcnNpb24iOiJ2MSIsImNv"
    "bXBvbmVudCI6IndlYiJ9XUqoMRY="
)
GO_GZIP = (
    "H4sIAAAAAAAA/yzKMQ7DIAwF0Lv8maWrr1GpS9XBhV/JajAICBmi3D0L69N7n/ibJwiebNMiEeCa2atGQpD4030bSyE4+EWAVnuxdSsOwXwgIJZc"
    "i9PHOtfnBgAA//8BAAD//9v3kXdbAAAA"
)


def application(generation, published=""):
    return {"metadata": {"uid": "ours", "generation": generation, "annotations": {PUBLISH_VERSION: published}}}


def tracker(name, role="versioned", generation=0, published="", uid="", **spec):
    metadata = {"name": name, "labels": {APP_UID: uid}, "annotations": {PUBLISH_VERSION: published}}
    return {"metadata": metadata, "spec": {"type": role, "applicationGeneration": generation, **spec}}


def names(trackers):
    return [each and each["metadata"]["name"] for each in trackers]


TEN = [
    tracker("root", "root", uid="ours"),
    tracker("components", "component-revision"),
    *(tracker(f"v{n}", generation=n) for n in range(10, 0, -1)),
    tracker("typeless", None),
]
NINE = [f"v{n}" for n in range(1, 10)]
PUBLISHED = [tracker(name, generation=n, published=name) for name, n in (("p1", 1), ("p2", 3), ("p3", 4))]


@pytest.mark.parametrize(
    ("app", "found", "expected", "error"),
    [
        (application(10), TEN, [*NINE, "root", "v10"], None),
        (application(10), [*TEN, tracker("x", None, uid="theirs")], [*NINE, "root", "v10"], "x is controlled by anot"),
        (application(5, "p3"), PUBLISHED, ["p1", "p2", None, "p3"], None),
        (application(5, "p2"), PUBLISHED, ["p1", "p3", None, "p2"], "p2 is in-use and outdated"),
        (application(5, "p1"), PUBLISHED[1:], ["p2", "p3", None, None], None),
        (application(1), [tracker("a", "root"), tracker("b", "root"), tracker("c", "root", uid="x")], ["b", None], "c"),
    ],
    ids=["1", "2", "3", "4", "5", "the later of two roots, unless it is foreign"],
)
def test_classification(app, found, expected, error):
    trackers = classify(app, found)
    assert names(trackers.oldest_first(history=True)) == expected
    assert [f"ResourceTracker {error}" in each for each in trackers.errors] == ([True] if error else [])


@pytest.mark.parametrize(
    ("packed", "expected"),
    [
        ({"type": "zstd", "data": GO_ZSTD}, [WEB]),
        ({"type": "gzip", "data": GO_GZIP}, [WEB]),
        (compressed([WEB] * 20_000, "zstd"), [WEB] * 20_000),
        (compressed(None, "zstd"), []),
        ({}, ["plain"]),
    ],
)
def test_entries_are_unpacked(packed, expected):
    assert managed_resources(tracker("t", compression=packed, managedResources=["plain"])) == expected


@pytest.mark.parametrize(
    ("packed", "error"),
    [
        ({"type": "invalid"}, "unsupported compression type: invalid"),
        ({"type": "gzip", "data": "xxx"}, "cannot decode its gzip data"),
        ({"type": "zstd"}, "cannot decode"),
        ({"type": "zstd", "data": ""}, "cannot decode"),
        ({"type": "zstd", "data": GO_GZIP}, "cannot decode"),
        ({"type": "zstd", "data": GO_ZSTD[:80]}, "cannot decode"),
        ({"type": "zstd", "data": GO_ZSTD.replace("IlNl", "IlNm")}, "cannot decode"),
        ({"type": "gzip", "data": GO_GZIP[:80]}, "cannot decode"),
        ({"type": "gzip", "data": base64.b64encode(gzip.compress(b"[{")).decode()}, "cannot decode"),
        (compressed({"a": 1}, "gzip"), "not a list"),
    ],
)
def test_corrupt_data_is_refused(packed, error):
    with pytest.raises(Permanent, match=error):
        managed_resources(tracker("t", compression=packed))


@pytest.mark.parametrize("method", ["gzip", "zstd"])
def test_inflation_stops_at_the_limit(method, monkeypatch):
    monkeypatch.setattr(compression, "MAX_INFLATED_BYTES", 2**20)
    bomb = compressed(["0" * 2**20], method)
    with pytest.raises(Permanent, match="inflates past the limit of 1 MiB"):
        managed_resources(tracker("t", compression=bomb))


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ("v1.2.0-beta.3 v1.2.0-rc.0", True),
        ("v1.2.0-rc.1 1.2 v1.10.0-alpha.1", False),
        ("v1.1.0 1 1.1.99+x 1.2.0beta 1.2.0-rc 1.2.0-7 1.2.0-rc.1.x 1.2.0-rc.0.9 1.2-RC.2", True),
        ("1.2.0-rc.1+x 1.2.0-rc.10 1.2.0-rc.1.0 1.2.0-rc.2.x 1.2.0-rc.x 1.2.0-rc1 1.2.0.0-alpha 1.2.0.1 2", False),
        ("UNKNOWN master V1.1.0 1..2 1.1. 1.1\n \u0661.\u0661 " + "1" * 5000, None),
    ],
)
def test_the_version_switch(versions, expected):
    answers = {each: predates_trackers({"metadata": {"annotations": {VERSION: each}}}) for each in versions.split(" ")}
    assert answers == dict.fromkeys(answers, expected)


PLACES = [
    WEB | {"name": "blank"},
    WEB | {"name": "blank", "cluster": "local", "creator": "workflow", "apiVersion": "v2"},
    WEB | {"name": "local", "cluster": "local", "component": "db"},
    WEB | {"name": "far", "cluster": "edge"},
    WEB | {"name": "wide", "cluster": "edge", "namespace": None},
]


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        (Filter(), "blank local far wide"),
        (Filter(cluster="local"), "blank local"),
        (Filter(cluster="edge"), "far wide"),
        (Filter(cluster_namespace="default"), "blank local far"),
        (Filter(cluster="edge", cluster_namespace="default"), "far"),
        (Filter(components=("db", "other")), "local"),
        (Filter(components=("DB",)), ""),
    ],
)
def test_filters_are_independent_and_an_object_has_one_key(only, expected):
    trackers = classify(application(1), [tracker("t", generation=1, managedResources=PLACES)])
    assert [each.row["name"] for each in tracked_objects(trackers, [trackers.current], only, [])] == expected.split()


def test_a_bad_tracker_or_entry_is_named_and_the_rest_is_kept():
    found = [
        tracker("corrupt", "root", compression={"type": "gzip", "data": "xxx"}),
        tracker("patchy", generation=1, managedResources=[None, {"kind": "Pod"}, WEB | {"cluster": 1}, WEB]),
    ]
    trackers, errors = classify(application(1), found), []
    [entry] = tracked_objects(trackers, trackers.oldest_first(history=True), Filter(), errors)
    assert entry.row == WEB | {"cluster": "local", "trait": "", "latest": True}
    assert errors == [
        "ResourceTracker corrupt is left out: cannot decode its gzip data",
        "ResourceTracker patchy: 3 of its 4 entries name no object, and are left out",
    ]


def test_secret_values_go_wherever_they_are():
    marks = {"kapp.k14s.io/original": "hush", PUBLISH_VERSION: "p1"}
    secret = {"kind": "Secret", "metadata": {"annotations": marks}, "data": {"a": "hush"}, "stringData": "hush"}
    applied = {"app.oam.dev/last-applied-configuration": "hush", "note": "kept"}
    bundle = {"kind": "ManifestWork", "metadata": {"annotations": applied}, "data": {"a": "kept"}, "spec": [secret]}

    clean = redacted(bundle)

    assert "hush" not in str(clean) and str(clean).count("kept") == 2
    assert clean["spec"][0]["data"] == {"a": REDACTED}
    assert clean["spec"][0]["metadata"]["annotations"][PUBLISH_VERSION] == "p1"
