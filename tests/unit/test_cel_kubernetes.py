"""Kubernetes' CEL functions give Kubernetes' answers, fail without quoting a value, and are checked at load."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest

from deadhead.base.cel import EvaluationError, Expression, any_of
from deadhead.base.errors import InvalidInput
from tests.cel_examples import ERRORS, SPEC, TRUE

VARIABLES = ("object", "namespaceObject", "now")


def condition(text):
    return Expression(text, VARIABLES, "a boolean")


def with_spec(**spec):
    return {"object": {"spec": spec}}


@pytest.mark.parametrize("text", [*TRUE, "quantity('-1').sign() == -1"])
def test_an_expression_gives_the_answer_that_kubernetes_gives(text):
    assert condition(text).holds(with_spec(**SPEC)) is True


@pytest.mark.parametrize(
    "text",
    [
        *ERRORS,
        # What is too large to work with must not count as invalid, or the negation would match.
        "!isQuantity('1e999999999')",
        "!isQuantity('1e-999999999')",
        f"!isQuantity('{'9' * 5000}')",
        f"!isSemver('1.0.0-{'a' * 300}')",
        "[1, object.spec.word].isSorted()",
        "[1].indexOf(dyn(null)) == -1",
        # The library would crash if it handed this optional to Python.
        "[1].indexOf(dyn(object.?spec)) == 0",
    ],
)
def test_a_failure_is_an_error_that_quotes_no_value(text, capfd):
    with pytest.raises(EvaluationError) as error:
        condition(text).holds(with_spec(**SPEC))
    assert "s3cret" not in str(error.value) + capfd.readouterr().err


def test_an_invalid_value_is_named_by_what_it_should_be():
    with pytest.raises(EvaluationError, match=r"^not a quantity, such as 500m"):
        condition("quantity(object.spec.word).isInteger()").holds(with_spec(**SPEC))


def test_a_field_cannot_pass_for_a_quantity_or_a_version():
    forged = with_spec(value={"billionths": "1", "storage": 0, "version": "1.0.0"})
    for text in ("object.spec.value.isInteger()", "object.spec.value.major() == 1"):
        with pytest.raises(EvaluationError, match="was expected"):
            condition(text).holds(forged)


def test_the_latest_of_some_times_can_start_a_clock():
    since = Expression("object.spec.times.map(t, timestamp(t)).max()", VARIABLES, "a time")
    assert since.value(with_spec(**SPEC)) == datetime(2024, 3, 1, 0, 30, 0, 250_000, UTC)


@pytest.mark.parametrize(
    ("text", "matching", "other"),
    [
        ("quantity(object.spec.x).isLessThan(quantity('1Gi'))", "1G", "2G"),
        ("quantity('1Gi').isLessThan(quantity(object.spec.x))", "2G", "1G"),
        ("quantity(object.spec.x).isInteger()", "1", "1000m"),
        ("quantity('1').add(object.spec.x) == quantity('3')", 2, 3),
        ("semver(object.spec.x, true).major() == 1", "v1", "v2"),
        ("isSemver('v1', object.spec.x)", True, False),
        ("object.spec.x.find('[0-9]+') == '1'", "pr-1", "pr-2"),
        ("'a1'.find(object.spec.x) == '1'", "[0-9]", "[a-z]"),
        ("size('aa'.findAll('a', object.spec.x)) == 1", 1, 2),
        ("object.spec.x.isSorted()", [1, 2], [2, 1]),
        ("object.spec.x.sum() == 3", [1, 2], [1, 3]),
        ("object.spec.x.map(item, item.size).max() == 2", [{"size": 2}], [{"size": 3}]),
        ("[{'a': 1}].indexOf(object.spec.x) == 0", {"a": 1}, {"a": 1, "b": 2}),
        ("object.spec.x.lastIndexOf(1) == 0", [1], [True]),
    ],
)
def test_a_cached_result_serves_only_objects_that_agree_in_what_the_functions_read(text, matching, other):
    expression = condition(text)
    joined = any_of([condition("false"), expression])
    assert expression.paths == {"object": {"spec": {"x": None}}}
    for _ in range(2):  # The second results come from the cache.
        assert expression.holds(with_spec(x=matching))
        assert not expression.holds(with_spec(x=other))
        assert not joined.is_certainly_false(with_spec(x=matching), now=0)
        assert joined.is_certainly_false(with_spec(x=other), now=0)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("quantity('1GB').isInteger()", "line 1, column 10: not a quantity"),
        ("semver('v1.2').major() == 1", "line 1, column 8: not a semantic version.*pass true"),
        ("semver('1.2', false).major() == 1", "line 1, column 8: not a semantic version"),
        ("semver('one', true).major() == 1", "line 1, column 8: not a semantic version"),
        ("[1].max() == 1 &&\n object.kind.find('(?=a)') == ''", "line 2, column 19: invalid regular expression"),
        (r"object.kind.findAll(r'(a)\1', 1) == []", "line 1, column 21: invalid regular expression"),
        ("quantity('1') < quantity('2')", r"no matching overload.*\(Quantity, Quantity\)"),
        ("quantity('1') != '1'", r"no matching overload.*\(Quantity, string\)"),
        ("quantity('1').isLessThan(semver('1.0.0'))", r"no matching overload.*\(Quantity, Semver\)"),
        ("[semver('1.0.0')].max().major() == 1", "no matching overload for 'max'"),
        ("['a'].sum() == 'a'", "no matching overload for 'sum'"),
        ("[1].max('int') == 1", "undeclared reference to 'max'"),
        ("quantity('1')", "gives a value of type Quantity"),
        ("[1].max()", "gives a value of type int"),
        ("[object.?spec].indexOf(object.?spec) == 0", "no matching overload for 'indexOf'"),
        ("url(object.spec.url).getHost() == 'a'", "does not have Kubernetes' functions for URLs"),
        ("cidr('10.0.0.0/8').containsIP(object.spec.ip)", "does not have Kubernetes' functions for IP addresses"),
        ("sets.contains([1], [1])", "does not have Kubernetes' functions for sets"),
        ("format.dns1123Label().validate('a').hasValue()", "does not have Kubernetes' named formats"),
        ("[1].all(index, item, item > index)", "does not have Kubernetes' macros with two variables"),
    ],
)
def test_a_mistake_is_refused_when_the_policy_loads(text, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        condition(text)


@pytest.mark.parametrize(
    "template",
    [
        "[1, OPTIONAL].max() == 1",
        "[1].indexOf([[OPTIONAL]]) == 0",
        "[{'a': OPTIONAL}].lastIndexOf(1) == 0",
        "dyn({'a': OPTIONAL}).isInteger()",
        "[1].map(item, dyn(OPTIONAL)).isSorted()",
        "cel.bind(bound, OPTIONAL, [1, bound].sum() == 1)",
    ],
)
@pytest.mark.parametrize(
    "optional",
    [
        "object.?spec.ports[0]",
        "object.spec.ports[?0]",
        "object.spec.ports.first()",
        "(object.spec.ports == [] ? dyn(1) : dyn(optional.none()))",
        "object.?status.orValue(object.?spec)",
        "optional.of(object.?spec).value()",
        "object.?spec.optMap(spec, spec.memory)",
    ],
)
def test_an_optional_that_would_crash_the_library_is_refused_when_the_policy_loads(template, optional):
    with pytest.raises(InvalidInput, match="Unwrap the optional first"):
        condition(template.replace("OPTIONAL", optional))


def test_an_optional_element_is_unwrapped_and_so_is_accepted():
    assert condition("[1, ?optional.of(2), ?object.spec.?absent].max() == 2").holds(with_spec())
    assert condition("[{?'a': object.?absent}].indexOf({}) == 0").holds(with_spec())


def test_a_table_of_quantities_may_be_looked_up_with_an_optional():
    limit = "{'small': quantity('1Gi')}[object.spec.?size.orValue('small')]"
    assert condition(f"{limit}.isLessThan(quantity(object.spec.memory))").holds(with_spec(**SPEC))


def test_an_expression_without_these_functions_imports_none_of_their_libraries():
    program = (
        "import sys; from deadhead.base.cel import Expression;"
        "Expression('object.kind.matches(\"a\")', ('object',), 'a boolean').holds({'object': {'kind': 'a'}});"
        "print(sorted({'re2', 'semver', 'cel_expr_python'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "['cel_expr_python']"
