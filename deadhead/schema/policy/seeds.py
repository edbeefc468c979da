"""The `seeds` section, and the `params` of `seed.care`."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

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
from deadhead.schema.policy.action import Action
from deadhead.schema.policy.registration import FeatureSection


class CareParams(Strict):
    health_only: bool = False
    """Check the seed's health once. Collect no pods, and do not come back after the period."""


class Seeds(FeatureSection):
    feature_name: ClassVar[str] = "seeds"
    actions: ClassVar[Mapping[str, Action]] = {
        "seed.care": Action(kind="Seed", params=CareParams, namespaced=False, periodic=True)
    }

    cluster: ClusterName = "default"
    members: Annotated[dict[Name, ClusterName], Field(min_length=1)]
    sync_period: Period = 30
    threshold: Duration = 0
    condition_type: Kind = "SeedSystemComponentsHealthy"
    namespaces: Namespaces = Field(default=["garden", "istio-system"])
