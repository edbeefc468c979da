import pytest
from hypothesis import given
from hypothesis import strategies as st

from deadhead.base.errors import InvalidInput
from deadhead.kube.objects import POD
from deadhead.kube.selectors import Selector

SELECTORS = ["a=1", "a == 1", "a!=1", "a", "!a", "a=", "a in (1, 2)", "a notin (2)", "a,x.io/b!=on", " !a , x.io/b "]


def test_we_select_what_the_server_selects(admin, namespace):
    sets = [{}, {"a": "1"}, {"a": "2", "x.io/b": "on"}, {"a": ""}, {"x.io/b": "off"}]
    for number, labels in enumerate(sets):
        admin.pod(namespace, f"p{number}", labels=labels)
    for text in SELECTORS:
        ours = [f"p{number}" for number, labels in enumerate(sets) if Selector.parse(text).matches(labels)]
        for spelling in (text, str(Selector.parse(text))):
            assert [pod["metadata"]["name"] for pod in admin.cluster.list(POD, namespace, selector=spelling)] == ours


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
        assert selector.requirements and Selector.parse(str(selector)) == selector
