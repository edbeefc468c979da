"""The `pods` section, and the `params` of `pods.collect`."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import Field

from deadhead.base.times import MINUTE
from deadhead.schema.fields import (
    BATCH_SIZE,
    Clusters,
    Name,
    Namespace,
    Period,
    Strict,
)
from deadhead.schema.policy.action import Action
from deadhead.schema.policy.registration import FeatureSection


class PodName(Strict):
    """Names one pod."""

    namespace: Namespace
    name: Name


class CollectParams(Strict):
    """The `params` of `pods.collect`."""

    pods: Annotated[list[PodName], Field(min_length=1, max_length=BATCH_SIZE)] | None = None
    """Look at just these pods, in one job."""


class Pods(FeatureSection):
    """Deletes pods that will never run again."""

    feature_name: ClassVar[str] = "pods"
    actions: ClassVar[Mapping[str, Action]] = {"pods.collect": Action(kind="Pod", params=CollectParams, backs_up=False)}

    clusters: Clusters = Field(default=["default"])
    """The names or patterns of the clusters on which dead pods are deleted."""
    stuck_after: Period = 5 * MINUTE
    """A pod that is still terminating this long past its grace period is deleted by force."""
