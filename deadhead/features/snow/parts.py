"""What the parts of a cluster file have in common. Fields are typed as upstream types them, for its comparison.

A plain field that is absent is "", 0, false or empty. Only an optional one is None.
"""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel


def _as_text(value: object) -> object:
    """`port: 443` and `spot: true` mean text here. A fraction has lost its spelling: 1.30 is 1.3."""
    if isinstance(value, float):
        raise ValueError(f"was read as the number {value}: put it in quotes")
    return str(value).lower() if isinstance(value, int) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], Field(default=[])]
TextMap = Annotated[dict[str, Text], Field(default={})]


class Part(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, serialize_by_alias=True, extra="allow", strict=True, defer_build=True
    )
    unread: ClassVar[str] = ""
    """Keys that are valid here, and that no rule reads."""

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data

    def written(self) -> dict[str, Any]:
        """As a manifest holds it."""
        return self.model_dump(exclude_defaults=True)


class Ref(Part):
    kind: Text = ""
    name: Text = ""


class Metadata(Part):
    unread = (
        "uid resourceVersion generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds "
        "finalizers ownerReferences managedFields selfLink generateName"
    )
    name: Text = ""
    namespace: Text = ""
    labels: TextMap
    annotations: TextMap
