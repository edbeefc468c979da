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
edges = st.sampled_from(["", *" \n\t\r\"'=/:,;._${}()[]<>|\\@#é\u2028A", " --", ":-", "\\n", "%20"])
wrappings = st.sampled_from([str, json.dumps, lambda text: json.dumps(json.dumps(text)), quote])
anything = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)


@st.composite
def hidden(draw):
    name = draw(names)
    before, after = draw(edges), draw(edges)
    text = f"{draw(st.text(max_size=5)) * bool(before)}{before}{name}{after.strip('-')[:1].replace('A', ' ')}"
    text = draw(wrappings)(text)
    value = {f"/{text}": draw(anything)} if draw(st.booleans()) else text
    for _ in range(draw(st.integers(0, 4))):
        value = [draw(anything), value] if draw(st.booleans()) else {"beside": draw(anything), "on": value}
    metadata = {"name": "USER", "namespace": "shop"}
    return name, draw(
        st.sampled_from(
            [
                {"apiVersion": "example.com/v1", "kind": "Addon", "metadata": metadata, "spec": value},
                {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "USER"}, "status": value},
                {"apiVersion": "v1", "kind": "Service", "metadata": metadata | {"annotations": {"a": text}}},
                {
                    "apiVersion": "v1",
                    "kind": "Secret",
                    "metadata": metadata,
                    "data": {"a": base64.b64encode(text.encode()).decode()},
                },
            ]
        )
    )


def config_map(name):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "shop", "name": name}}


def deleted(*manifests):
    given = [Manifest(each, "a test") for each in manifests]
    return [each.name for each in judge_offline(POLICY, given, None, None) if each.outcome == "would-delete"]


@settings(max_examples=500)
@given(hidden())
def test_a_name_hidden_anywhere_is_never_unreferenced(case):
    name, user = case
    assert deleted(config_map(name), config_map(STRAY), user) == [STRAY]


def test_a_longer_name_and_a_namesake_elsewhere_are_no_mention():
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "spec": {"volumes": [{"name": "v", "configMap": {"name": "web-config-2"}}]},
    }
    here, there = (pod | {"metadata": {"name": "p", "namespace": each}} for each in ("shop", "other"))
    assert deleted(config_map("web-config"), config_map("config"), config_map("web-config-2"), here) == [
        "web-config",
        "config",
    ]
    assert deleted(config_map("web-config-2"), there) == ["web-config-2"]


def test_only_groups_that_store_nothing_may_be_down():
    metrics = Resource("metrics.k8s.io/v1beta1", "PodMetrics", "pods", verbs=frozenset({"list"}))
    discovery = Discovery([metrics], {"external.metrics.k8s.io/v1beta1": "metrics", "example.com/v1": "example"})
    assert (discovery.stored(), discovery.gaps()) == ([], ["example"])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"namespaces": None}, "needs `namespaces`"),
        ({"kinds": ["Service"]}, "is for ConfigMaps"),
        ({"since": "now"}, "first seen"),
    ],
)
def test_what_an_unused_rule_may_not_say(change, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        validate(Policy, {"rules": [{key: value for key, value in (RULE | change).items() if value}]}, "it")
