"""Specifies that text from a cluster stays text in what the commands print."""

import json

from producers.cli.output import print_json, print_table


def test_json_holds_no_character_that_a_terminal_acts_on_and_reads_back_the_same(capsys):
    # These are an escape, a one-character control sequence introducer, and a right-to-left override.
    value = {"reason": "a\x1b[2Jb\x9b2Jc\u202ed é"}

    print_json(value)

    printed = capsys.readouterr().out
    assert json.loads(printed) == value
    assert {character for character in printed if not character.isprintable()} == {"\n"}
    assert "é" in printed


def test_a_table_shows_a_zero_and_leaves_a_missing_value_empty(capsys):
    print_table(["NAME", "COUNT", "NOTE"], [["a", 0, None]])

    assert capsys.readouterr().out.splitlines()[1].split() == ["a", "0"]
