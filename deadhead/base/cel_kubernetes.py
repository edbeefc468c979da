"""Lists the functions that Kubernetes adds to CEL, as far as Deadhead has them, for `cel` to hand to the library.

The library can check a call against precise types, such as a list of durations. But it runs a call by the outermost
type alone, and refuses two overloads that agree in that. So there are two tables. `DECLARATIONS` has the signatures
that Kubernetes has, and finds the mistakes in an expression. `IMPLEMENTATIONS` has looser ones, and runs it.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from deadhead.base import cel_lists as lists
from deadhead.base import cel_quantities as quantities
from deadhead.base import cel_regex as regex
from deadhead.base import cel_versions as versions
from deadhead.base.cel_optionals import may_nest_an_optional
from deadhead.base.cel_syntax import Call, Node, walk
from deadhead.base.errors import InvalidInput


class Overload(NamedTuple):
    """One signature of a function, with its types as CEL spells them. `cel` turns it into the library's class."""

    name: str
    """A name that starts with a dot is that of a method, whose receiver is the first parameter."""
    parameters: tuple[str, ...]
    result: str
    implementation: Callable[..., object] | None = None


# The library cannot be given new types. For the type check, two kinds of map that no object has stand in for them.
_QUANTITY = "map<bool,bytes>"
_VERSION = "map<uint,bytes>"
TYPE_NAMES = {"map(bool, bytes)": "Quantity", "map(uint, bytes)": "Semver"}
"""How the library's messages spell those two types, and what Kubernetes calls them."""

_MAP = "map<string,dyn>"
_LIST = "list<dyn>"
_SUMMABLE = ("int", "uint", "double", "duration")
_ORDERED = (*_SUMMABLE, "bool", "timestamp", "string", "bytes")
# A parameter of type `dyn` would let an optional through, and the library crashes when it hands one to Python.
# Null is missing too, because the library says that its overload collides with the others.
_SEARCHABLE = (*_ORDERED, _LIST, "map<dyn,dyn>")

NOT_AVAILABLE = {
    **dict.fromkeys(("url", "isURL"), "functions for URLs"),
    **dict.fromkeys(("ip", "isIP", "cidr", "isCIDR"), "functions for IP addresses"),
    **dict.fromkeys(("format", "format.named"), "named formats"),
    "sets": "functions for sets",
    "authorizer": "authorizer",
    **dict.fromkeys(
        ("all", "exists", "existsOne", "transformList", "transformMap", "transformMapEntry"),
        "macros with two variables",
    ),
}
"""Names that Kubernetes' CEL has and ours lacks, each with the part of Kubernetes' library that it belongs to."""


def _compare(left: Mapping[str, Any], right: Mapping[str, Any]) -> int:
    return quantities.compare(left, right) if quantities.holds_quantity(left) else versions.compare(left, right)


_IN_BOTH_TABLES = [
    Overload("isQuantity", ("string",), "bool", quantities.is_quantity),
    Overload("isSemver", ("string",), "bool", versions.is_version),
    Overload("isSemver", ("string", "bool"), "bool", versions.is_version),
    Overload(".find", ("string", "string"), "string", regex.find),
    Overload(".findAll", ("string", "string"), "list<string>", regex.find_all),
    Overload(".findAll", ("string", "string", "int"), "list<string>", regex.find_all),
    *(Overload(".indexOf", (_LIST, item), "int", lists.index_of) for item in _SEARCHABLE),
    *(Overload(".lastIndexOf", (_LIST, item), "int", lists.last_index_of) for item in _SEARCHABLE),
]
_ON_QUANTITIES_AND_VERSIONS = [
    Overload("quantity", ("string",), _QUANTITY, quantities.quantity),
    Overload(".isInteger", (_QUANTITY,), "bool", quantities.is_integer),
    Overload(".asInteger", (_QUANTITY,), "int", quantities.as_integer),
    Overload(".asApproximateFloat", (_QUANTITY,), "double", quantities.as_approximate_float),
    # Kubernetes documents `sign` as a method, and implements it as a function.
    Overload("sign", (_QUANTITY,), "int", quantities.sign),
    Overload(".sign", (_QUANTITY,), "int", quantities.sign),
    *(Overload(".add", (_QUANTITY, other), _QUANTITY, quantities.add) for other in (_QUANTITY, "int")),
    *(Overload(".sub", (_QUANTITY, other), _QUANTITY, quantities.subtract) for other in (_QUANTITY, "int")),
    Overload("semver", ("string",), _VERSION, versions.version),
    Overload("semver", ("string", "bool"), _VERSION, versions.version),
    Overload(".major", (_VERSION,), "int", versions.major),
    Overload(".minor", (_VERSION,), "int", versions.minor),
    Overload(".patch", (_VERSION,), "int", versions.patch),
]


def _on_plain_maps(overload: Overload) -> Overload:
    """Replace the types that stand for a quantity and a version with the type that those values really have."""
    real_types = {_QUANTITY: _MAP, _VERSION: _MAP}
    parameters = tuple(real_types.get(parameter, parameter) for parameter in overload.parameters)
    return overload._replace(parameters=parameters, result=real_types.get(overload.result, overload.result))


DECLARATIONS = [
    *_IN_BOTH_TABLES,
    *_ON_QUANTITIES_AND_VERSIONS,
    *(Overload(".compareTo", (operand, operand), "int") for operand in (_QUANTITY, _VERSION)),
    *(Overload(".isLessThan", (operand, operand), "bool") for operand in (_QUANTITY, _VERSION)),
    *(Overload(".isGreaterThan", (operand, operand), "bool") for operand in (_QUANTITY, _VERSION)),
    *(Overload(".isSorted", (f"list<{element}>",), "bool") for element in _ORDERED),
    *(Overload(".min", (f"list<{element}>",), element) for element in _ORDERED),
    *(Overload(".max", (f"list<{element}>",), element) for element in _ORDERED),
    *(Overload(".sum", (f"list<{element}>",), element) for element in _SUMMABLE),
]
IMPLEMENTATIONS = [
    *_IN_BOTH_TABLES,
    *map(_on_plain_maps, _ON_QUANTITIES_AND_VERSIONS),
    Overload(".compareTo", (_MAP, _MAP), "int", _compare),
    Overload(".isLessThan", (_MAP, _MAP), "bool", lambda left, right: _compare(left, right) < 0),
    Overload(".isGreaterThan", (_MAP, _MAP), "bool", lambda left, right: _compare(left, right) > 0),
    Overload(".isSorted", (_LIST,), "bool", lists.is_sorted),
    # `cel_lists` explains the second parameter and the result of these three.
    Overload(".min", (_LIST, "string"), _LIST, lists.minimum),
    Overload(".max", (_LIST, "string"), _LIST, lists.maximum),
    Overload(".sum", (_LIST, "string"), _LIST, lists.total),
]

_TAKE_MAPS_OR_LISTS = {
    overload.name.removeprefix(".") for overload in IMPLEMENTATIONS if {_MAP, _LIST} & set(overload.parameters)
}


def refuse_nested_optionals(tree: Node) -> None:
    """Refuse an expression that might hand Python a list or a map with an optional in it, which crashes the library."""
    functions = {node.function for node in walk(tree) if isinstance(node, Call) and not _is_on_text(node)}
    at_risk = functions & _TAKE_MAPS_OR_LISTS
    if at_risk and may_nest_an_optional(tree):
        raise InvalidInput(
            f"{min(at_risk)}() cannot be used in an expression that puts an optional in a list, a map or an optional. "
            "Unwrap the optional first, as with orValue()"
        )


def _is_on_text(call: Call) -> bool:
    """Tell whether a call is certainly to the `indexOf` or `lastIndexOf` that the library has for texts."""
    return call.function in ("indexOf", "lastIndexOf") and not any("(list<" in name for name in call.overloads)
