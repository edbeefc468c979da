"""The `applications` section."""

from typing import Annotated

from pydantic import AfterValidator, Field

from deadhead.base.cel import Expression, compiled
from deadhead.base.times import MINUTE
from deadhead.schema.fields import ClusterName, Kind, Period, Strict
from deadhead.schema.policy.expiry import ApiVersion
from deadhead.schema.policy.section import Section

_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status", "data")


def health_expression(text: str) -> Expression:
    return compiled(text, _FIELDS, "a boolean")


Check = Annotated[str, AfterValidator(lambda text: health_expression(text).text)]


class HealthCheck(Strict):
    """As Flux's `healthCheckExprs`: CEL over the object's top-level fields."""

    api_version: ApiVersion
    kind: Kind
    current: Check
    in_progress: Check | None = None
    failed: Check | None = None


class Applications(Section):
    cluster: ClusterName = "default"
    sync_period: Period = 5 * MINUTE
    health_checks: list[HealthCheck] = Field(default=[])
