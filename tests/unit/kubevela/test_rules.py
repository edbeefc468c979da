import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deadhead.base.errors import InvalidInput
from deadhead.features.kubevela.queries import Query, children_query, requests_for
from deadhead.features.kubevela.rules import BUILT_IN, FORMAT_LABEL, Link, with_custom_rules
from deadhead.kube.objects import POD
from deadhead.kube.selectors import Requirement, Selector

STATEFUL = """
- parentResourceType: {group: apps, kind: StatefulSet}
  childrenResourceType:
  - {apiVersion: v1, kind: Pod}
  - {apiVersion: apps/v1, kind: ControllerRevision}
"""


def config_map(rules, form=""):
    metadata = {"namespace": "vela-system", "name": "mine", "labels": {FORMAT_LABEL: form}}
    return {"kind": "ConfigMap", "metadata": metadata, "data": {"rules": rules}}


@pytest.mark.parametrize(
    ("broken", "why"),
    [
        (config_map("- a: [b"), "not valid YAML"),
        (config_map("- childrenResourceType: []"), "0.parentResourceType: is required"),
        (config_map("parentResourceType: {kind: A}"), "list"),
        (config_map(STATEFUL, "toml"), "not yaml or json"),
        (config_map(None), "no key named rules"),
    ],
)
def test_custom_rules_only_add_and_a_broken_config_map_is_named(broken, why):
    warnings = []
    rules = with_custom_rules([broken, config_map(STATEFUL)], warnings)
    children = [(each.kind, each.link) for each in rules["apps", "StatefulSet"]]
    assert children == [("Pod", Link.SELECTOR), ("ControllerRevision", Link.OWNER)]
    assert len(warnings) == 1 and "ConfigMap vela-system/mine" in warnings[0] and why in warnings[0]
    assert len(BUILT_IN["apps", "StatefulSet"]) == 1


def test_an_added_childs_link_follows_its_parent_and_its_flag():
    children = [{"apiVersion": "a/v1", "kind": "A"}, {"apiVersion": "v1", "kind": "B", "defaultLabelSelector": True}]
    parents = [{"group": "helm.toolkit.fluxcd.io", "kind": "HelmRelease"}, {"kind": "Node"}]
    text = json.dumps([{"parentResourceType": each, "childrenResourceType": children} for each in parents])
    rules = with_custom_rules([config_map(text, "json")], [])
    assert [each.link for each in rules["helm.toolkit.fluxcd.io", "HelmRelease"][-2:]] == [Link.FLUX, Link.SELECTOR]
    assert [each.link for each in rules["", "Node"]] == [Link.OWNER, Link.SELECTOR]


def parent(selector=None, api_version="apps/v1"):
    metadata = {"name": "test-helm", "namespace": "test-ns", "uid": "u"}
    return {"apiVersion": api_version, "kind": "Any", "metadata": metadata, "spec": {"selector": selector}}


def test_flux_children_are_sought_everywhere_by_label():
    query = children_query(parent(api_version="helm.toolkit.fluxcd.io/v2"), Link.FLUX, POD)
    assert (query.namespace, query.owner) == (None, "")
    assert str(query.selector) == "helm.toolkit.fluxcd.io/name=test-helm,helm.toolkit.fluxcd.io/namespace=test-ns"


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        (None, ""),
        ({"matchLabels": {}}, ""),
        ({"matchLabels": {"a": "b", "c": ""}}, "a=b,c="),
        ({"matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["b", "c"]}]}, "a notin (b,c)"),
        ({"matchExpressions": [{"key": "a", "operator": "In", "values": ["", "c"]}]}, "a in (,c)"),
        ({"a": "b"}, "a=b"),
        ("a=b", "a=b"),
    ],
)
def test_a_selector_never_stands_in_for_an_owner(stated, expected):
    query = children_query(parent(stated), Link.SELECTOR, POD)
    assert (str(query.selector), query.owner, query.namespace) == (expected, "u", "test-ns")


@pytest.mark.parametrize("stated", [{"a": "b,c=d"}, {"a": 1}, ["a"], {"matchExpressions": [{"operator": "Near"}]}])
def test_a_bad_selector_is_refused(stated):
    with pytest.raises(InvalidInput):
        children_query(parent(stated), Link.SELECTOR, POD)


KEYS, VALUES = st.sampled_from("abc"), st.sampled_from(["", "x", "y", "z" * 3000])
REQUIREMENTS = st.builds(Requirement, KEYS, st.sampled_from(["In", "In", "NotIn", "Exists"]), st.tuples(VALUES))


@given(st.lists(st.lists(REQUIREMENTS, max_size=3), min_size=1, max_size=5), st.dictionaries(KEYS, VALUES))
def test_merged_queries_lose_no_object(requirements, labels):
    queries = [Query(POD, "n", owner="u", selector=Selector(tuple(each))) for each in requirements]
    wanted = any(query.selector.matches(labels) for query in queries)
    assert any(request.matches(labels) for request in requests_for(queries)) >= wanted


@pytest.mark.parametrize(("count", "expected"), [(2, "app in (web-0,web-1),tier=x"), (2000, "app,tier=x")])
def test_many_selectors_become_one_short_query(count, expected):
    queries = [
        Query(POD, "n", owner="u", selector=Selector.parse(f"app=web-{n},tier=x,own{n}=y")) for n in range(count)
    ]
    assert [str(request) for request in requests_for(queries)] == [expected]
