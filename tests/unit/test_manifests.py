"""Objects are found wherever a document nests them, and anything else is refused without quoting a value."""

import pytest

from deadhead.base.documents import Document
from deadhead.base.errors import InvalidInput
from deadhead.kube.manifests import extract_manifests, refuse_duplicates
from tests.environments import manifest

A = manifest("ConfigMap", "a")
B = manifest("Deployment", "b")
# This is an object with a field called `items`, and not a List.
WITH_ITEMS = manifest("Cart", "c", api="example.com/v1", items=[])


def listed(*items, kind="List"):
    return {"apiVersion": "v1", "kind": kind, "items": list(items)}


@pytest.mark.parametrize(
    ("value", "objects"),
    [
        ({"app": {"web": A, "off": None, "__ksonnet": "x"}}, [A]),
        (listed(A, B), [A, B]),
        (listed(listed(A, kind="ConfigMapList"), B), [A, B]),
        (listed(A, kind="Bundle") | {"metadata": {"name": "named"}}, [A]),
        ({"a.b": A, "a": {"b": B}}, [A, B]),
        ([[A], {"x": [B]}, {}, []], [A, B]),
        (listed() | {"items": None}, []),
        (WITH_ITEMS, [WITH_ITEMS]),
    ],
)
def test_objects_are_found_in_maps_arrays_and_lists(value, objects):
    assert [found.obj for found in extract_manifests([Document(value, "f:1")])] == objects


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"web": B, "note": {"text": "hunter2"}}, r"f:1 at \.note: not a Kubernetes manifest"),
        (B | {"kind": 3}, "f:1: not a Kubernetes manifest: it needs `kind` as text"),
        ([A, None], r"f:1 at \[1\]: not a Kubernetes manifest"),
        ("hunter2", "needs `apiVersion` and `kind`"),
        (listed(A, {"metadata": {}}), r"at \.items\[1\]: not a Kubernetes manifest"),
        (A | {"metadata": []}, "needs metadata.name"),
        (A | {"metadata": {"generateName": "a-"}}, "generateName cannot be applied"),
        (manifest("ConfigMap", "a/b"), "metadata.name that no cluster accepts"),
        (manifest("ConfigMap", "a "), "metadata.name that no cluster accepts"),
        (manifest("ConfigMap", "a\u200b"), "metadata.name that no cluster accepts"),
        (manifest("ConfigMap", "a", namespace=".."), "metadata.namespace that no cluster accepts"),
        (manifest("ConfigMap", "a", namespace=7), "metadata.namespace as text"),
        (manifest("ConfigMap", "a", label=True), "metadata.labels.tanka.dev/environment as text"),
        (manifest("ConfigMap", "a", metadata={"annotations": ["x"]}), "metadata.annotations as a mapping"),
        (manifest("Secret", "a", stringData={"pin": ["hunter2"]}), "stringData.pin as text"),
    ],
)
def test_anything_else_is_refused_with_its_position(value, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        extract_manifests([Document(value, "f:1")])
    assert "hunter2" not in str(refusal.value)


def manifests_on_consecutive_lines(*objects):
    return extract_manifests([Document(obj, f"f:{line}") for line, obj in enumerate(objects, start=1)])


NAMESAKES_OF_B = [B | {"apiVersion": "example.com/v1"}, manifest("Deployment", "b", namespace="other")]


def test_a_namesake_in_another_group_or_namespace_is_no_duplicate():
    refuse_duplicates(manifests_on_consecutive_lines(B, *NAMESAKES_OF_B))


def test_the_same_object_in_another_version_is_a_duplicate():
    manifests = manifests_on_consecutive_lines(B, *NAMESAKES_OF_B, B | {"apiVersion": "apps/v2"})
    with pytest.raises(InvalidInput, match="f:4: Deployment shop/b is a duplicate of the one at f:1"):
        refuse_duplicates(manifests)
