"""The `seeds` section, and the `params` of `seed.care`."""

from typing import Annotated

from pydantic import Field

from deadhead.schema.fields import (
    ClusterName,
    Duration,
    Kind,
    Name,
    Namespaces,
    Period,
    Strict,
)
from deadhead.schema.policy.section import Section


class Seeds(Section):
    cluster: ClusterName = "default"
    members: Annotated[dict[Name, ClusterName], Field(min_length=1)]
    sync_period: Period = 30
    threshold: Duration = 0
    condition_type: Kind = "SeedSystemComponentsHealthy"
    namespaces: Namespaces = Field(default=["garden", "istio-system"])


class CareParams(Strict):
    health_only: bool = False
    """Check the seed's health once. Collect no pods, and do not come back after the period."""
