"""The `applications` section."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from deadhead.base.cel import Expression, compiled
from deadhead.base.times import MINUTE
from deadhead.schema.fields import ClusterName, Kind, Period, Strict
from deadhead.schema.policy.action import Action
from deadhead.schema.policy.expiry import ApiVersion
from deadhead.schema.policy.registration import FeatureSection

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


class Applications(FeatureSection):
    feature_name: ClassVar[str] = "kubevela"
    actions: ClassVar[Mapping[str, Action]] = {"application.tree": Action(kind="Application")}

    cluster: ClusterName = "default"
    sync_period: Period = 5 * MINUTE
    health_checks: list[HealthCheck] = Field(default=[])
