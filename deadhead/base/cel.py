"""Compiles CEL expressions and evaluates them on JSON objects. Only this module knows the CEL library and its traps.

An expression is compiled when the policy loads, so that a mistake is reported then, with its line and column.

A sweep evaluates an expression on every object of a large list, so two things keep an evaluation cheap. The library is
given only the fields that the expression reads (see `cel_projection`). And since many objects agree in those fields,
the result is cached under their digest, unless the expression reads `now`.
"""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from typing import Any, Literal

import orjson

from deadhead.base.cel_fields import FieldRead, fields_read
from deadhead.base.cel_projection import Paths, paths_read, project
from deadhead.base.cel_syntax import Call, Constant, Node, syntax_tree, walk
from deadhead.base.errors import InvalidInput
from deadhead.base.text import shorten
from deadhead.base.times import parse_cel_duration

MAX_LENGTH = 10_000
"""The most characters in an expression."""
MAX_CACHED_RESULTS = 2000
"""An expression empties its cache when that has this many results, which bounds its memory."""
NOW = "now"
"""The variable that holds the present time."""

ResultType = Literal["a boolean", "a time"]
"""What an expression must evaluate to, in the words that messages use."""
_CEL_TYPES = {"a boolean": ("BOOL", "DYN"), "a time": ("TIMESTAMP", "STRING", "DYN")}

# Our `duration` also takes the policy's units, such as `2d`, and the library does not let its own be replaced. But
# expressions are compiled in a container, CEL's word for a namespace, and a name is looked up in the container first.
_CONTAINER = "deadhead"
_OUR_DURATION = f"{_CONTAINER}.duration"

_TRIAL_CALLS = {_OUR_DURATION: "duration", "timestamp": "timestamp", "matches": "''.matches"}
"""The functions that parse their last argument, each with a way to call it on that argument alone."""
_COMPILE_ERROR = re.compile(r"<input>:(?P<line>\d+):(?P<column>\d+): (?P<problem>.*?)( \(in container|$)", re.MULTILINE)
_STATUS_CODE = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$")
"""The library puts a code such as INVALID_ARGUMENT before its messages, and sometimes after them."""
_NOT_CACHED = object()


class EvaluationError(Exception):
    """An expression has failed on one object. The message quotes none of the object's values, which may be secret."""


class Expression:
    """A compiled expression. The policy makes one with `compile_cached`, and rules evaluate it from any thread.

    Where a method takes `data`, that maps the names of the variables to their values, all but `now`.
    """

    def __init__(self, text: str, variables: tuple[str, ...], result_type: ResultType) -> None:
        """Compile the text, and raise InvalidInput for any mistake that shows without an object."""
        if not text.strip():
            raise InvalidInput("is blank")
        if len(text) > MAX_LENGTH:
            raise InvalidInput(f"is longer than {MAX_LENGTH:,} characters")
        self.text = text
        self.variables = variables
        self._result_type = result_type
        self._program = _compile(text, variables, result_type)
        tree = syntax_tree(self._program.serialize())
        _check_literal_arguments(tree, text)
        self.paths: Paths = paths_read(tree, variables)
        """The variables that the expression uses, each with the fields that it reads of them."""
        self._cached_results: dict[bytes, object] = {}

    def reads(self, variable: str) -> bool:
        return variable in self.paths

    def fields_read(self, kind: str | None) -> list[FieldRead]:
        """List the fields that the expression names where `object` is of that kind, or of any kind if None."""
        object_variables = [name for name in self.variables if name != NOW]
        return fields_read(syntax_tree(self._program.serialize()), object_variables, kind)

    def digest(self, data: Mapping[str, Any]) -> bytes:
        """Hash the part of `data` that the expression reads. While that is the same, only `now` changes the result."""
        return _digest(orjson.dumps(project(data, self.paths)))

    def holds(self, data: Mapping[str, Any], now: float = 0) -> bool:
        """Evaluate a condition. Raise EvaluationError if it fails, or gives anything but a boolean."""
        value = self.value(data, now)
        if not isinstance(value, bool):
            type_name = "null" if value is None else type(value).__name__
            raise EvaluationError(f"it gives {type_name}, not {self._result_type}")
        return value

    def is_certainly_false(self, data: Mapping[str, Any], now: float) -> bool:
        """Tell whether an expression from `any_of` is false in a way that proves each of its conditions false.

        An error proves nothing. Neither does input with a null in it: if one condition reads a field whole, the others
        see the nulls inside that field too, whereas by themselves they would have had those nulls dropped.
        """
        projected = project(data, self.paths)
        encoded = orjson.dumps(projected)
        return b":null" not in encoded and self._result(projected, encoded, now) is False

    def value(self, data: Mapping[str, Any], now: float = 0) -> object:
        """Evaluate the expression, and raise EvaluationError if it fails."""
        projected = project(data, self.paths)
        result = self._result(projected, orjson.dumps(projected), now)
        if isinstance(result, EvaluationError):
            # The cached error is not raised itself, as it would collect a traceback each time.
            raise EvaluationError(*result.args)
        return result

    def _result(self, projected: dict[str, Any], encoded: bytes, now: float) -> object:
        """Return the value or an EvaluationError, from the cache if possible. `encoded` is `projected` as JSON."""
        if rb"\u0000" in encoded:
            return EvaluationError("a field that it reads holds a NUL character, at which CEL would cut the text short")
        if NOW in self.paths:
            return self._evaluate(projected | {NOW: datetime.fromtimestamp(now, UTC)})
        key = _digest(encoded)
        result = self._cached_results.get(key, _NOT_CACHED)
        if result is _NOT_CACHED:
            if len(self._cached_results) >= MAX_CACHED_RESULTS:
                self._cached_results = {}
            result = self._evaluate(projected)
            self._cached_results[key] = result
        return result

    def _evaluate(self, data: dict[str, Any]) -> object:
        """Run the library. Return a failure as an EvaluationError, without raising it, so that it can be cached."""
        try:
            result = self._program.eval(data=data)
            if not _is_error(result):
                return result.value()
            message = str(result.value())
        except (RuntimeError, TypeError, ValueError, OverflowError) as error:
            message = str(error)
        return EvaluationError(shorten(self._without_object_values(message), 200))

    def _without_object_values(self, message: str) -> str:
        """Drop what follows the colon in the library's message, unless that is part of the expression or only types."""
        message = _STATUS_CODE.sub("", message).replace(_OUR_DURATION, "duration")
        summary, colon, detail = message.partition(":")
        quotes_the_expression = detail.strip(' "') in self.text
        names_only_types = "overloads" in summary
        if quotes_the_expression or names_only_types:
            return f"{summary.strip()}{colon}{detail}"
        return summary.strip()


compile_cached: Callable[[str, tuple[str, ...], ResultType], Expression] = lru_cache(maxsize=4096)(Expression)
"""Compile an expression, or return the one that was compiled from the same arguments before."""


def any_of(conditions: Sequence[Expression]) -> Expression | None:
    """Join conditions with `||`, so that one evaluation can rule them all out. Return None if that passes a limit."""
    # The newline ends any comment that a condition closes with.
    text = "||".join(f"({condition.text}\n)" for condition in conditions)
    try:
        return compile_cached(text, conditions[0].variables, "a boolean")
    except InvalidInput:
        return None


def _compile(text: str, variables: tuple[str, ...], result_type: ResultType) -> Any:
    try:
        program = _environment(variables).compile(text)
    except (RuntimeError, TypeError, ValueError) as error:
        message = str(error)
        if located := _COMPILE_ERROR.search(message):
            message = f"line {located['line']}, column {located['column']}: {located['problem']}"
        raise InvalidInput(shorten(message.replace(_OUR_DURATION, "duration"), 300)) from None
    cel_type = program.return_type().name()
    if cel_type not in _CEL_TYPES[result_type]:
        raise InvalidInput(f"line 1, column 1: gives a value of type {cel_type.lower()}, not {result_type}")
    return program


def _check_literal_arguments(tree: Node, text: str) -> None:
    """Refuse a malformed duration, timestamp or regular expression. The library would notice only on an object."""
    for node in walk(tree):
        match node:
            case Call(function, (*_, Constant(str() as literal, offset))) if function in _TRIAL_CALLS:
                quoted = orjson.dumps(literal).decode()  # A JSON string is a CEL string too.
                result = _environment(()).compile(f"{_TRIAL_CALLS[function]}({quoted})").eval(data={})
                if _is_error(result):
                    line = text.count("\n", 0, offset) + 1
                    column = offset - text.rfind("\n", 0, offset)
                    _status_code, _, problem = result.value().partition(": ")
                    raise InvalidInput(f"line {line}, column {column}: {shorten(problem, 200)}")


def _is_error(result: Any) -> bool:
    """Tell whether an evaluation has failed. The library returns most errors as a value, and that value is truthy."""
    return bool(result.type().name() == "ERROR")


def _digest(encoded: bytes) -> bytes:
    return hashlib.blake2b(encoded, digest_size=16).digest()


def _duration_from_text(text: str) -> timedelta:
    try:
        return timedelta(seconds=parse_cel_duration(text))
    except InvalidInput:
        # The parser's own message quotes the text, which may come from an object.
        raise ValueError("not a duration, such as 90m, 1h30m or 2d") from None


@cache
def _environment(variables: tuple[str, ...]) -> Any:
    """Set up the library for expressions with these variables."""
    # These are imported here so that only a policy with expressions pays for them.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

    types = cel.Type
    is_method = False
    duration = cel.FunctionDecl(
        _OUR_DURATION,
        [
            cel.Overload("days_from_string", types.DURATION, [types.STRING], is_method, _duration_from_text),
            cel.Overload("days_from_duration", types.DURATION, [types.DURATION], is_method, lambda value: value),
        ],
    )
    variable_types = {NOW: types.TIMESTAMP, "object": types.Map(types.STRING, types.DYN)}
    return cel.NewEnv(
        container=_CONTAINER,
        variables={name: variable_types.get(name, types.DYN) for name in variables},
        extensions=[
            cel.CelExtension("deadhead", [duration]),
            ext_strings.ExtStrings(),
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
        ],
    )
