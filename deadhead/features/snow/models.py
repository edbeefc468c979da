"""The base of the models of a cluster file, and the fields that its kinds share.

Fields are typed as EKS Anywhere's Go structs type them, since `comparison` must see what its comparison sees. So a
plain field that is absent reads as "", 0, false or empty. Only a field that is optional in Go reads as None.
"""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel


def _as_text(value: object) -> object:
    """Read `port: 443` and `spot: true` as text. Refuse a fraction, which has lost its spelling: 1.30 is 1.3."""
    if isinstance(value, float):
        raise ValueError(f"was read as the number {value}: put it in quotes")
    if isinstance(value, int):  # A boolean is an int too.
        return str(value).lower()
    return value


Text = Annotated[str, BeforeValidator(_as_text)]
TextList = Annotated[list[Text], Field(default=[])]
"""A list that is empty by default."""
TextMap = Annotated[dict[str, Text], Field(default={})]
"""A mapping that is empty by default."""


class SnowModel(BaseModel):
    """One mapping of a cluster file. Every field has a default, and is spelt in camel case in the file.

    Unknown keys are let in, so that `manifest` can report each of them and drop it.
    """

    model_config = ConfigDict(
        alias_generator=to_camel, serialize_by_alias=True, extra="allow", strict=True, defer_build=True
    )
    unchecked_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that are valid in this mapping, but that no rule reads. Their values are kept as they are."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        """Read a key without a value as absent."""
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}

    def to_dict(self) -> dict[str, Any]:
        """Return the mapping as a manifest holds it, without the fields that have their default."""
        return self.model_dump(exclude_defaults=True)


class Ref(SnowModel):
    """A reference to another object in the same namespace."""

    kind: Text = ""
    name: Text = ""


class Metadata(SnowModel):
    """An object's `metadata`. What a server sets is allowed, so that the output of `kubectl get` is a valid file."""

    unchecked_keys = (
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "finalizers",
        "ownerReferences",
        "managedFields",
        "selfLink",
        "generateName",
    )

    name: Text = ""
    namespace: Text = ""
    labels: TextMap
    annotations: TextMap
