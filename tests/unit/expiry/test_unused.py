"""The search for unused objects finds a name wherever it is hidden, and only that name."""

import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deadhead.base.errors import InvalidInput
from deadhead.kube.discovery import Discovery
from deadhead.kube.manifests import Manifest
from deadhead.kube.objects import Resource
from deadhead.operations.offline import judge_offline
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy

RULE = {"name": "r", "kinds": ["cm"], "namespaces": ["shop"], "unused": True, "after": "0s"}
POLICY = validate(Policy, {"rules": [RULE]}, "it")
STRAY = "nothing-names-this-one"

names = st.from_regex(r"[a-z0-9]([-a-z0-9]{0,8}[a-z0-9])?(\.[a-z0-9]{1,4}){0,2}", fullmatch=True)
# What may stand next to a name without becoming a part of it.
edges = st.sampled_from(["", *" \n\t\r\"'=/:,;._${}()[]<>|\\@#é\u2028A", " --", ":-", "\\n", "%20"])
wrappings = st.sampled_from([str, json.dumps, lambda text: json.dumps(json.dumps(text)), quote])
anything = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)


@st.composite
def texts_that_mention(draw, name):
    """Draw a text in which the name stands between separators, perhaps quoted or percent-encoded."""
    before = draw(edges)
    if before:
        before = draw(st.text(max_size=5)) + before
    after = draw(edges).strip("-")[:1].replace("A", " ")
    wrap = draw(wrappings)
    return wrap(f"{before}{name}{after}")


@st.composite
def names_with_a_user(draw):
    """Draw a name, and an object that mentions it: in a key or a value at any depth, an annotation or a Secret."""
    name = draw(names)
    text = draw(texts_that_mention(name))
    value = {f"/{text}": draw(anything)} if draw(st.booleans()) else text
    for _ in range(draw(st.integers(0, 4))):
        value = [draw(anything), value] if draw(st.booleans()) else {"beside": draw(anything), "on": value}

    metadata = {"name": "USER", "namespace": "shop"}  # No drawn name has capitals, so this one mentions none.
    encoded = base64.b64encode(text.encode()).decode()
    users = [
        {"apiVersion": "example.com/v1", "kind": "Addon", "metadata": metadata, "spec": value},
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "USER"}, "status": value},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata | {"annotations": {"a": text}}},
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"a": encoded}},
    ]
    return name, draw(st.sampled_from(users))


def config_map(name):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "shop", "name": name}}


def pod_that_mounts(config_map_name, namespace):
    spec = {"volumes": [{"name": "v", "configMap": {"name": config_map_name}}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": namespace}, "spec": spec}


def deleted(*objects):
    """Name the objects that the unused rule would delete, in a cluster that holds just these."""
    manifests = [Manifest(obj, "a test") for obj in objects]
    results = judge_offline(POLICY, manifests, None, None)
    return [result.name for result in results if result.outcome == "would-delete"]


@settings(max_examples=500)
@given(names_with_a_user())
def test_a_name_hidden_anywhere_is_never_unreferenced(case):
    name, user = case
    assert deleted(config_map(name), config_map(STRAY), user) == [STRAY]


def test_a_longer_name_is_no_mention_of_its_parts():
    config_maps = [config_map(name) for name in ("web-config", "config", "web-config-2")]

    assert deleted(*config_maps, pod_that_mounts("web-config-2", namespace="shop")) == ["web-config", "config"]


def test_the_same_name_in_another_namespace_is_no_mention():
    assert deleted(config_map("web-config-2"), pod_that_mounts("web-config-2", namespace="other")) == ["web-config-2"]


def test_only_groups_that_store_nothing_may_be_down():
    metrics = Resource("metrics.k8s.io/v1beta1", "PodMetrics", "pods", verbs=frozenset({"list"}))
    discovery = Discovery([metrics], {"external.metrics.k8s.io/v1beta1": "metrics", "example.com/v1": "example"})

    assert discovery.stored() == []
    assert discovery.unavailable_api_problems() == ["example"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"namespaces": None}, "needs `namespaces`"),
        ({"kinds": ["Service"]}, "is for ConfigMaps"),
        ({"since": "now"}, "first seen"),
    ],
)
def test_an_unused_rule_needs_namespaces_and_fitting_kinds_and_takes_no_since(change, complaint):
    rule = {key: value for key, value in (RULE | change).items() if value is not None}

    with pytest.raises(InvalidInput, match=complaint):
        validate(Policy, {"rules": [rule]}, "it")
