"""The `params` of `object.expire`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from deadhead.schema.fields import BATCH_SIZE, Namespace, Strict

# Wider than the policy's kinds and names: a CRD's kind may hold a hyphen, and a Role's name nearly anything.
AnyKind = Annotated[str, Field(pattern=r"^[A-Za-z][-A-Za-z0-9]{0,62}$")]
AnyName = Annotated[str, Field(pattern=r"^[^/%]+$", max_length=2000)]
ApiVersion = Annotated[str, Field(pattern=r"^([-a-z0-9.]{1,253}/)?[-a-z0-9]{1,63}$")]


class ObjectName(Strict):
    """Names one object of any kind."""

    api_version: ApiVersion
    kind: AnyKind
    namespace: Namespace | None = None
    name: AnyName


class ExpireParams(Strict):
    """The `params` of `object.expire`."""

    kind: AnyKind | None = None
    """The object's kind, which is required with a name. Without a name, only this kind is swept."""
    api_version: ApiVersion | None = None
    """The kind's API version. It is needed only where two API groups have that kind."""
    objects: Annotated[list[ObjectName], Field(min_length=1, max_length=BATCH_SIZE)] | None = None
    """Look at just these objects, in one job."""
    throttled: bool = False
    """Wait out the cool-down between two searches for unused objects. The watcher sets this."""
    now: bool = False
    """Skip the wait and the warning. This needs `allowEarly` on a rule that matches.

    It applies only to an object that existed when the event was sent, and to which nothing has been deployed since.
    """

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.api_version and not self.kind:
            raise ValueError("apiVersion needs a kind")
        if self.kind and self.objects:
            raise ValueError("give only one of kind and objects")
        return self
