"""The query for a parent's children, and the merging of many queries into few requests."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deadhead.base.errors import InvalidInput
from deadhead.features.kubevela.queries import Query, children_query, requests_for
from deadhead.features.kubevela.rules import Link
from deadhead.kube.objects import POD
from deadhead.kube.selectors import Requirement, Selector


def parent(selector=None, api_version="apps/v1"):
    metadata = {"name": "test-helm", "namespace": "test-ns", "uid": "u"}
    return {"apiVersion": api_version, "kind": "Any", "metadata": metadata, "spec": {"selector": selector}}


def test_flux_children_are_sought_everywhere_by_label():
    query = children_query(parent(api_version="helm.toolkit.fluxcd.io/v2"), Link.FLUX, POD)

    assert (query.namespace, query.owner) == (None, "")
    assert str(query.selector) == "helm.toolkit.fluxcd.io/name=test-helm,helm.toolkit.fluxcd.io/namespace=test-ns"


@pytest.mark.parametrize(
    ("selector", "expected"),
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
def test_any_form_of_selector_is_read_and_never_replaces_the_owner_reference(selector, expected):
    query = children_query(parent(selector), Link.SELECTOR, POD)

    assert (str(query.selector), query.owner, query.namespace) == (expected, "u", "test-ns")


@pytest.mark.parametrize("selector", [{"a": "b,c=d"}, {"a": 1}, ["a"], {"matchExpressions": [{"operator": "Near"}]}])
def test_a_bad_selector_is_refused(selector):
    with pytest.raises(InvalidInput):
        children_query(parent(selector), Link.SELECTOR, POD)


KEYS = st.sampled_from("abc")
# The long value brings a merged selector near its limit. "In" is drawn twice as often, as only that can be merged.
VALUES = st.sampled_from(["", "x", "y", "z" * 3000])
REQUIREMENTS = st.builds(Requirement, KEYS, st.sampled_from(["In", "In", "NotIn", "Exists"]), st.tuples(VALUES))
SELECTORS = st.lists(REQUIREMENTS, max_size=3).map(lambda requirements: Selector(tuple(requirements)))


def pod_query(selector):
    return Query(POD, "n", owner="u", selector=selector)


@given(selectors=st.lists(SELECTORS, min_size=1, max_size=5), labels=st.dictionaries(KEYS, VALUES))
def test_merged_queries_lose_no_object(selectors, labels):
    requests = requests_for(pod_query(selector) for selector in selectors)

    is_wanted = any(selector.matches(labels) for selector in selectors)
    is_fetched = any(request.matches(labels) for request in requests)
    assert is_fetched or not is_wanted


@pytest.mark.parametrize(("count", "expected"), [(2, "app in (web-0,web-1),tier=x"), (2000, "app,tier=x")])
def test_many_selectors_become_one_short_request(count, expected):
    queries = [pod_query(Selector.parse(f"app=web-{number},tier=x,own{number}=y")) for number in range(count)]

    assert [str(request) for request in requests_for(queries)] == [expected]
