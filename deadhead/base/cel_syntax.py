"""Reads the syntax tree of a compiled CEL expression.

The CEL library shows its tree only as a serialised protocol buffer: a `cel.expr.CheckedExpr` inside a
`google.protobuf.Any`. This module decodes the few fields that are needed, which spares a dependency on protobuf. The
CEL specification fixes their numbers. Macros are already expanded in that tree, so `exists`, `map`, `optMap` and
`cel.bind` are all comprehensions.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from io import BytesIO

# The wire types of protocol buffers.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class Node:
    """One part of an expression. `syntax_tree` makes nodes, and `cel`, `cel_fields` and `cel_projection` walk them."""


@dataclass(frozen=True)
class Constant(Node):
    """A literal other than a list or a map."""

    value: str | bool | None
    """None stands for a literal of any other type."""
    offset: int = field(default=0, compare=False)
    """Where a string literal starts in the expression's text, in characters."""


@dataclass(frozen=True)
class Variable(Node):
    """A name. One that starts with a dot skips the variables of macros."""

    name: str


@dataclass(frozen=True)
class Selection(Node):
    """The expression `operand.field`, or `has(operand.field)` if it only tests for presence."""

    operand: Node
    field: str
    tests_presence: bool


@dataclass(frozen=True)
class Call(Node):
    """A call of a function, a method or an operator. A method's receiver is its first argument."""

    function: str
    arguments: tuple[Node, ...]
    offset: int = field(default=0, compare=False)
    """Where the opening parenthesis of a function or a method is in the expression's text, in characters."""
    overloads: tuple[str, ...] = field(default=(), compare=False)
    """The IDs of the overloads that fit the types of the arguments."""


@dataclass(frozen=True)
class ListLiteral(Node):
    """The expression `[element, ...]`."""

    elements: tuple[Node, ...]


@dataclass(frozen=True)
class MapLiteral(Node):
    """The expression `{key: value, ...}`, or a message that is built in the same way."""

    entries: tuple[tuple[Node, Node], ...]


@dataclass(frozen=True)
class Comprehension(Node):
    """A loop that sets `accumulator` to `initial`, then to `step` for every item, and then gives `result`."""

    variable: str
    items: Node
    accumulator: str
    initial: Node
    step: Node
    result: Node


def syntax_tree(serialised: bytes) -> Node:
    """Decode what the library's `serialize` returns for a compiled expression."""
    checked_expression = _Message(serialised).message(2)  # Any.value
    positions = checked_expression.message(5).messages(4)  # CheckedExpr.source_info.positions
    offsets_by_id = {entry.integer(1): entry.integer(2) for entry in positions}
    references = checked_expression.messages(2)  # CheckedExpr.reference_map
    overloads_by_id = {entry.integer(1): entry.message(2).texts(3) for entry in references}
    return _decode_node(checked_expression.message(4), offsets_by_id, overloads_by_id)  # CheckedExpr.expr


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Selection():
            return (node.operand,)
        case Call():
            return node.arguments
        case ListLiteral():
            return node.elements
        case MapLiteral():
            return tuple(key_or_value for entry in node.entries for key_or_value in entry)
        case Comprehension():
            return node.items, node.initial, node.step, node.result
    return ()


def walk(node: Node) -> Iterator[Node]:
    """Yield every node beneath `node`, from left to right, and each node after its own children."""
    for child in children(node):
        yield from walk(child)
    yield node


class _Message:
    """Holds the fields of one protocol buffer message by their numbers."""

    def __init__(self, data: bytes) -> None:
        self._payloads: dict[int, list[bytes]] = defaultdict(list)
        self._integers: dict[int, int] = {}
        stream = BytesIO(data)
        while stream.tell() < len(data):
            number, wire_type = divmod(_read_varint(stream), 8)
            if wire_type == _VARINT:
                self._integers[number] = _read_varint(stream)
            else:
                size = _read_varint(stream) if wire_type == _LENGTH_DELIMITED else _FIXED_WIDTHS[wire_type]
                self._payloads[number].append(stream.read(size))

    def has(self, number: int) -> bool:
        return number in self._payloads or number in self._integers

    def integer(self, number: int) -> int:
        return self._integers.get(number, 0)

    def packed_integers(self, number: int) -> Iterator[int]:
        data = b"".join(self._payloads.get(number, []))
        stream = BytesIO(data)
        while stream.tell() < len(data):
            yield _read_varint(stream)

    def flag(self, number: int) -> bool:
        return bool(self.integer(number))

    def text(self, number: int) -> str:
        return self._payloads[number][0].decode() if self.has(number) else ""

    def texts(self, number: int) -> tuple[str, ...]:
        return tuple(payload.decode() for payload in self._payloads.get(number, []))

    def message(self, number: int) -> "_Message":
        return _Message(self._payloads[number][0])

    def messages(self, number: int) -> list["_Message"]:
        return [_Message(payload) for payload in self._payloads.get(number, [])]


def _read_varint(stream: BytesIO) -> int:
    """Read an integer that has seven bits in each byte, the lowest first. A byte's top bit says that more follow."""
    value = 0
    shift = 0
    while True:
        [byte] = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
        shift += 7


class _Expr(IntEnum):
    """The field numbers of `cel.expr.Expr`. A node has its ID and exactly one of the others."""

    ID = 2
    CONSTANT = 3
    IDENTIFIER = 4
    SELECT = 5
    CALL = 6
    LIST = 7
    STRUCT = 8
    COMPREHENSION = 9


def _decode_node(
    expression: _Message, offsets_by_id: dict[int, int], overloads_by_id: dict[int, tuple[str, ...]]
) -> Node:
    def decode(child: _Message) -> Node:
        return _decode_node(child, offsets_by_id, overloads_by_id)

    node_id = expression.integer(_Expr.ID)
    offset = offsets_by_id.get(node_id, 0)
    if expression.has(_Expr.CONSTANT):
        return _decode_constant(expression.message(_Expr.CONSTANT), offset)
    if expression.has(_Expr.IDENTIFIER):
        return Variable(name=expression.message(_Expr.IDENTIFIER).text(1))
    if expression.has(_Expr.SELECT):
        select = expression.message(_Expr.SELECT)
        return Selection(operand=decode(select.message(1)), field=select.text(2), tests_presence=select.flag(3))
    if expression.has(_Expr.CALL):
        call = expression.message(_Expr.CALL)
        receiver_and_arguments = call.messages(1) + call.messages(3)
        arguments = tuple(map(decode, receiver_and_arguments))
        return Call(call.text(2), arguments, offset, overloads_by_id.get(node_id, ()))
    if expression.has(_Expr.LIST):
        literal = expression.message(_Expr.LIST)
        elements = list(map(decode, literal.messages(1)))
        for index in literal.packed_integers(2):
            elements[index] = _unwrapped(elements[index])
        return ListLiteral(tuple(elements))
    if expression.has(_Expr.STRUCT):
        entries = []
        for entry in expression.message(_Expr.STRUCT).messages(2):
            # The entry of a map has an expression as its key, and that of a message has a field's name.
            key = decode(entry.message(3)) if entry.has(3) else Constant(entry.text(2))
            value = decode(entry.message(4))
            entries.append((key, _unwrapped(value) if entry.flag(5) else value))
        return MapLiteral(tuple(entries))
    loop = expression.message(_Expr.COMPREHENSION)
    return Comprehension(
        variable=loop.text(1),
        items=decode(loop.message(2)),
        accumulator=loop.text(3),
        initial=decode(loop.message(4)),
        step=decode(loop.message(6)),
        result=decode(loop.message(7)),
    )


def _unwrapped(optional: Node) -> Node:
    """Stand for what `[?optional]` or `{?key: optional}` holds, which is the optional's value if it has one."""
    return Call("value", (optional,))


def _decode_constant(constant: _Message, offset: int) -> Constant:
    bool_field = 2
    string_field = 6
    if constant.has(bool_field):
        return Constant(constant.flag(bool_field))
    if constant.has(string_field):
        return Constant(constant.text(string_field), offset)
    return Constant(None)
