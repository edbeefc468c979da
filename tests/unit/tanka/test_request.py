"""A request holds the objects of exactly one environment, in Tanka's order and within the limits."""

import pytest

from deadhead.base.errors import InvalidInput
from deadhead.features.tanka.request import prepare
from tests.environments import manifest


def config_map(name, label=None, **body):
    return manifest("ConfigMap", name, namespace=None, label=label, **body)


@pytest.mark.parametrize(
    ("given", "ordered"),
    [
        ("Service:a/a Deployment:a/a CustomResourceDefinition:a/a", [2, 0, 1]),
        ("B:a/a C:a/a A:a/a APIService:a/a", [3, 2, 0, 1]),
        ("ConfigMap:b/a ConfigMap:a/b ConfigMap:a/a", [2, 1, 0]),
    ],
)
def test_the_order_is_tankas(given, ordered):
    """`given` describes objects as Kind:namespace/name, and `ordered` has their positions in the expected order."""
    parts = [description.replace(":", "/").split("/") for description in given.split()]
    objects = [manifest(kind, name, namespace) for kind, namespace, name in parts]
    assert prepare(objects) == (None, "env", [objects[position] for position in ordered])


def nested(levels):
    return [nested(levels - 1)] if levels else 0


@pytest.mark.parametrize(
    ("manifests", "message"),
    [
        ([], "empty"),  # Tanka would prune everything.
        ([None, {"apiVersion": "v1", "kind": "List", "items": []}], "empty"),
        ({}, "must be a list"),
        (
            [config_map("a", label="x"), config_map("b")],
            r"manifests\[1\]: ConfigMap b has no tanka.dev/environment label",
        ),
        ([config_map("a", label="x"), config_map("b", label="y")], "2 environments are mixed"),
        ([config_map("a", label="x,other!=y")], "not a valid label value"),
        ([config_map("a", label="x")] * 2, "duplicate"),
        ([config_map("a", label="x", data={"k": b"bytes"})], "not JSON"),
        ([config_map("a", label="x", data=nested(100))], "deeper than the limit of 100"),
        ([config_map(f"a{n}", label="x") for n in range(20_001)], "limit of 20,000"),
    ],
)
def test_manifests_that_are_no_sound_state_of_one_environment_are_refused(manifests, message):
    with pytest.raises(InvalidInput, match=message):
        prepare(manifests)
