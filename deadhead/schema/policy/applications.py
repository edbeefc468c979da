"""The `applications` section."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from deadhead.base.cel import Expression, compile_cached
from deadhead.base.times import MINUTE
from deadhead.schema.fields import ClusterName, Kind, Period, Strict
from deadhead.schema.policy.action import Action
from deadhead.schema.policy.expiry import ApiVersion
from deadhead.schema.policy.registration import FeatureSection

_TOP_LEVEL_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status", "data")


def health_expression(text: str) -> Expression:
    """Compile the CEL of a health check, whose variables are the object's top-level fields."""
    return compile_cached(text, _TOP_LEVEL_FIELDS, "a boolean")


Check = Annotated[str, AfterValidator(lambda text: health_expression(text).text)]


class HealthCheck(Strict):
    """Judges the health of one kind by CEL over the object's top-level fields, as Flux's `healthCheckExprs` do.

    The first of `inProgress`, `failed` and `current` that is true decides. If none is, the object is progressing.
    """

    api_version: ApiVersion
    """The API version of the kind. Only its group counts, so the check judges every version."""
    kind: Kind
    """The kind of the objects that this check judges."""
    current: Check
    """The object is healthy if this expression is true."""
    in_progress: Check | None = None
    """The object is progressing if this expression is true."""
    failed: Check | None = None
    """The object is unhealthy if this expression is true."""


class Applications(FeatureSection):
    """Keeps the resource tree of each KubeVela application."""

    feature_name: ClassVar[str] = "kubevela"
    actions: ClassVar[Mapping[str, Action]] = {"application.tree": Action(kind="Application")}

    cluster: ClusterName = "default"
    """The hub cluster, which has the Applications."""
    sync_period: Period = 5 * MINUTE
    """How often the tree of every application is built again, even if the application has not changed."""
    health_checks: list[HealthCheck] = Field(default=[])
    """Your own health checks. For its kind, each takes the place of the built-in checks."""
