"""The `seeds` section, and the `params` of `seed.care`."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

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
    """The `params` of `seed.care`."""

    health_only: bool = False
    """Check the seed's health once. Collect no pods, and do not come back after the period."""


class Seeds(FeatureSection):
    """Checks the health of Gardener seeds, and deletes the dead pods on their clusters."""

    feature_name: ClassVar[str] = "seeds"
    actions: ClassVar[Mapping[str, Action]] = {
        "seed.care": Action(kind="Seed", params=CareParams, namespaced=False, periodic=True)
    }

    cluster: ClusterName = "default"
    """The garden cluster, which has the Seeds."""
    members: Annotated[dict[Name, ClusterName], Field(min_length=1)]
    """Maps the name of each Seed to the name of its cluster in this policy. Other Seeds are left alone.

    This chooses the section's clusters, so the section refuses a `clusterSelector`.
    """
    sync_period: Period = 30
    """The time between two checks of a seed when nothing changes."""
    threshold: Duration = 0
    """How long the condition of a failing seed is `Progressing` before it becomes `False`."""
    condition_type: Kind = "SeedSystemComponentsHealthy"
    """The type of the condition that is written on each Seed. Change it if the gardenlet writes the default one."""
    namespaces: Namespaces = Field(default=["garden", "istio-system"])
    """The namespaces on each seed whose ManagedResources are checked."""

    @model_validator(mode="after")
    def _has_no_cluster_selector(self) -> Self:
        if self.cluster_selector:
            raise ValueError("clusterSelector: `members` chooses the clusters of this section")
        return self
