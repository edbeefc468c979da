"""A malformed label selector is refused, and never selects everything."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deadhead.base.errors import InvalidInput
from deadhead.kube.selectors import Selector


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
