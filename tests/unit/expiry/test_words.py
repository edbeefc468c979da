"""The first pass of the search for unused objects finds every word of a name."""

import pytest

from deadhead.features.expiry.unused.words import words_in, words_of


def test_a_long_text_loses_no_word_and_cuts_none_in_two():
    words = {b"name-%d" % number for number in range(50_000)}

    assert words_in(b",".join(words)) == words


@pytest.mark.parametrize("text", [rb"a\ntls.web-1.v2\nb", b"${NAME:-tls.web-1.v2-}", b"%2Ftls.web-1.v2%2F"])
def test_all_words_of_a_name_with_dots_are_found_wherever_it_stands(text):
    assert words_in(text).issuperset(words_of("tls.web-1.v2"))
