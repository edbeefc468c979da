"""A CEL expression is checked when it is compiled, sees all that it reads, and fails without quoting a value."""

import pytest

from deadhead.base.cel import EvaluationError, Expression
from deadhead.base.errors import InvalidInput
from deadhead.base.times import DAY

VARIABLES = ("object", "namespaceObject", "now")
OBJECT = {
    "metadata": {
        "name": "a",
        "labels": {"a.b/c": "x"},
        "annotations": None,
        "creationTimestamp": "1970-01-02T00:00:00Z",
    },
    "data": {"key": "s3cret", "cut": "a\0b"},
    # There are more items than an expression may loop over.
    "spec": {"replicas": 0, "duration": "2d", "items": list(range(20_000))},
}


def holds(text, now=0):
    return Expression(text, VARIABLES, "a boolean").holds({"object": OBJECT}, now)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("object.spec.replicas == 0", True),
        ("object.spec.replicas > 0.5", False),
        ("has(object.metadata.annotations)", False),
        ("has((object.metadata).annotations)", False),
        ("has(object.metadata) && has(object.metadata.annotations)", False),
        ("[object.metadata].exists(item, 'annotations' in item)", False),
        ("object.metadata.labels['a.b/c'] == 'x' && size(object.metadata.labels) == 1", True),
        ("object . metadata\n  .?name.orValue('') == 'a' // object.data", True),
        ("'replicas' in object.spec && object.spec['replicas'] == 0", True),
        ("[object.metadata].exists(m, m.name.startsWith('a'))", True),
        ("'object.data duration(' + r'\\d' != '' && object.metadata.name == \"a\"", True),
        ("duration('1w') == duration('168h') && duration(object.spec.duration) == duration('48h')", True),
        ("duration('-1.5h') < duration('0') && duration('1000us') == duration('1ms')", True),
        ("now - timestamp(object.metadata.creationTimestamp) > duration('1d')", True),
        ("namespaceObject == null", True),
    ],
)
def test_a_condition_is_evaluated_on_the_fields_that_it_reads(text, expected):
    assert holds(text, now=3 * DAY) is expected  # The object is then two days old.


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("object.spec.?replicas.orValue(0) == 0", {"object": {"spec": {"replicas": None}}}),
        ("has(object.spec.a) && size(object.spec) > 1 && has(object.spec.b)", {"object": {"spec": None}}),
        ("object.data[object.kind] == 'x'", {"object": {"data": None, "kind": None}}),
        ("object.items.exists(item, item.now == object.kind)", {"object": {"items": None, "kind": None}}),
        ("cel.bind(spec, object.spec, spec.replicas == 0)", {"object": {"spec": None}}),
        ("{object.kind: [object.spec]}.size() == 1", {"object": {"kind": None, "spec": None}}),
        ("'object.spec' != '' // now", {}),
    ],
)
def test_the_library_is_given_the_whole_of_each_field_that_a_chain_of_selections_ends_at(text, paths):
    assert Expression(text, VARIABLES, "a boolean").paths == paths


@pytest.mark.parametrize(
    "text",
    [
        "object.status.phase == 'x'",
        "object.metadata.name",
        "object.spec",
        "object.data[object.data.key] == 'x'",
        "'a'.matches(object.data.key + '(')",
        "duration(object.data.key) > duration('1s')",
        "object.spec.items.all(item, item >= 0)",
        "object.data.cut == 'a'",
    ],
)
def test_an_error_is_never_a_match_and_quotes_no_value(text):
    expression = Expression(text, VARIABLES, "a boolean")
    for _ in range(2):  # The second result comes from the cache.
        with pytest.raises(EvaluationError) as error:
            expression.holds({"object": OBJECT})
        assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (" \n", "is blank"),
        ("// nothing", "line 1"),
        ("true &&\n  objet.spec", "line 2, column 8: undeclared reference to 'objet"),
        ("duration('1d') > duration('2d') && size(", "line 1, column 41"),
        ("duration(1) > duration('1s')", "overload for 'duration'"),
        ("'text'", "gives a value of type string, not a boolean"),
        ("now > 5", "no matching overload"),
        ("now - now > duration('7 dayz')", "line 1, column 22: not a duration"),
        ("object.metadata.name.matches('(')", "line 1, column 30: invalid regular expression"),
        ("'é' != '' &&\n  matches(object.kind, '(')", "line 2, column 24: invalid regular expression"),
        ("now > timestamp('2030-01-31')", "line 1, column 17"),
        ("(" * 500 + "true" + ")" * 500, "."),  # Any message will do, so long as the parser does not crash.
        ("true || " * 2000 + "true", "longer than 10,000"),
    ],
)
def test_a_mistake_that_shows_without_an_object_is_refused_with_its_position(text, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        holds(text)
