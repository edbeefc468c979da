"""CEL expressions, compiled once and evaluated on JSON objects. Only this module knows the library and its traps."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from typing import Any, Literal

import orjson

from deadhead.base.cel_fields import FieldRead, fields_read
from deadhead.base.cel_syntax import syntax_tree
from deadhead.base.errors import InvalidInput
from deadhead.base.text import shorten
from deadhead.base.times import parse_duration

LONGEST, REMEMBERED = 10_000, 2000
NOW = "now"

Gives = Literal["a boolean", "a time"]
Paths = dict[str, "Paths | None"]
"""The fields that are read beneath a value. None stands for all of it."""

_TYPES = {"a boolean": ("BOOL", "DYN"), "a time": ("TIMESTAMP", "STRING", "DYN")}
_OUR_DURATION = "duratio_"
"""The library's own cannot be replaced. This name is as long, so positions in errors stay right."""
_STRING = r"""[rR][bB]?(?:'{3}.*?'{3}|"{3}.*?"{3}|'[^'\n]*'|"[^"\n]*")|""" + "|".join(
    rf"{quote}(?:\\.|[^\\])*?{quote}" for quote in ("'{3}", '"{3}', "'", '"')
)
_TOKEN = re.compile(rf"//[^\n]*|{_STRING}|(?P<chain>[A-Za-z_]\w*(?:\s*\.\??\s*[A-Za-z_]\w*)*)(?P<call>\s*\()?", re.S)
_LITERAL_ARGUMENT = re.compile(rf"\s*({_STRING})\s*\)", re.S)


class EvaluationError(Exception):
    """Its message quotes no value of the object, which could be a Secret's."""


class Expression:
    def __init__(self, text: str, variables: tuple[str, ...], gives: Gives) -> None:
        if not text.strip() or len(text) > LONGEST:
            raise InvalidInput("is blank" if not text.strip() else f"is longer than {LONGEST:,} characters")
        self.text, self.variables, self._gives = text, variables, gives
        self.paths: Paths = {}
        self._literals: list[tuple[int, str]] = []
        self._results: dict[bytes, object] = {}
        try:
            self._program = _environment(variables).compile(_TOKEN.sub(self._scan, text))
        except (RuntimeError, TypeError, ValueError) as error:
            found = re.search(r"<input>:(\d+):(\d+): (.*?)( \(in container|$)", str(error), re.M)
            problem = f"line {found[1]}, column {found[2]}: {found[3]}" if found else str(error)
            raise InvalidInput(shorten(problem.replace(_OUR_DURATION, "duration"), 300)) from None
        if (kind := self._program.return_type().name()) not in _TYPES[gives]:
            raise InvalidInput(f"line 1, column 1: gives a value of type {kind.lower()}, not {gives}")
        for offset, call in self._literals:  # The library would notice these only on the first object.
            if (value := _environment(()).compile(call).eval(data={})).type().name() == "ERROR":
                line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
                raise InvalidInput(f"line {line}, column {column}: {shorten(value.value().partition(': ')[2], 200)}")

    def reads(self, variable: str) -> bool:
        return variable in self.paths

    def fields_read(self, kind: str | None) -> list[FieldRead]:
        """List the fields that it names where `object` is of that kind, or of any kind if None."""
        objects = [name for name in self.variables if name != NOW]
        return fields_read(syntax_tree(self._program.serialize()), objects, kind)

    def digest(self, data: Mapping[str, Any]) -> bytes:
        """Of all in `data` that it reads."""
        return hashlib.blake2b(orjson.dumps(_projected(data, self.paths)), digest_size=16).digest()

    def holds(self, data: Mapping[str, Any], now: float = 0) -> bool:
        if not isinstance(value := self.value(data, now), bool):
            raise EvaluationError(f"it gives {'null' if value is None else type(value).__name__}, not {self._gives}")
        return value

    def is_plainly_false(self, data: Mapping[str, Any], now: float) -> bool:
        """For `any_of`. Not if it reads a null, which one part may see where another has it dropped."""
        spelt = orjson.dumps(needed := _projected(data, self.paths))
        return b":null" not in spelt and self._result(needed, spelt, now) is False

    def value(self, data: Mapping[str, Any], now: float = 0) -> object:
        """Converting a whole object costs twenty times the evaluation, so the library gets only what is read."""
        needed = _projected(data, self.paths)
        if isinstance(result := self._result(needed, orjson.dumps(needed), now), EvaluationError):
            raise EvaluationError(*result.args)
        return result

    def _result(self, needed: dict[str, Any], spelt: bytes, now: float) -> object:
        if rb"\u0000" in spelt:
            return EvaluationError("a text that it reads holds a NUL, at which the library would cut it")
        if NOW in self.paths:
            return self._evaluate(needed | {NOW: datetime.fromtimestamp(now, UTC)})
        if (result := self._results.get(key := hashlib.blake2b(spelt, digest_size=16).digest(), self)) is self:
            if len(self._results) >= REMEMBERED:
                self._results = {}
            result = self._results[key] = self._evaluate(needed)
        return result

    def _evaluate(self, data: dict[str, Any]) -> object:
        try:
            found = self._program.eval(data=data)
            if found.type().name() != "ERROR":  # An error is a value, and a truthy one.
                return found.value()
            problem = str(found.value())
        except (RuntimeError, TypeError, ValueError, OverflowError) as error:
            problem = str(error)
        problem = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", problem).replace(_OUR_DURATION, "duration")
        head, colon, detail = problem.partition(":")
        harmless = detail.strip(' "') in self.text or "overloads" in head
        return EvaluationError(shorten(f"{head.strip()}{colon}{detail}" if harmless else head.strip(), 200))

    def _scan(self, token: re.Match[str]) -> str:
        if not token["chain"]:
            return token[0]
        names = re.findall(r"\w+", token["chain"])
        function = names.pop() if token["call"] else ""
        if names and names[0] in self.variables:
            _note(self.paths, names)
        calls = {"duration": _OUR_DURATION, "timestamp": "timestamp", "matches": "''.matches"}
        if function in calls and (argument := _LITERAL_ARGUMENT.match(token.string, token.end())):
            self._literals.append((argument.start(1), f"{calls[function]}({argument[1]})"))
        return token[0].replace("duration", _OUR_DURATION) if token["chain"] == function == "duration" else token[0]


compiled: Callable[[str, tuple[str, ...], Gives], Expression] = lru_cache(maxsize=4096)(Expression)


def any_of(conditions: Sequence[Expression]) -> Expression | None:
    """One that is false only where each of them is. None if that would be past a limit."""
    try:
        return compiled("||".join(f"({each.text}\n)" for each in conditions), conditions[0].variables, "a boolean")
    except InvalidInput:
        return None


def _note(paths: Paths, names: list[str]) -> None:
    first, *rest = names
    if not rest:
        paths[first] = None
    elif (inner := paths.setdefault(first, {})) is not None:
        _note(inner, rest)


def _projected(value: Any, paths: Paths) -> Any:
    """A null counts as absent, as it does to the API server."""
    return {
        name: _projected(found, inner) if inner and isinstance(found, dict) else found
        for name, inner in paths.items()
        if (found := value.get(name)) is not None or name == "namespaceObject"
    }


def _duration(text: str) -> timedelta:
    """CEL's own units, and those of the policy."""
    sign, rest = -1 if text.startswith("-") else 1, text.lstrip("+-")
    rest = re.sub(r"([0-9.]+)(ns|us)", lambda m: f"{float(m[1]) / (1e6 if m[2] == 'ns' else 1e3):.9f}ms", rest)
    try:
        return timedelta(seconds=0 if rest == "0" else sign * parse_duration(rest))
    except InvalidInput:
        raise ValueError("not a duration, such as 90m, 1h30m or 2d") from None


@cache
def _environment(variables: tuple[str, ...]) -> Any:
    from cel_expr_python import cel  # Only a policy with expressions pays for the import.
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

    kinds, text = cel.Type, cel.Type.STRING
    overloads = [
        cel.Overload("days_from_string", kinds.DURATION, [text], False, _duration),
        cel.Overload("days_from_duration", kinds.DURATION, [kinds.DURATION], False, lambda same: same),
    ]
    ours = cel.CelExtension("deadhead", [cel.FunctionDecl(_OUR_DURATION, overloads)])
    theirs = ext_bindings.ExtBindings, ext_lists.ExtLists, ext_math.ExtMath, ext_optional.ExtOptional
    types = {NOW: kinds.TIMESTAMP, "object": kinds.Map(text, kinds.DYN)}
    return cel.NewEnv(
        variables={name: types.get(name, kinds.DYN) for name in variables},
        extensions=[ours, ext_strings.ExtStrings(), *(each() for each in theirs)],
    )
