"""How an application's ResourceTrackers are classified, unpacked and turned into rows."""

import base64
import gzip

import pytest

from deadhead.base.errors import Permanent
from deadhead.features.kubevela import compression
from deadhead.features.kubevela.compression import managed_resources
from deadhead.features.kubevela.entries import Filter, tracked_objects
from deadhead.features.kubevela.trackers import APP_UID, PUBLISH_VERSION, classify
from deadhead.sandbox.kubevela import compressed

WEB = {"kind": "Service", "namespace": "default", "name": "web", "apiVersion": "v1", "component": "web"}
# The list [WEB], as Go's libraries compress it.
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
    return [tracker["metadata"]["name"] if tracker else None for tracker in trackers]


TEN_REVISIONS = [
    tracker("root", "root", uid="ours"),
    tracker("components", "component-revision"),
    *(tracker(f"v{generation}", generation=generation) for generation in range(10, 0, -1)),
    tracker("typeless", None),
]
NINE_EARLIER = [f"v{generation}" for generation in range(1, 10)]
PUBLISHED = [
    tracker("p1", generation=1, published="p1"),
    tracker("p2", generation=3, published="p2"),
    tracker("p3", generation=4, published="p3"),
]
TWO_ROOTS_AND_A_FOREIGN_ONE = [tracker("a", "root"), tracker("b", "root"), tracker("c", "root", uid="x")]


@pytest.mark.parametrize(
    ("app", "listed", "expected", "error"),
    [
        pytest.param(application(10), TEN_REVISIONS, [*NINE_EARLIER, "root", "v10"], None, id="by generation"),
        pytest.param(
            application(10),
            [*TEN_REVISIONS, tracker("x", None, uid="theirs")],
            [*NINE_EARLIER, "root", "v10"],
            "x is controlled by another application",
            id="a foreign tracker",
        ),
        pytest.param(application(5, "p3"), PUBLISHED, ["p1", "p2", None, "p3"], None, id="by published version"),
        pytest.param(
            application(5, "p2"),
            PUBLISHED,
            ["p1", "p3", None, "p2"],
            "p2 is in-use and outdated",
            id="an outdated current tracker",
        ),
        pytest.param(application(5, "p1"), PUBLISHED[1:], ["p2", "p3", None, None], None, id="no current tracker"),
        pytest.param(application(1), TWO_ROOTS_AND_A_FOREIGN_ONE, ["b", None], "c", id="the later of two roots"),
    ],
)
def test_trackers_are_sorted_into_history_root_and_current(app, listed, expected, error):
    trackers = classify(app, listed)

    assert names(trackers.oldest_first(history=True)) == expected
    if error:
        [message] = trackers.errors
        assert f"ResourceTracker {error}" in message
    else:
        assert trackers.errors == []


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


# The first two entries name one object, in two spellings.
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

    entries = tracked_objects(trackers, [trackers.current], only, errors=[])

    assert [entry.row["name"] for entry in entries] == expected.split()


def test_a_bad_tracker_or_entry_is_named_and_the_rest_is_kept():
    listed = [
        tracker("corrupt", "root", compression={"type": "gzip", "data": "xxx"}),
        tracker("patchy", generation=1, managedResources=[None, {"kind": "Pod"}, WEB | {"cluster": 1}, WEB]),
    ]
    trackers = classify(application(1), listed)
    errors = []

    [entry] = tracked_objects(trackers, trackers.oldest_first(history=True), Filter(), errors)

    assert entry.row == WEB | {"cluster": "local", "trait": "", "latest": True}
    assert errors == [
        "ResourceTracker corrupt is left out: cannot decode its gzip data",
        "ResourceTracker patchy: 3 of its 4 entries name no object, and are left out",
    ]
