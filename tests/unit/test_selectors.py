"""Label selectors select what the API server selects, and a malformed one is refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deadhead.base.errors import InvalidInput
from deadhead.kube.objects import POD
from deadhead.kube.selectors import Selector

SELECTORS = ["a=1", "a == 1", "a!=1", "a", "!a", "a=", "a in (1, 2)", "a notin (2)", "a,x.io/b!=on", " !a , x.io/b "]


LABELS_BY_POD = {
    "p0": {},
    "p1": {"a": "1"},
    "p2": {"a": "2", "x.io/b": "on"},
    "p3": {"a": ""},
    "p4": {"x.io/b": "off"},
}


def test_a_selector_and_its_text_select_what_the_server_selects(admin, namespace):
    for name, labels in LABELS_BY_POD.items():
        admin.pod(namespace, name, labels=labels)

    for text in SELECTORS:
        selector = Selector.parse(text)
        matching = [name for name, labels in LABELS_BY_POD.items() if selector.matches(labels)]
        for spelling in (text, str(selector)):
            listed = admin.cluster.list(POD, namespace, selector=spelling)
            assert [pod["metadata"]["name"] for pod in listed] == matching


@pytest.mark.parametrize("text", ["", " ", ",", "a,", "a=1 b=2", "a in ()", "a in (1", "=1", "a=b=c", "a: b", "!a=1"])
def test_a_malformed_selector_never_means_all(text):
    with pytest.raises(InvalidInput):
        Selector.parse(text)


@given(st.text() | st.lists(st.sampled_from([*"ab=!,() /.", " in ", " notin "])).map("".join))
def test_any_text_is_a_selector_or_a_clear_error(text):
    try:
        selector = Selector.parse(text)
    except InvalidInput as error:
        assert "not a label selector" in str(error)
    else:
        assert selector.requirements
        assert Selector.parse(str(selector)) == selector
