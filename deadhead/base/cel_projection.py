"""Cuts an object down to the part that a CEL expression can read.

Handing a whole object to the CEL library costs twenty times as much as the evaluation. So `paths_read` finds each chain
of selections that starts at a variable, such as `object.spec.?replicas`, and `project` copies only those paths.
Whatever lies at the end of a chain is kept whole, since an index, a macro or a function may read any part of it.

The projection must never lack something that the expression reads, so it errs towards too much. `cel_fields` follows
values further, through macros and indexes, but only in order to find misspelt fields.
"""

from collections.abc import Collection, Iterator
from typing import Any

from deadhead.base.cel_syntax import Call, Constant, Node, Selection, Variable, children
from deadhead.base.nulls import without_nulls

Paths = dict[str, "Paths | None"]
"""The fields that are read beneath a value, each with the fields beneath it. None stands for the whole of a field."""

_NULLABLE_VARIABLE = "namespaceObject"
"""This variable is null for a cluster-scoped object, and an expression may test for that."""


def paths_read(tree: Node, variables: Collection[str]) -> Paths:
    """Return the paths that an expression reads. The keys at the top are those of `variables` that it uses."""
    paths: Paths = {}
    for chain in _longest_chains(tree):
        if chain[0] in variables:
            _add_path(paths, chain)
    return paths


def project(value: Any, paths: Paths) -> Any:
    """Copy the fields of a mapping that `paths` names. A null field counts as absent, as it does to the API server."""
    projected = {}
    for name, inner_paths in paths.items():
        field = value.get(name)
        if inner_paths and isinstance(field, dict):
            projected[name] = project(field, inner_paths)
        elif field is not None or name == _NULLABLE_VARIABLE:
            projected[name] = without_nulls(field)
    return projected


def _longest_chains(node: Node) -> Iterator[list[str]]:
    if chain := _as_chain(node):
        yield chain
    else:
        for child in children(node):
            yield from _longest_chains(child)


def _as_chain(node: Node) -> list[str] | None:
    """Return the names in `variable.field.?field`, or None if the node is anything else."""
    match node:
        case Variable(name):
            return [name.removeprefix(".")]
        case Selection(operand, field) | Call("_?._", (operand, Constant(str() as field))):
            if chain := _as_chain(operand):
                return [*chain, field]
    return None


def _add_path(paths: Paths, names: list[str]) -> None:
    """Add one path. A field that is read whole stays so, whichever paths beneath it are added before or after."""
    first, *rest = names
    if not rest:
        paths[first] = None
        return
    inner_paths = paths.setdefault(first, {})
    if inner_paths is not None:
        _add_path(inner_paths, rest)
