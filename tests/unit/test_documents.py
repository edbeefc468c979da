"""A YAML or JSON file reads the same however it was saved, and a malformed or hostile file is refused."""

import json
import tracemalloc

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from deadhead.base.documents import MAX_BYTES, MAX_DEPTH, read_bytes, read_file
from deadhead.base.errors import InvalidInput

json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e15, 1e15) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=20,
)


def values(data, **options):
    """Read text or bytes as a file named `f`, and return the value of each document."""
    if isinstance(data, str):
        data = data.encode()
    return [document.value for document in read_bytes(data, "f", **options)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        "# note\n---\n---\na: |\n  é\n  x\n--- # again\n\n---\nb: 1 # one\n...\n",
        '{\n\t"a": "é\\nx\\n"\n}\n{"b": 1}\n',
        '{"a": "é\\nx\\n"}\n---\n{b: 1}',
        "a: |\n  é\n  x\n\ufeff---\nb: 1\n",
    ],
)
def test_how_a_file_was_saved_changes_nothing(text, encoding, newline):
    assert values(text.replace("\n", newline).encode(encoding)) == [{"a": "é\nx\n"}, {"b": 1}]


def test_a_special_space_or_a_fence_inside_a_value_is_text():
    assert values('a: \xa0b\n"\xa0c": |\n  ```\n  \xa0d:\xa0e') == [{"a": "\xa0b", "\xa0c": "```\n\xa0d:\xa0e"}]


@pytest.mark.parametrize("data", [b"# a\na: 1\n---\n\nb: 2\n", b'\n{"a":\n1}\n\n[2]'], ids=["yaml", "json"])
def test_a_document_has_the_line_on_which_it_starts(data):
    assert [document.position for document in read_bytes(data, "f")] == ["f:2", "f:5"]


@pytest.mark.parametrize("text", ["{version: 1.30, other: 1.30}", '{"version": 1.30, "other": 1.30}'])
def test_the_value_of_a_text_key_stays_as_it_was_typed(text):
    assert values(text, as_text=["version"]) == [{"version": "1.30", "other": 1.3}]


def test_an_alias_is_a_copy_and_a_key_beats_a_merge():
    [document] = values("a: &x {k: [1], j: 1}\nb: {j: 2, <<: *x}")
    document["a"]["k"].append(2)
    assert document["b"] == {"k": [1], "j": 2}


# The "billion laughs": each line has nine aliases of the line before.
LAUGHS = "a0: &a0 [lol]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
# Each line nests the line before one level deeper, although no line is deep itself.
TOWER = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2", "f:2: the key 'a' appears twice"),
        ('{"a": 1, "a": 2}', "f:1: the key 'a' appears twice"),
        ('{"\\ud800": 1, "\\ud801": 2}', "f:1: the key .* appears twice"),
        ("a:\n\tb: 2", "f:2: not valid YAML or JSON.*not tabs"),
        ('{"a": 1,\n"b": [2}', "f:2: not valid YAML or JSON"),
        ('{\n\t"a": "1"\n\t"b": 2}', r"f:3: not valid YAML or JSON: [^(]*$"),
        ("```yaml\na: 1\n```", "f:1: .*a Markdown code fence"),
        ('{"a": 1}\n```', "f:2: .*a Markdown code fence"),
        ("a:\n\xa0\xa0b: 1", "f:2: a no-break"),
        ("a:\n\xa0\xa0- b\nc: 1", "f:2: .*a no-break"),
        ("a:\xa01\nb: 1", "f:1: .*a no-break"),
        ("a:\xa01\n\n# A comment.\nb: 1", "f:1: .*a no-break"),
        ('{\n\xa0\xa0"a": 1}', "f:2: a no-break"),
        ('{\n  // note\n  "a": 1}', "f:2: .*a comment must start with #"),
        ("a: 1\nb: \x1b[0m", "f:2: not valid YAML or JSON"),
        ("a: *hunter2", "f:1: an alias refers to nothing"),
        ("a: &a [*a]", "f:1: an alias refers to nothing"),
        ("a: !hunter2", "f:1: unknown tag"),
        ("a: !!int hunter2", "f:1: the value is not a !!int"),
        ("a: !!binary hunter2", "must be base64"),
        ("a: .inf", "no infinity"),
        ('{"a": NaN}', "no NaN"),
        ("[a]: 1", "a key must be text"),
        ("<<: 1", "needs a mapping"),
        (b"a: \xe9t\xe9", "not UTF-8 or UTF-16"),
        pytest.param(LAUGHS, "aliases expand past the limit of 16 MiB", id="laughs"),
        pytest.param(TOWER, "deeper than the limit of 100", id="tower"),
        pytest.param("[" * 200_000, "deeper than the limit of 100", id="deep-json"),
        pytest.param("a: " + "[" * 200_000, "deeper than the limit of 100", id="deep-yaml"),
        pytest.param("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "deeper than the limit", id="just-too-deep"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_without_its_values(text, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        values(text)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("prefix", ["", "--- "], ids=["json", "yaml"])
def test_nesting_up_to_the_limit_is_allowed(prefix):
    nested = "[" * MAX_DEPTH + "]" * MAX_DEPTH
    assert values(prefix + nested) == [json.loads(nested)]


def test_a_file_past_the_limit_on_size_is_refused(tmp_path):
    huge = tmp_path / "huge"
    with huge.open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InvalidInput, match="limit of 64 MiB"):
        read_file(huge)


@pytest.mark.parametrize(("name", "message"), [("absent", "No such file"), (".", "directory")])
def test_a_path_that_is_no_file_is_refused(tmp_path, name, message):
    with pytest.raises(InvalidInput, match=message):
        read_file(tmp_path / name)


@given(json_values, st.booleans())
def test_any_json_value_survives_being_written_as_json_or_yaml(value, ascii_only):
    assert values(json.dumps([value], ensure_ascii=ascii_only)) == [[value]]
    assert values(yaml.safe_dump([value], default_style='"', allow_unicode=not ascii_only)) == [[value]]


# Random sequences of these reach far more of the parser than random text does.
PIECES = [
    *"[]{}:,-?|>'\"#&*!%\\\n\t \x00\ufeff",
    "- ",
    ": ",
    "\n  ",
    "---\n",
    "<<",
    "&a ",
    "*a",
    "!!int ",
    "0",
    "a",
    "é",
]


# YAML libraries disagree on the types of these.
AMBIGUOUS_SCALARS = """
    2024-01-31 2024-01-31T10:00:00Z = << 1:30 190:20:30.15 1e3 1E3 1e+3 1.5e3 1e-3 1e400 1e18 1.e3 .5 -.5 5. 1_000
    1_0.5 ._5
""".split()  # noqa: SIM905


@given(st.binary() | st.lists(st.sampled_from(PIECES + AMBIGUOUS_SCALARS)).map("".join))
def test_any_input_is_read_as_json_values_or_refused(data):
    try:
        documents = values(data)
    except InvalidInput as error:
        assert str(error).startswith("f")
    else:
        assert json.loads(json.dumps(documents, allow_nan=False, ensure_ascii=False).encode()) == documents


@pytest.mark.parametrize("piece", [b"{}", b"{}\n", b"- {}\n", b"---\n{}\n", b"[],"])
def test_a_huge_file_of_empty_collections_is_refused_before_it_is_parsed(piece):
    data = piece * (60 * 2**20 // len(piece))  # This is just within the limit on size.
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInput, match=r"more than the limit of [0-9,]+ mappings and lists"):
            read_bytes(data, "f")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**20


@pytest.mark.parametrize("piece", [b"{}", b"--- 1\n"])
def test_too_many_documents_are_refused(piece):
    with pytest.raises(InvalidInput, match="more than the limit of 100,000 documents"):
        read_bytes(piece * 200_000, "f")
