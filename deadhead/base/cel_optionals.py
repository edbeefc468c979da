"""Finds out whether an expression may put an optional inside a list, a map or another optional.

The CEL library crashes the process when it hands such a value to a Python function, so `cel_kubernetes` refuses an
expression that could. Static types do not settle this, since `dyn` hides an optional.
"""

from deadhead.base.cel_syntax import Call, Comprehension, ListLiteral, MapLiteral, Node, Selection, Variable, children

_WRAPPERS = {"optional.of", "optional.ofNonZeroValue"}
_GIVE_OPTIONALS = {*_WRAPPERS, "optional.none", "_?._", "_[?_]", "or", "first", "last"}


def may_nest_an_optional(tree: Node) -> bool:
    walk = _Walk()
    walk.may_be_optional(tree, frozenset())
    return walk.found_nesting


class _Walk:
    """Works out which nodes may be optionals, and notes if one of them is put inside another value."""

    def __init__(self) -> None:
        self.found_nesting = False

    def may_be_optional(self, node: Node, optional_variables: frozenset[str]) -> bool:
        """Visit a node. What is taken out of another value counts as no optional, since putting one in is noted."""
        if isinstance(node, Comprehension):
            return self._loop(node, optional_variables)
        parts = [self.may_be_optional(child, optional_variables) for child in children(node)]
        is_wrapper = isinstance(node, Call) and node.function in _WRAPPERS
        if any(parts) and (is_wrapper or isinstance(node, ListLiteral | MapLiteral)):
            self.found_nesting = True
        match node:
            case Variable(name):
                return name in optional_variables
            case Selection(tests_presence=False) | Call("_[_]" | "dyn"):
                return parts[0]
            case Call("_?_:_" | "orValue"):
                return any(parts[1:])
            case Call(function):
                return function in _GIVE_OPTIONALS
        return False

    def _loop(self, loop: Comprehension, optional_variables: frozenset[str]) -> bool:
        """Visit a macro. An accumulator is an optional only if it starts as one, as that of `cel.bind` may."""
        self.may_be_optional(loop.items, optional_variables)
        inside = optional_variables - {loop.accumulator}
        if self.may_be_optional(loop.initial, optional_variables):
            inside |= {loop.accumulator}
        self.may_be_optional(loop.step, inside - {loop.variable})
        return self.may_be_optional(loop.result, inside)
