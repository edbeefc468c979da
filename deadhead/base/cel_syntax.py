"""Reads the syntax tree of a compiled CEL expression.

The CEL library shows its tree only as a serialised protocol buffer: a `cel.expr.CheckedExpr` inside a
`google.protobuf.Any`. The numbers in this module are the field numbers of those messages, which the CEL specification
fixes. Macros are already expanded in that tree, so `exists`, `map`, `optMap` and `cel.bind` are all comprehensions.
"""

from collections import defaultdict
from dataclasses import dataclass
from io import BytesIO

_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class Node:
    """Is one part of an expression. `syntax_tree` makes nodes, and `cel_fields` walks them."""


@dataclass(frozen=True)
class Constant(Node):
    """Is a literal other than a list or a map."""

    value: str | bool | None
    """None stands for a literal of any other type."""


@dataclass(frozen=True)
class Variable(Node):
    """Is a name. One that starts with a dot skips the variables of macros."""

    name: str


@dataclass(frozen=True)
class Selection(Node):
    """Is `operand.field`, or `has(operand.field)` if it only tests for presence."""

    operand: Node
    field: str
    tests_presence: bool


@dataclass(frozen=True)
class Call(Node):
    """Is a function, a method or an operator. A method's receiver is its first argument."""

    function: str
    arguments: tuple[Node, ...]


@dataclass(frozen=True)
class ListLiteral(Node):
    """Is `[element, ...]`."""

    elements: tuple[Node, ...]


@dataclass(frozen=True)
class MapLiteral(Node):
    """Is `{key: value, ...}`, or a message that is built in the same way."""

    entries: tuple[tuple[Node, Node], ...]


@dataclass(frozen=True)
class Comprehension(Node):
    """Is a loop that sets `accumulator` to `initial`, then to `step` for every item, and then gives `result`."""

    variable: str
    items: Node
    accumulator: str
    initial: Node
    step: Node
    result: Node


def syntax_tree(serialised: bytes) -> Node:
    """Decode what the library's `serialize` returns for a compiled expression."""
    checked_expression = _Message(serialised).message(2)
    return _node(checked_expression.message(4))


class _Message:
    """Holds the fields of one protocol buffer message by their numbers."""

    def __init__(self, data: bytes) -> None:
        self._payloads: dict[int, list[bytes]] = defaultdict(list)
        self._integers: dict[int, int] = {}
        stream = BytesIO(data)
        while stream.tell() < len(data):
            number, wire_type = divmod(_varint(stream), 8)
            if wire_type == _VARINT:
                self._integers[number] = _varint(stream)
            else:
                size = _varint(stream) if wire_type == _LENGTH_DELIMITED else _FIXED_WIDTHS[wire_type]
                self._payloads[number].append(stream.read(size))

    def has(self, number: int) -> bool:
        return number in self._payloads or number in self._integers

    def flag(self, number: int) -> bool:
        return bool(self._integers.get(number))

    def text(self, number: int) -> str:
        return self._payloads[number][0].decode() if self.has(number) else ""

    def message(self, number: int) -> "_Message":
        return _Message(self._payloads[number][0])

    def messages(self, number: int) -> list["_Message"]:
        return [_Message(payload) for payload in self._payloads.get(number, [])]


def _varint(stream: BytesIO) -> int:
    value = 0
    shift = 0
    while True:
        [byte] = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
        shift += 7


def _node(expression: _Message) -> Node:
    if expression.has(3):
        return _constant(expression.message(3))
    if expression.has(4):
        return Variable(expression.message(4).text(1))
    if expression.has(5):
        selection = expression.message(5)
        return Selection(_node(selection.message(1)), field=selection.text(2), tests_presence=selection.flag(3))
    if expression.has(6):
        call = expression.message(6)
        receiver_and_arguments = call.messages(1) + call.messages(3)
        return Call(call.text(2), tuple(map(_node, receiver_and_arguments)))
    if expression.has(7):
        return ListLiteral(tuple(map(_node, expression.message(7).messages(1))))
    if expression.has(8):
        return MapLiteral(tuple(map(_entry, expression.message(8).messages(2))))
    loop = expression.message(9)
    return Comprehension(
        variable=loop.text(1),
        items=_node(loop.message(2)),
        accumulator=loop.text(3),
        initial=_node(loop.message(4)),
        step=_node(loop.message(6)),
        result=_node(loop.message(7)),
    )


def _constant(constant: _Message) -> Constant:
    if constant.has(2):
        return Constant(constant.flag(2))
    if constant.has(6):
        return Constant(constant.text(6))
    return Constant(None)


def _entry(entry: _Message) -> tuple[Node, Node]:
    key = _node(entry.message(3)) if entry.has(3) else Constant(entry.text(2))
    return key, _node(entry.message(4))
