"""The first pass of the search for unused objects finds every word of a name."""

import pytest

from deadhead.features.expiry.unused.words import field_naming, words_in, words_of


def test_a_long_text_loses_no_word_and_cuts_none_in_two():
    words = {b"name-%d" % number for number in range(50_000)}

    assert words_in(b",".join(words)) == words


@pytest.mark.parametrize("text", [rb"a\ntls.web-1.v2\nb", b"${NAME:-tls.web-1.v2-}", b"%2Ftls.web-1.v2%2F"])
def test_all_words_of_a_name_with_dots_are_found_wherever_it_stands(text):
    assert words_in(text).issuperset(words_of("tls.web-1.v2"))


@pytest.mark.parametrize("name", ["data", "metadata", "kind"])
def test_a_standard_field_of_an_object_is_no_mention_but_the_same_word_anywhere_else_is(name):
    config_map = {"kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"a": "hello"}}

    assert field_naming(config_map, name) is None
    assert field_naming(config_map | {"data": {name: "hello"}}, name) == "data"
    assert field_naming(config_map | {"data": {"a": name}}, name) == "data.a"
    assert field_naming(config_map | {"uploads": {}}, "uploads") == "uploads"
