"""Kubernetes' CEL functions for lists: `isSorted`, `sum`, `min`, `max`, `indexOf` and `lastIndexOf`.

The result of `sum`, `min` and `max` has the type of the list's elements. The CEL library cannot take that from Python:
a function has one overload for all lists, and a result of unknown type can be no timestamp, duration or uint. So these
three functions return a description of their result, and `with_typed_results` adds the CEL that converts it.
"""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from deadhead.base.cel_syntax import Call, Node, walk

_AGGREGATES = ("sum", "min", "max")
_EMPTY_PARENTHESES = re.compile(r"\((?:\s|//[^\n]*\n)*\)")
_CONVERSION = (
    ".map(r, r.type == 'timestamp' ? dyn(timestamp(r.value)) : r.type == 'duration' ? dyn(duration(r.value))"
    " : r.type == 'uint' ? dyn(uint(r.value)) : r.value)[0]"
)
_ZEROS = {"double": 0.0, "duration": timedelta(0)}
_ORDERED_TYPES = ({int, float}, {bool}, {str}, {bytes, bytearray}, {datetime}, {timedelta})
"""Values can be ordered if their types are all in one of these sets."""

Described = list[dict[str, Any]]
"""A result's type and value. They are in a list of one, since only a macro such as `map` can follow a call."""


def with_typed_results(text: str, tree: Node) -> str:
    """Rewrite each `.sum()`, `.min()` and `.max()` to name the type of its elements, and to convert its result."""
    # A macro may have copied a call, so the calls are told apart by their places in the text.
    calls = {node.offset: node for node in walk(tree) if isinstance(node, Call) and node.function in _AGGREGATES}
    for offset, call in sorted(calls.items(), reverse=True):
        # A call that is left as it was fails to compile, since the functions require the argument.
        if parentheses := _EMPTY_PARENTHESES.match(text, offset):
            text = f"{text[:offset]}('{_element_type(call)}'){_CONVERSION}{text[parentheses.end() :]}"
    return text


def is_sorted(items: Sequence[Any]) -> bool:
    _require_order(items)
    return not any(earlier > later for earlier, later in pairwise(items))


def minimum(items: Sequence[Any], element_type: str) -> Described:
    _require_order(items)
    if not items:
        raise ValueError("min() was called on an empty list")
    return _describe(min(items), element_type)


def maximum(items: Sequence[Any], element_type: str) -> Described:
    _require_order(items)
    if not items:
        raise ValueError("max() was called on an empty list")
    return _describe(max(items), element_type)


def total(items: Sequence[Any], element_type: str) -> Described:
    if not items:
        return _describe(_ZEROS.get(element_type, 0), element_type)
    if set(map(type, items)) not in ({int}, {float}, {timedelta}):
        raise ValueError("sum() needs a list of only integers, only doubles or only durations")
    integers = range(2**64) if element_type == "uint" else range(-(2**63), 2**63)
    result = items[0]
    for item in items[1:]:
        result += item
        if isinstance(result, int) and result not in integers:
            raise ValueError("integer overflow in sum()")
    return _describe(result, element_type)


def index_of(items: Sequence[Any], wanted: object) -> int:
    return next((index for index, item in enumerate(items) if _equal(item, wanted)), -1)


def last_index_of(items: Sequence[Any], wanted: object) -> int:
    return max((index for index, item in enumerate(items) if _equal(item, wanted)), default=-1)


def _element_type(call: Call) -> str:
    """Return the type that the compiler has found for the elements, from an overload such as `.sum(list<int>)`."""
    if len(call.overloads) != 1:
        return "dyn"
    return call.overloads[0].removeprefix(f".{call.function}(list<").removesuffix(">)")


def _describe(result: object, element_type: str) -> Described:
    if isinstance(result, datetime):
        return [{"type": "timestamp", "value": result.isoformat()}]
    if isinstance(result, timedelta):
        return [{"type": "duration", "value": f"{result.total_seconds():.6f}s"}]
    if isinstance(result, int) and element_type == "uint":
        return [{"type": "uint", "value": str(result)}]
    return [{"type": "", "value": result}]


def _require_order(items: Sequence[Any]) -> None:
    types = set(map(type, items))
    if not any(types <= ordered for ordered in _ORDERED_TYPES):
        raise ValueError("the elements of the list cannot be ordered")


def _equal(left: object, right: object) -> bool:
    """Compare as CEL does. Python differs in that `True` equals 1."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_equal, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_equal(value, right[key]) for key, value in left.items())
    return isinstance(left, bool) == isinstance(right, bool) and left == right
