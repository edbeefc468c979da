"""Says which fields a kind has, so that the fields which an expression names can be checked.

This module has `Schema`, and the others make schemas. `openapi` converts what a cluster publishes or a CRD states.
`offline` gives what is known without a cluster, from `models` for Kubernetes' own kinds and from `shoot` for Shoots.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache


class Form(Enum):
    """Says what sort of value a `Schema` describes."""

    OBJECT = auto()
    """It has the named fields and no others."""
    OPEN_OBJECT = auto()
    """It has the named fields, and the schema does not say what else."""
    LIST = auto()
    MAP = auto()
    """Any key is right, as in labels."""
    SCALAR = auto()
    FREE = auto()
    """Anything is right, at any depth."""


@dataclass(frozen=True, eq=False)
class Schema:
    """Describes a value by the names of its fields, and by nothing else.

    The modules of this package make schemas from OpenAPI, from the `kubernetes` package's models and by hand.
    `deadhead.safety` looks up the fields of expressions in them. Make one with `object_of`, `list_of` or `map_of`.
    These reuse an equal schema, so that a fleet does not hold a copy of Pod's for every cluster.
    """

    form: Form
    fields: Mapping[str, "Schema"] = field(default_factory=dict)
    item: "Schema | None" = None
    """The elements of a list, or the values of a map."""


@lru_cache(maxsize=8192)
def _shared(form: Form, fields: tuple[tuple[str, Schema], ...], item: Schema | None) -> Schema:
    """Make a schema, or return the equal one from the cache. Its parts are shared too, so they compare by identity."""
    return Schema(form, dict(fields), item)


def object_of(fields: Mapping[str, Schema], *, is_open: bool = False) -> Schema:
    return _shared(Form.OPEN_OBJECT if is_open else Form.OBJECT, tuple(sorted(fields.items())), None)


def list_of(item: Schema) -> Schema:
    return _shared(Form.LIST, (), item)


def map_of(item: Schema) -> Schema:
    return _shared(Form.MAP, (), item)


def outline(scalars: str, /, **others: Schema) -> Schema:
    """Describe an object by hand. `scalars` has the names of its scalar fields, separated by spaces."""
    return object_of(dict.fromkeys(scalars.split(), SCALAR) | others)


SCALAR = Schema(Form.SCALAR)
FREE = Schema(Form.FREE)
UNDESCRIBED = object_of({}, is_open=True)
"""A value about which this schema says nothing, though another schema may."""

METADATA = outline(
    "creationTimestamp deletionGracePeriodSeconds deletionTimestamp generateName generation name namespace "
    "resourceVersion selfLink uid",
    annotations=map_of(SCALAR),
    finalizers=list_of(SCALAR),
    labels=map_of(SCALAR),
    managedFields=list_of(outline("apiVersion fieldsType manager operation subresource time", fieldsV1=FREE)),
    ownerReferences=list_of(outline("apiVersion blockOwnerDeletion controller kind name uid")),
)
COMMON_FIELDS = {"apiVersion": SCALAR, "kind": SCALAR, "metadata": METADATA}
ANY_KIND = object_of(COMMON_FIELDS, is_open=True)
"""What objects of every kind have had for many releases of Kubernetes."""
